"""Fits one ThresholdSettings to one set of trials."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from verifier.errors import VerifierError
from verifier.fixed_point import MAX_SCORE, MIN_SCORE, SCORE_UNITS_PER_NAT
from verifier.scoring.thresholds import ThresholdSettings
from verifier.units import Doubles, Flags
from verifier_tools.evaluation.summary import format_count
from verifier_tools.evaluation.trials import OUTCOMES, TrialTable
from verifier_tools.tuning.budget import (
    ClusteredSample,
    FarBudget,
    find_highest_rejected,
    measure_sample,
    predict_weighting_effect,
)
from verifier_tools.tuning.calibration import calibrate_scores, fit_calibration
from verifier_tools.tuning.costs import ErrorCosts, fit_threshold_table

MIN_TRIALS_PER_CLASS = 20
FOLD_COUNT = 5
# In nats. Above this, the few remaining errors alone would determine the threshold table.
MAX_LOG_COST_RATIO = 3.0


@dataclass(frozen=True)
class TuningGoal:
    costs: ErrorCosts = field(default_factory=ErrorCosts)  # with a budget, only relative weights
    budget: FarBudget | None = None
    max_reject_rate: float | None = None  # of correct hypotheses; sets the confirm band

    def to_dict(self) -> dict[str, Any]:
        budget = self.budget
        return {
            "costs": self.costs.to_dict(),
            "budget": budget and {"share": budget.max_far, "confidence": budget.confidence},
            "reject_at_most": self.max_reject_rate,
        }


class InsufficientDataError(VerifierError):
    """There are too few trials to fit settings. The message states how many are required."""


def fit_settings(
    trials: TrialTable,
    goal: TuningGoal,
    prior: ThresholdSettings,
    min_class_size: int = MIN_TRIALS_PER_CLASS,
) -> ThresholdSettings:
    """Fit the calibration (regularised towards `prior`), the thresholds and the confirm band.

    Only rates use the trials' weights. `select` samples by score, so the probability of an error
    at a given score, which determines the calibration and minimum cost, is unbiased.
    """
    scored = trials.select_rows(trials.is_scored)
    counts = int(scored.is_correct.sum()), int((~scored.is_correct).sum())
    if min(counts) < min_class_size:
        if goal.budget:  # its requirement is usually the larger, so report that first
            _find_max_accepted(trials, trials["margin"], goal.budget)
        raise InsufficientDataError(
            f"tuning requires {MIN_TRIALS_PER_CLASS} correct and {MIN_TRIALS_PER_CLASS} incorrect "
            f"scored trials, but there are {counts[0]:,} and {counts[1]:,}"
        )
    base = fit_calibration(prior, scored["raw_score"], scored.is_correct)
    base = replace(base, table=tuple((0,) * len(row) for row in base.table), offset=0)
    costs = goal.costs.lookup(OUTCOMES)[trials["outcome"]]
    if goal.budget:
        settings = _fit_to_budget(trials, base, costs, goal.budget)
    else:
        settings = _fit_to_costs(trials, base, costs, trials.is_scored)
    if goal.max_reject_rate is None:
        return replace(settings, confirm_band=0)
    # The narrowest band that meets max_reject_rate, or else includes every scored correct trial.
    correct = trials.select_rows(trials.is_correct)
    deficits, weights = -compute_margins(settings, correct), correct["weight"]
    deficit = find_highest_rejected(deficits, weights, goal.max_reject_rate * weights.sum())
    confirm_band = np.clip(min(deficit, deficits[correct.is_scored].max()), 0, 2 * MAX_SCORE)
    return replace(settings, confirm_band=int(confirm_band))


def compute_margins(settings: ThresholdSettings, trials: TrialTable) -> Doubles:
    """Return each calibrated score minus its threshold; -inf for unscored trials."""
    thresholds = np.array(settings.table)[trials["length_class"], trials["anti_model"]]
    margins = calibrate_scores(settings, trials["raw_score"]) - thresholds - settings.offset
    return np.where(trials.is_scored, margins, -np.inf)


def is_within_budget(trials: TrialTable, budget: FarBudget) -> bool:
    """Return whether the decisions in `trials` already meet `budget`."""
    accepted_count = _normalise_weights(trials)[trials.is_accepted & ~trials.is_correct].sum()
    sample = _measure_sample(trials, trials["margin"], budget)
    return bool(accepted_count <= sample.find_max_accepted(budget))


def _fit_to_costs(
    trials: TrialTable, base: ThresholdSettings, costs: Doubles, mask: Flags
) -> ThresholdSettings:
    if not (subset := trials.select_rows(mask)).has_both_classes:
        return base
    scores = calibrate_scores(base, subset["raw_score"])
    classes = subset["length_class"], subset["anti_model"]
    table = fit_threshold_table(scores, subset.is_correct, costs[mask], *classes)
    return replace(base, table=table)


def _fit_to_budget(
    trials: TrialTable, base: ThresholdSettings, costs: Doubles, budget: FarBudget
) -> ThresholdSettings:
    """Fit a zero-mean threshold table, then the single offset that meets `budget`."""
    is_correct, is_scored = trials.is_correct, trials.is_scored
    scores = compute_margins(base, trials)
    max_accepted = _find_max_accepted(trials, scores, budget)
    weights = _normalise_weights(trials)[~is_correct]

    def find_min_offset(margins: Doubles) -> int:
        highest_rejected = find_highest_rejected(margins[~is_correct], weights, max_accepted)
        return int(max(highest_rejected + 1, MIN_SCORE))

    # A calibrated threshold minimises the cost when the cost ratio equals its odds.
    log_ratio = np.clip(find_min_offset(scores) / SCORE_UNITS_PER_NAT, 0, MAX_LOG_COST_RATIO)
    costs = np.where(is_correct, math.exp(-log_ratio), costs / costs[~is_correct].mean())

    def fit_centred_table(mask: Flags) -> ThresholdSettings:
        table = np.array(_fit_to_costs(trials, base, costs, mask).table)
        mean = table[trials["length_class"][is_scored], trials["anti_model"][is_scored]].mean()
        return replace(base, table=tuple(map(tuple, (table - round(mean)).tolist())))

    # The table overfits its speakers, so the budget must also hold under cross-validation.
    settings, held_out_margins = fit_centred_table(is_scored), np.empty(len(trials))
    folds = trials.speaker_indices % FOLD_COUNT
    for fold in np.unique(folds):
        in_fold = folds == fold
        fold_settings = fit_centred_table(is_scored & ~in_fold)
        held_out_margins[in_fold] = compute_margins(fold_settings, trials.select_rows(in_fold))
    margins = compute_margins(settings, trials)
    offset = max(find_min_offset(margins), find_min_offset(held_out_margins))
    # An offset below the lowest correct margin gains no FRR, so move halfway up to that margin.
    midpoint = (offset + int(margins[is_correct & is_scored].min())) // 2
    return replace(settings, offset=max(offset, midpoint))


def _normalise_weights(trials: TrialTable) -> Doubles:
    """Scale the weights, so that those of the incorrect trials have a mean of 1."""
    weights = trials["weight"][~trials.is_correct]
    return np.asarray(trials["weight"] / (weights.mean() if len(weights) else 1))


def _measure_sample(trials: TrialTable, margins: Doubles, budget: FarBudget) -> ClusteredSample:
    is_incorrect, weights, effect = ~trials.is_correct, _normalise_weights(trials), 1.0
    if is_incorrect.any():
        error_probabilities = special.expit(-margins / SCORE_UNITS_PER_NAT)
        effect = predict_weighting_effect(margins, weights, error_probabilities, budget.max_far)
    speakers = trials["speaker"][is_incorrect]
    return measure_sample(margins[is_incorrect], speakers, budget, weights[is_incorrect], effect)


def _find_max_accepted(trials: TrialTable, margins: Doubles, budget: FarBudget) -> float:
    """Return the false acceptance count that `budget` allows, or raise InsufficientDataError."""
    sample = _measure_sample(trials, margins, budget)
    if (max_accepted := sample.find_max_accepted(budget)) >= 0:
        return max_accepted
    deficit = sample.find_required_size(budget) - sample.trial_count
    message = (
        f"{sample.trial_count:,} incorrect trials from "
        f"{format_count(int(sample.speaker_count), 'speaker')} are too few for --budget "
        f"{100 * budget.max_far:g}%: label at least {deficit:,} more from other speakers"
    )
    if sample.trial_count:
        utterance_count = math.ceil(deficit * len(trials) / sample.trial_count)
        message += f" (about {utterance_count:,} more utterances)"
    if sample.speaker_count == 1:
        message += "; rows without 'speaker' count as one speaker per recording"
    elif (min_far := sample.compute_far_bound(0, budget.confidence)) < 0.5:
        message += f", or raise --budget to about {math.ceil(min_far * 1000) / 10:g}%"
    raise InsufficientDataError(message)
