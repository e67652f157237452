import math

import numpy as np
import pytest

from support.models import load_model, parse_phones
from verifier.prosody.tables import BIN_COUNT
from verifier.scoring.fusion import Fusion
from verifier.scoring.rescoring import TERMS
from verifier.storage.sections import decode_json, encode_json
from verifier.text.g2p import parse_g2p
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.formats.manifest import Outcome
from verifier_tools.training import classifiers, counts
from verifier_tools.training.classifiers import TrainingSet, fit_fusion
from verifier_tools.training.durations import estimate_duration_tables
from verifier_tools.training.g2p import train_g2p
from verifier_tools.training.rescoring import fit_rescoring
from verifier_tools.training.selection import select_cues_forward, select_cues_stepwise
from verifier_tools.tuning.costs import fit_threshold_table


def make_training_set(count=4000):
    """`shift` has log odds 2x; `spread` differs in variance; `echo` and `junk` are redundant."""
    rng = np.random.default_rng(0)
    is_correct = rng.random(count) < 0.5
    shift, spread = rng.normal(2 * is_correct - 1), rng.normal(0, np.where(is_correct, 1, 4))
    values = np.c_[rng.normal(size=count) * 1e-3, shift, spread * 500, 3 * shift + 7]
    names = ["junk", "shift", "spread", "echo"]
    return TrainingSet(names, values, is_correct, np.ones(count), np.arange(count) % 4)


def test_lda_recovers_known_log_odds():
    fusion = fit_fusion(make_training_set().select_cues(["shift"]), "lda")
    scores = fusion.compute_scores(np.array([[-1.0], [0.0], [1.5]]))
    assert scores == pytest.approx([-2, 0, 3], abs=0.2)


@pytest.mark.parametrize("kind", ["lda", "perceptron"])
def test_integer_fusion_matches_float_fusion(kind):
    trials = make_training_set()
    fusion = fit_fusion(trials, kind)
    integer = Fusion(fusion.to_fields())
    scores = integer.compute_scores(integer.quantise_cues(trials.values))
    expected = fusion.compute_scores(trials.values).clip(-12, 12)
    assert scores / 256 == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize(("kind", "low", "high"), [("lda", 0.683, 0.703), ("perceptron", 0, 0.55)])
def test_only_perceptron_uses_variance(kind, low, high):
    trials = make_training_set().select_cues(["spread"])
    scores = classifiers.cross_validate_fusion(trials, kind)
    assert low < classifiers.compute_log_loss(scores, trials) < high


def test_selection_keeps_informative_and_required_cues():
    assert select_cues_stepwise(make_training_set()) in (["shift"], ["echo"])
    assert select_cues_forward(make_training_set(), ["shift"]) == ["shift", "spread"]
    assert select_cues_stepwise(make_training_set(), ["junk", "echo"]) == ["junk", "echo"]


def test_density_ratios_differ_by_anti_model():
    language = load_model().language
    bins = {
        Outcome.CORRECT: [0, 0, 0, 1],
        Outcome.SUBSTITUTION: [0, 1],
        Outcome.NOISE: [0, 1, 1, 1],
    }
    pairs = [(outcome, np.array(rows * 5000)) for outcome, rows in bins.items()]
    bin_counts = counts.count_density_bins(language, pairs)
    ratios = counts.estimate_density_ratios(language, bin_counts) / 256
    # Without examples, out-of-vocabulary backs off to all errors: 2 in 6 are in the first bin.
    assert ratios[0] == pytest.approx(np.log([0.75 / 0.5, 0.75 * 3, 0.75 / 0.25]), abs=0.02)
    assert ratios[BIN_COUNT] == pytest.approx(ratios[0], abs=0.02)


def test_edit_costs_are_low_for_frequent_edits():
    pairs = [(parse_phones(text), parse_phones("T EH N")) for text in ("T IH N", "T EH")] * 50
    costs = counts.estimate_edit_costs(load_model().language, pairs)
    t, ih, eh, n = parse_phones("T IH EH N")
    assert costs[ih, eh] == costs[0, n] == 5  # probability about 1/2, at 6 units per nat
    assert costs[t, t] == 0
    assert costs[eh, ih] > 15


def test_thresholds_follow_costs_length_and_anti_model():
    rng = np.random.default_rng(0)
    is_correct = rng.random(60_000) < 0.5
    lengths, anti_models = rng.integers(0, [[2], [3]], (2, 60_000))
    scores = ((2 * rng.normal(2 * is_correct - 1) + lengths) * 256).astype(int)
    costs = np.where(is_correct, 1, np.where(anti_models == 2, math.e**2, 1))
    table = np.array(fit_threshold_table(scores, is_correct, costs, lengths, anti_models)) / 256
    assert table[:2] == pytest.approx(np.array([[0, 0, 2], [1, 1, 3]]), abs=0.3)
    assert len(set(table[2])) == 1


def test_rescoring_recovers_informative_term():
    rng = np.random.default_rng(0)
    terms = (rng.normal(size=(3000, 4, len(TERMS))) * 256).astype(int)
    utilities = -2 * terms[:, :, TERMS.index("nuclei")] / 256 + rng.gumbel(size=(3000, 4))
    weights = fit_rescoring(list(zip(terms, utilities.argmax(axis=1), strict=True)))
    assert weights.pop("nuclei") / 1024 == pytest.approx(-2, abs=0.15)
    assert max(map(abs, weights.values())) < 100


def test_durations_are_estimated_by_stress():
    def make_recording(text, symbols, milliseconds):
        boundaries = tuple(np.cumsum([0, *milliseconds]) * 8)
        return Recording(np.zeros(1), "", (SpokenWord(text, tuple(symbols.split()), boundaries),))

    speech = [make_recording("above", "AH B AH V", [40, 70, 120, 90])] * 30
    tables, vowel = estimate_duration_tables(speech, load_model().pronouncer), parse_phones("AH")[0]
    assert tables["mean_duration"][vowel] == 80
    assert [row[vowel] for row in tables["mean_duration_by_stress"]] == [40, 120]


def test_g2p_learns_context_and_silent_letters():
    consonants = {"b": "B", "d": "D", "m": "M", "t": "T"}
    entries = {}
    for letter, phone in consonants.items():
        for last, end in consonants.items():
            entries[f"{letter}a{last}"] = [f"{phone} A {end}"]
            entries[f"{letter}aca{last}"] = [f"{phone} A K A {end}"]
            entries[f"{letter}aci{last}"] = [f"{phone} A S I {end}"]
            entries[f"h{letter}i{last}"] = [f"{phone} I {end}"]
    del entries["tacim"], entries["hmid"]
    predict = parse_g2p(decode_json(encode_json(train_g2p(entries)))).predict_pronunciations
    assert (predict("tacim")[0], predict("hmid")[0]) == ("T A S I M", "M I D")
    assert predict("zat") == []
