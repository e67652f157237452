"""The number of false acceptances allowed in the tuning data, for a FAR budget on new speakers.

The bound is exact for independent trials: with a threshold just above the (k + 1)th highest of n
scores, the number of n new scores that reach it is beta-binomial, for any score distribution.
A speaker's trials are correlated, so n is an effective sample size (Korn and Graubard).
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy import stats

from verifier.units import Doubles, Ints

# Few errors lie near a threshold, so the intra-speaker correlation is easily underestimated.
# It has a lower bound, and is also measured at these multiples of the budget.
MIN_CORRELATION = 0.02
BUDGET_MULTIPLES = (1, 2, 4)
MAX_REQUIRED_TRIALS = 10**7


@dataclass(frozen=True)
class FarBudget:
    max_far: float
    confidence: float = 0.95

    def __str__(self) -> str:
        return f"FAR at most {100 * self.max_far:g}%, with {100 * self.confidence:g}% confidence"


@dataclass(frozen=True)
class ClusteredSample:
    """The incorrect trials of the tuning data, clustered by speaker."""

    trial_count: float
    speaker_count: float
    design_effect: float = 1.0
    min_weight: float = 1  # Counts are sums of weights, whose mean is 1.

    def compute_effective_size(self, confidence: float) -> float:
        """Return the equivalent number of independent trials, reduced if speakers are few."""
        if self.speaker_count < 2:
            return 0.0
        # The ratio of the t quantiles is 0/0 at a confidence of 0.5.
        degrees_of_freedom = [self.speaker_count - 1, self.trial_count - 1]
        speaker_t, trial_t = stats.t.ppf(max(confidence, 0.6), degrees_of_freedom)
        return float(self.trial_count / self.design_effect * (trial_t / speaker_t) ** 2)

    def compute_far_bound(self, accepted_count: float, confidence: float) -> float:
        """Bound the FAR on new speakers, both asymptotically and in a sample of the same size."""
        size = self.compute_effective_size(confidence)
        if size < 1 or accepted_count >= self.trial_count:
            return 1.0
        effective_count = accepted_count * size / self.trial_count
        shape = effective_count + 1, size - effective_count
        sample_bound = stats.betabinom.ppf(confidence, round(size), *shape) / round(size)
        return float(max(sample_bound, stats.beta.ppf(confidence, *shape)))

    def find_max_accepted(self, budget: FarBudget) -> float:
        """Return the largest false acceptance count within `budget`; below 0 if there is none."""

        def exceeds_budget(count: int) -> bool:
            return self.compute_far_bound(count * step, budget.confidence) > budget.max_far

        step = self.min_weight
        counts = range(math.ceil(self.trial_count * budget.max_far / step) + 1)
        return (bisect_left(counts, True, key=exceeds_budget) - 1) * step

    def find_required_size(self, budget: FarBudget) -> int:
        """Return the trial count, from similar speakers, at which 0 acceptances meet `budget`."""
        # One speaker gives no estimate of the design effect, so assume one trial per speaker.
        base = self if self.speaker_count >= 2 else ClusteredSample(1, 1)

        def is_sufficient(trial_count: int) -> bool:
            speaker_count = base.speaker_count * trial_count / base.trial_count
            scaled = ClusteredSample(trial_count, speaker_count, base.design_effect)
            return scaled.compute_far_bound(0, budget.confidence) <= budget.max_far

        limit = 2
        while limit < MAX_REQUIRED_TRIALS and not is_sufficient(limit):
            limit *= 2
        return max(bisect_left(range(limit), True, key=is_sufficient), int(self.trial_count) + 1)


def measure_sample(
    margins: Doubles,
    speakers: Ints,
    budget: FarBudget,
    weights: Doubles | None = None,
    weighting_effect: float = 1.0,
) -> ClusteredSample:
    """`margins` are the incorrect trials' scores minus their thresholds. `weights` have mean 1."""
    weights = np.ones(len(margins)) if weights is None else weights
    _, speakers, sizes = np.unique(speakers, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return ClusteredSample(len(margins), len(sizes))
    effects = [weighting_effect * (1 + MIN_CORRELATION * (sizes @ sizes / sizes.sum() - 1))]
    for multiple in BUDGET_MULTIPLES:
        count = math.ceil(min(multiple * budget.max_far, 0.5) * len(margins))
        event_weights = weights * (margins > find_highest_rejected(margins, weights, count))
        sums = np.bincount(speakers, event_weights), np.bincount(speakers, weights)
        effect = compute_design_effect(*sums)
        effects.append(weighting_effect * effect / compute_design_effect(event_weights, weights))
        if multiple == 1:  # At other rates, the weights have a different effect.
            effects.append(effect)
    return ClusteredSample(len(margins), len(sizes), float(max(effects)), float(weights.min()))


def find_highest_rejected(margins: Doubles, weights: Doubles, max_accepted: float) -> float:
    """Return the highest margin to reject, so that at most `max_accepted` weight is above it."""
    order = np.argsort(margins)[::-1]
    index = np.cumsum(weights[order])[:-1].searchsorted(max_accepted + 1e-9, "right")
    return float(margins[order[index]])


def predict_weighting_effect(
    margins: Doubles, weights: Doubles, error_probabilities: Doubles, max_far: float
) -> float:
    """Return the design effect of unequal `weights` on a FAR of `max_far`; 1 if all are 1.

    It is predicted from all trials, because a sample often lacks the rare errors of high weight.
    """
    masses = weights * error_probabilities
    is_accepted = margins >= find_highest_rejected(margins, masses, max_far * masses.sum())
    accepted_weight = np.average(weights[is_accepted], weights=masses[is_accepted])
    return float((1 - max_far) * accepted_weight + max_far * np.average(weights, weights=masses))


def compute_design_effect(event_counts: Doubles | Ints, cluster_sizes: Doubles | Ints) -> float:
    """Return a rate's variance under cluster sampling, divided by that for independent trials."""
    trial_count, cluster_count = cluster_sizes.sum(), len(cluster_sizes)
    rate = event_counts.sum() / trial_count
    if not 0 < rate < 1:
        return 1.0
    squared_error = np.sum((event_counts - rate * cluster_sizes) ** 2)
    clustered_variance = squared_error * cluster_count / (cluster_count - 1)
    return float(clustered_variance / (rate * (1 - rate) * trial_count**2 / (trial_count - 1)))
