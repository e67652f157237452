"""Listing of the recordings in directories, audio files, Kaldi data directories and manifests."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from verifier_tools.formats import kaldi
from verifier_tools.formats.headerless import AUDIO_SUFFIXES, UNSUPPORTED_SUFFIXES, has_audio_header
from verifier_tools.formats.hypotheses.reader import FORMAT_BY_SUFFIX
from verifier_tools.formats.manifest import InvalidRow, ManifestRow, read_manifest

MANIFEST_SUFFIXES = (".jsonl", ".json", ".gz")
# The files that commonly accompany recordings. Any other file that is not audio is reported.
TEXT_SUFFIXES = frozenset(FORMAT_BY_SUFFIX) | {
    *(".txt", ".csv", ".tsv", ".gram", ".jsgf", ".grxml", ".dict", ".md", ".log", ".gz")
}


class SkippedFile(NamedTuple):
    name: str


ListedRow = ManifestRow | InvalidRow | SkippedFile


def is_manifest(path: Path) -> bool:
    return path.suffix.lower() in MANIFEST_SUFFIXES and not path.is_dir()


def list_recordings(
    sources: Sequence[Path], named_grammars: Mapping[str, Path], has_audio_format: bool
) -> Iterator[tuple[Path, ListedRow]]:
    """Yield (source, row). A file's id is its suffixless path below the sources' common root."""
    paths = [s.resolve() if s.is_dir() else s.absolute().parent.resolve() / s.name for s in sources]
    root = Path(os.path.commonpath(path if path.is_dir() else path.parent for path in paths))
    rows: Iterable[ListedRow]
    for source, path in zip(sources, paths, strict=True):
        if kaldi.is_data_directory(source):
            rows = kaldi.read_data_directory(source)
        elif is_manifest(source):
            rows = read_manifest(source, require_hypothesis=False, named_grammars=named_grammars)
        elif source.is_dir():
            rows = _walk_directory(path, root, has_audio_format)
        else:
            rows = [ManifestRow(path.relative_to(root).with_suffix("").as_posix(), path)]
        yield from ((source, row) for row in rows)


def _walk_directory(top: Path, root: Path, has_audio_format: bool) -> Iterator[ListedRow]:
    errors: list[OSError] = []
    for directory, subdirectories, names in os.walk(top, onerror=errors.append):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        prefix = "".join(f"{part}/" for part in Path(directory).relative_to(root).parts)
        audio_paths = []
        for path in (Path(directory, name) for name in sorted(names) if not name.startswith(".")):
            if (suffix := path.suffix.lower()) in TEXT_SUFFIXES:
                continue
            if has_audio_format or suffix in AUDIO_SUFFIXES or _is_audio_container(path):
                audio_paths.append(path)
            else:
                yield SkippedFile(prefix + path.name)
        # A copy in an unsupported format does not change the id of the readable file.
        stem_counts = Counter(p.stem for p in audio_paths if not _has_unsupported_suffix(p))
        for path in audio_paths:
            is_unique = stem_counts[path.stem] == 1 and not _has_unsupported_suffix(path)
            yield ManifestRow(prefix + (path.stem if is_unique else path.name), path)
    for error in errors:
        yield InvalidRow(error.filename, f"the directory cannot be read: {error.strerror}")


def _has_unsupported_suffix(path: Path) -> bool:
    return path.suffix.lower() in UNSUPPORTED_SUFFIXES


def _is_audio_container(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and has_audio_header(path)
