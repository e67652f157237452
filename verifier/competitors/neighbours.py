"""Each word's margin over its near misses, which needs no grammar."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.fit import MISMATCH_COST, ONSET_COST, AlignmentFit
from verifier.alignment.viterbi import ForcedAlignment, PhoneStringBatch
from verifier.competitors.common_words import CommonWords
from verifier.text.language import SILENCE
from verifier.text.pronouncer import PAUSE, PronunciationVariants
from verifier.units import Floats

NEIGHBOUR_COUNT = 32
# The weight of a word's log count relative to its acoustic score.
PRIOR_WEIGHT = 0.6
MAX_MARGIN_NATS = 10.0
# If every phone's onset costs less than this, no neighbour can have a similar score.
CERTAIN_ONSET_NATS = 0.1
# A repetition that the hypothesis lacks costs at least this much in or beside the word.
MIN_REPETITION_NATS = 4.0
# Near misses may extend this many output frames into the pauses beside a word.
WINDOW_MARGIN_FRAMES = 15
CACHE_SIZE = 256


class _Neighbourhood(NamedTuple):
    batch: PhoneStringBatch  # the word's variants, then its neighbours
    variant_count: int
    log_priors: Floats  # of the neighbours, relative to the word's


class NeighbourScorer:
    def __init__(self, common_words: CommonWords) -> None:
        self._get_neighbourhood = lru_cache(CACHE_SIZE)(
            lambda variants: _build_neighbourhood(common_words, variants)
        )

    def compute_margins(
        self,
        posteriors: PhonePosteriors,
        alignment: ForcedAlignment,
        fit: AlignmentFit,
        pronounce_word: Callable[[str], PronunciationVariants],
    ) -> list[float]:
        """Return each word's log odds against its neighbours, its deletion and its repetition."""
        onset_costs, gap_costs = fit.phone_costs[ONSET_COST].tolist(), fit.gap_costs.tolist()
        mismatch_costs = fit.phone_costs[MISMATCH_COST].tolist()
        gap_starts, gap_ends = [0, *alignment.ends], [*alignment.starts, posteriors.frame_count]
        words, margins, first = alignment.pronunciations, [], 0
        for index, word in enumerate(words):
            last, margin = first + len(word.phones), MAX_MARGIN_NATS
            if max(onset_costs[first:last]) > CERTAIN_ONSET_NATS:
                start = max(gap_starts[first], gap_ends[first] - WINDOW_MARGIN_FRAMES)
                end = min(gap_ends[last], gap_starts[last] + WINDOW_MARGIN_FRAMES)
                neighbourhood = self._get_neighbourhood(pronounce_word(word.word))
                margin = _compute_margin(neighbourhood, posteriors, start, end)
            cost = gap_costs[first] + sum(mismatch_costs[first:last]) + gap_costs[last]
            if index and words[index - 1].phones == word.phones:
                window = gap_starts[first - len(word.phones)], gap_ends[last]
                margin = min(margin, _compute_repetition_gain(word.phones, posteriors, *window))
            elif cost > MIN_REPETITION_NATS:
                window = gap_starts[first], gap_ends[last]
                margin = min(margin, -_compute_repetition_gain(word.phones, posteriors, *window))
            margins.append(min(max(margin, -MAX_MARGIN_NATS), MAX_MARGIN_NATS))
            first = last
        return margins


def _build_neighbourhood(
    common_words: CommonWords, variants: PronunciationVariants
) -> _Neighbourhood:
    strings = [variant.phones for variant in variants]
    log_counts = common_words.find_nearest(strings[0], NEIGHBOUR_COUNT)
    # Homophones share a phone string, so this removes them too.
    word_log_count = max([log_counts.pop(phones, 0.0) for phones in strings])
    log_priors = (np.array([*log_counts.values()], np.float32) - word_log_count) * PRIOR_WEIGHT
    return _Neighbourhood(PhoneStringBatch([*strings, *log_counts]), len(strings), log_priors)


def _compute_margin(
    neighbourhood: _Neighbourhood, posteriors: PhonePosteriors, start: int, end: int
) -> float:
    """Return the word's score minus the log-sum over its neighbours and silence."""
    batch, variant_count, log_priors = neighbourhood
    scores, silence = batch.compute_scores(posteriors, start, end), posteriors.cumulative_scores
    others = (scores[variant_count:] + log_priors).tolist()
    others.append(silence.item(SILENCE, end) - silence.item(SILENCE, start))
    best = max(others)
    log_sum = best + math.log(sum([math.exp(score - best) for score in others]))
    return float(max(scores[:variant_count].tolist()) - log_sum)


def _compute_repetition_gain(
    phones: bytes, posteriors: PhonePosteriors, start: int, end: int
) -> float:
    """Return the score of `phones` spoken twice minus that of `phones` spoken once."""
    once, twice = _get_repetition_batch(phones).compute_scores(posteriors, start, end).tolist()
    return float(twice - once)


@lru_cache(CACHE_SIZE)
def _get_repetition_batch(phones: bytes) -> PhoneStringBatch:
    return PhoneStringBatch([phones, phones + PAUSE + phones])
