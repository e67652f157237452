import re
import shlex
import subprocess

import pytest

from support.asterisk import DIALPLAN_DIRECTORY
from support.environment import REPOSITORY_ROOT, require_programs
from verifier_tools.cli.main import cli

HOOKS = ("aeap", "fastagi", "vosk-proxy")


def test_documented_dialplans_are_excerpts_of_tested_files():
    files = "".join(path.read_text() for path in DIALPLAN_DIRECTORY.iterdir())
    blocks = re.findall(r"(?s)```ini\n(.*?)```", (REPOSITORY_ROOT / "docs/pbx.md").read_text())
    assert blocks and [block for block in blocks if block not in files] == []


@pytest.mark.parametrize("hook", HOOKS)
def test_unit_runs_hook_on_daemon_socket(hook, tmp_path):
    def read_command(name):
        text = (REPOSITORY_ROOT / "deploy" / name).read_text()
        line = re.search("ExecStart=(.*)", text)[1].replace(
            "/var/spool/asterisk/turns", str(tmp_path)
        )
        return shlex.split(line)[1:-1]

    name, *arguments = read_command(f"verifier-{hook}.service")
    options = cli.get_command(None, name).make_context(name, arguments).params
    daemon_arguments = read_command("verifier.service")
    socket_path = daemon_arguments[daemon_arguments.index("--socket") + 1]
    assert (name, options["gateway"]) == (hook, f"unix:{socket_path}")


@pytest.mark.parametrize("hook", HOOKS)
def test_unit_is_valid_and_sandboxed(hook):
    require_programs("systemd-analyze")
    unit = REPOSITORY_ROOT / f"deploy/verifier-{hook}.service"
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=15", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, f"{unit}:" in result.stderr) == (0, False)
