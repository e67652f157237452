"""Attribution of a fusion score to its cues, by sampled Shapley values."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from verifier.cues import CUES
from verifier.scoring.fusion import Fusion
from verifier.units import Doubles, Flags, Ints


def compute_contributions(fusion: Fusion, quantised_cues: Ints, permutation_count: int) -> Doubles:
    """Return each cue's contribution. They sum to the score minus that of `fusion.typical`.

    Each permutation changes the cues one at a time from their typical to their measured values.
    Leave-one-out attribution would give zero for redundant cues and for a saturated score.
    """
    ranks, is_measured = _sample_permutations(len(quantised_cues), permutation_count)
    deltas = np.diff(fusion.compute_scores(np.where(is_measured, quantised_cues, fusion.typical)))
    return np.asarray(np.take_along_axis(deltas, ranks, axis=1).mean(axis=0))


@lru_cache
def _sample_permutations(cue_count: int, permutation_count: int) -> tuple[Ints, Flags]:
    """Return ranks [permutations, cues] and prefix masks [permutations, cues + 1, cues]."""
    ranks = np.random.default_rng(0).random((permutation_count // 2, cue_count)).argsort(axis=1)
    ranks = np.concatenate([ranks, cue_count - 1 - ranks])
    return ranks, ranks[:, None, :] < np.arange(cue_count + 1)[:, None]


def describe_cue(name: str) -> str:
    """Return the first paragraph of the cue's description, as one line."""
    return " ".join(CUES[name].description.partition("\n\n")[0].split())


def group_cues_by_description(weights: Mapping[str, float]) -> dict[str, list[str]]:
    """Order the groups, and the cue names in each, by decreasing absolute weight."""
    groups: dict[str, list[str]] = {}
    for name in sorted(weights, key=lambda name: -abs(weights[name])):
        groups.setdefault(describe_cue(name), []).append(name)
    return groups
