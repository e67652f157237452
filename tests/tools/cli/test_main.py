import os
import pkgutil

from support.bridge_harness import DaemonProcess
from support.decoder_outputs import WORDS, format_vosk, write_file
from support.environment import EXAMPLE_AUDIO_DIRECTORY, run_cli
from verifier_tools.cli import commands
from verifier_tools.cli.main import COMMAND_MODULES

TOOL_DEPENDENCIES = {"joblib", "pocketsphinx", "praatio", "rapidfuzz", "soxr", "tqdm"}


def parse_imported_packages(log):
    return {line.rpartition("|")[2].strip().split(".")[0] for line in log.splitlines()}


def test_command_table_lists_every_module():
    modules = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    assert sorted(COMMAND_MODULES.values()) == sorted(modules)


def test_single_check_imports_no_tool_dependencies(tmp_path):
    hypothesis_path = write_file(tmp_path / "vosk.json", format_vosk(WORDS))
    for arguments in (("--text", "four one five nine"), ("--hypothesis", hypothesis_path)):
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        audio_path = EXAMPLE_AUDIO_DIRECTORY / "digits.wav"
        result = run_cli("check", audio_path, *arguments, env=environment)
        packages = parse_imported_packages(result.stderr)
        assert result.stdout.startswith(("accept", "reject")) and "soundfile" in packages
        assert not packages & (TOOL_DEPENDENCIES | {"firmware_bridge"})


def test_serve_and_status_import_no_tool_dependencies(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    grammar_path = write_file(tmp_path / "menu.txt", "yes\nno\n")
    with DaemonProcess("--grammar", f"menu={grammar_path}") as daemon:
        status = run_cli("status", "--gateway", daemon.address)
        arguments = "--text", "yes", "--grammar", "menu", "--gateway", daemon.address
        check = run_cli("check", EXAMPLE_AUDIO_DIRECTORY / "yes.wav", *arguments)
        assert status.returncode == check.returncode == 0
        for log in (daemon.log_path.read_text(), status.stderr, check.stderr):
            packages = parse_imported_packages(log)
            assert "firmware_bridge" in packages and not packages & TOOL_DEPENDENCIES
