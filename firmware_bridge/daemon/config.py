"""The options of `verifier serve`."""

from dataclasses import dataclass
from pathlib import Path

MEGABYTE = 1_000_000


@dataclass(frozen=True)
class DaemonConfig:
    model: str | Path | None = None
    grammars: tuple[tuple[str, Path], ...] = ()
    state_directory: Path | None = None
    trusted_keys: tuple[Path, ...] = ()
    shadow: bool = False
    buffer_bytes: int = 32 * MEGABYTE
    record_directory: Path | None = None
    record_limit_bytes: int = 1000 * MEGABYTE
    unrecorded_contexts: frozenset[str] = frozenset()
    pronunciations: Path | None = None  # for `model`
    memory_limit_bytes: int | None = None
    additional_models: tuple[str | Path, ...] = ()  # of other languages than `model`
    pronunciations_by_language: tuple[tuple[str, Path], ...] = ()
