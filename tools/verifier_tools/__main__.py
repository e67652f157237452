from verifier_tools.cli.main import main

main()
