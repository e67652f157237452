"""Cross-validation of a tuning result against the starting model."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from verifier.scoring.thresholds import ThresholdSettings
from verifier.units import Doubles
from verifier_tools.evaluation.trials import OUTCOMES, TrialTable
from verifier_tools.tuning.comparison import ModelComparison, compare_models
from verifier_tools.tuning.contexts import TuningResult
from verifier_tools.tuning.settings import (
    FOLD_COUNT,
    InsufficientDataError,
    TuningGoal,
    compute_margins,
    fit_settings,
    is_within_budget,
)

MAX_PLAUSIBLE_FRR = 0.5


def validate_tuning(
    result: TuningResult, goal: TuningGoal, base: ThresholdSettings
) -> ModelComparison | None:
    """Return None if no fold leaves enough trials to meet `goal`."""
    trials = result.overall.trials
    groups = [group.trials for group in result.groups] or [trials]
    prior = result.overall.settings if result.groups else ThresholdSettings(base.table)
    margins = np.concatenate([_compute_held_out_margins(group, goal, prior) for group in groups])
    trials = replace(trials, records=np.concatenate([group.records for group in groups]))
    # A budget is met at the lowest FRR. Correct calls that are labelled as errors can minimise
    # the cost by rejecting most calls, which only the FRR reveals.
    uses_frr = goal.budget or np.mean(margins[trials.is_correct] < 0) > MAX_PLAUSIBLE_FRR
    is_used = ~np.isnan(margins) & (trials.is_correct if uses_frr else True)
    if not is_used.any():
        return None
    trials = trials.select_rows(is_used)
    costs = np.ones(len(trials)) if uses_frr else goal.costs.lookup(OUTCOMES)[trials["outcome"]]
    comparison = compare_models(
        trials["margin"],
        margins[is_used],
        trials.is_correct,
        trials["speaker"],
        weights=trials["weight"],
        costs=costs,
        metric="FRR" if uses_frr else "Cost-weighted error rate",
    )
    if goal.budget and not all(is_within_budget(group, goal.budget) for group in groups):
        return replace(comparison, is_clearly_worse=False)  # The starting model misses the goal.
    return comparison


def _compute_held_out_margins(
    trials: TrialTable, goal: TuningGoal, prior: ThresholdSettings
) -> Doubles:
    """Return each margin under settings fitted on the other folds; NaN if there are none."""
    margins, folds = np.full(len(trials), np.nan), trials.speaker_indices % FOLD_COUNT
    for in_fold in (folds == fold for fold in np.unique(folds)):
        with suppress(InsufficientDataError):
            settings = fit_settings(trials.select_rows(~in_fold), goal, prior, min_class_size=1)
            margins[in_fold] = compute_margins(settings, trials.select_rows(in_fold))
    return margins
