"""Syllable times, from a forced alignment or from the decoder's times."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from verifier.alignment.decoder_times import seconds_to_frame, select_spoken_words
from verifier.alignment.segments import Segmentation
from verifier.frontend.energy import compute_relative_decibels
from verifier.frontend.features import Features
from verifier.hypothesis import Hypothesis, Phone, Word
from verifier.text.pronouncer import Pronouncer
from verifier.units import Flags, Ints

# Longer than /s/ plus a stop closure, which are nearly silent in the telephone band.
MIN_PAUSE_FRAMES = 25
MIN_SYLLABLE_FRAMES, MIN_WORD_VOICED_FRAMES = 6, 3
NOISE_FLOOR_PERCENTILE, NOISE_MARGIN_DECIBELS = 10, 4
PAUSE_THRESHOLD_RANGE_DECIBELS = (-35, -15)


class Syllable(NamedTuple):
    start: int
    end: int
    phones: bytes


FrameSpan = tuple[int, int]
SyllableSequence = list[Syllable]  # one word, or one decoder token of several words, such as "305"


def syllabify_segmentation(segmentation: Segmentation) -> list[SyllableSequence]:
    structure, tokens = segmentation.structure, list[SyllableSequence]()
    starts, ends = segmentation.starts.tolist(), segmentation.ends.tolist()
    word_starts = set(structure.word_starts.tolist())
    for first, stop in pairwise([*structure.syllable_starts.tolist(), len(starts)]):
        if first in word_starts:
            tokens.append([])
        phones = structure.phone_string[first:stop]
        tokens[-1].append(Syllable(starts[first], ends[stop - 1], phones))
    return tokens


def repair_word_ends(
    tokens: Sequence[SyllableSequence], features: Features
) -> list[SyllableSequence]:
    """Adjust the alignment of a text that may omit or add a short word, such as Spanish "y"."""
    is_voiced = features.pitch_and_voicing[0] > 0
    repaired = [list(token) for token in tokens]
    for previous, token in pairwise(repaired):
        # An omitted word is aligned as a pause, but is voiced.
        last = previous[-1]
        voiced_frames = is_voiced[last.end : token[0].start].nonzero()[0]
        if len(voiced_frames) >= MIN_WORD_VOICED_FRAMES:
            previous[-1] = last = last._replace(end=last.end + int(voiced_frames[-1]) + 1)
        # An added word has no pitch of its own, so it takes the end of the previous word's.
        start, end = token[0].start, token[-1].end
        if end - start < MIN_SYLLABLE_FRAMES and not is_voiced[start:end].any():
            frames = last.start + is_voiced[last.start : last.end].nonzero()[0]
            if len(token) == 1 and len(frames) >= 2 * MIN_WORD_VOICED_FRAMES:
                split = int(frames[-MIN_WORD_VOICED_FRAMES])
                previous[-1] = last._replace(end=split)
                token[0] = token[0]._replace(start=split, end=last.end)
    return repaired


def syllabify_timed_words(
    pronouncer: Pronouncer, hypothesis: Hypothesis, features: Features
) -> list[SyllableSequence]:
    """Return [] if a word time is missing or out of order. Each word must have a pronunciation."""
    words = select_spoken_words(pronouncer, hypothesis) or _join_syllables(pronouncer, hypothesis)
    words = [word for word in words if pronouncer.normaliser.to_words(word.word)]
    is_speech = ~_detect_pauses(features)
    if not (word_spans := _to_frame_spans(words, len(is_speech))):
        return []
    tokens = []
    for word, word_span in zip(words, word_spans, strict=True):
        syllables = _syllabify_text(pronouncer, word.word)
        phone_counts = [len(phones) for phones in syllables]
        spans = _to_frame_spans(word.phones, len(is_speech))
        if len(spans) == sum(phone_counts):
            edges = pairwise(accumulate(phone_counts, initial=0))
            spans = [(spans[first][0], spans[stop - 1][1]) for first, stop in edges]
        if len(spans) == len(syllables):
            spans = [_divide_frames(_select_speech_frames(is_speech, s), [1])[0] for s in spans]
        else:
            spans = _divide_frames(_select_speech_frames(is_speech, word_span), phone_counts)
        tokens.append([Syllable(*s, phones) for s, phones in zip(spans, syllables, strict=True)])
    return tokens


def _syllabify_text(pronouncer: Pronouncer, text: str) -> list[bytes]:
    syllables = []
    for word in pronouncer.normaliser.to_words(text):
        phones = pronouncer.pronounce_word(word)[0].phones
        edges = [*pronouncer.language.find_syllable_starts(phones), len(phones)]
        syllables += [phones[start:end] for start, end in pairwise(edges)]
    return syllables


def _join_syllables(pronouncer: Pronouncer, hypothesis: Hypothesis) -> list[Word]:
    """Rebuild words if `hypothesis.words` lists syllables; [] if they differ from its text."""
    to_words = pronouncer.normaliser.to_words
    syllables = (syllable for syllable in hypothesis.words if to_words(syllable.word))
    words = []
    for word in to_words(hypothesis.text):
        prefix, parts = "", []
        while len(prefix) < len(word) and (syllable := next(syllables, None)):
            prefix += "".join(to_words(syllable.word))
            parts.append(Phone(syllable.word, syllable.start, syllable.end))
        if prefix != word:
            return []
        words.append(Word(word, parts[0].start, parts[-1].end, phones=tuple(parts)))
    return words


def _to_frame_spans(parts: Iterable[Word | Phone], frame_count: int) -> list[FrameSpan]:
    spans: list[FrameSpan] = []
    for part in parts:
        if part.start is None or part.end is None:
            return []
        start, end = seconds_to_frame(part.start), min(seconds_to_frame(part.end), frame_count)
        if start >= end or (spans and start <= spans[-1][0]):
            return []
        spans.append((start, end))
    return spans


def _detect_pauses(features: Features) -> Flags:
    """Flag the frames of long low-energy runs, which some decoders include in a word's times."""
    decibels = compute_relative_decibels(features.energy, features.speech_level)
    threshold = np.percentile(decibels, NOISE_FLOOR_PERCENTILE) + NOISE_MARGIN_DECIBELS
    is_pause: Flags = decibels < np.clip(threshold, *PAUSE_THRESHOLD_RANGE_DECIBELS)
    for start, end in np.diff(is_pause, prepend=False, append=False).nonzero()[0].reshape(-1, 2):
        is_pause[start:end] = end - start >= MIN_PAUSE_FRAMES
    return is_pause


def _select_speech_frames(is_speech: Flags, span: FrameSpan) -> Ints:
    """Exclude pauses from `span`, and short runs, which belong to an adjacent word."""
    frames = np.arange(*span)
    speech_frames = frames[is_speech[frames]]
    runs = np.split(speech_frames, (np.diff(speech_frames) > 1).nonzero()[0] + 1)
    runs = [run for run in runs if len(run) >= MIN_SYLLABLE_FRAMES]
    return np.concatenate(runs) if runs else frames


def _divide_frames(frames: Ints, phone_counts: Sequence[int]) -> list[FrameSpan]:
    """Divide `frames` in proportion to `phone_counts`, and snap the nearest edge to each pause."""
    edges = np.cumsum([0, *phone_counts]) * len(frames) // sum(phone_counts)
    if len(phone_counts) > 1:
        for after_pause in (np.diff(frames) > 1).nonzero()[0] + 1:
            edges[1 + np.abs(edges[1:-1] - after_pause).argmin()] = after_pause
    return [(int(frames[a]), int(frames[max(a, b - 1)]) + 1) for a, b in pairwise(edges)]
