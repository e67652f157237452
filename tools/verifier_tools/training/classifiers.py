"""Fit a fusion in floating point, and quantise it to the integers that a model stores."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.scoring.fusion import MAX_WEIGHT, WEIGHT_BITS
from verifier.units import Doubles, Flags

# The ensemble is averaged into one wide perceptron, which reduces variance.
ENSEMBLE_SIZE, HIDDEN_UNITS = 4, 10
L2_PENALTY = 6.0
MAX_ITERATIONS = 200
# A cue's standard deviation spans at least this many quantisation steps.
LEVELS_PER_DEVIATION = 64
# More trials increase the fitting time without changing a fusion of this size.
MAX_TRIALS = 50_000
RANGE_PERCENTILES = (0.05, 99.95)


@dataclass(frozen=True)
class TrainingSet:
    cue_names: Sequence[str]
    values: Doubles  # [trials, cues]
    is_correct: Flags
    weights: Doubles
    folds: np.ndarray  # cross-validation fold, assigned by speaker

    def select_cues(self, cue_names: Sequence[str]) -> Self:
        values = self.values[:, [self.cue_names.index(name) for name in cue_names]]
        return replace(self, cue_names=list(cue_names), values=values)

    def select_rows(self, mask: Flags) -> Self:
        arrays: list[np.ndarray] = [self.values, self.is_correct, self.weights, self.folds]
        return type(self)(self.cue_names, *(array[mask] for array in arrays))

    def subsample_rows(self) -> Self:
        ranks = np.random.default_rng(0).permutation(len(self.is_correct))
        return self.select_rows(ranks < MAX_TRIALS)


@dataclass(frozen=True)
class FloatFusion:
    """`Fusion` before quantisation: raw cue values to log odds in nats."""

    cue_names: Sequence[str]
    lows: Doubles
    highs: Doubles
    means: Doubles
    deviations: Doubles
    weights: Doubles  # [cues, units + 1], on standardised cues
    biases: Doubles
    output: Doubles

    def compute_scores(self, values: Doubles) -> Doubles:
        standardised = (values.clip(self.lows, self.highs) - self.means) / self.deviations
        sums = standardised @ self.weights + self.biases
        return np.asarray(np.maximum(sums[:, :-1], 0) @ self.output + sums[:, -1])

    def to_fields(self) -> dict[str, Any]:
        magnitudes = np.maximum(np.abs(self.lows), np.abs(self.highs)) + 1e-9
        shifts = np.ceil(np.log2(LEVELS_PER_DEVIATION / self.deviations))
        shifts = np.minimum(shifts, np.floor(np.log2(32000 / magnitudes))).clip(-30, 30)
        scales, unit = 2.0**shifts, SCORE_UNITS_PER_NAT << WEIGHT_BITS
        weights = _to_int(self.weights / (self.deviations * scales)[:, None] * unit, MAX_WEIGHT)
        # Flooring lowers a cue by half a step on average.
        biases = self.biases * unit - (self.means * scales - 0.5) @ weights
        ranges = {"lows": self.lows, "highs": self.highs, "typical": self.means}
        return {name: _to_int(np.floor(value * scales)) for name, value in ranges.items()} | {
            "cues": list(self.cue_names),
            "shifts": _to_int(shifts),
            "weights": weights,
            "biases": _to_int(biases),
            "output": _to_int(self.output * (1 << WEIGHT_BITS), MAX_WEIGHT),
        }


def fit_fusion(trials: TrainingSet, kind: str) -> FloatFusion:
    """`kind` is "lda" or "perceptron"."""
    trials = trials.subsample_rows()
    lows, highs = np.percentile(trials.values, RANGE_PERCENTILES, axis=0)
    values = trials.values.clip(lows, highs)
    means, deviations = values.mean(axis=0), values.std(axis=0)
    deviations[deviations < 1e-6] = 1
    fit = _fit_lda if kind == "lda" else _fit_perceptron
    layers = fit((values - means) / deviations, trials.is_correct, trials.weights)
    return FloatFusion(trials.cue_names, lows, highs, means, deviations, *layers)


def cross_validate_fusion(trials: TrainingSet, kind: str) -> Doubles:
    """Return each trial's score in nats from a fusion fitted without its fold."""
    scores = np.zeros(len(trials.is_correct))
    for fold in np.unique(trials.folds):
        is_held_out = trials.folds == fold
        remainder = trials.select_rows(~is_held_out)
        has_both_classes = len(np.unique(remainder.is_correct)) == 2
        fusion = fit_fusion(remainder if has_both_classes else trials, kind)
        scores[is_held_out] = fusion.compute_scores(trials.values[is_held_out])
    return scores


def compute_log_loss(scores: Doubles, trials: TrainingSet) -> float:
    losses = np.logaddexp(0, np.where(trials.is_correct, -scores, scores))
    return float(np.average(losses, weights=trials.weights))


def _fit_lda(values: Doubles, is_correct: Flags, weights: Doubles) -> tuple[Doubles, ...]:
    """Return Fisher's linear discriminant, calibrated to log odds."""
    means = [np.average(values[mask], 0, weights[mask]) for mask in (~is_correct, is_correct)]
    centred = values - np.array(means)[is_correct.astype(int)]
    scatter = (centred.T * weights) @ centred / weights.sum() + 1e-4 * np.eye(values.shape[1])
    direction = np.linalg.solve(scatter, means[1] - means[0])
    calibration = LogisticRegression().fit((values @ direction)[:, None], is_correct, weights)
    return direction[:, None] * calibration.coef_[0], calibration.intercept_, np.zeros(0)


def _fit_perceptron(values: Doubles, is_correct: Flags, weights: Doubles) -> tuple[Doubles, ...]:
    options = {"solver": "lbfgs", "alpha": L2_PENALTY, "max_iter": MAX_ITERATIONS}
    members = [MLPClassifier(HIDDEN_UNITS, random_state=i, **options) for i in range(ENSEMBLE_SIZE)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for member in members:
            member.fit(values, is_correct, weights)
    hidden = np.hstack([*(m.coefs_[0] for m in members), np.zeros((values.shape[1], 1))])
    bias = np.mean([m.intercepts_[1] for m in members])
    output = np.concatenate([m.coefs_[1][:, 0] for m in members]) / ENSEMBLE_SIZE
    return hidden, np.hstack([*(m.intercepts_[0] for m in members), bias]), output


def _to_int(values: Doubles, limit: float = np.inf) -> np.ndarray:
    return np.asarray(np.rint(values).clip(-limit, limit), np.int64)
