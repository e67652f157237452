"""Phone segmentations, with their word, syllable and stress structure."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from verifier.alignment.viterbi import ForcedAlignment
from verifier.text.language import Language
from verifier.text.pronouncer import PronunciationSequence
from verifier.units import SUBSAMPLING_FACTOR, Ints

LENGTH_CLASSES = 3  # 1, 2, and 3 or more syllables


class PhoneticStructure:
    """Independent of the audio. Word and syllable starts and ends are indices into `phones`."""

    def __init__(self, language: Language, pronunciations: PronunciationSequence) -> None:
        self.pronunciations = pronunciations
        self.phone_string = b"".join([word.phones for word in pronunciations])
        self.phones = np.frombuffer(self.phone_string, np.uint8).astype(np.intp)
        word_starts, syllable_starts, stressed, offset = [], [], [], 0
        for word in pronunciations:
            edges = [*language.find_syllable_starts(word.phones), len(word.phones)]
            for start, end in pairwise(edges):
                stressed += [any(start <= index < end for index in word.stressed)] * (end - start)
                syllable_starts.append(offset + start)
            word_starts.append(offset)
            offset += len(word.phones)
        self.word_starts: Ints = np.array(word_starts)
        self.word_ends: Ints = np.array([*word_starts[1:], offset])
        self.syllable_starts: Ints = np.array(syllable_starts)
        self.stressed: Ints = np.array(stressed, np.intp)
        self.syllable_count = len(syllable_starts)
        self.length_class = min(self.syllable_count, LENGTH_CLASSES) - 1


get_phonetic_structure = lru_cache(256)(PhoneticStructure)


@dataclass(frozen=True, slots=True)
class Segmentation:
    structure: PhoneticStructure
    starts: Ints  # per phone, in 10 ms frames
    ends: Ints


def to_segmentation(language: Language, alignment: ForcedAlignment) -> Segmentation:
    starts, ends = np.array([alignment.starts, alignment.ends]) * SUBSAMPLING_FACTOR
    return Segmentation(get_phonetic_structure(language, alignment.pronunciations), starts, ends)
