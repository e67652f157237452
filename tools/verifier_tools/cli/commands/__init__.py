"""One module per subcommand. Each exports `command` and is listed in main.COMMAND_MODULES."""
