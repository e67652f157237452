"""Weighted sampling by binary search, fast enough for millions of samples."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np

Sampled = TypeVar("Sampled")


class WeightedSampler(Generic[Sampled]):
    def __init__(self, weighted: Iterable[tuple[Sampled, float]]) -> None:
        pairs = list(weighted)
        self._items = [item for item, _ in pairs]
        totals = np.cumsum([weight for _, weight in pairs])
        self._bounds = totals[:-1] / totals[-1:]

    def __len__(self) -> int:
        return len(self._items)

    def sample(self, rng: np.random.Generator) -> Sampled:
        return self._items[int(self._bounds.searchsorted(rng.random()))]
