"""Word-level cues, the input of the word fusion."""

import math
from functools import lru_cache

import numpy as np

from verifier.alignment.fit import MISMATCH_COST
from verifier.alignment.segments import PhoneticStructure
from verifier.evidence import AlignedUtterance
from verifier.text.language import Language
from verifier.units import Floats

# The stored names of the rows of AlignmentFit.phone_costs.
_COST_KEYS = ("mismatch", "onset", "heard", "doubt", "stray")
# A telephone channel can mask a final fricative but not a vowel, so mismatch is summed by subset.
_SUBSET_KEYS = ("anywhere", "vowels", "voiced_consonants", "first_phone", "last_phone")
WORD_CUES = (
    *(f"mean_{key}" for key in _COST_KEYS),
    *(f"worst_{key}" for key in _COST_KEYS),
    *("mismatch_beside", "phones", "steps", "snr"),
    *(f"mismatch_in_{key}" for key in _SUBSET_KEYS),
    "neighbour_margin",
)
# Keeps the logarithm of a zero cost finite.
LOG_OFFSET = 0.1


def compute_word_cues(utterance: AlignedUtterance) -> Floats:
    """Return [words, WORD_CUES]: logarithms resolve low costs, and square roots high ones."""
    fit, structure = utterance.fit, utterance.segmentation.structure
    starts, ends = structure.word_starts, structure.word_ends
    cues = np.empty((len(WORD_CUES), len(starts)), np.float32)
    means, maxima, logs, roots = cues[:5], cues[5:10], cues[:14], cues[14:-1]
    cues[10] = fit.gap_costs[starts] + fit.gap_costs[ends]
    cues[11] = phone_counts = ends - starts
    cues[12] = np.add.reduceat(fit.phone_durations, starts)
    cues[13] = utterance.snr
    np.add.reduceat(fit.phone_costs, starts, 1, None, means)
    means /= phone_counts
    np.maximum.reduceat(fit.phone_costs, starts, 1, None, maxima)
    masks = _build_subset_masks(utterance.language, structure)
    np.add.reduceat(masks * fit.phone_costs[MISMATCH_COST], starts, 1, None, roots)
    cues[:-1] += np.float32(LOG_OFFSET)
    np.log(logs, out=logs)
    np.sqrt(roots, out=roots)
    cues[-1] = [math.asinh(margin / 2) for margin in utterance.neighbour_margins]
    return cues.T


@lru_cache(256)
def _build_subset_masks(language: Language, structure: PhoneticStructure) -> Floats:
    """Return [subsets, phones], with 1 where the phone belongs to the subset."""
    is_vowel, is_voiced = language.is_vowel[structure.phones], language.is_voiced[structure.phones]
    masks = np.zeros((len(_SUBSET_KEYS), len(is_vowel)), np.float32)
    masks[0], masks[1], masks[2] = 1, is_vowel, is_voiced & ~is_vowel
    masks[3, structure.word_starts] = masks[4, structure.word_ends - 1] = 1
    return masks
