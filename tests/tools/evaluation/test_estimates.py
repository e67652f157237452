import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_curve

from support.calls import make_trial_table
from verifier_tools.evaluation import metrics
from verifier_tools.evaluation.estimates import estimate_metrics, estimate_rate
from verifier_tools.evaluation.trials import OUTCOMES

SCORED_TRIALS = st.lists(st.tuples(st.integers(1, 19), st.booleans()), min_size=2).filter(
    lambda pairs: len({is_correct for _, is_correct in pairs}) == 2
)


@given(SCORED_TRIALS)
def test_det_curve_and_nce_match_scikit_learn(pairs):
    scores, is_correct = map(np.array, zip(*pairs, strict=True))
    confidence = scores / 20
    false_alarms, hits, _ = roc_curve(is_correct, confidence, drop_intermediate=False)
    _, frr, far = metrics.compute_det_curve(confidence, is_correct)
    assert frr == pytest.approx(1 - hits[::-1])
    assert far == pytest.approx(false_alarms[::-1])
    prior = np.full(len(is_correct), is_correct.mean())
    nce = 1 - log_loss(is_correct, confidence) / log_loss(is_correct, prior)
    assert metrics.compute_nce(confidence, is_correct) == pytest.approx(nce)


def test_metrics_match_hand_computed_values():
    kinds = ["correct"] * 10 + ["substitution"] * 4 + ["oov"] * 4 + ["noise"] * 2
    margins = [-30, -10, *range(10, 90, 10), 25, -20, -50, -60, 5, -5, -70, -80, -90, -np.inf]
    trials = make_trial_table(
        [kind == "correct" for kind in kinds],
        outcome=list(map(OUTCOMES.index, kinds)),
        margin=margins,
        confidence=[0.75 if margin >= 0 else 0.25 for margin in margins],
        decoder_confidence=0.5,
    )
    estimates = estimate_metrics(trials).estimates
    expected = {
        "false_rejection": 0.2,
        "wrong_accepted": 0.2,
        "substitution_accepted": 0.25,
        "noise_accepted": 0,
        "cer": 0.2,
        "cer_accepting_all": 0.5,
        "eer": 0.2,
        "decoder_eer": 0.5,
        "ece": 0.05,
        "nce": 1 + 0.8 * math.log2(0.75) + 0.2 * math.log2(0.25),
        "substitution_accepted_at_5": 0.5,  # the threshold is at -30
        "substitution_accepted_at_10": 0.25,  # at -10
        "oov_accepted_at_10": 0.5,
        "oov_accepted_at_20": 0,  # at 10
    }
    assert {name: estimates[name].value for name in expected} == pytest.approx(expected)
    assert "word_nce" not in estimates and "right_confirmed" not in estimates


def test_far_at_frr_omits_rates_below_unscored_fraction():
    trials = make_trial_table([True] * 10 + [False] * 2, margin=[-np.inf, *range(9), -np.inf, 5])
    estimates = estimate_metrics(trials).estimates
    assert "wrong_accepted_at_5" not in estimates and estimates["wrong_accepted_at_10"].value == 0.5


def test_intervals_ignore_repeated_trials_per_speaker():
    is_correct, margin = np.ones(400, bool), np.where(np.arange(400) < 80, -1, 1)
    estimate = estimate_rate(margin < 0, trials := make_trial_table(is_correct, margin=margin))
    assert estimate_metrics(trials).estimates["false_rejection"] == estimate
    half_width = 1.96 * math.sqrt(0.2 * 0.8 / 400)
    assert (0.2 - estimate.low, estimate.high - 0.2) == pytest.approx([half_width] * 2, abs=0.006)
    speaker = np.arange(400).repeat(9)
    repeated = make_trial_table(is_correct[speaker], margin=margin[speaker], speaker=speaker)
    assert estimate_metrics(repeated).estimates["false_rejection"] == estimate
    assert estimate_rate(repeated["margin"] < 0, repeated) == estimate


def test_intervals_use_binomial_bound_and_require_five_speakers():
    is_correct = np.ones(100, bool)
    estimates = estimate_metrics(make_trial_table(is_correct)).estimates
    # The upper end of Clopper and Pearson's interval for 0 of 100.
    assert estimates["false_rejection"].high == pytest.approx(0.0362, abs=1e-4)
    assert not {"eer", "nce", "wrong_accepted"} & estimates.keys()
    estimates = estimate_metrics(make_trial_table(is_correct, speaker=np.arange(100) % 4)).estimates
    assert all(estimate.low is estimate.high is None for estimate in estimates.values())
