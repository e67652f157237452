"""A per-process cache of loaded verifiers."""

import os
from functools import lru_cache
from pathlib import Path

from verifier import Model, Verifier

VERIFIER_CACHE_SIZE = 32

PathOrName = Path | str | None
FileVersion = tuple[int, ...]


def get_cached_verifier(
    model: PathOrName = None, grammar: PathOrName = None, pronunciations: PathOrName = None
) -> Verifier:
    """Return the Verifier for these files, reloading it only if one of them has changed."""
    paths = model, grammar, pronunciations
    return _load_verifier(*paths, *map(_read_file_version, paths))


def _read_file_version(path: PathOrName) -> FileVersion:
    try:
        stat = os.stat(path or "")
    except (OSError, ValueError):
        return ()  # A shipped model's name, or an error that loading reports.
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


@lru_cache(maxsize=VERIFIER_CACHE_SIZE)
def _load_verifier(
    model: PathOrName, grammar: PathOrName, pronunciations: PathOrName, *versions: FileVersion
) -> Verifier:
    return Verifier(_load_model(model, versions[0]), grammar, pronunciations)


@lru_cache(maxsize=2)
def _load_model(model: PathOrName, version: FileVersion) -> Model:
    return Model.load(model)
