import os
import shutil
import stat
from pathlib import Path

import pytest
from click.testing import CliRunner

from support.calls import write_json_rows
from support.environment import EXAMPLE_AUDIO_DIRECTORY
from support.update import build_small_model
from verifier import VerifierError
from verifier.storage.atomic import write_atomically
from verifier_tools.cli.main import cli
from verifier_tools.formats.manifest import read_manifest


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calls").mkdir()
    shutil.copy(EXAMPLE_AUDIO_DIRECTORY / "yes.wav", "calls/a.wav")
    Path("calls/a.json").write_text('{"text": "yes"}')
    Path("menu.txt").write_text("yes\nno\n")
    Path("labels.csv").write_text("file,text\na,yes\n")
    Path("ops.key").write_text("-----BEGIN PRIVATE KEY-----\n")
    Path("notes.png").write_text("notes")
    Path("link.png").symlink_to("calls/a.wav")
    build_small_model().save("m.uvm")
    row = {"audio_filepath": "calls/a.wav", "hypothesis": "yes", "grammar": "menu.txt"}
    rows = [row | {"text": "yes"}, row | {"hypothesis": "no", "text": "yes"}]
    write_json_rows(Path("may.jsonl"), rows)
    write_json_rows(Path("june.jsonl"), rows)
    write_json_rows(Path("recorded.jsonl"), [row | {"verdict": {}}])
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def run_command(arguments):
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def assert_refused(arguments, cause):
    contents = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(VerifierError, match=cause):
        run_command(arguments)
    assert contents == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize(
    "arguments",
    [
        "eval june.jsonl --report june.jsonl",
        "eval june.jsonl --ctm calls/a.wav",
        "eval june.jsonl --stm menu.txt",
        "explain --manifest june.jsonl --id 1 -o link.png",
        "tune june.jsonl -o calls/a.wav",
        "tune june.jsonl --model m.uvm -o ./m.uvm",
        "model pack m.uvm --grammar menu.txt -o m.uvm",
        "import calls -o calls/a.wav",
        "import calls -o calls/a.json",
        "import june.jsonl -o menu.txt",
        "import calls --model m.uvm -o m.uvm",
    ],
)
def test_force_never_replaces_input(arguments):
    assert_refused(f"{arguments} --force", "is one of the inputs")


@pytest.mark.parametrize(
    "arguments",
    [
        "eval --report may.jsonl june.jsonl",
        "eval --ctm may.jsonl june.jsonl",
        "eval --stm labels.csv june.jsonl",
        "explain calls/a.wav --text yes -o notes.png",
        "tune june.jsonl -o ops.key",
        "model pack m.uvm --grammar menu.txt -o ops.key",
        "import calls -o labels.csv",
        "import calls -o recorded.jsonl",
    ],
)
def test_other_file_kind_requires_force(arguments):
    assert_refused(arguments, "exists and is not .*--force")


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_losing_labels_requires_force(name):
    run_command(f"import calls -o {name}")
    run_command(f"import calls --transcripts labels.csv -o {name}")
    Path("labels.csv").write_text("file,text\na,no\n")
    run_command(f"import calls --transcripts labels.csv -o {name}")
    assert_refused(f"import calls -o {name}", "labels that the new manifest lacks.*--force")
    Path("labels.csv").write_text("file,correct\na,no\n")
    assert_refused(f"import calls --transcripts labels.csv -o {name}", "labels")
    run_command(f"import calls -o {name} --force")
    assert [row.text for row in read_manifest(name)] == [None]
    assert get_mode(name) == 0o600


@pytest.mark.slow
def test_outputs_with_caller_data_are_private_and_replaceable():
    for _ in range(2):
        run_command("eval june.jsonl --report r.html --ctm r.ctm --stm r.stm")
        for name in ("r.png", "r.svg", "r.pdf"):
            run_command(f"explain calls/a.wav --text yes -o {name}")
    assert [get_mode(path) for path in Path().glob("r.*")] == [0o600] * 6


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_replaced_file_keeps_mode_and_symbolic_link(mode):
    write_atomically(Path("target"), b"old")
    assert get_mode("target") == 0o644
    os.chmod("target", mode)
    Path("link").symlink_to("target")
    write_atomically(Path("link"), b"new", is_private=True)
    assert (Path("target").read_bytes(), get_mode("target")) == (b"new", mode)


def test_output_never_replaces_imported_grammar():
    Path("words.gram").write_text("#JSGF V1.0; public <word> = yes | no;")
    Path("menu.txt").write_text("#JSGF V1.0; import <words.*>; public <menu> = <word>;")
    assert_refused("tune may.jsonl -o words.gram --force", "input")
