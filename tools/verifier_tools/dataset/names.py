"""Resolution of the recording names in transcripts and decoder output to recording ids."""

import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from verifier.errors import VerifierError
from verifier_tools.formats.headerless import AUDIO_SUFFIXES


class RecordingIndex:
    """A name may have more or fewer leading directories than its id, and an audio suffix."""

    def __init__(self, audio_paths: Mapping[str, Path | None]) -> None:
        """`audio_paths` has each recording's audio file, if it is known, by id."""
        self._audio_paths = audio_paths
        self._ids = {_normalise_path(recording_id): recording_id for recording_id in audio_paths}
        self._ids_by_subpath: dict[str, list[str]] = {}
        for path, recording_id in self._ids.items():
            for subpath in _list_subpaths(path)[1:]:
                self._ids_by_subpath.setdefault(subpath, []).append(recording_id)

    def __len__(self) -> int:
        return len(self._ids)

    def find(self, name: str) -> str | None:
        name = _normalise_path(name)
        stem, suffix = os.path.splitext(name)
        for path in (name, stem) if suffix.lower() in AUDIO_SUFFIXES else (name,):
            for subpath in filter(self._ids.__contains__, _list_subpaths(path)):
                audio_path = self._audio_paths[self._ids[subpath]]
                if subpath == path or not audio_path or _can_name_file(name, audio_path):
                    return self._ids[subpath]
            if ids := self._ids_by_subpath.get(path):
                if len(ids) > 1:
                    raise VerifierError(f"{name} matches {ids[0]} and {ids[1]}: add its directory")
                return ids[0]
        return None


def _can_name_file(name: str, audio_path: Path) -> bool:
    """Return whether the directories in `name` may be those of `audio_path`.

    The innermost must agree. Outer ones may be another machine's, unless they hold another file.
    """
    named = [part for part in name.split("/")[:-1] if part not in ("", ".", "..")]
    actual = list(Path(os.path.abspath(audio_path)).parent.parts)
    common: list[str] = []
    while named and actual and named[-1].lower() == _normalise_path(actual[-1]).lower():
        named.pop()
        common.insert(0, actual.pop())
    if not named:
        return True
    for other_path in (Path(name).parent, Path(*actual[:-1], named[-1], *common)):
        if os.path.exists(other_path / audio_path.name):  # possibly through a symbolic link
            return os.path.realpath(other_path / audio_path.name) == os.path.realpath(audio_path)
    return bool(common)


def _normalise_path(path: str) -> str:
    """Convert Windows separators and macOS's decomposed Unicode."""
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _list_subpaths(path: str) -> list[str]:
    """For `a/b/c`, return `a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
