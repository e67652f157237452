"""Viterbi forced alignment, vectorised over time: each phone is one running maximum."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from verifier.acoustic.posteriors import LOG_ZERO, PhonePosteriors
from verifier.text.language import SILENCE
from verifier.text.numerals import Reading, TokenReadings
from verifier.text.pronouncer import Pronunciation, PronunciationSequence, PronunciationVariants
from verifier.units import Floats

SearchWindow = tuple[int, int]  # a word's earliest start and latest end, in output frames
_MIN_PATH_SCORE = float(LOG_ZERO) / 2
_accumulate_maximum = np.maximum.accumulate


class ForcedAlignment(NamedTuple):
    pronunciations: PronunciationSequence
    starts: list[int]  # per phone, in output frames
    ends: list[int]
    score: float


class _Node(NamedTuple):
    """A trellis node: the start, the end of `word`, or a merge of `branches`."""

    scores: Floats  # [t]: the score of the best path that reaches this node in t frames
    previous: "_Node | None" = None
    word: Pronunciation | None = None
    start_scores: Floats | None = None  # [each phone and the following pause, start frame]
    first_frame: int = 0  # of `start_scores`
    branches: Sequence["_Node"] = ()


def align_tokens(
    posteriors: PhonePosteriors,
    tokens: Sequence[TokenReadings],
    pronounce_word: Callable[[str], PronunciationVariants],
    windows: Sequence[SearchWindow] = (),
) -> ForcedAlignment | None:
    """Align the best reading and pronunciation of each token. Return None if no path exists."""
    node = _Node(posteriors.cumulative_scores[SILENCE])
    for index, readings in enumerate(tokens):
        window = windows[index] if windows else None
        # Readings share the nodes of their common prefixes.
        nodes: dict[Reading, _Node] = {(): node}
        for reading in readings:
            for length, word in enumerate(reading, 1):
                if (prefix := reading[:length]) not in nodes:
                    previous = nodes[prefix[:-1]]
                    nodes[prefix] = _merge_nodes(
                        [
                            _extend_node(posteriors, previous, v, window)
                            for v in pronounce_word(word)
                        ]
                    )
        node = _merge_nodes([nodes[reading] for reading in readings])
    return _backtrack_path(node, posteriors.frame_count)


def align_pronunciations(
    posteriors: PhonePosteriors, pronunciations: PronunciationSequence
) -> ForcedAlignment | None:
    node = _Node(posteriors.cumulative_scores[SILENCE])
    for word in pronunciations:
        node = _extend_node(posteriors, node, word, None)
    return _backtrack_path(node, posteriors.frame_count)


def _extend_node(
    posteriors: PhonePosteriors, previous: _Node, word: Pronunciation, window: SearchWindow | None
) -> _Node:
    """Compute only the frames in `window`, which bounds the cost of a timed word in long audio."""
    frame_count = posteriors.frame_count
    first, last = (
        (min(window[0], frame_count), min(window[1], frame_count)) if window else (0, frame_count)
    )
    entry_scores = posteriors.entry_scores[:, first:last]
    cumulative = posteriors.cumulative_scores[:, first : last + 1]
    scores = previous.scores[first : last + 1].copy()
    start_scores = np.empty((len(word.phones) + 1, len(scores)), np.float32)
    before_frame, after_frame = scores[:-1], scores[1:]
    for phone, phone_starts in zip(word.phones, start_scores[:, :-1], strict=False):
        np.add(before_frame, entry_scores[phone], phone_starts)
        _accumulate_maximum(phone_starts, 0, None, after_frame)
        scores[0] = LOG_ZERO
        scores += cumulative[phone]
    pause_starts = np.subtract(scores, cumulative[SILENCE], start_scores[-1])
    scores = np.empty(frame_count + 1, np.float32)
    _accumulate_maximum(pause_starts, 0, None, scores[first : last + 1])
    scores[:first], scores[last + 1 :] = LOG_ZERO, scores[last]
    scores += posteriors.cumulative_scores[SILENCE]
    return _Node(scores, previous, word, start_scores, first)


def _merge_nodes(branches: list[_Node]) -> _Node:
    if len(branches) == 1:
        return branches[0]
    return _Node(reduce(np.maximum, [branch.scores for branch in branches]), branches=branches)


def _backtrack_path(node: _Node, frame: int) -> ForcedAlignment | None:
    score = float(node.scores[frame])
    if not score > _MIN_PATH_SCORE:
        return None
    words: list[Pronunciation] = []
    starts: list[int] = []
    ends: list[int] = []
    while True:
        while node.branches:
            branch_scores = [branch.scores.item(frame) for branch in node.branches]
            node = node.branches[branch_scores.index(max(branch_scores))]
        if node.previous is None or node.word is None or node.start_scores is None:
            return ForcedAlignment(tuple(reversed(words)), starts[::-1], ends[::-1], score)
        first = node.first_frame
        frame = first + int(node.start_scores[-1, : frame - first + 1].argmax())
        for position in range(len(node.word.phones) - 1, -1, -1):
            ends.append(frame)
            frame = first + int(node.start_scores[position, : frame - first].argmax())
            starts.append(frame)
        words.append(node.word)
        node = node.previous


class PhoneStringBatch:
    """Phone strings, sorted by descending length for batch scoring. Each silence is optional."""

    def __init__(self, strings: Sequence[bytes]) -> None:
        self._count = active_count = len(strings)
        order = sorted(range(len(strings)), key=lambda index: -len(strings[index]))
        self._ranks = np.argsort(order)
        lengths = [len(strings[index]) for index in order]
        padded = b"".join([strings[index].ljust(lengths[0], b"\0") for index in order])
        columns = np.frombuffer(padded, np.uint8).reshape(len(order), -1).T.astype(np.intp)
        self._columns = []
        for position, column in enumerate(columns):
            while lengths[active_count - 1] <= position:
                active_count -= 1
            has_pause = SILENCE in padded[position : active_count * lengths[0] : lengths[0]]
            pause_rows = (column[:active_count] == SILENCE).nonzero()[0] if has_pause else None
            self._columns.append((column[:active_count], pause_rows))

    def compute_scores(
        self, posteriors: PhonePosteriors, start: int = 0, end: int | None = None
    ) -> Floats:
        """Return each string's forced-alignment score over output frames `start` to `end` - 1."""
        end = posteriors.frame_count if end is None else end
        silence = posteriors.cumulative_scores[SILENCE, start : end + 1]
        silence = silence - silence[0]
        cumulative = np.ascontiguousarray(posteriors.cumulative_scores[:, start + 1 : end + 1])
        entry_scores = np.ascontiguousarray(posteriors.entry_scores[:, start:end])
        scores = np.empty((self._count, end - start + 1), np.float32)
        scores.fill(LOG_ZERO)
        before_frame = silence[None, :-1]
        for phones, pause_rows in self._columns:
            after_frame = scores[: len(phones), 1:]
            extended = entry_scores.take(phones, 0)
            extended += before_frame[: len(phones)]
            _accumulate_maximum(extended, 1, None, extended)
            if pause_rows is None:
                np.add(extended, cumulative.take(phones, 0), after_frame)
            else:
                extended += cumulative.take(phones, 0)
                extended[pause_rows] = np.maximum(extended[pause_rows], after_frame[pause_rows])
                after_frame[:] = extended
            before_frame = scores[:, :-1]
        scores -= silence
        return np.asarray(np.maximum.reduce(scores, 1).take(self._ranks) + silence[-1])
