"""Comparison of a new model with the starting model, on speakers that it was not fitted on."""

from dataclasses import dataclass

import numpy as np

from verifier.errors import VerifierError
from verifier.units import Doubles, Flags, Ints
from verifier_tools.evaluation.metrics import ScoreRanking, interpolate_eer

RESAMPLE_COUNT = 200
# A model is clearly worse if its metric is this much higher, in this fraction of the resamples.
MIN_RELATIVE_INCREASE = 0.05
MIN_WORSE_FRACTION = 0.9


@dataclass(frozen=True)
class ModelComparison:
    metric: str
    before: float
    after: float
    is_clearly_worse: bool

    def __str__(self) -> str:
        return f"{self.metric} on held-out speakers: {self.before:.1%} -> {self.after:.1%}"

    def require_no_regression(self, force: bool) -> None:
        if self.is_clearly_worse and not force:
            raise VerifierError(
                f"the result is clearly worse than the starting model ({self}), and was not "
                "written: keep that model, correct or add labels, or pass --force"
            )


def compare_models(
    before: Doubles,
    after: Doubles,
    is_correct: Flags,
    speakers: Ints,
    *,
    weights: Doubles | None = None,
    costs: Doubles | None = None,
    metric: str = "EER",
) -> ModelComparison:
    """Compare two models' scores on the same trials, by a paired speaker-level bootstrap.

    The metric is EER. With `costs` (of an error in each trial) it is the mean cost, and the scores
    are margins: a trial is accepted at 0 or above.
    """
    weights = np.ones(len(is_correct)) if weights is None else weights
    rankings = ScoreRanking(before), ScoreRanking(after)

    def compute_metrics(weights: Doubles) -> list[float]:
        if costs is not None:
            losses = (costs * ((margins >= 0) != is_correct) for margins in (before, after))
            return [float(loss @ weights / weights.sum()) for loss in losses]
        classes = weights * is_correct, weights * ~is_correct
        curves = (map(ranking.compute_rejection_rates, classes) for ranking in rankings)
        return [interpolate_eer(frr, 1 - rejection_rates) for frr, rejection_rates in curves]

    speakers = np.unique(speakers, return_inverse=True)[1]
    # Bayesian bootstrap weights are positive, so every resample has both classes.
    rng, speaker_count = np.random.default_rng(0), speakers.max() + 1
    draws = (rng.exponential(size=speaker_count)[speakers] for _ in range(RESAMPLE_COUNT))
    old, new = np.array([compute_metrics(weights * draw) for draw in draws]).T
    is_clearly_worse = np.mean(new > old * (1 + MIN_RELATIVE_INCREASE)) >= MIN_WORSE_FRACTION
    old_value, new_value = compute_metrics(weights)
    return ModelComparison(metric, old_value, new_value, bool(is_clearly_worse))
