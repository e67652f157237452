"""Minimum-cost thresholds for each length class and anti-model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from verifier.alignment.segments import LENGTH_CLASSES
from verifier.fixed_point import MAX_SCORE, SCORE_UNITS_PER_NAT
from verifier.prosody.tables import ANTI_MODELS
from verifier.units import Doubles, Flags, Ints
from verifier_tools.formats.manifest import Outcome

# Errors are counted through a sigmoid of this width, so that no single trial sets a threshold.
SMOOTHING_WIDTH = SCORE_UNITS_PER_NAT // 3
# The penalty for a threshold one nat from its prior, in units of the mean error cost.
REGULARISATION = 4.0
GRID_STEP = 8
_THRESHOLD_GRID = np.arange(-MAX_SCORE // 2, MAX_SCORE, GRID_STEP)
# The kinds of `--cost`, which are also JSON keys and Outcome values, and their ErrorCosts fields.
COST_FIELDS = {"correct": "correct", "substitution": "substitution", "oov": "oov", "noise": "noise"}


@dataclass(frozen=True)
class ErrorCosts:
    """The cost of rejecting a correct hypothesis, and of accepting each type of incorrect one."""

    correct: float = 1.0
    substitution: float = 1.3
    oov: float = 1.3
    noise: float = 4.0

    def to_dict(self) -> dict[str, float]:
        return {kind: getattr(self, name) for kind, name in COST_FIELDS.items()}

    def lookup(self, outcomes: Iterable[Outcome]) -> Doubles:
        costs, untyped_error_cost = self.to_dict(), (self.substitution + self.oov) / 2
        return np.array([costs.get(outcome, untyped_error_cost) for outcome in outcomes])


def fit_threshold_table(
    scores: Ints, is_correct: Flags, costs: Doubles, length_classes: Ints, anti_models: Ints
) -> tuple[tuple[int, ...], ...]:
    """Shrink each cell towards its length class's threshold, and that towards the global one."""
    penalty = REGULARISATION * costs.mean()

    def fit_threshold(mask: Flags, prior: int, weight: float = penalty) -> int:
        objective = _compute_cost_curve(scores[mask], is_correct[mask], costs[mask])
        objective += weight * ((_THRESHOLD_GRID - prior) / SCORE_UNITS_PER_NAT) ** 2
        return int(_THRESHOLD_GRID[objective.argmin()])

    # For calibrated scores, the Bayes threshold is the log of the cost ratio.
    cost_ratio = costs[~is_correct].mean() / costs[is_correct].mean()
    bayes_threshold = round(np.log(cost_ratio) * SCORE_UNITS_PER_NAT)
    global_threshold = fit_threshold(np.ones(len(scores), bool), bayes_threshold, penalty / 4)
    table = []
    for length_class in range(LENGTH_CLASSES):
        in_class = length_classes == length_class
        class_threshold = fit_threshold(in_class, global_threshold)
        cells = (in_class & (anti_models == index) for index in range(len(ANTI_MODELS)))
        table.append(tuple(fit_threshold(cell, class_threshold) for cell in cells))
    return tuple(table)


def _compute_cost_curve(scores: Ints, is_correct: Flags, costs: Doubles) -> Doubles:
    """Return the smoothed total cost at each grid threshold, up to a constant."""
    levels, indices = np.unique(scores // GRID_STEP * GRID_STEP, return_inverse=True)
    rejection_costs = np.bincount(indices, np.where(is_correct, costs, -costs), len(levels))
    rejection_weights = 1 / (1 + np.exp((levels - _THRESHOLD_GRID[:, None]) / SMOOTHING_WIDTH))
    return np.asarray(rejection_weights @ rejection_costs, float)
