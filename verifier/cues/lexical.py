"""Macías's features, from phone-loop decoding and lexical access."""

import math

import numpy as np

from verifier.cues.registry import register_cues
from verifier.evidence import Evidence

# Sizes of the preselection list's prefixes, as percentages of the grammar's entries.
PREFIX_PERCENTAGES = (0.1, 1, 10, 25, 50)
MIN_PREFIX_SIZE = 2
_PHONE_LOOP_CUES = "frames string_length free_score free_score_per_frame string_per_frame"
_NEAREST_ENTRY_CUES = "first_cost first_symbols cost_per_frame cost_per_heard cost_per_symbol"
_COST_CUES = [f"cost_{kind}_{size}" for kind in ("mean", "spread") for size in PREFIX_PERCENTAGES]


@register_cues(*_PHONE_LOOP_CUES.split(), family="phone_loop")
def summarise_phone_loop(evidence: Evidence) -> tuple[float, ...]:
    """The words' duration, and the length and score of the phone-loop decoding."""
    frames, length = int(evidence.fit.phone_durations.sum()), len(evidence.recognised_phones)
    score = float(evidence.posteriors.phone_loop_scores.sum())
    return math.log(frames), math.log1p(length), math.asinh(score), score / frames, length / frames


@register_cues(*_NEAREST_ENTRY_CUES.split(), family="lexical")
def summarise_nearest_entry(evidence: Evidence) -> tuple[float, ...]:
    """The edit cost and length of the grammar's nearest entry; 0 unless the grammar is a list."""
    if (match := evidence.lexical_match) is None:
        return (0,) * 5
    index = match.costs.argmin()
    cost, length = match.costs.item(index), match.lengths.item(index)
    frames = int(evidence.fit.phone_durations.sum())
    return (
        cost,
        length,
        cost / frames,
        cost / max(1, len(evidence.recognised_phones)),
        cost / length,
    )


@register_cues(*_COST_CUES, family="lexical")
def compute_cost_statistics(evidence: Evidence) -> list[float]:
    """The mean and standard deviation of the lowest edit costs; 0 unless the grammar is a list."""
    if evidence.lexical_match is None:
        return [0.0] * len(_COST_CUES)
    costs = np.sort(evidence.lexical_match.costs)
    sizes = np.array([round(len(costs) * percentage / 100) for percentage in PREFIX_PERCENTAGES])
    sizes = np.minimum(np.maximum(sizes, MIN_PREFIX_SIZE), len(costs))
    means = costs.cumsum()[sizes - 1] / sizes
    variances = (costs * costs).cumsum()[sizes - 1] / sizes - means**2
    return [*means.tolist(), *np.sqrt(np.maximum(variances, 0)).tolist()]
