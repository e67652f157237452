"""Greedy cue selection."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from verifier.units import Doubles
from verifier_tools.training.classifiers import TrainingSet

# The conventional F-to-enter of stepwise discriminant analysis: significance at 5%.
F_TO_ENTER = 3.84
# The fraction of the held-out loss that a cue must remove to justify its run time.
MIN_RELATIVE_GAIN = 0.003
RIDGE = 3.0


def select_cues_stepwise(trials: TrainingSet, required: Sequence[str] = ()) -> list[str]:
    """Bouwman's stepwise LDA: repeatedly add the cue that most reduces Wilks's lambda."""
    values = _standardise_columns(trials.values)
    residuals = np.c_[values, trials.is_correct - trials.is_correct.mean()]
    selected: list[str] = []
    while len(selected) < len(trials.cue_names):
        label, squares = residuals[:, -1], (residuals[:, :-1] ** 2).sum(axis=0)
        explained = (label @ residuals[:, :-1]) ** 2 / (squares + 1e-9)
        explained *= squares > 1e-6 * len(label)
        pending = [name for name in required if name not in selected]
        best = trials.cue_names.index(pending[0]) if pending else int(explained.argmax())
        dof = len(label) - len(selected) - 2
        unexplained = label @ label - explained[best]
        if selected and not pending and explained[best] * dof <= F_TO_ENTER * unexplained:
            break
        selected.append(trials.cue_names[best])
        column = residuals[:, best]
        residuals = residuals - np.outer(column, column @ residuals / (squares[best] + 1e-9))
    return selected


def select_cues_forward(trials: TrainingSet, required: Sequence[str] = ()) -> list[str]:
    """Macías's forward selection, cross-validated with a logistic regression on linear splines."""
    columns = _standardise_columns(trials.values).T
    bases = dict(zip(trials.cue_names, map(_build_spline_basis, columns), strict=True))
    selected = list(required)
    while remaining := [name for name in trials.cue_names if name not in selected]:
        design = np.hstack([np.ones((len(trials.is_correct), 1)), *(bases[n] for n in selected)])
        classifier = LogisticRegression(C=1 / RIDGE, solver="newton-cholesky")
        scores = classifier.fit(design, trials.is_correct, trials.weights).decision_function(design)
        probabilities = expit(scores)
        loss = np.logaddexp(0, np.where(trials.is_correct, -scores, scores)) @ trials.weights
        curvature = trials.weights * probabilities * (1 - probabilities)
        errors = trials.weights * (trials.is_correct - probabilities)
        inverse = np.linalg.inv((design.T * curvature) @ design + RIDGE * np.eye(design.shape[1]))
        projector = inverse @ (design.T * curvature)
        residuals = (bases[name] - design @ (projector @ bases[name]) for name in remaining)
        gains = [_estimate_gain(basis, errors, curvature, trials.folds) for basis in residuals]
        if selected and max(gains) < MIN_RELATIVE_GAIN * loss:
            break
        selected.append(remaining[int(np.argmax(gains))])
    return selected


def _estimate_gain(basis: Doubles, errors: Doubles, curvature: Doubles, folds: np.ndarray) -> float:
    """Sum each fold's second-order loss reduction under the Newton step of the other folds."""
    masks = [folds == fold for fold in np.unique(folds)]
    gradients = [errors[mask] @ basis[mask] for mask in masks]
    hessians = [(basis[mask].T * curvature[mask]) @ basis[mask] for mask in masks]
    gain = 0.0
    for gradient, hessian in zip(gradients, hessians, strict=True):
        regularised = sum(hessians) - hessian + RIDGE * np.eye(len(hessian))
        step = np.linalg.solve(regularised, sum(gradients) - gradient)
        gain += gradient @ step - step @ hessian @ step / 2
    return gain


def _standardise_columns(values: Doubles) -> Doubles:
    return np.asarray((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9))


def _build_spline_basis(column: Doubles) -> Doubles:
    column = column.clip(-4, 4)
    knots = np.percentile(column, [33, 67])
    return np.asarray(np.c_[column, np.maximum(column[:, None] - knots, 0)])
