"""Sample words and phrases from aligned speech."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from verifier.units import Floats
from verifier_tools.augmentation import splicing
from verifier_tools.augmentation.sampler import WeightedSampler
from verifier_tools.augmentation.splicing import SplicePoint, WordIndex, find_silence_bounds
from verifier_tools.dataset.recording import Recording, SpokenWord

# Rare words are oversampled, so that the model learns phones and not a vocabulary.
WORD_FLATTENING = 0.35
SINGLE_WORD_RATE = 0.45
# Simulated isolated words: whole words that precede a pause, or else spliced ones.
ISOLATED_RATE, WHOLE_RATE = 0.22, 0.5
# Strong augmentation only: spliced words, endpointer clipping and word fragments.
SPLICED_RATE, CLIPPED_RATE, FRAGMENT_RATE = 0.25, 0.2, 0.1
MIN_SEGMENT_SAMPLES = 240


class SpeechSegment(NamedTuple):
    samples: Floats
    words: list[SpokenWord]  # boundaries are relative to `samples`


class SegmentSampler:
    def __init__(self, speech: Sequence[Recording]) -> None:
        self._speech = speech
        weighted = _compute_word_weights(speech)
        self._words = WeightedSampler(weighted)
        self._tails = splicing.index_tails_by_phone(speech, weighted)
        self._isolated = splicing.IsolatedWordSampler(speech)

    def sample(
        self, max_samples: int, is_strong: bool, rng: np.random.Generator
    ) -> SpeechSegment | None:
        """Return None if the sampled words do not fit in `max_samples`."""
        if max_samples < MIN_SEGMENT_SAMPLES:
            return None
        if rng.random() < ISOLATED_RATE and (isolated := self._sample_isolated(rng)):
            (source, first), count = isolated, 1
        else:
            source, first = self._sample_word(is_strong, rng)
            count = 1 if rng.random() < SINGLE_WORD_RATE else int(rng.integers(2, 9))
        first = max(0, first - int(rng.integers(count)))
        start = source.words[first].boundaries[0] - sample_pause(1600, rng)
        start = max(start, find_silence_bounds(source, first)[0] - int(rng.integers(0, 120)), 0)
        candidates = source.words[first : first + count]
        if not (words := [w for w in candidates if w.boundaries[-1] - start < max_samples]):
            return None
        latest = find_silence_bounds(source, first + len(words) - 1)[1] + int(rng.integers(0, 120))
        end = min(words[-1].boundaries[-1] + sample_pause(2000, rng), latest)
        if is_strong:
            words, start, end = _truncate_words(words, start, end, rng)
        samples = source.samples[start : min(end, start + max_samples)].astype(np.float32)
        words = [word.shift_boundaries(-start) for word in words]
        return SpeechSegment(samples, words) if len(samples) >= MIN_SEGMENT_SAMPLES else None

    def sample_continuous_speech(self, length: int, rng: np.random.Generator) -> Floats:
        """Return `length` samples of one recording, repeated if it is shorter."""
        samples = self._speech[self._words.sample(rng)[0]].samples
        indices = rng.integers(len(samples)) + np.arange(length)
        return samples.take(indices, mode="wrap").astype(np.float32)

    def _sample_word(self, is_strong: bool, rng: np.random.Generator) -> tuple[Recording, int]:
        index, word_index = self._words.sample(rng)
        if is_strong and rng.random() < SPLICED_RATE:
            word = self._speech[index].words[word_index]
            position = int(rng.integers(len(word.phones)))
            head = SplicePoint(index, word_index, position, word.phones[position])
            can_splice = len(word.phones) > 1 and splicing.can_splice(word, position)
            tails = self._tails.get(head.phone) if can_splice else None
            if tails and (spliced := self._splice_points(head, tails.sample(rng))):
                return spliced, 0
        return self._speech[index], word_index

    def _sample_isolated(self, rng: np.random.Generator) -> tuple[Recording, int] | None:
        parts = self._isolated
        if not (parts.heads and parts.finals):
            return None
        if rng.random() < WHOLE_RATE:
            index, word_index = parts.finals.sample(rng)
            return self._speech[index], word_index
        head = parts.heads.sample(rng)
        spliced = self._splice_points(head, parts.sample_tail(head, rng))
        return (spliced, 0) if spliced else None

    def _splice_points(self, head: SplicePoint, tail: SplicePoint) -> Recording | None:
        first, second = self._speech[head.recording], self._speech[tail.recording]
        return splicing.splice_words(first, head, second, tail)


def sample_pause(max_samples: int, rng: np.random.Generator) -> int:
    """Return a length in samples, biased to short pauses."""
    return int(max_samples * rng.random() ** 2)


def _truncate_words(
    words: list[SpokenWord], start: int, end: int, rng: np.random.Generator
) -> tuple[list[SpokenWord], int, int]:
    first = words[0]
    if len(words) == 1 and len(first.phones) > 4 and rng.random() < FRAGMENT_RATE:
        skip = int(rng.integers(len(first.phones) - 2))
        stop = int(rng.integers(skip + 3, len(first.phones) + 1))
        part = SpokenWord(first.text, first.phones[skip:stop], first.boundaries[skip : stop + 1])
        return [part], part.boundaries[0], part.boundaries[-1]
    if rng.random() < CLIPPED_RATE:
        start, *others = first.boundaries
        start += int((others[0] - start) * rng.uniform(0, 0.7))
        words = [replace(first, boundaries=(start, *others)), *words[1:]]
    if rng.random() < CLIPPED_RATE:
        *others, end = words[-1].boundaries
        end -= int((end - others[-1]) * rng.uniform(0, 0.6))
        words = [*words[:-1], replace(words[-1], boundaries=(*others, end))]
    return words, start, end


def _compute_word_weights(speech: Sequence[Recording]) -> list[tuple[WordIndex, float]]:
    counts = Counter(word.text for recording in speech for word in recording.words)
    weighted = []
    for index, recording in enumerate(speech):
        for word_index, word in enumerate(recording.words):
            duration = word.boundaries[-1] - word.boundaries[0]
            weight = recording.weight * duration * counts[word.text] ** -WORD_FLATTENING
            weighted.append(((index, word_index), weight))
    return weighted
