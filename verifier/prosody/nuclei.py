"""Jones and Woodland's syllable-nucleus features."""

from functools import lru_cache
from itertools import groupby

from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.segments import Segmentation
from verifier.text.language import Language
from verifier.units import SUBSAMPLING_FACTOR


def to_nucleus_pattern(language: Language, phones: bytes) -> bytes:
    """Map each syllable nucleus to 1 and every other phone to 0."""
    return phones.translate(language.vowel_table)


def compute_pattern_distance(recognised: bytes, expected: bytes) -> int:
    from rapidfuzz.distance import Levenshtein  # 3 MB, and unused by the shipped models

    return Levenshtein.distance(recognised, expected)


def compute_merged_pattern_distance(recognised: bytes, expected: bytes) -> int:
    return compute_pattern_distance(_merge_runs(recognised), _merge_runs(expected))


@lru_cache(1024)
def _merge_runs(pattern: bytes) -> bytes:
    return bytes([symbol for symbol, _ in groupby(pattern)])


def count_words_without_nucleus(
    language: Language, posteriors: PhonePosteriors, segmentation: Segmentation
) -> int:
    starts = segmentation.starts[segmentation.structure.word_starts] // SUBSAMPLING_FACTOR
    ends = segmentation.ends[segmentation.structure.word_ends - 1] // SUBSAMPLING_FACTOR
    phone_strings = map(posteriors.decode_phone_loop, starts.tolist(), ends.tolist())
    return sum(1 not in to_nucleus_pattern(language, phones) for phones in phone_strings)
