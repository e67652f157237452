import re

import pytest

from support.calls import build_call_corpus, read_json_rows, run_cli_json, write_json_rows
from support.environment import EXAMPLE_AUDIO_DIRECTORY, run_cli
from verifier import Model
from verifier.selftest import run_selftest


@pytest.mark.parametrize("base", ["en", "en-lite"])
@pytest.mark.slow
def test_tuned_model_matches_tuning_summary(tmp_path, base):
    rows = [row | {"speaker": row["id"]} for row in read_json_rows(build_call_corpus().manifest)]
    manifest, output = write_json_rows(tmp_path / "m.jsonl", rows), tmp_path / "tuned.uvm"
    goal = "--budget", "15%", "--confidence", "0.9", "--reject-at-most", "1%"
    options = "--model", base, "--name", "shop", "-o", output
    [summary] = run_cli_json("tune", manifest, *goal, *options)
    old, new = Model.load(base), Model.load(output)
    run_selftest(new)
    assert (new.name, new.contexts) == ("shop", ("a", "b"))
    assert new.about["tuned"]["from"] == old.identity
    changed = {name for name in new.sections if new.sections[name] != old.sections[name]}
    assert changed - {"test-answers"} == {"about", "thresholds"}
    [metrics] = run_cli_json("eval", manifest, "--model", output)
    assert [group["contexts"] for group in summary["groups"]] == [[""], ["a"], ["b"]]
    for group in summary["groups"][1:]:
        measured, after = metrics["contexts"][group["contexts"][0]], group["after"]
        confirmed = measured.get("right_confirmed", {"value": 0})["value"]
        assert measured["wrong_accepted"]["value"] == pytest.approx(after["wrong_accepted"])
        assert measured["false_rejection"]["value"] == pytest.approx(after["false_rejection"])
        assert after["false_rejection"] - confirmed == pytest.approx(after["right_rejected"])
        assert after["wrong_accepted"] < 0.15


@pytest.mark.slow
def test_tune_refuses_high_frr_without_force(tmp_path):
    row = {"audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / "yes.wav"), "hypothesis": "yes"}
    labels = [{"text": "yes"}, {"outcome": "noise"}, {"text": "yes", "hypothesis": "less"}] * 20
    rows = [row | label | {"speaker": index // 3} for index, label in enumerate(labels)]
    manifest, output = write_json_rows(tmp_path / "m.jsonl", rows), tmp_path / "t.uvm"
    process = run_cli("tune", manifest, "-o", output)
    assert process.returncode == 2 and not output.exists()
    assert "FRR on held-out speakers: 0.0% -> 100.0%" in process.stderr
    [summary] = run_cli_json("tune", manifest, "-o", output, "--force")
    assert summary["held_out"]["is_clearly_worse"] and output.exists()


@pytest.mark.slow
def test_tune_stores_pronunciations(tmp_path):
    path = str(EXAMPLE_AUDIO_DIRECTORY / "yes.wav")
    rows = [{"audio_filepath": path, "hypothesis": word, "text": "yes"} for word in ("yes", "less")]
    manifest, output = write_json_rows(tmp_path / "m.jsonl", rows * 20), tmp_path / "t.uvm"
    (tmp_path / "names.dict").write_text("xiomara S IY0 OW0 M AA1 R AH0\n")
    run_cli_json("tune", manifest, "--pronunciations", tmp_path / "names.dict", "-o", output)
    assert Model.load(output).pronouncer.lookup_entries("xiomara")[0] == "S IY0 OW0 M AA1 R AH0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--budget", "1%"], r"too few for --budget 1%: label at least [\d,]+ more"),
        (["--budget", "1"], "such as 5% or 0.05"),
        (["--budget", "1%", "--confidence", "5%"], "at least 50%"),
        (["--cost", "oov=2,nose=3"], "'nose=3' is not KIND=N"),
        (["--cost", "noise=nan"], "must be from 0.001 to 1000"),
    ],
)
def test_tune_writes_no_output_for_invalid_or_infeasible_goal(tmp_path, options, message):
    path = str(EXAMPLE_AUDIO_DIRECTORY / "yes.wav")
    row = {"audio_filepath": path, "hypothesis": "no", "text": "yes"}
    manifest = write_json_rows(tmp_path / "m.jsonl", [row])
    process = run_cli("tune", manifest, *options, "-o", tmp_path / "t.uvm")
    assert process.returncode == 2 and re.search(message, process.stderr)
    assert list(tmp_path.iterdir()) == [manifest]
