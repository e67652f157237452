import json
import os
import subprocess
import sys
import tempfile

import pytest
from click.testing import CliRunner

from support.calls import build_call_corpus, read_json_rows, write_json_rows
from support.environment import run_cli
from verifier import Model, Verifier, VerifierError
from verifier.scoring.thresholds import Thresholds, ThresholdSettings
from verifier.selftest import replace_thresholds, run_selftest
from verifier_tools.cli.main import cli
from verifier_tools.formats.manifest import read_manifest

pytest.importorskip("torch", reason="needs the 'network' extra")

from verifier_tools.adaptation import pipeline


@pytest.fixture
def rows():
    return read_json_rows(build_call_corpus().manifest)


def run_adapt(directory, rows, *options):
    manifest = write_json_rows(directory / "calls.jsonl", rows)
    arguments = ["adapt", manifest, "-o", directory / "site.uvm", "--jobs", 1, *options]
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def remove_keys(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def test_adapt_writes_signable_model_from_partly_labelled_rows(tmp_path, rows, monkeypatch):
    for index in range(0, len(rows) - 1, 4):
        rows[index] = remove_keys(rows[index], "text", "outcome")
        rows[index + 1] = remove_keys(rows[index + 1], "hypothesis")
    start = Model.load()
    stale = ThresholdSettings(start.thresholds.default.table, offset=5000)
    start = replace_thresholds(start, Thresholds(start.thresholds.default, {"a": stale}))
    start.save(tmp_path / "start.uvm")
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    train_network_section, files_in_training = pipeline.train_network_section, []

    def list_files_and_train(*arguments):
        files_in_training.extend(filter(os.path.isfile, temporary_directory.rglob("*")))
        return train_network_section(*arguments)

    monkeypatch.setattr(pipeline, "train_network_section", list_files_and_train)
    options = "--model", tmp_path / "start.uvm", "--updates", 2, "--force", "--json"
    result = run_adapt(tmp_path, rows, *options)
    report, model = json.loads(result.stdout), Model.load(tmp_path / "site.uvm")
    assert not files_in_training
    assert "Fine-tuning" in result.stderr
    assert report["model"] == model.identity
    assert report["training"]["transcribed"] > 80
    assert report["training"]["pseudo_labelled"] > 5
    assert report["held_out"]["generated"] > 0
    assert report["held_out"]["after"]["eer"] < 0.25
    for section in "network", "fusion", "thresholds", "common-words":
        assert model.sections[section] != start.sections[section]
    assert model.thresholds.contexts == {"a": model.thresholds.default}
    run_selftest(model)
    row = next(row for row in read_manifest(build_call_corpus().manifest) if row.text == "cancel")
    verifier = Verifier(model, row.grammar)
    assert verifier.check(row.read_samples(), "cancel").accepted
    assert not verifier.check(row.read_samples(), "billing").accepted
    for arguments in ["keygen", "ops.key"], ["sign", "site.uvm", "--key", "ops.key"]:
        assert run_cli("model", *arguments, cwd=tmp_path).returncode == 0


def test_adapt_refuses_to_write_worse_model(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(pipeline, "PEAK_LEARNING_RATE", 5.0)
    with pytest.raises(VerifierError, match="worse than the starting model"):
        run_adapt(tmp_path, rows, "--updates", 2)
    assert not (tmp_path / "site.uvm").exists()


@pytest.mark.parametrize(
    ("edit_rows", "cause"),
    [
        (lambda rows: rows[:50], "requires 100 rows .* there are 50"),
        (lambda rows: [row | {"speaker": "a"} for row in rows], "6 speakers, .* from 1;"),
        (lambda rows: [remove_keys(row, "text", "outcome") for row in rows], "there are 0"),
        (lambda rows: [row | {"text": "", "outcome": "noise"} for row in rows], "30 s of speech"),
        (lambda rows: [*rows, rows[0] | {"audio_filepath": "absent.wav"}], "row call-000.*absent"),
    ],
)
def test_adapt_rejects_unusable_rows_before_training(tmp_path, rows, monkeypatch, edit_rows, cause):
    monkeypatch.delattr(pipeline, "train_network_section")
    with pytest.raises(VerifierError, match=cause):
        run_adapt(tmp_path, edit_rows(rows))


@pytest.mark.parametrize("model", ["es-numbers", "tests/fixtures/format-1/signed.uvm"])
def test_adapt_rejects_model_without_network(tmp_path, model, request, monkeypatch):
    monkeypatch.chdir(request.config.rootpath)
    with pytest.raises(VerifierError, match="no neural acoustic model"):
        run_adapt(tmp_path, [], "--model", model)


def test_adapt_rejects_unwritable_output_before_reading_rows(tmp_path, monkeypatch):
    with pytest.raises(VerifierError, match="existing directory"):
        run_adapt(tmp_path, [], "-o", tmp_path / "absent" / "site.uvm")
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)  # Root ignores modes.
    with pytest.raises(VerifierError, match="is not writable"):
        run_adapt(tmp_path, [])


def test_adapt_names_extra_if_torch_is_missing(tmp_path):
    script = (
        "import sys\n"
        "class Finder:\n"
        "    def find_spec(name, *_):\n"
        "        if name == 'torch': raise ModuleNotFoundError(name=name)\n"
        "sys.meta_path.insert(0, Finder)\n"
        "from verifier_tools.cli.main import main; main()"
    )
    manifest = write_json_rows(tmp_path / "calls.jsonl", [])
    command = [sys.executable, "-c", script, "adapt", manifest, "-o", tmp_path / "site.uvm"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 2
    assert "requires torch: install the project's 'network' extra" in process.stderr
