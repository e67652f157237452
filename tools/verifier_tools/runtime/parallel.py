"""An order-preserving parallel map with bounded memory."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import chain, islice
from typing import TypeVar

from verifier.errors import VerifierError

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

DEFAULT_BATCH_SIZE = 64
# Starting the worker processes takes about as long as processing this many batches.
MAX_SERIAL_BATCHES = 24
# joblib buffers results for a slow consumer without limit, so batches are submitted in chunks.
CHUNK_BATCHES_PER_JOB = 16
PARENT_POLL_SECONDS = 1


def map_rows(
    function: Callable[[InputT], OutputT],
    rows: Iterable[InputT],
    description: str | None,
    jobs: int | None = None,
    *,
    batch_size: int = DEFAULT_BATCH_SIZE,
) -> Iterator[OutputT]:
    """Map `function` over `rows`, with a progress bar on a terminal if `description` is set.

    `function` is pickled with every batch. If `jobs` is None, small inputs are processed in this
    process and others on every core.
    """
    from tqdm import tqdm

    row_count = len(rows) if isinstance(rows, Sized) else None
    remaining = iter(rows)
    max_serial_rows = 0 if jobs == 1 else batch_size * (1 if jobs else MAX_SERIAL_BATCHES)
    head = list(islice(remaining, max_serial_rows + 1))
    remaining = chain(head, remaining)
    if jobs == 1 or len(head) <= max_serial_rows:
        results: Iterator[OutputT] = map(function, remaining)
    else:
        results = _map_in_workers(function, remaining, jobs, batch_size)
    disable = None if description else True
    yield from tqdm(results, description, row_count, leave=False, disable=disable, unit=" rows")


def _map_in_workers(
    function: Callable[[InputT], OutputT], rows: Iterator[InputT], jobs: int | None, batch_size: int
) -> Iterator[OutputT]:
    from joblib import Parallel, cpu_count, delayed

    worker_count = jobs or cpu_count()
    batches = iter(lambda: list(islice(rows, batch_size)), [])
    tasks = (delayed(_map_batch)(function, batch) for batch in batches)
    chunks = iter(lambda: list(islice(tasks, worker_count * CHUNK_BATCHES_PER_JOB)), [])
    with Parallel(
        worker_count,
        return_as="generator",
        batch_size=1,
        pre_dispatch="all",
        initializer=exit_with_parent,
        initargs=(os.getpid(),),
    ) as parallel:
        chunk = next(chunks, None)
        while chunk:
            pending_results = parallel(chunk)
            try:
                chunk = next(chunks, None)  # Prefetch while the workers run.
                for results in pending_results:
                    if isinstance(results, VerifierError):
                        raise results
                    yield from results
            except (GeneratorExit, VerifierError):
                # Cancelling tasks can crash joblib's manager thread, so the chunk is drained.
                deque(pending_results, maxlen=0)
                raise


def exit_with_parent(parent_pid: int) -> None:
    """Make this worker exit when its parent does, instead of blocking on the parent's pipes."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def _map_batch(
    function: Callable[[InputT], OutputT], batch: list[InputT]
) -> list[OutputT] | VerifierError:
    try:
        return [function(row) for row in batch]
    except VerifierError as error:
        return error
