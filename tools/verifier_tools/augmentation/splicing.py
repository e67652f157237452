"""Create new words by splicing the start of one recorded word to the end of another."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from verifier_tools.augmentation.sampler import WeightedSampler
from verifier_tools.dataset.recording import Recording, SpokenWord

MIN_SPLICE_SAMPLES, OVERLAP_SAMPLES = 320, 160
MAX_SPLICED_PHONES = 10
# Minimum adjacent pauses for a word in a sentence to start or end like an isolated word.
PAUSE_BEFORE_SAMPLES, PAUSE_AFTER_SAMPLES = 400, 800
MAX_HEAD_PHONES, MAX_TAIL_PHONES = 3, 5
SAME_SPEAKER_RATE, MIN_SPEAKER_TAILS = 0.7, 4

# (recording index, word index)
WordIndex = tuple[int, int]


class SplicePoint(NamedTuple):
    """A phone of at least MIN_SPLICE_SAMPLES."""

    recording: int
    word: int
    position: int
    phone: str


class IsolatedWordSampler:
    """Simulates isolated words from the speech adjacent to pauses in sentences.

    A corpus has few distinct isolated words, and a network would overfit to that vocabulary.
    """

    def __init__(self, speech: Sequence[Recording]) -> None:
        self._speech = speech
        counts = Counter(word.text for recording in speech for word in recording.words)
        heads, finals = [], []
        tails: dict[tuple[str, str | None], list[SplicePoint]] = defaultdict(list)
        for token, begins, ends in _find_adjacent_pauses(speech):
            recording = speech[token[0]]
            word = recording.words[token[1]]
            weight = counts[word.text] ** -0.5
            if ends and len(word.phones) > 1:
                finals.append((token, weight))
            for point in find_splice_points(speech, token):
                if begins and point.position < MAX_HEAD_PHONES:
                    heads.append((point, weight))
                if ends and len(word.phones) - point.position <= MAX_TAIL_PHONES:
                    tails[point.phone, None].append(point)
                    tails[point.phone, recording.speaker].append(point)
        self._tails = dict(tails)
        self.heads = WeightedSampler(pair for pair in heads if (pair[0].phone, None) in tails)
        self.finals = WeightedSampler(finals)

    def sample_tail(self, head: SplicePoint, rng: np.random.Generator) -> SplicePoint:
        tails = self._tails.get((head.phone, self._speech[head.recording].speaker), [])
        if len(tails) < MIN_SPEAKER_TAILS or rng.random() >= SAME_SPEAKER_RATE:
            tails = self._tails[head.phone, None]
        return tails[rng.integers(len(tails))]


def _find_adjacent_pauses(speech: Sequence[Recording]) -> Iterator[tuple[WordIndex, bool, bool]]:
    """Yield each word of a sentence, and whether a pause precedes it and follows it."""
    for index, recording in enumerate(speech):
        for word_index, word in enumerate(recording.words if len(recording.words) > 1 else ()):
            before, after = find_silence_bounds(recording, word_index)
            begins = word.boundaries[0] - before >= PAUSE_BEFORE_SAMPLES
            yield (index, word_index), begins, after - word.boundaries[-1] >= PAUSE_AFTER_SAMPLES


def find_splice_points(speech: Sequence[Recording], token: WordIndex) -> list[SplicePoint]:
    word = speech[token[0]].words[token[1]]
    return [SplicePoint(*token, i, p) for i, p in enumerate(word.phones) if can_splice(word, i)]


def index_tails_by_phone(
    speech: Sequence[Recording], weighted: Iterable[tuple[WordIndex, float]]
) -> dict[str, WeightedSampler[SplicePoint]]:
    """Return, for each phone, the splice points at which the rest of a word can start."""
    tails = defaultdict(list)
    for token, weight in weighted:
        phones = len(speech[token[0]].words[token[1]].phones)
        for point in find_splice_points(speech, token):
            if point.position < phones - 1:
                tails[point.phone].append((point, weight / phones))
    return {phone: WeightedSampler(points) for phone, points in tails.items()}


def splice_words(
    first: Recording, head: SplicePoint, second: Recording, tail: SplicePoint
) -> Recording | None:
    """Cross-fade two words in the middle of a shared phone, so a prefix cannot predict a word."""
    head_word, tail_word = first.words[head.word], second.words[tail.word]
    head_times, tail_times = head_word.boundaries, tail_word.boundaries
    phones = head_word.phones[: head.position] + tail_word.phones[tail.position :]
    overruns = head_times[-1] > len(first.samples) or tail_times[-1] > len(second.samples)
    if len(phones) > MAX_SPLICED_PHONES or overruns:
        return None
    cut = (head_times[head.position] + head_times[head.position + 1] + OVERLAP_SAMPLES) // 2
    resume = (tail_times[tail.position] + tail_times[tail.position + 1] - OVERLAP_SAMPLES) // 2
    start = max(head_times[0] - 800, find_silence_bounds(first, head.word)[0])
    end = min(tail_times[-1] + 1000, find_silence_bounds(second, tail.word)[1])
    before = first.samples[start:cut].astype(np.float32)
    after = second.samples[resume:end].astype(np.float32)
    word_gain = _measure_level(first.samples[head_times[0] : head_times[-1]])
    word_gain /= _measure_level(second.samples[tail_times[0] : tail_times[-1]])
    local_gain = _measure_level(before[-OVERLAP_SAMPLES:]) / _measure_level(after[:OVERLAP_SAMPLES])
    after *= min(max(local_gain, word_gain / 2), word_gain * 2)
    fade_in = np.sqrt(np.linspace(0, 1, OVERLAP_SAMPLES, dtype=np.float32))
    overlap = before[-OVERLAP_SAMPLES:] * fade_in[::-1] + after[:OVERLAP_SAMPLES] * fade_in
    samples = np.concatenate([before[:-OVERLAP_SAMPLES], overlap, after[OVERLAP_SAMPLES:]])
    samples *= 32767 / (np.abs(samples).max() + 1)
    shift = cut - OVERLAP_SAMPLES - resume
    times = *head_times[: head.position + 1], *(t + shift for t in tail_times[tail.position + 1 :])
    word = SpokenWord("", phones, tuple(time - start for time in times))
    return Recording(samples.astype(np.int16), "", (word,))


def can_splice(word: SpokenWord, position: int) -> bool:
    return word.boundaries[position + 1] - word.boundaries[position] >= MIN_SPLICE_SAMPLES


def _measure_level(samples: np.ndarray) -> float:
    """Return the standard deviation plus 1. `std` is slow on short arrays."""
    centred = samples.astype(np.float32)
    centred -= np.add.reduce(centred) / len(centred)
    return math.sqrt(centred.dot(centred) / len(centred)) + 1


def find_silence_bounds(recording: Recording, index: int) -> tuple[int, int]:
    """Return the end sample of the word before word `index`, and the start sample of the next."""
    words, boundaries = recording.words, recording.words[index].boundaries
    before = words[index - 1].boundaries[-1] if index else 0
    after = words[index + 1].boundaries[0] if index + 1 < len(words) else len(recording.samples)
    return min(before, boundaries[0]), max(after, boundaries[-1])
