"""Importance sampling of the calls to transcribe."""

import numpy as np

from verifier.units import Doubles, Ints

# This fraction of the sample is uniform, which bounds the weights if confidences are miscalibrated.
UNIFORM_FRACTION = 0.25


def sample_calls(
    confidences: Doubles, count: int, rng: np.random.Generator
) -> tuple[Ints, Doubles]:
    """Return `count` indices in random order, and the inverse of each one's inclusion probability.

    The probability follows the standard deviation of the label, as in Neyman allocation.
    """
    deviations = np.sqrt(confidences * (1 - confidences)) + np.finfo(float).eps
    sizes = (1 - UNIFORM_FRACTION) * deviations / deviations.mean() + UNIFORM_FRACTION
    probabilities = _compute_inclusion_probabilities(sizes, min(count, len(sizes)))
    # Systematic sampling in order of confidence also stratifies by it.
    order = np.lexsort((rng.random(len(sizes)), confidences))
    points = rng.random() + np.arange(min(count, len(sizes)))
    indices = rng.permutation(order[np.cumsum(probabilities[order])[:-1].searchsorted(points)])
    return indices, 1 / probabilities[indices]


def _compute_inclusion_probabilities(sizes: Doubles, count: int) -> Doubles:
    """Scale `sizes` to sum to `count`, with each capped at 1."""
    descending = np.sort(sizes)[::-1]
    # The scale for each possible number of capped sizes. The correct one is the largest.
    scales = (count - np.arange(count)) / np.cumsum(descending[::-1])[::-1][:count]
    return np.asarray(np.minimum(sizes * scales.max(), 1))
