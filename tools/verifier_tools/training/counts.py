"""Tables estimated by counting labelled trials: Jouvet's densities and phone edit costs."""

from collections.abc import Iterable
from itertools import zip_longest

import numpy as np
from rapidfuzz.distance import Levenshtein

from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.prosody import tables
from verifier.prosody.tables import ANTI_MODELS, BIN_COUNT, COST_PER_NAT, MAX_EDIT_COST
from verifier.text.language import Language
from verifier.units import Doubles, Ints
from verifier_tools.formats.manifest import Outcome

OUTCOMES = ("correct", *ANTI_MODELS)
# Pseudo-count with which a context backs off to its phone class, and a class to its feature.
PRIOR_COUNT = 40


def count_density_bins(language: Language, trials: Iterable[tuple[Outcome, Ints]]) -> Doubles:
    """Return counts [OUTCOMES, rows]. An error of unknown type is split among the anti-models."""
    counts = np.zeros((len(OUTCOMES), tables.count_density_rows(language)))
    for outcome, rows in trials:
        if outcome is Outcome.INCORRECT:
            np.add.at(counts[1:].T, rows.ravel(), 1 / len(ANTI_MODELS))
        else:
            np.add.at(counts[OUTCOMES.index(outcome)], rows.ravel(), 1)
    return counts


def estimate_density_ratios(language: Language, counts: Doubles) -> Ints:
    """Return log-likelihood ratios in 1/256 nat, [rows, anti-models]."""
    ends = np.cumsum(tables.CONTEXT_COUNTS) * language.class_count * BIN_COUNT
    densities = []
    for block in np.split(counts, ends[:-1], axis=1):
        tokens = block.reshape(len(counts), language.class_count, -1, BIN_COUNT)
        # An anti-model without data backs off to the pooled errors.
        density = _smooth_counts(tokens.sum(axis=(0, 1, 2), keepdims=True), np.array(1 / BIN_COUNT))
        pooled = tokens.sum(axis=(1, 2), keepdims=True)
        errors = _smooth_counts(pooled[1:].sum(axis=0, keepdims=True), density)
        density = _smooth_counts(pooled, np.concatenate([density, *[errors] * len(ANTI_MODELS)]))
        density = _smooth_counts(tokens, _smooth_counts(tokens.sum(axis=2, keepdims=True), density))
        densities.append(density.reshape(len(counts), -1))
    logs = np.log(np.concatenate(densities, axis=1))
    return np.asarray(np.rint((logs[0] - logs[1:]).T * SCORE_UNITS_PER_NAT), np.int64)


def _smooth_counts(tokens: Doubles, prior: Doubles) -> Doubles:
    total = tokens.sum(axis=-1, keepdims=True)
    return np.asarray((tokens + PRIOR_COUNT * prior) / (total + PRIOR_COUNT))


def estimate_edit_costs(language: Language, pairs: Iterable[tuple[bytes, bytes]]) -> Ints:
    """Return -log P(recognised phone, given reference phone) from (recognised, reference) pairs."""
    size = len(language.phones)
    is_same_class = language.phone_class[:, None] == language.phone_class
    counts = 0.05 + 0.3 * is_same_class + 5 * np.eye(size)
    counts[0], counts[:, 0] = 1, 1
    for recognised, reference in pairs:
        for edit in Levenshtein.opcodes(recognised, reference):
            source = recognised[edit.src_start : edit.src_end]
            target = reference[edit.dest_start : edit.dest_end]
            for pair in zip_longest(source, target, fillvalue=0):
                counts[pair] += 1
    probabilities = counts / counts.sum(axis=0)
    probabilities[:, 0] = counts[:, 0] / counts.sum()
    costs = np.rint(-np.log(probabilities) * COST_PER_NAT)
    return np.asarray(costs.clip(0, MAX_EDIT_COST), np.int64)
