from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from support.calls import FLITE_VOICES, build_call_corpus, make_trial_table, synthesise_speech
from verifier import Hypothesis, Model, Verifier, VerifierError
from verifier.selftest import add_pronunciations
from verifier_tools.adaptation.fusion import FusionTrial, refit_fusions
from verifier_tools.adaptation.pronunciations import learn_pronunciations
from verifier_tools.adaptation.report import HeldOutComparison
from verifier_tools.adaptation.rows import read_rows, split_rows
from verifier_tools.adaptation.speech import align_speech
from verifier_tools.adaptation.trials import build_trials
from verifier_tools.adaptation.word_counts import add_word_counts, read_word_counts
from verifier_tools.evaluation.metrics import compute_eer
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.tuning.costs import ErrorCosts


def read_speech_rows():
    return [row for row in read_rows([build_call_corpus().manifest], None, "en") if row.text]


def make_row(speaker, text="yes", audio=Path("a.wav")):
    return ManifestRow("1", audio, text=text, outcome=Outcome.CORRECT, speaker=speaker)


@given(st.lists(st.integers(17, 300), min_size=6, max_size=30))
def test_split_holds_out_whole_speakers_and_minority_of_them(row_counts):
    rows = [make_row(f"s{i}") for i, count in enumerate(row_counts) for _ in range(count)]
    training, held_out = split_rows(rows)
    held_out_speakers = {row.speaker for row in held_out}
    assert held_out_speakers.isdisjoint(row.speaker for row in training)
    assert len(training) + len(held_out) == len(rows)
    assert len(held_out_speakers) >= 3
    assert len(held_out) <= 0.6 * len(rows)


def test_alignment_uses_only_confident_hypotheses_and_each_segment_once():
    rows = [row for row in read_speech_rows() if row.text == "operator"]
    correct, incorrect = (
        [replace(row, text=None, outcome=None, hypothesis=Hypothesis(text)) for row in rows]
        for text in ("operator", "billing")
    )
    assert align_speech(correct, "en", 1).pseudo_labelled_count > len(rows) / 3
    assert not align_speech(incorrect, "en", 1).recordings
    speech = align_speech(correct + rows + rows, "en", 1)
    assert len(rows) / 2 < speech.transcribed_count <= len(rows)
    assert speech.pseudo_labelled_count == 0


@pytest.mark.parametrize("has_grammar", [False, True])
def test_generated_trials_have_true_outcomes(has_grammar):
    rows = [
        replace(row, hypothesis=Hypothesis(""), grammar=row.grammar if has_grammar else None)
        for row in read_speech_rows()[:24]
    ]
    trials = build_trials(rows, [*(row.text for row in rows), "know"], "en")
    is_correct = [row.outcome is Outcome.CORRECT for row in trials.rows]
    assert trials.generated_count == 2 * sum(is_correct) == 2 * len(rows)
    assert is_correct == [row.hypothesis.text == row.text for row in trials.rows]
    assert ("no", "know") not in {(row.text, row.hypothesis.text) for row in trials.rows}


def test_fusion_refit_learns_cue_and_changes_little_on_few_trials():
    model, rng = Model.load(), np.random.default_rng(0)
    fusion, index = (
        model.fusions.default.alone,
        model.fusions.default.alone.cue_names.index("pitch"),
    )
    cues = np.tile(fusion.typical, (2000, 1))
    cues[:, index] = rng.integers(fusion.lows[index], fusion.highs[index], len(cues))
    original_scores = fusion.compute_scores(cues)
    is_correct = cues[:, index] > np.median(cues[:, index])
    if compute_eer(original_scores, is_correct) < 0.5:
        is_correct = ~is_correct
    trials = [FusionTrial(1, *pair) for pair in zip(cues, is_correct, strict=True)]
    refitted = refit_fusions(model, trials).fusions.default
    scores = refitted.alone.compute_scores(cues)
    assert np.mean((scores >= 0) == is_correct) > 0.9
    assert np.array_equal(
        refitted.with_competitors.compute_scores(model.fusions.default.with_competitors.typical),
        model.fusions.default.with_competitors.compute_scores(refitted.with_competitors.typical),
    )
    shrunk_scores = refit_fusions(model, trials[:4]).fusions.default.alone.compute_scores(cues)
    assert np.std(shrunk_scores - original_scores) < np.std(scores - original_scores) / 4


def test_word_counts_omit_words_of_few_speakers():
    model = Model.load()
    rows = [make_row(speaker, "transit") for speaker in "abc"] + [make_row("a", "kowalczyk")] * 9
    before, after = read_word_counts(model), read_word_counts(add_word_counts(model, rows))
    transit, name = (model.pronouncer.pronounce_word(w)[0].phones for w in ("transit", "kowalczyk"))
    assert after[transit] > max(before.values())
    assert name not in after


def synthesise_rows(directory, spoken_text, text):
    rows = []
    for voice in FLITE_VOICES:
        path = directory / f"{voice}-{spoken_text}.wav"
        soundfile.write(path, np.pad(synthesise_speech(voice, spoken_text), 800), 8000)
        rows.append(make_row(voice, text, path))
    return rows


def test_pronunciation_is_learned_only_for_rejected_word(tmp_path):
    rows = synthesise_rows(tmp_path, "fanshaw", "featherstone")
    other_rows = read_speech_rows()[:72]
    entries = learn_pronunciations(rows + other_rows, "en", 1)
    assert list(entries) == ["featherstone"]
    before, after = Verifier(), Verifier(add_pronunciations(Model.load(), entries))
    for verifier, expected_counts in (before, {0, 1}), (after, {3, 4, 5}):
        verdicts = [verifier.check(row.read_samples(), "featherstone") for row in rows]
        assert sum(verdict.accepted for verdict in verdicts) in expected_counts
    canonical = synthesise_rows(tmp_path, "featherstone", "featherstone")[-1]
    assert after.check(canonical.read_samples(), "featherstone").accepted
    assert not learn_pronunciations([replace(row, speaker="a") for row in rows], "en", 1)


def test_pronunciation_of_another_word_is_not_learned(tmp_path):
    mislabelled = synthesise_rows(tmp_path, "fanshaw", "featherstone")
    rows = mislabelled + [replace(row, text="fanshaw") for row in mislabelled]
    assert not learn_pronunciations(rows, "en", 1)


@pytest.mark.parametrize(("error_count", "is_refused"), [(10, False), (20, False), (22, True)])
def test_comparison_refuses_slightly_worse_model(error_count, is_refused):
    is_correct = np.arange(200) % 2 == 0
    before, after = (
        make_trial_table(is_correct, margin=np.where(is_correct ^ (np.arange(200) < n), 256, -256))
        for n in (20, error_count)
    )
    comparison = HeldOutComparison.from_trials(before, after, ErrorCosts())
    comparison.require_no_regression(force=True)
    if is_refused:
        with pytest.raises(VerifierError, match=r"10\.0% -> 11\.0%"):
            comparison.require_no_regression(force=False)
    else:
        comparison.require_no_regression(force=False)
