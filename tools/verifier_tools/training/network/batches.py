"""Batches of examples, generated ahead in worker processes."""

import os
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from joblib import cpu_count
from torch.utils.data import DataLoader, Dataset

from verifier.units import Floats, Ints
from verifier_tools.augmentation.examples import Example
from verifier_tools.runtime.parallel import exit_with_parent

BATCH_SIZE = 48
STRONG_AUGMENTATION_RATE = 0.45
WORKER_NICENESS, PREFETCHED_BATCHES = 5, 4
# A worker changes shard after this many examples, so that loading takes little of its time.
EXAMPLES_PER_SHARD = 20_000


class ExampleSource(Protocol):
    phone_count: int

    def sample(self, shard_index: int, rng: np.random.Generator, is_strong: bool) -> Example: ...


class Batch(NamedTuple):
    """Arrays, because the loader hangs if a worker cannot send a tensor through shared memory."""

    log_mel: Floats  # [batch, frames, bands]
    frame_labels: Ints  # [batch, output frames]
    transcripts: Ints  # [batch, longest transcript], padded with zeros
    lengths: Ints


def count_loader_workers() -> int:
    return max(1, int(cpu_count()) - 1)


def load_batches(
    source: ExampleSource, updates: range, batch_size: int = BATCH_SIZE
) -> Iterable[Batch]:
    """Return a batch for each update. A resumed run gets those of an uninterrupted one."""
    worker_count = count_loader_workers()
    return DataLoader(
        _Batches(source, worker_count, batch_size),
        batch_size=None,
        sampler=updates,
        collate_fn=lambda batch: batch,
        num_workers=worker_count,
        prefetch_factor=PREFETCHED_BATCHES,
        worker_init_fn=partial(_initialise_worker, os.getpid()),
        multiprocessing_context="fork",
    )


class _Batches(Dataset[Batch]):
    def __init__(self, source: ExampleSource, worker_count: int, batch_size: int) -> None:
        self._source, self._worker_count, self._batch_size = source, worker_count, batch_size

    def __getitem__(self, index: int) -> Batch:
        turn, worker_index = divmod(index, self._worker_count)
        shard_turn = turn * self._batch_size // EXAMPLES_PER_SHARD
        shard_index = shard_turn * self._worker_count + worker_index
        rng = np.random.default_rng(index)
        examples = [
            self._source.sample(shard_index, rng, is_strong)
            for is_strong in (rng.random(self._batch_size) < STRONG_AUGMENTATION_RATE).tolist()
        ]
        lengths = np.array([len(example.phones) for example in examples])
        return Batch(
            np.stack([example.log_mel for example in examples]),
            np.stack([example.frame_labels for example in examples]),
            np.stack([np.pad(e.phones, (0, lengths.max() - len(e.phones))) for e in examples]),
            lengths,
        )


def _initialise_worker(parent_pid: int, _worker_index: int) -> None:
    exit_with_parent(parent_pid)
    os.nice(WORKER_NICENESS)
