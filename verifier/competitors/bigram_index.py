"""An inverted index from phone bigrams to entries, for preselection in very long lists."""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from verifier.text.pronouncer import PAUSE
from verifier.units import Ints

# A recognised phone is expanded to this many phones with the highest match gains.
EXPANSION_COUNT = 2
CHUNK_SIZE = 2048


class BigramIndex:
    """Each string is padded with PAUSE, so that its first and last phones form bigrams too."""

    def __init__(self, entries: Sequence[bytes], gains: Ints) -> None:
        """`gains[r, p]` is the edit cost saved by matching recognised phone r with phone p."""
        self._entry_count, self._phone_count = len(entries), len(gains)
        # A counting sort in two passes, so that no temporary array spans every entry.
        chunk_starts, bigram_count = range(0, len(entries), CHUNK_SIZE), len(gains) ** 2
        counts = [
            np.bincount(self._list_bigrams(entries, start)[0], minlength=bigram_count)
            for start in chunk_starts
        ]
        cursors = np.append(0, np.sum(counts, axis=0).cumsum())
        self._starts: list[int] = cursors.tolist()
        self._postings = np.empty(cursors[-1], np.int32)
        for start, chunk_counts in zip(chunk_starts, counts, strict=True):
            bigrams, indices = self._list_bigrams(entries, start)
            ranks = np.arange(len(bigrams)) - (chunk_counts.cumsum() - chunk_counts)[bigrams]
            self._postings[cursors[bigrams] + ranks] = indices
            cursors[:-1] += chunk_counts
        nearest = (-gains).argsort(axis=1, kind="stable")[:, :EXPANSION_COUNT].tolist()
        self._expansions = [[(p, int(gains[r, p])) for p in row] for r, row in enumerate(nearest)]
        self._expansions[0] = [(0, int(gains[1:].max(axis=1).mean()))]

    def estimate_gains(self, recognised: bytes) -> Ints:
        """Return about twice each entry's match gain, since a phone occurs in two bigrams."""
        gains = np.zeros(self._entry_count, np.int64)
        for previous, current in pairwise(PAUSE + recognised + PAUSE):
            expansions = product(self._expansions[previous], self._expansions[current])
            for (first, first_gain), (second, second_gain) in expansions:
                bigram = first * self._phone_count + second
                indices = self._postings[self._starts[bigram] : self._starts[bigram + 1]]
                divisor = 1 + (first != previous) + (second != current)
                gains[indices] += (first_gain + second_gain) // divisor
        return gains

    def _list_bigrams(self, entries: Sequence[bytes], start: int) -> tuple[Ints, Ints]:
        """Return one chunk's distinct (bigram, entry index) pairs as two arrays, sorted."""
        chunk = entries[start : start + CHUNK_SIZE]
        phones = np.frombuffer(PAUSE.join([b"", *chunk, b""]), np.uint8)
        keys = (phones[:-1] * np.int64(self._phone_count) + phones[1:]) * CHUNK_SIZE
        keys += np.arange(len(chunk)).repeat([len(entry) + 1 for entry in chunk])
        keys.sort()
        bigrams, indices = np.divmod(keys[np.diff(keys, prepend=-1) > 0], CHUNK_SIZE)
        return bigrams, indices + start
