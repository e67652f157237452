"""Word-level scoring by the minimum edit distance alignment of NIST's sclite."""

from collections.abc import Sequence

import numpy as np

from verifier.units import Flags

SUBSTITUTION_COST, GAP_COST = 4, 3


def mark_correct_words(hypothesis: Sequence[str], reference: Sequence[str]) -> Flags:
    """Return whether each hypothesis word is aligned with an equal reference word."""
    if hypothesis == reference or not reference:
        return np.full(len(hypothesis), hypothesis == reference)
    is_mismatch = np.not_equal.outer(np.array(hypothesis, str), np.array(reference, str))
    pair_costs = SUBSTITUTION_COST * is_mismatch
    deletion_costs = GAP_COST * np.arange(len(reference) + 1)
    costs = np.add.outer(GAP_COST * np.arange(len(hypothesis) + 1), deletion_costs)
    for i, row in enumerate(costs[1:]):
        row[1:] = np.minimum(costs[i, :-1] + pair_costs[i], costs[i, 1:] + GAP_COST)
        row[:] = np.minimum.accumulate(row - deletion_costs) + deletion_costs
    is_correct = np.zeros(len(hypothesis), bool)
    i, j = pair_costs.shape
    while i and j:
        if costs[i, j] == costs[i - 1, j - 1] + pair_costs[i - 1, j - 1]:
            i, j = i - 1, j - 1
            is_correct[i] = not is_mismatch[i, j]
        elif costs[i, j] == costs[i - 1, j] + GAP_COST:
            i -= 1
        else:
            j -= 1
    return is_correct
