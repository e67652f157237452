import random
import re
import subprocess

import numpy as np
import pytest

from support.calls import build_call_corpus, read_json_rows, run_cli_json, write_json_rows
from support.environment import EXAMPLE_AUDIO_DIRECTORY, require_programs, run_cli
from verifier import Model, VerifierError
from verifier.scoring.thresholds import Thresholds
from verifier.selftest import replace_thresholds
from verifier_tools.dataset.labelled import read_labelled_rows
from verifier_tools.evaluation.word_alignment import mark_correct_words

YES_PATH = str(EXAMPLE_AUDIO_DIRECTORY / "yes.wav")
YES_ROW = {"id": "a", "audio_filepath": YES_PATH, "hypothesis": "yes", "text": "yes"}
MISSING_AUDIO_ROW = YES_ROW | {"id": "b", "audio_filepath": "gone.wav"}


def run_sclite(stm, ctm, report):
    require_programs("sctk")
    command = ["sctk", "sclite", "-r", stm, "stm", "-h", ctm, "ctm", "-o", report, "stdout"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.slow
def test_eval_metrics_match_verdicts_and_sclite(tmp_path):
    rows = read_json_rows(build_call_corpus().manifest)
    digits = {"audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / "digits.wav"), "speaker": "a b"}
    for index, text in enumerate(["4 1 5 9", "Four, um, one nine.", "4 1 1 5 9", "two 1 5 3"]):
        outcome = "wrong" if index else "correct"
        rows.append(digits | {"id": f";; é {index}", "hypothesis": {"text": text}})
        rows[-1] |= {"text": "4 1 5 9", "outcome": outcome}
    del rows[0]["text"]
    manifest = write_json_rows(tmp_path / "m.jsonl", rows)
    ctm, stm = tmp_path / "c.ctm", tmp_path / "r.stm"
    [metrics] = run_cli_json("eval", manifest, "--ctm", ctm, "--stm", stm, "--jobs", 2)
    verdicts = run_cli_json("check", "--manifest", manifest)
    has_words = np.array([bool(row["hypothesis"]["text"]) for row in rows])
    is_correct = np.array([row["outcome"] == "correct" for row in rows])[has_words]
    accepted = np.array([verdict["decision"] == "accept" for verdict in verdicts])[has_words]
    assert (metrics["answers"], metrics["unanswered"]) == (has_words.sum(), (~has_words).sum())
    assert metrics["false_rejection"]["value"] == pytest.approx(1 - accepted[is_correct].mean())
    assert metrics["wrong_accepted"]["value"] == pytest.approx(accepted[~is_correct].mean())
    assert metrics["eer"]["low"] <= metrics["eer"]["value"] <= metrics["eer"]["high"] < 0.5
    assert sum(context["answers"] for context in metrics["contexts"].values()) == metrics["answers"]
    assert "decoder_eer" not in metrics  # as some rows have no confidence
    assert "decoder_eer" in metrics["contexts"]["a"]
    expected = re.search(r"Sum/Avg.*\| *(\S+) *\|", run_sclite(stm, ctm, "sum"))[1]
    assert metrics["word_nce"]["value"] == pytest.approx(float(expected), abs=0.00051)


def test_word_alignment_matches_sclite(tmp_path):
    rng = random.Random(0)
    pairs = [[rng.choices("abc", k=rng.randint(1, 8)) for _ in range(2)] for _ in range(500)]
    stm, ctm = tmp_path / "r.stm", tmp_path / "h.ctm"
    stm.write_text("".join(f"u{n:03} 1 s 0 9 {' '.join(p[1])}\n" for n, p in enumerate(pairs)))
    ctm.write_text(
        "".join(f"u{n:03} 1 {t} 1 {w}\n" for n, p in enumerate(pairs) for t, w in enumerate(p[0]))
    )
    paths = re.findall(r"<PATH [^>]*>\n(.*)", run_sclite(stm, ctm, "sgml"))
    expected = [[step[0] == "C" for step in path.split(":") if step[0] != "D"] for path in paths]
    assert [mark_correct_words(*pair).tolist() for pair in pairs] == expected


def test_outcomes_derive_from_transcripts_and_default_grammar(tmp_path):
    grammar = tmp_path / "g.txt"
    grammar.write_text("yes\nno\n")
    rows = [YES_ROW | {"text": text} for text in ("Yes!", "no", "maybe", "[noise]")]
    rows.append(YES_ROW | {"text": None, "id": "last"})
    manifest = write_json_rows(tmp_path / "m.jsonl", rows)
    labelled = read_labelled_rows([manifest], grammar, None, skip_unlabelled=True)
    assert [row.outcome for row in labelled] == ["correct", "substitution", "oov", "noise"]
    with pytest.raises(VerifierError, match="row last has neither 'outcome' nor 'text'"):
        list(read_labelled_rows([manifest], None, None))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], [], "no valid row"),
        ([YES_ROW, {"id": "b"}], [], "line 2: the row has no 'audio_filepath'"),
        ([YES_ROW, MISSING_AUDIO_ROW], [], "row b: .*no such audio"),
        ([YES_ROW, YES_ROW | {"id": "A"}], [], "duplicate row id A"),
        ([YES_ROW | {"context": "pin"}], ["--model", "menu.uvm"], "no context 'pin'"),
        ([YES_ROW], ["--stm", "m.jsonl"], "m.jsonl is one of the inputs"),
        ([YES_ROW], ["--report", "gone/r.html"], "gone/r.html"),
    ],
)
def test_eval_reports_invalid_input_and_preserves_output(tmp_path, rows, options, message):
    if "menu.uvm" in options:
        model = Model.load("en-lite")
        thresholds = Thresholds(model.thresholds.default, {"menu": model.thresholds.default})
        replace_thresholds(model, thresholds).save(tmp_path / "menu.uvm")
    write_json_rows(tmp_path / "m.jsonl", rows)
    (tmp_path / "old.ctm").write_text("old")
    process = run_cli("eval", "m.jsonl", "--ctm", "old.ctm", "--force", *options, cwd=tmp_path)
    assert (process.returncode, process.stdout) == (2, "") and re.search(message, process.stderr)
    assert (tmp_path / "old.ctm").read_text() == "old" and not list(tmp_path.glob(".*"))
