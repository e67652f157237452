import math

import numpy as np
import pytest

from support.calls import make_trial_table
from verifier import VerifierError
from verifier.scoring.thresholds import Thresholds, ThresholdSettings
from verifier_tools.tuning.budget import FarBudget
from verifier_tools.tuning.calibration import fit_calibration
from verifier_tools.tuning.contexts import tune_contexts
from verifier_tools.tuning.costs import ErrorCosts
from verifier_tools.tuning.settings import (
    InsufficientDataError,
    TuningGoal,
    compute_margins,
    fit_settings,
)

PRIOR = ThresholdSettings(((0, 0, 0),) * 3)
UNTUNED = Thresholds(PRIOR, {})
BUDGET_GOAL = TuningGoal(budget=FarBudget(0.05))


def simulate_trials(count, seed=0, shift=0, scale=1, **columns):
    """Before the shift and scale, a score is the true log odds: N(+4, 8) against N(-4, 8) nats."""
    is_correct = np.arange(count) % 2 == 0
    nats = np.random.default_rng(seed).normal(np.where(is_correct, 4, -4), math.sqrt(8))
    return make_trial_table(is_correct, raw_score=np.rint((nats + shift) * scale * 256), **columns)


def compute_far(settings, trials):
    return np.mean(compute_margins(settings, trials)[~trials.is_correct] >= 0)


def test_calibration_inverts_distortion_and_follows_prior_on_few_trials():
    trials = simulate_trials(20_000, shift=2, scale=0.5)
    settings = fit_calibration(PRIOR, trials["raw_score"], trials.is_correct)
    assert (settings.slope / 1024, settings.intercept / 256) == pytest.approx((2, -2), abs=0.15)
    separable = fit_calibration(PRIOR, np.array([900, 1000, -900, -1000]), np.arange(4) < 2)
    assert separable.slope / 1024 == pytest.approx(1, abs=0.05)


def test_threshold_equals_log_cost_ratio():
    goal = TuningGoal(ErrorCosts(oov=math.e**2))
    settings = fit_settings(simulate_trials(20_000, shift=1), goal, PRIOR)
    assert settings.get_threshold(0, 0) / 256 == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize("goal", [TuningGoal(), BUDGET_GOAL])
def test_length_classes_get_separate_thresholds_unless_sparse(goal):
    length = np.arange(8000) // 4000
    length[:4] = 2
    trials = simulate_trials(8000, shift=2 * (length > 0), length_class=length)
    settings = fit_settings(trials, goal, PRIOR)
    short, long, sparse = (settings.get_threshold(n, 0) / settings.slope * 4 for n in range(3))
    assert long - short == pytest.approx(2, abs=0.6) and short - 0.3 < sparse < long


def test_budget_holds_on_new_trials_with_little_slack():
    settings = fit_settings(simulate_trials(4000, shift=3), BUDGET_GOAL, PRIOR)
    assert 0.03 < compute_far(settings, simulate_trials(40_000, seed=1, shift=3)) <= 0.05


def test_loose_budget_still_rejects_separable_errors():
    is_correct = np.arange(400) < 200
    margin = np.where(is_correct, 1500, np.where(np.arange(400) < 220, -1500, -np.inf))
    trials = make_trial_table(is_correct, margin=margin, raw_score=margin.clip(-1500))
    settings = fit_settings(trials, TuningGoal(budget=FarBudget(0.5)), PRIOR)
    assert ((compute_margins(settings, trials) >= 0) == is_correct).all()


def test_confirm_band_is_minimal():
    trials = simulate_trials(2000)
    settings = fit_settings(trials, TuningGoal(budget=FarBudget(0.02), max_reject_rate=0.01), PRIOR)
    reject_margins = compute_margins(settings, trials)[trials.is_correct] + settings.confirm_band
    assert np.sum(reject_margins < 0) <= 10 < np.sum(reject_margins <= 0)


def test_insufficient_data_error_reports_sufficient_count():
    with pytest.raises(InsufficientDataError, match=r"at least 30 more .*about 60 more utterances"):
        fit_settings(simulate_trials(100), BUDGET_GOAL, PRIOR)
    trials = simulate_trials(160)
    assert compute_far(fit_settings(trials, BUDGET_GOAL, PRIOR), trials) == 0
    with pytest.raises(InsufficientDataError, match="there are 15 and 15"):
        fit_settings(simulate_trials(30), TuningGoal(), PRIOR)


def test_budget_holds_per_context_group():
    names = ["easy", "hard", "rare", "rarer"]
    context = np.repeat(range(4), [6000, 1000, 120, 100])
    trials = simulate_trials(len(context), shift=4 * (context > 0), context=context, contexts=names)
    base = Thresholds(PRIOR, {"pin": PRIOR, "hard": PRIOR})
    tuning = tune_contexts(trials, BUDGET_GOAL, base)
    tuned = tuning.apply_to(base)
    assert [group.contexts for group in tuning.groups] == [["easy"], ["hard"], ["rare", "rarer"]]
    assert set(tuning.pooling_reasons) == {"rare", "rarer"} and tuned.contexts["pin"] == PRIOR
    hard = simulate_trials(20_000, seed=1, shift=4)
    assert compute_far(tuned.default, hard) > 0.1
    assert all(compute_far(tuned.contexts[name], hard) <= 0.05 for name in names[1:])
    pooled = tune_contexts(trials, BUDGET_GOAL, base, pooled=True).apply_to(base)
    assert pooled.contexts["hard"] == pooled.contexts["rare"] == pooled.default
    assert not tune_contexts(trials, BUDGET_GOAL, UNTUNED, pooled=True).apply_to(UNTUNED).contexts


def test_sparse_context_joins_smallest_group():
    context = np.repeat(range(3), [900, 600, 3])
    trials = simulate_trials(1503, context=context, contexts=["big", "small", ""])
    tuned = tune_contexts(trials, BUDGET_GOAL, UNTUNED).apply_to(UNTUNED)
    assert tuned.default == tuned.contexts["small"] != tuned.contexts["big"]


def test_tuning_rejects_inverted_labels():
    with pytest.raises(VerifierError, match="check the labels"):
        tune_contexts(simulate_trials(400, scale=-1), TuningGoal(), UNTUNED)
