"""Fixed-point probabilities. A score is a log odds in units of 1/256 nat."""

import math

from verifier.verdict import CONFIDENCE_SCALE

SCORE_UNITS_PER_NAT = 256
MAX_SCORE = 12 * SCORE_UNITS_PER_NAT
MIN_SCORE = -MAX_SCORE

_INTERVAL_BITS = 4
_ONE = 1 << 24
_EXP_TABLE = [
    round(math.exp(-score / SCORE_UNITS_PER_NAT) * _ONE)
    for score in range(0, MAX_SCORE + (2 << _INTERVAL_BITS), 1 << _INTERVAL_BITS)
]


def _compute_negative_exp(score: int) -> int:
    """Return exp(-score / 256) in Q24 for score >= 0, by linear interpolation."""
    index, remainder = divmod(min(score, MAX_SCORE), 1 << _INTERVAL_BITS)
    value = _EXP_TABLE[index]
    return value + ((_EXP_TABLE[index + 1] - value) * remainder >> _INTERVAL_BITS)


def compute_logistic(score: int) -> int:
    """Return the probability for `score` in units of 1/65,536, always below 65,536."""
    odds = _compute_negative_exp(abs(score))
    numerator = odds if score < 0 else _ONE
    return min(CONFIDENCE_SCALE * numerator // (_ONE + odds), CONFIDENCE_SCALE - 1)


def compute_softmax(scores: list[int], scale: int) -> list[int]:
    """Return the softmax of `scores` (1/256 nat). The values sum to at most `scale`."""
    max_score = max(scores)
    weights = [_compute_negative_exp(max_score - score) for score in scores]
    total = sum(weights)
    return [scale * weight // total for weight in weights]
