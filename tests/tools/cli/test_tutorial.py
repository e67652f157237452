"""Run the shell blocks of docs/tutorial.md verbatim."""

import csv
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.calls import build_call_corpus, read_json_rows
from support.environment import REPOSITORY_ROOT
from verifier import Model


def write_tutorial_inputs(directory):
    shutil.copy(build_call_corpus().grammar, directory / "menu.txt")
    shutil.copytree(build_call_corpus().recordings, directory / "calls")
    table = [("file", "text", "speaker", "context")]
    for index, row in enumerate(read_json_rows(build_call_corpus().manifest)):
        audio = directory / "calls" / Path(row["audio_filepath"]).name
        audio.with_suffix(".json").write_text(json.dumps(row["hypothesis"]))
        # Ten synthetic voices are too few for the FAR budget, so each call has its own speaker.
        table.append((audio.name, row["text"] or "[noise]", f"caller-{index}", "menu"))
    with (directory / "transcripts.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)


@pytest.mark.slow
def test_tutorial_commands_tune_and_flash_model(tmp_path):
    write_tutorial_inputs(tmp_path)
    program = tmp_path / "bin" / "verifier"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m verifier_tools "$@"\n')
    program.chmod(0o755)
    blocks = re.findall(
        r"```sh\n(.*?)```", (REPOSITORY_ROOT / "docs/tutorial.md").read_text(), re.DOTALL
    )
    environment = os.environ | {"PATH": f"{program.parent}:{os.environ['PATH']}"}
    with (tmp_path / "log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-euc", "".join(blocks)],
            cwd=tmp_path,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            shell.wait(300)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    output = (tmp_path / "log").read_text()
    assert shell.returncode == 0, output
    tuned = Model.load(tmp_path / "tuned.uvm")
    verdicts = list(map(json.loads, (tmp_path / "verdicts.jsonl").read_text().splitlines()))
    assert len(verdicts) == len(list(tmp_path.glob("calls/*.wav")))
    assert {verdict["model"] for verdict in verdicts} == {tuned.identity}
    assert tuned.contexts == ("menu",) and f"{tuned.identity} is live and confirmed" in output
    assert (tmp_path / "report.html").exists() and (tmp_path / "why.png").exists()
