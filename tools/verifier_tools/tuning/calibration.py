"""Linear calibration of raw scores to log odds, regularised towards a prior calibration."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special

from verifier.fixed_point import MAX_SCORE, SCORE_UNITS_PER_NAT
from verifier.scoring.thresholds import SLOPE_BITS, ThresholdSettings
from verifier.units import Doubles, Flags, Ints

# Standard deviations of the Gaussian prior on the slope, and on the intercept in nats.
PRIOR_DEVIATIONS = np.array([0.25, 1.5])
SLOPE_RANGE = (0.1, 4.0)
INTERCEPT_RANGE = (-MAX_SCORE / SCORE_UNITS_PER_NAT, MAX_SCORE / SCORE_UNITS_PER_NAT)
_FIXED_POINT_SCALES = np.array([1 << SLOPE_BITS, SCORE_UNITS_PER_NAT])


def fit_calibration(
    prior: ThresholdSettings, raw_scores: Ints, is_correct: Flags
) -> ThresholdSettings:
    """Fit by logistic regression. The slope is positive, so the ranking does not change."""
    design = np.c_[raw_scores / SCORE_UNITS_PER_NAT, np.ones(len(raw_scores))]
    prior_mean = np.array([prior.slope, prior.intercept]) / _FIXED_POINT_SCALES
    bounds = [SLOPE_RANGE, INTERCEPT_RANGE]
    optimum = fit_logistic_regression(design, is_correct, prior_mean, PRIOR_DEVIATIONS, bounds)
    slope, intercept = np.rint(optimum * _FIXED_POINT_SCALES).astype(int).tolist()
    return replace(prior, slope=slope, intercept=intercept)


def fit_logistic_regression(
    design: Doubles,
    is_correct: Flags,
    prior_mean: Doubles,
    prior_deviations: Doubles,
    bounds: Sequence[tuple[float, float]],
) -> Doubles:
    """Return the MAP coefficients under a Gaussian prior. `bounds` limits the first ones."""

    def compute_loss_and_gradient(parameters: Doubles) -> tuple[float, Doubles]:
        logits, z = design @ parameters, (parameters - prior_mean) / prior_deviations
        loss = np.logaddexp(0, np.where(is_correct, -logits, logits)).sum() + z @ z / 2
        return loss, (special.expit(logits) - is_correct) @ design + z / prior_deviations

    bounds = [*bounds, *[(-np.inf, np.inf)] * (len(prior_mean) - len(bounds))]
    optimum = optimize.minimize(compute_loss_and_gradient, prior_mean, jac=True, bounds=bounds)
    return np.asarray(optimum.x)


def calibrate_scores(settings: ThresholdSettings, raw_scores: Ints) -> Ints:
    unique_scores, indices = np.unique(raw_scores, return_inverse=True)
    return np.array(list(map(settings.calibrate_score, unique_scores.tolist())), np.int64)[indices]
