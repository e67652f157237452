"""Cue fusion: one quantisation, then integer arithmetic.

A perceptron with one hidden layer and a direct path; with no hidden units it is a linear
discriminant. Quantised cues are within 2^15 and weights within 2^20, over at most 2^7 cues and 2^7
units, so a hidden sum is below 2^43, a unit below 2^31, and the output sum below 2^59.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from verifier.fixed_point import MAX_SCORE, MIN_SCORE
from verifier.storage.sections import parse_integers
from verifier.units import Ints

WEIGHT_BITS = 12
MAX_CUE, MAX_WEIGHT, MAX_BIAS, MAX_WIDTH = 1 << 15, 1 << 20, 1 << 40, 1 << 7
# Arrays, because numpy would convert a Python integer on every call.
_SHIFT, _MIN_SCORE, _MAX_SCORE = map(np.array, (WEIGHT_BITS, MIN_SCORE, MAX_SCORE))


class Fusion:
    """Cue i becomes floor(value * 2^shifts[i]), clamped to lows[i] and highs[i]."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.cue_names: list[str] = list(fields["cues"])
        cue_count, unit_count = len(self.cue_names), len(fields["output"])
        if not 0 < cue_count <= MAX_WIDTH or unit_count > MAX_WIDTH:
            raise ValueError(f"a fusion has at most {MAX_WIDTH} cues and {MAX_WIDTH} hidden units")
        self._scales = 2.0 ** parse_integers(fields["shifts"], [cue_count], 30)
        self.lows, self.highs, self.typical = (
            parse_integers(fields[name], [cue_count], MAX_CUE)
            for name in ("lows", "highs", "typical")
        )
        # The last column is the direct path.
        self._weights = parse_integers(fields["weights"], [cue_count, unit_count + 1], MAX_WEIGHT)
        self._biases = parse_integers(fields["biases"], [unit_count + 1], MAX_BIAS)
        self._output = parse_integers(
            [*fields["output"], 1 << WEIGHT_BITS], [unit_count + 1], MAX_WEIGHT
        )
        self._floors = np.array([0] * unit_count + [-MAX_BIAS])

    def quantise_cues(self, values: ArrayLike) -> Ints:
        """Quantise `values`, of shape [..., cues] in the order of `cue_names`."""
        scaled = np.floor(np.asarray(values) * self._scales)
        quantised: Ints = np.fmin(np.fmax(scaled, self.lows), self.highs).astype(np.int64)
        return quantised

    def compute_scores(self, quantised: Ints) -> Ints:
        """Return one score (1/256 nat) per row of quantised cues."""
        units = np.maximum((quantised.dot(self._weights) + self._biases) >> _SHIFT, self._floors)
        sums = units.dot(self._output) >> _SHIFT
        scores: Ints = np.minimum(np.maximum(sums, _MIN_SCORE), _MAX_SCORE)
        return scores
