"""The rule for every output file: validated before the work starts, replaced atomically after."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TextIO

from verifier.errors import VerifierError
from verifier.storage.atomic import replace_atomically
from verifier.storage.container import MAGIC

SIGNATURE_BYTES = 1 << 20


class FileKind(Enum):
    """A kind of output: its description, and a pattern that matches the start of its content."""

    MODEL = "a model", re.escape(MAGIC)
    CHECKPOINT = "a training checkpoint", rb"PK\x03\x04"
    # A manifest with verdicts is the log of `serve --record`, which no command can regenerate.
    MANIFEST = "an imported manifest", rb'(\xef\xbb\xbf)?\s*\{(?!.*"verdict":).*"audio_filepath"'
    REPORT = "an HTML report", rb"(?i)\s*<!doctype html"
    PICTURE = "a picture", rb"(?s)\x89PNG|%PDF|<\?xml.{0,200}<!DOCTYPE svg"
    CTM = "a CTM file from `eval`", rb"\S+ 1 \d+\.\d{3} \d+\.\d{3} \S+ [01]\.\d{6}\n"
    STM = "an STM file from `eval`", rb"\S+ 1 \S+ 0\.000 \d+\.\d{3} "
    # It must match to the end of the file, so that no transcript is lost.
    SHEET = (
        "an unedited sheet",
        rb'\xef\xbb\xbf"id","text",.*\n(("[^"]*")+,"",".*"\n)*\Z',
    )

    def __init__(self, description: str, signature: bytes) -> None:
        self.description, self.signature = description, signature


def validate_outputs(
    outputs: Sequence[tuple[Path | None, FileKind]],
    input_paths: Iterable[Path | str | None],
    force: bool,
) -> None:
    """Refuse to replace an input, and to replace a file of another kind unless `force` is set."""
    validate_output_paths([path for path, _ in outputs], input_paths)
    for path, kind in () if force else outputs:
        head = _read_head(path) if path and path.exists() else b""
        if head and not re.match(kind.signature, head):
            raise VerifierError(
                f"output {path} exists and is not {kind.description}: "
                "write to another file, or pass --force to replace it"
            )


def validate_output_paths(
    output_paths: Iterable[Path | None], input_paths: Iterable[Path | str | None]
) -> None:
    """`input_paths` is iterated only if an output exists, so it may be an expensive generator."""
    paths: dict[str, Path] = {}
    for path in filter(None, output_paths):
        if not path.absolute().parent.is_dir() or (path.exists() and not path.is_file()):
            raise VerifierError(f"cannot write {path}: it must be a file in an existing directory")
        if not os.access(directory := Path(os.path.realpath(path)).parent, os.W_OK | os.X_OK):
            raise VerifierError(f"cannot write {path}: directory {directory} is not writable")
        if os.path.realpath(path) in paths:
            raise VerifierError(f"output {path} is given twice: write to another file")
        paths[os.path.realpath(path)] = path
    existing_paths = {_get_file_id(path): path for path in paths.values() if path.exists()}
    for input_path in filter(None, input_paths if existing_paths else ()):
        if output_path := existing_paths.get(_get_file_id(input_path)):
            raise VerifierError(f"output {output_path} is one of the inputs: write to another file")


@contextmanager
def open_text_output(path: Path) -> Iterator[TextIO]:
    """Open a file for callers' words. If it is new, only its owner can read it."""
    with (
        replace_atomically(path, is_private=True) as temp_path,
        temp_path.open("w", encoding="utf-8", errors="replace") as file,
    ):
        yield file


def _get_file_id(path: Path | str) -> tuple[int, int] | None:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.st_dev, stat.st_ino


def _read_head(path: Path) -> bytes:
    try:
        with gzip.open(path) as archive:
            return archive.read(SIGNATURE_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        with path.open("rb") as file:
            return file.read(SIGNATURE_BYTES)
