"""Cues that compare the hypothesis with its competitors."""

import math

from verifier.cues.registry import register_cues
from verifier.evidence import Evidence


@register_cues("margin", "margin_over_all", "rival_mismatch", family="competition")
def compute_margins(evidence: Evidence) -> tuple[float, float, float]:
    """The margins over the best competitor and over all, and the best's cost, in asinh nats."""
    if not evidence.competitors:
        return 0, 0, 0
    best_score = evidence.competitors[0].score
    margin = evidence.alignment.score - best_score
    log_sum = math.log(sum([math.exp(c.score - best_score) for c in evidence.competitors]))
    return math.asinh(margin / 2), math.asinh((margin - log_sum) / 2), math.asinh(-best_score)
