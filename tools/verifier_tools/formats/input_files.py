"""Listing of the files that a command reads, which no output may replace."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import resources
from pathlib import Path

from verifier import Grammar
from verifier.errors import GrammarError
from verifier.grammar.loader import select_parser
from verifier.model import DEFAULT_MODEL, SUFFIX
from verifier_tools.formats.manifest import ManifestRow, read_manifest

HEAD_LENGTH = 4096


def list_input_files(
    manifests: Iterable[Path | None], model: str | None, *other_paths: Path | str | None
) -> Iterator[Path | str | None]:
    """Yield the model file, `other_paths`, and each manifest with the files that it names."""
    yield model
    paths = set(filter(None, other_paths))
    yield str(resources.files("verifier_models") / f"{model or DEFAULT_MODEL}{SUFFIX}")
    for manifest in filter(None, manifests):
        yield manifest
        # A pipe can be read only once.
        for row in read_manifest(manifest, require_hypothesis=False) if manifest.is_file() else ():
            if isinstance(row, ManifestRow):
                yield from (row.audio, row.prompt)
                paths.update(filter(None, [row.grammar]))
    for path in paths:
        yield from (path, *_list_references(Path(path)))


def _list_references(path: Path) -> list[Path]:
    """Return the files that `path` refers to, if it is a valid SRGS or JSGF grammar."""
    with suppress(OSError, GrammarError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return Grammar.load(path).paths if select_parser(file.read(HEAD_LENGTH)) else []
    return []
