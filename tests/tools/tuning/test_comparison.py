import numpy as np
import pytest

from support.calls import make_trial_table
from verifier import VerifierError
from verifier.scoring.thresholds import Thresholds, ThresholdSettings
from verifier_tools.tuning.budget import FarBudget
from verifier_tools.tuning.comparison import compare_models
from verifier_tools.tuning.contexts import tune_contexts
from verifier_tools.tuning.settings import TuningGoal
from verifier_tools.tuning.validation import validate_tuning

PRIOR = ThresholdSettings(((0, 0, 0),) * 3)
IS_CORRECT = np.arange(400) % 2 == 0
SCORES = np.random.default_rng(0).normal(np.where(IS_CORRECT, 4, -4), 8**0.5)


def test_only_clearly_higher_eer_requires_force():
    noise, speakers = np.random.default_rng(1).normal(size=400), np.arange(400)
    compare_models(SCORES, SCORES + noise / 10, IS_CORRECT, speakers).require_no_regression(False)
    comparison = compare_models(SCORES, SCORES + 4 * noise, IS_CORRECT, speakers)
    assert (comparison.before, comparison.after) == pytest.approx((0.079, 0.207), abs=0.04)
    comparison.require_no_regression(force=True)
    with pytest.raises(VerifierError, match=r"EER on held-out speakers: .*--force"):
        comparison.require_no_regression(force=False)


def validate_margins(margins, goal):
    """The starting model has `margins`, and tuning can only shift and scale SCORES."""
    trials = make_trial_table(IS_CORRECT, raw_score=SCORES * 256, margin=margins * 256)
    return validate_tuning(tune_contexts(trials, goal, Thresholds(PRIOR, {})), goal, PRIOR)


@pytest.mark.parametrize("goal", [TuningGoal(), TuningGoal(budget=FarBudget(0.1))])
def test_tuning_is_compared_with_starting_model(goal):
    perfect = validate_margins(np.where(IS_CORRECT, 1, -1), goal)
    assert perfect.before == 0 and perfect.after > 0.03 and perfect.is_clearly_worse
    # It accepts everything: the cost is higher, and its FRR of 0 does not meet the budget.
    assert not validate_margins(np.ones(400), goal).is_clearly_worse
