"""Measures, limits and releases the memory of the current process."""

import ctypes
import resource
from pathlib import Path

M_ARENA_MAX = -8  # from glibc's malloc.h


def read_memory_bytes(field: str) -> int:
    """`field` is a size in /proc/self/status, such as VmRSS."""
    rows = dict(row.split(":", 1) for row in Path("/proc/self/status").read_text().splitlines())
    return int(rows[field].split()[0]) * 1024


def limit_private_memory(max_bytes: int | None) -> None:
    """Make allocations fail once resident private memory reaches `max_bytes`; None removes it."""
    limit = hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if max_bytes is not None:
        # RLIMIT_DATA also counts pages that are mapped but not resident.
        limit = max(1, max_bytes + read_memory_bytes("VmData") - read_memory_bytes("RssAnon"))
    if hard_limit == resource.RLIM_INFINITY or limit <= hard_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))


def limit_heap_arenas() -> None:
    """Make all threads share one heap, since glibc cannot trim the top of a thread's own arena."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)


def release_free_memory() -> None:
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc needs it
        malloc_trim(0)
