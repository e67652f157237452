"""The decoder's word and phone times, as search windows and segmentations."""

import numpy as np

from verifier.alignment.segments import Segmentation, get_phonetic_structure
from verifier.alignment.viterbi import SearchWindow
from verifier.errors import HypothesisError
from verifier.hypothesis import Hypothesis, Phone, Word
from verifier.text.language import SILENCE
from verifier.text.pronouncer import Pronouncer, Pronunciation
from verifier.units import FRAME_RATE, SUBSAMPLING_FACTOR, Seconds

# Decoders pad their last frame, so a time may exceed the audio duration by this much.
OVERRUN_SECONDS = 0.1
# Some decoders only estimate word times, so a search window extends beyond them.
WINDOW_MARGIN_FRAMES = 60


def seconds_to_frame(time: Seconds) -> int:
    return (round(time * 1000) * FRAME_RATE + 500) // 1000


def validate_times(hypothesis: Hypothesis, duration: Seconds) -> None:
    limit = duration + OVERRUN_SECONDS
    for word in hypothesis.words:
        parts: tuple[Word | Phone, ...] = (word, *word.phones)
        for part in parts:
            for time in (part.start, part.end):
                if time is not None and not (0 <= time < duration or 0 <= round(time, 3) <= limit):
                    raise HypothesisError(
                        f"the hypothesis has a time of {time:g} s, outside {duration:g} s of audio"
                    )


def select_spoken_words(pronouncer: Pronouncer, hypothesis: Hypothesis) -> list[Word]:
    """Return `hypothesis.words` without pauses and noises; [] if they differ from its text."""
    word_tokens = [pronouncer.tokenise_text(word.word) for word in hypothesis.words]
    all_tokens = [token for tokens in word_tokens for token in tokens]
    if all_tokens != pronouncer.tokenise_text(hypothesis.text):
        return []
    return [word for word, tokens in zip(hypothesis.words, word_tokens, strict=True) if tokens]


def compute_search_windows(pronouncer: Pronouncer, words: list[Word]) -> list[SearchWindow]:
    """Return one window per token; [] if a word time is missing or out of order."""
    windows: list[SearchWindow] = []
    previous_start = 0
    for word in words:
        if word.start is None or word.end is None:
            return []
        start, end = seconds_to_frame(word.start), seconds_to_frame(word.end)
        if not previous_start <= start < end:
            return []
        previous_start = start
        first, last = max(0, start - WINDOW_MARGIN_FRAMES), end + WINDOW_MARGIN_FRAMES
        window = first // SUBSAMPLING_FACTOR, last // SUBSAMPLING_FACTOR
        windows += [window] * len(pronouncer.tokenise_text(word.word))
    return windows


def parse_decoder_pronunciation(pronouncer: Pronouncer, word: Word) -> Pronunciation | None:
    return pronouncer.parse_decoder_phones(word.word, tuple([part.phone for part in word.phones]))


def build_decoder_segmentation(
    pronouncer: Pronouncer, words: list[Word], frame_count: int
) -> Segmentation | None:
    """Return None if a phone is unknown, or a phone time is missing or out of order."""
    pronunciations, starts, ends = [], [], [0]
    for word in words:
        if not (pronunciation := parse_decoder_pronunciation(pronouncer, word)):
            return None
        pronunciations.append(pronunciation)
        for phone in word.phones:
            if phone.start is None or phone.end is None:
                return None
            if pronouncer.language.find_phone_id(phone.phone) != SILENCE:
                start = seconds_to_frame(phone.start)
                end = min(seconds_to_frame(phone.end), frame_count)
                if not ends[-1] <= start < end:
                    return None
                starts.append(start)
                ends.append(end)
    if not pronunciations:
        return None
    structure = get_phonetic_structure(pronouncer.language, tuple(pronunciations))
    return Segmentation(structure, np.array(starts), np.array(ends[1:]))
