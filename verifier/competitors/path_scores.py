"""Forced-alignment scores of the competitors."""

from functools import lru_cache
from itertools import accumulate
from operator import eq

from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.viterbi import ForcedAlignment, PhoneStringBatch
from verifier.text.pronouncer import PAUSE

# Aligning a whole competitor costs words times frames, so from this many words on, it is aligned
# only where it differs from the hypothesis, and over this many more words on each side.
MIN_LOCAL_WORD_COUNT, CONTEXT_WORD_COUNT = 24, 3

_get_cached_batch = lru_cache(32)(PhoneStringBatch)


def score_phone_strings(
    strings: tuple[bytes, ...], posteriors: PhonePosteriors, alignment: ForcedAlignment
) -> list[float]:
    """Score `strings`, in which PAUSE separates words. `alignment` is the hypothesis's."""
    if len(alignment.pronunciations) >= MIN_LOCAL_WORD_COUNT:
        windows = [_find_difference(string, alignment) for string in strings]
        # Unrelated strings, such as a list's entries, are cheaper in one batch.
        if sum([last - first for first, last in windows]) < len(alignment.pronunciations):
            pairs = zip(strings, windows, strict=True)
            return [_score_window(s, *window, posteriors, alignment) for s, window in pairs]
    scores: list[float] = _get_cached_batch(strings).compute_scores(posteriors).tolist()
    return scores


def _find_difference(string: bytes, alignment: ForcedAlignment) -> tuple[int, int]:
    """Return the range of the hypothesis's words to realign, which includes the context."""
    words, others = [word.phones for word in alignment.pronunciations], string.split(PAUSE)
    prefix = [*map(eq, words, others), False].index(False)
    suffix = [*map(eq, reversed(words), reversed(others)), False].index(False)
    # Within repeated words the two overlap, and the difference may be anywhere in the overlap.
    shared_count = min(len(words), len(others))
    prefix, suffix = min(prefix, shared_count - suffix), min(suffix, shared_count - prefix)
    return max(prefix - CONTEXT_WORD_COUNT, 0), len(words) - max(suffix - CONTEXT_WORD_COUNT, 0)


def _score_window(
    string: bytes, first: int, last: int, posteriors: PhonePosteriors, alignment: ForcedAlignment
) -> float:
    """Keep the alignment of the hypothesis's words before `first`, and from `last` on."""
    words, others = [word.phones for word in alignment.pronunciations], string.split(PAUSE)
    offsets = [0, *accumulate(map(len, words))]
    start = [0, *alignment.ends][offsets[first]]
    end = [*alignment.starts, posteriors.frame_count][offsets[last]]
    parts = words[first:last], others[first : len(others) - len(words) + last]
    batch = PhoneStringBatch([PAUSE.join(part) for part in parts])
    hypothesis_score, score = batch.compute_scores(posteriors, start, end).tolist()
    return float(alignment.score - hypothesis_score + score)
