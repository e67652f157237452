"""Evaluation metrics, with confidence intervals from a speaker-level bootstrap."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from verifier.units import Doubles, Flags, Ints
from verifier.verdict import Decision
from verifier_tools.evaluation import metrics
from verifier_tools.evaluation.trials import ERROR_TYPES, OUTCOMES, REASONS, TrialTable

RESAMPLE_COUNT = 1000
COVERAGE = 0.95
TAIL_PROBABILITY = (1 - COVERAGE) / 2
FRR_PERCENTS = (1, 2, 5, 10, 20)
# With fewer speakers, bootstrap intervals are far too narrow.
MIN_SPEAKER_COUNT = 5


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class EvaluationMetrics:
    trial_count: int
    speaker_count: int
    outcome_counts: dict[str, int]
    false_rejection_reasons: dict[str, int]
    estimates: dict[str, Estimate]  # by JSON key; undefined metrics are omitted

    def to_dict(self) -> dict[str, Any]:
        return {
            "answers": self.trial_count,
            "speakers": self.speaker_count,
            "outcomes": self.outcome_counts,
            "false_rejection_reasons": self.false_rejection_reasons,
        } | {
            key: {"value": estimate.value, "low": estimate.low, "high": estimate.high}
            for key, estimate in self.estimates.items()
        }


def estimate_metrics(trials: TrialTable) -> EvaluationMetrics:
    calculator, speakers = _MetricCalculator(trials), trials.speaker_indices
    draws = _resample_speakers(trials.speaker_count)
    weights = trials["weight"].copy()
    resamples = [calculator.compute_metrics(counts[speakers] * weights) for counts in draws]
    estimates = {
        key: _add_interval(value, np.array([resample[key] for resample in resamples]))
        for key, value in calculator.compute_metrics(weights).items()
        if not np.isnan(value)
    }
    for key, population in calculator.populations.items():
        if key in estimates:
            estimates[key] = _apply_binomial_bound(estimates[key], speakers[population])
    reasons = _count_labels(trials["reason"][trials.is_correct & ~trials.is_accepted], REASONS)
    outcomes = _count_labels(trials["outcome"], OUTCOMES)
    return EvaluationMetrics(len(trials), trials.speaker_count, outcomes, reasons, estimates)


def estimate_rate(has_event: Flags, trials: TrialTable) -> Estimate:
    """Estimate the fraction of trials for which `has_event` is true."""
    speakers, weights = trials.speaker_indices, trials["weight"]
    event_counts, trial_counts = (np.bincount(speakers, w) for w in (has_event * weights, weights))
    draws = _resample_speakers(trials.speaker_count)
    rates = [(event_counts @ counts) / (trial_counts @ counts) for counts in draws]
    rate = float(np.average(has_event, weights=weights))
    return _apply_binomial_bound(_add_interval(rate, np.array(rates)), speakers)


def _resample_speakers(speaker_count: int) -> Iterator[Ints]:
    """Yield each speaker's draw count in each resample; no resamples below MIN_SPEAKER_COUNT."""
    if speaker_count >= MIN_SPEAKER_COUNT:
        rng = np.random.default_rng(0)
        for _ in tqdm(range(RESAMPLE_COUNT), "resampling", leave=False, disable=None, delay=1):
            speakers = rng.integers(speaker_count, size=speaker_count)
            yield np.bincount(speakers, minlength=speaker_count)


def _add_interval(value: float, resampled_values: Doubles) -> Estimate:
    if not len(defined := resampled_values[~np.isnan(resampled_values)]):
        return Estimate(value)
    return Estimate(value, *np.quantile(defined, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist())


def _apply_binomial_bound(rate: Estimate, speakers: Ints) -> Estimate:
    """Widen the interval of a rate of 0 or 1, for which every resample is identical.

    `speakers` has one element for each trial in the rate's denominator.
    """
    if len(np.unique(speakers)) < MIN_SPEAKER_COUNT:
        return Estimate(rate.value)
    bound = 1 - TAIL_PROBABILITY ** (1 / len(speakers))
    if rate.value == 0:
        return Estimate(0.0, 0.0, max(bound, rate.high or 0))
    return Estimate(1.0, min(1 - bound, rate.low or 0), 1.0) if rate.value == 1 else rate


def _count_labels(indices: Ints, labels: tuple[str, ...]) -> dict[str, int]:
    counts = np.bincount(indices, minlength=len(labels)).tolist()
    return {str(label): count for label, count in zip(labels, counts, strict=True) if count}


def _compute_weighted_eer(
    ranking: metrics.ScoreRanking, is_correct: Flags, weights: Doubles
) -> float:
    """Return NaN unless both classes have weight."""
    correct_weights, incorrect_weights = weights * is_correct, weights * ~is_correct
    if not (correct_weights.any() and incorrect_weights.any()):
        return np.nan
    frr = ranking.compute_rejection_rates(correct_weights)
    return metrics.interpolate_eer(frr, 1 - ranking.compute_rejection_rates(incorrect_weights))


class _MetricCalculator:
    """Computes every metric, by JSON key, for any trial weights. An undefined metric is NaN."""

    def __init__(self, trials: TrialTable) -> None:
        self._is_correct = correct = trials.is_correct
        self._is_accepted = accepted = trials.is_accepted
        self._confidence = trials["confidence"].copy()
        self._eer_rankings = {"eer": metrics.ScoreRanking(self._confidence)}
        if (decoder_confidences := trials.decoder_confidences) is not None:
            self._eer_rankings["decoder_eer"] = metrics.ScoreRanking(decoder_confidences)
        words, self._word_trials = trials.select_words()
        self._word_ranking = metrics.ScoreRanking(words["confidence"])
        self._is_word_correct = words["is_correct"].copy()
        self._margin_ranking = metrics.ScoreRanking(trials["margin"])
        masks = {kind: mask for kind in ERROR_TYPES if (mask := trials.has_outcome(kind)).any()}
        self._error_masks = {"wrong": ~correct} | masks
        # Each rate is a pair of masks: the event, and the population.
        rates = {"false_rejection": (~accepted, correct)}
        rates |= {f"{kind}_accepted": (accepted, mask) for kind, mask in self._error_masks.items()}
        if (confirmed := trials.has_decision(Decision.CONFIRM)).any():
            rates["right_confirmed"] = confirmed, correct
            rates["wrong_confirmed"] = confirmed, ~correct
        self.populations = {key: mask for key, (_, mask) in rates.items()} | {
            f"{kind}_accepted_at_{percent}": mask
            for kind, mask in self._error_masks.items()
            for percent in FRR_PERCENTS
        }
        # Most metrics are a ratio of two weighted sums, so one matrix product computes them all.
        ratios: dict[str, Any] = {key: (event & mask, mask) for key, (event, mask) in rates.items()}
        ones = np.ones(len(trials))
        ratios |= {
            "cer_accepting_all": (~correct, ones),
            "loss": (metrics.compute_cross_entropy(self._confidence, correct), ones),
            "word_loss": (trials["word_loss"], trials["word_count"]),
            "word_accuracy": (trials["correct_word_count"], trials["word_count"]),
        }
        self._ratio_keys, self._ratio_terms = list(ratios), np.array(list(ratios.values()), float)

    @np.errstate(invalid="ignore")
    def compute_metrics(self, weights: Doubles) -> dict[str, float]:
        sums = self._ratio_terms @ weights
        values = dict(zip(self._ratio_keys, (sums[:, 0] / sums[:, 1]).tolist(), strict=True))
        for key, ranking in self._eer_rankings.items():
            values[key] = _compute_weighted_eer(ranking, self._is_correct, weights)
        values["word_eer"] = _compute_weighted_eer(
            self._word_ranking, self._is_word_correct, weights[self._word_trials]
        )
        word_loss, word_accuracy = values.pop("word_loss"), values.pop("word_accuracy")
        is_correct, is_accepted = self._is_correct, self._is_accepted
        values["cer"] = metrics.compute_confidence_error_rate(is_accepted, is_correct, weights)
        values["nce"] = metrics.loss_to_nce(values.pop("loss"), 1 - values["cer_accepting_all"])
        values["word_nce"] = metrics.loss_to_nce(word_loss, word_accuracy)
        values["ece"] = metrics.compute_ece(self._confidence, is_correct, weights)
        return values | self._compute_far_at_frr(weights, weights * is_correct)

    def _compute_far_at_frr(self, weights: Doubles, correct_weights: Doubles) -> dict[str, float]:
        """Return each FAR with all thresholds raised by the largest offset that each FRR allows."""
        ranking, target_rates = self._margin_ranking, np.array(FRR_PERCENTS) / 100
        frr = ranking.compute_rejection_rates(correct_weights)
        indices = frr.searchsorted(target_rates, "right") - 1
        is_reachable = np.isfinite(ranking.thresholds[indices]) & correct_weights.any()
        values = {}
        for kind, mask in self._error_masks.items():
            far = 1 - ranking.compute_rejection_rates(weights * mask)[indices]
            far[~is_reachable] = np.nan
            for percent, rate in zip(FRR_PERCENTS, far.tolist(), strict=True):
                values[f"{kind}_accepted_at_{percent}"] = rate
        return values
