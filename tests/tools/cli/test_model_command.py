import json
import sys

import pytest
from click.testing import CliRunner

from support.environment import read_example_audio, run_cli
from support.update import build_small_model, get_identity
from verifier import Model, Verifier, selftest
from verifier.errors import VerifierError
from verifier.selftest import restrict_lexicon
from verifier.storage.sections import encode_json
from verifier_tools.cli.commands.model import command


@pytest.fixture(autouse=True)
def work_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build_small_model().save("small.uvm")
    return tmp_path


def run_command(arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def test_keygen_sign_and_show(work_directory):
    fingerprint = run_command("keygen key").split()[-1].rstrip(")")
    run_command("keygen other")
    assert json.loads(run_command("show small.uvm --json"))["signature"] is None
    run_command("sign small.uvm --key key")
    metadata = json.loads(run_command("show small.uvm --trust other.pub --trust key.pub --json"))
    assert metadata["model"] == get_identity(0)
    assert metadata["signature"]["key"] == fingerprint
    assert metadata["bytes"] == (work_directory / "small.uvm").stat().st_size
    assert f"signature  key {fingerprint}" in run_command("show small.uvm")
    process = run_cli("model", "show", "small.uvm", "--trust", "other.pub")
    assert process.returncode == 2
    assert f"key {fingerprint}, which is not trusted" in process.stderr


def test_show_needs_no_onnxruntime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert json.loads(run_command("show en --json"))["kind"] == "full"


def test_sign_overwrites_neither_shipped_model_nor_key():
    run_command("keygen key")
    assert "pass --output" in run_command("sign en-lite --key key")
    with pytest.raises(VerifierError, match="one of the inputs"):
        run_command("sign small.uvm --key key -o key")
    run_command("sign en-lite --key key -o signed.uvm --trial-only")
    assert "trial only" in run_command("show signed.uvm --trust key.pub")
    assert run_command("diff en-lite signed.uvm").startswith("both are en-lite@")


def test_show_reports_stale_signature_and_escapes_control_characters():
    run_command("keygen key")
    run_command("sign small.uvm --key key")
    about = encode_json({"name": "x", "note": "\x1b[2J"})
    Model({**Model.load("small.uvm").sections, "about": about}).save("changed.uvm")
    output = CliRunner().invoke(command, "show changed.uvm", color=True).output
    assert "NOT VALID" in output
    assert r"\x1b[2J" in output


def test_diff_lists_changed_thresholds_and_words():
    changed = restrict_lexicon(build_small_model(25), ["no"])
    changed.save("new.uvm")
    difference = json.loads(run_command("diff small.uvm new.uvm --json"))
    offset = build_small_model().thresholds.default.offset
    expected = f"default.offset: {offset} -> {offset + 25}"
    assert difference["sections"]["thresholds"]["changes"] == [expected]
    assert difference["sections"]["lexicon"]["changes"] == ["words removed (1): yes"]
    names = ["lexicon", "test-answers", "thresholds"]
    assert difference["bytes_to_flash"] == sum(len(changed.sections[name]) for name in names)
    assert "network: absent -> " in run_command("diff small.uvm en")


@pytest.mark.slow
def test_pack_shrinks_lexicon_and_preserves_scores(work_directory):
    (work_directory / "a.txt").write_text("yes\nno\n")
    (work_directory / "b.txt").write_text("Xiomara\nzorblat\n")
    (work_directory / "extra.dict").write_text("xiomara S IY0 OW0 M AA1 R AH0\n")
    arguments = "pack en --grammar a.txt --grammar b.txt --pronunciations extra.dict -o p.uvm"
    assert "by G2P: zorblat\n" in run_command(arguments)
    packed, original = Model.load("p.uvm"), Model.load("en")
    selftest.run_selftest(packed)
    assert len(packed.sections["lexicon"]) < len(original.sections["lexicon"]) / 100
    assert packed.pronouncer.lookup_entries("xiomara")[0] == "S IY0 OW0 M AA1 R AH0"
    audio = read_example_audio("yes")
    for text in ("yes", "no"):
        small, large = (Verifier(m, "a.txt").check(audio, text) for m in (packed, original))
        assert (small.score, small.threshold) == (large.score, large.threshold)


def test_add_stores_entries_and_keeps_lexicon(work_directory):
    (work_directory / "a.dict").write_text("AT&T EY1 T IY1 AH0 N T IY1\nyes Y EH1 P\n")
    (work_directory / "b.dict").write_text("yes Y AE1\n")
    run_command("add small.uvm --pronunciations a.dict -o a.uvm")
    run_command("add a.uvm --pronunciations b.dict -o b.uvm")
    model = Model.load("b.uvm")
    selftest.run_selftest(model)
    assert model.sections["lexicon"] == build_small_model().sections["lexicon"]
    assert model.pronouncer.lookup_entries("yes") == ["Y AE1", "Y EH1 P", "Y EH1 S"]
    assert model.pronouncer.normaliser.to_words("AT&T.") == ["at&t"]


def test_pack_rejects_unpronounceable_word(work_directory):
    (work_directory / "a.txt").write_text("yes\n\u65e5\u672c\n", encoding="utf-8")
    with pytest.raises(VerifierError, match=r"a\.txt"):
        run_command("pack small.uvm --grammar a.txt -o p.uvm")
    assert not (work_directory / "p.uvm").exists()
