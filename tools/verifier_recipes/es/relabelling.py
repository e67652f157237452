"""English speech relabelled with Spanish phones, for the speaker variety that Spanish data lacks.

A phone with no close Spanish equivalent keeps its English symbol. The network has an output for it
during training only, so it is not taught as any Spanish phone.
"""

from dataclasses import replace
from itertools import pairwise

from verifier_tools.dataset.recording import Recording, SpokenWord

SPANISH_PHONES = {
    "AA": "a", "AO": "o", "AW": "a w", "AY": "a j", "EH": "e", "EY": "e", "IY": "i", "OW": "o",
    "OY": "o j", "UW": "u", "B": "b", "CH": "ch", "D": "d", "DH": "d", "F": "f", "G": "g",
    "HH": "x", "JH": "y", "K": "k", "L": "l", "M": "m", "N": "n", "NG": "n", "P": "p", "S": "s",
    "T": "t", "TH": "th", "W": "w", "Y": "j", "ZH": "y",
}  # fmt: skip
# A word-initial English voiced stop is often unvoiced, as Spanish p, t and k are.
INITIAL_PHONES = {"B": "B", "D": "D", "G": "G", "DH": "DH", "Y": "y"}
FINAL_PHONES = {"AH": "a", "L": "L", "T": "T"}
ENGLISH_ONLY_PHONES = (
    "AE", "AH", "B", "D", "DH", "ER", "G", "IH", "L", "R", "SH", "T", "UH", "V", "Z",
)  # fmt: skip
# A T or D between vowels that lasts at most this many samples is a tap, as Spanish r is.
MAX_TAP_SAMPLES = 400
VOWEL_INITIALS = "AEIOU"


def relabel_recording(recording: Recording) -> Recording:
    return replace(recording, words=tuple(map(_relabel_word, recording.words)))


def _relabel_word(word: SpokenWord) -> SpokenWord:
    phones, starts, last = [], [], len(word.phones) - 1
    for index, (start, end) in enumerate(pairwise(word.boundaries)):
        phone = word.phones[index]
        symbols = SPANISH_PHONES.get(phone, phone)
        if index == 0:
            symbols = INITIAL_PHONES.get(phone, symbols)
        elif index == last:
            symbols = FINAL_PHONES.get(phone, symbols)
        elif phone in ("T", "D") and end - start <= MAX_TAP_SAMPLES:
            is_tap = all(word.phones[index + step][0] in VOWEL_INITIALS for step in (-1, 1))
            symbols = "r" if is_tap else symbols
        phones += symbols.split()
        starts += [start, end - (end - start) // 3][: len(symbols.split())]
    return SpokenWord(word.text, tuple(phones), (*starts, word.boundaries[-1]))
