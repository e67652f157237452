"""False rejection rate (FRR), false acceptance rate (FAR) and calibration metrics.

Arrays have one element per trial. `is_correct` marks the correct hypotheses.
"""

import numpy as np
from numpy.typing import ArrayLike

from verifier.units import Doubles, Flags, Ints

CALIBRATION_BIN_COUNT = 10
MIN_PROBABILITY = 1e-6


class ScoreRanking:
    """Scores sorted once, so that each subset or resample costs only a weighted count."""

    def __init__(self, scores: ArrayLike) -> None:
        unique_scores, self._ranks = np.unique(np.asarray(scores, float), return_inverse=True)
        self.thresholds: Doubles = np.append(unique_scores, np.inf)

    def compute_rejection_rates(self, weights: ArrayLike) -> Doubles:
        """Return the fraction of the total weight that lies below each threshold."""
        cumulative_weights = np.bincount(self._ranks + 1, weights, len(self.thresholds)).cumsum()
        return np.asarray(cumulative_weights / cumulative_weights[-1])


def compute_det_curve(scores: ArrayLike, is_correct: Flags) -> tuple[Doubles, Doubles, Doubles]:
    """Return the detection error trade-off: thresholds, and the FRR and FAR at each."""
    ranking = ScoreRanking(scores)
    frr = ranking.compute_rejection_rates(is_correct)
    return ranking.thresholds, frr, 1 - ranking.compute_rejection_rates(~is_correct)


def compute_eer(scores: ArrayLike, is_correct: Flags) -> float:
    return interpolate_eer(*compute_det_curve(scores, is_correct)[1:])


def interpolate_eer(frr: Doubles, far: Doubles) -> float:
    """Return the equal error rate: the value at which the two curves intersect."""
    return float(np.interp(0, frr - far, frr))


def find_threshold_at_frr(scores: ArrayLike, is_correct: Flags, max_frr: float) -> float:
    """Return the highest threshold whose FRR is at most `max_frr`."""
    thresholds, frr, _ = compute_det_curve(scores, is_correct)
    return float(thresholds[frr <= max_frr][-1])


def compute_confidence_error_rate(
    is_accepted: Flags, is_correct: Flags, weights: Doubles | None = None
) -> float:
    """Return Bouwman's equation 6: false acceptances and false rejections over all trials."""
    return float(np.average(is_accepted != is_correct, weights=weights))


def clip_probability(probability: ArrayLike) -> Doubles:
    return np.asarray(np.clip(probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def compute_cross_entropy(confidence: ArrayLike, is_correct: Flags) -> Doubles:
    """Return the loss of each trial, in nats."""
    clipped = clip_probability(confidence)
    return np.asarray(-np.log(np.where(is_correct, clipped, 1 - clipped)))


def compute_nce(confidence: ArrayLike, is_correct: Flags) -> float:
    """Return the normalised cross entropy: 1 is perfect, and 0 is that of the prior."""
    return loss_to_nce(compute_cross_entropy(confidence, is_correct).mean(), is_correct.mean())


def loss_to_nce(mean_loss: float, correct_fraction: float) -> float:
    """Normalise `mean_loss` (nats) by the prior's entropy; NaN if only one class occurs."""
    if not 0 < correct_fraction < 1:
        return np.nan
    priors = np.array([correct_fraction, 1 - correct_fraction])
    return float(1 + mean_loss / (priors @ np.log(priors)))


def assign_calibration_bins(confidence: Doubles) -> Ints:
    return np.minimum(confidence * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)


def compute_ece(confidence: ArrayLike, is_correct: Flags, weights: Doubles | None = None) -> float:
    """Return the expected calibration error."""
    values = np.asarray(confidence, float)
    fractions = 1 / len(values) if weights is None else weights / weights.sum()
    bin_errors = np.bincount(assign_calibration_bins(values), (values - is_correct) * fractions)
    return float(np.abs(bin_errors).sum())
