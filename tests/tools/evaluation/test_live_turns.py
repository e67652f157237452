import numpy as np
import pytest

from support.calls import run_cli_json, write_json_rows
from support.decoder_outputs import write_file
from support.environment import (
    EXAMPLE_AUDIO_DIRECTORY,
    REPOSITORY_ROOT,
    read_example_audio,
    run_cli,
)
from verifier import Hypothesis, Verifier
from verifier_tools.evaluation.estimates import estimate_metrics
from verifier_tools.evaluation.explanation import explain_verdict
from verifier_tools.evaluation.metrics import compute_eer
from verifier_tools.evaluation.trials import TrialChecker, run_trials
from verifier_tools.formats.audio import resample_pcm
from verifier_tools.formats.manifest import ManifestRow, Outcome, read_manifest, write_manifest

VERIFIER = Verifier(REPOSITORY_ROOT / "tests/fixtures/format-1/network.uvm")
YES, SEVEN = map(read_example_audio, ("yes", "seven"))


@pytest.mark.parametrize(
    ("samples", "text", "prompt", "expected"),
    [
        (SEVEN // 9, "seven", SEVEN, "probably the prompt's echo"),
        (np.r_[SEVEN // 2, YES], "yes", SEVEN, "too loud to be ignored"),
        (np.r_[SEVEN // 25, YES], "seven", None, "only in faint speech"),
        (np.r_[YES, SEVEN], "yes", None, "s: a second talker"),
        (SEVEN[3200:], "seven", None, "start is clipped"),
        (YES, "zorblat", None, '"zorblat" is guessed as Z '),
        (resample_pcm(SEVEN, 4000), "seven", None, "true rate is 2 times"),
        (resample_pcm(SEVEN, 16_000), "seven", None, "true rate is 0.5 times"),
        (SEVEN, "seven", None, None),
        (SEVEN, "eleven hundred", None, None),
    ],
)
def test_explain_names_cause(samples, text, prompt, expected):
    explanation = explain_verdict(VERIFIER, samples, Hypothesis(text), None, prompt)
    causes = explanation.to_dict()["causes"]
    assert [expected in cause for cause in causes] == ([True] if expected else [])
    assert " ".join(causes) in " ".join(" ".join(explanation.format_lines()).split())


def test_trials_use_prompt_and_level_of_rewritten_manifest(tmp_path):
    audio = write_file(tmp_path / "yes.wav", YES)
    row = {"audio_filepath": "yes.wav", "hypothesis": "yes"}
    rows = [row, row | {"prompt_filepath": "yes.wav"}, row | {"caller_level": 20}]
    copy = tmp_path / "copy.jsonl"
    write_manifest(copy, read_manifest(write_json_rows(tmp_path / "m.jsonl", rows)))
    assert [row.prompt for row in read_manifest(copy)] == [None, audio, None]
    reasons = [TrialChecker()(row).verdict.reason for row in read_manifest(copy)]
    assert reasons == ["match", "echo", "echo"]


@pytest.mark.slow
def test_prompt_option_rejects_echo():
    audio = EXAMPLE_AUDIO_DIRECTORY / "yes.wav"
    arguments = audio, "--text", "yes", "--prompt", audio
    result = run_cli("check", *arguments)
    assert (result.returncode, result.stdout.split()[2]) == (1, "echo")
    assert run_cli_json("explain", *arguments)[0]["reason"] == "echo"


def test_word_eer_covers_selected_sentences():
    def build_row(name, hypothesis, reference, outcome):
        audio = EXAMPLE_AUDIO_DIRECTORY / f"{name}.wav"
        return ManifestRow(
            name, audio, hypothesis=Hypothesis(hypothesis), text=reference, outcome=outcome
        )

    rows = [
        build_row("yes", "yes", "no", Outcome.OOV),
        build_row("digits", "four one five nine", "four one two nine", Outcome.OOV),
        build_row("digits", "four one two nine", "four one five nine", Outcome.OOV),
    ]
    checked = []
    trials = run_trials(rows, TrialChecker(), 1, [checked.append])
    confidences = [word.confidence for trial in checked[1:] for word in trial.words]
    expected = compute_eer(confidences, np.array([True, True, False, True] * 2))
    assert estimate_metrics(trials).estimates["word_eer"].value == pytest.approx(expected)
    expected = compute_eer(confidences[4:], np.array([True, True, False, True]))
    subset = trials.select_rows([2, 0])
    assert estimate_metrics(subset).estimates["word_eer"].value == pytest.approx(expected)
    assert "word_eer" not in estimate_metrics(trials.select_rows([0])).estimates
