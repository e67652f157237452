"""Macías's lexical access: weighted edit distance from the recognised phones to each entry."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import iadd

import numpy as np

from verifier.competitors.bigram_index import BigramIndex
from verifier.text.pronouncer import PAUSE
from verifier.units import Ints

# Entries of similar length share a block, which minimises padding and fits in the CPU cache.
BLOCK_SIZE = 1024
MAX_ENTRY_PHONES = 250
# In a longer list, only the BLOCK_SIZE entries that the bigram index preselects are compared.
MAX_UNINDEXED_ENTRIES = 8 * BLOCK_SIZE


class LexicalAccess:
    """Cost = all deletions + all insertions - the gain from matching phones (a running maximum)."""

    def __init__(self, phone_strings: Sequence[bytes], edit_costs: Ints) -> None:
        deletion_costs, self._insertion_costs = edit_costs[0], edit_costs[:, 0].tolist()
        gains = np.maximum(deletion_costs + edit_costs[:, :1] - edit_costs, 0)
        gains[:, 0] = 0
        self._gain_tables = [row.tobytes().ljust(256, b"\0") for row in gains.astype(np.uint8)]
        entries = [phones.replace(PAUSE, b"")[:MAX_ENTRY_PHONES] for phones in phone_strings]
        self.lengths = np.array([len(entry) for entry in entries])
        self._ends = self.lengths.cumsum()
        # `bytes.join` would allocate 80 bytes per entry.
        self._phones = np.frombuffer(reduce(iadd, [*entries, PAUSE], bytearray()), np.uint8)
        costs = deletion_costs.astype(np.uint8).tobytes().ljust(256, b"\0")
        self._deletion_costs = np.array([sum(entry.translate(costs)) for entry in entries])
        self.index = BigramIndex(entries, gains) if len(entries) > MAX_UNINDEXED_ENTRIES else None

    @cached_property
    def _blocks(self) -> tuple[list[tuple[bytes, int]], Ints]:
        """The blocks, and each entry's position in them. An indexed search needs neither."""
        order = self.lengths.argsort(kind="stable")
        starts = range(0, len(order), BLOCK_SIZE)
        return [self._build_block(order[i : i + BLOCK_SIZE]) for i in starts], order.argsort()

    def compute_costs(self, recognised: bytes) -> Ints:
        """Return the minimum edit cost from each entry to `recognised`."""
        blocks, ranks = self._blocks
        gains = np.concatenate([self._compute_gains(recognised, *block) for block in blocks])
        insertion_cost = sum([self._insertion_costs[phone] for phone in recognised])
        return np.asarray(self._deletion_costs - gains.take(ranks) + insertion_cost)

    def search_index(self, recognised: bytes, count: int) -> Ints:
        """Return the indices of the `count` nearest among the entries that `index` preselects."""
        assert self.index
        estimated_costs = self._deletion_costs - self.index.estimate_gains(recognised)
        indices = select_lowest_costs(estimated_costs, BLOCK_SIZE)
        costs = self.compute_selected_costs(recognised, indices)
        return np.asarray(indices[select_lowest_costs(costs, count)])

    def compute_selected_costs(self, recognised: bytes, indices: Ints) -> Ints:
        """Return the edit costs of the entries at `indices`, less a constant."""
        gains = self._compute_gains(recognised, *self._build_block(indices))
        return np.asarray(self._deletion_costs[indices] - gains)

    def _build_block(self, indices: Ints) -> tuple[bytes, int]:
        """Return the entries' phones as [position, entry], padded with PAUSE, and their count."""
        ends, lengths = self._ends[indices], self.lengths[indices]
        offsets = ends - lengths + np.arange(lengths.max())[:, None]
        return self._phones.take(np.where(offsets < ends, offsets, -1)).tobytes(), len(indices)

    def _compute_gains(self, recognised: bytes, block: bytes, width: int) -> np.ndarray:
        gains = np.zeros(len(block) + width, np.int16)
        previous, current = gains[:-width], gains[width:]
        matched = np.empty(len(block), np.int16)
        # A prefix maximum over positions, in logarithmically many whole-block operations.
        strides = [width << power for power in range((len(block) // width - 1).bit_length())]
        views = [(current[stride:], current[:-stride]) for stride in strides]
        for phone in recognised:
            phone_gains = np.frombuffer(block.translate(self._gain_tables[phone]), np.uint8)
            np.add(previous, phone_gains, matched)
            np.maximum(current, matched, out=current)
            for target, source in views:
                np.maximum(target, source, out=target)
        return gains[-width:]


class LexicalMatch:
    """One phone string's edit costs, computed on demand and shared by the search and the cues."""

    def __init__(self, access: LexicalAccess, recognised: bytes) -> None:
        self._access, self._recognised, self.lengths = access, recognised, access.lengths

    @cached_property
    def costs(self) -> Ints:
        return self._access.compute_costs(self._recognised)

    def find_nearest(self, count: int) -> list[int]:
        indices: list[int] = (
            self._access.search_index(self._recognised, count)
            if self._access.index
            else select_lowest_costs(self.costs, count)
        ).tolist()
        return indices


def select_lowest_costs(costs: Ints, count: int) -> Ints:
    """Return the indices of the `count` lowest costs, ascending. Ties favour the lower index."""
    if count >= len(costs):
        return np.arange(len(costs))
    keys = costs * len(costs)
    keys += np.arange(len(costs))
    keys.partition(count)
    return np.sort(keys[:count] % len(costs))
