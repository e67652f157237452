"""Detection of the labels that replacing a manifest would lose."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from verifier.errors import VerifierError
from verifier_tools.formats.manifest import InvalidRow, ManifestRow, read_manifest
from verifier_tools.runtime.terminal import escape_unprintable

LabelKey = tuple[str, float, bool]  # audio path, offset, and whether the label is a transcript


def require_existing_labels(path: Path, rows: Iterable[ManifestRow]) -> Iterator[ManifestRow]:
    """Yield `rows`, then raise if they lack a label that the manifest at `path` has."""
    missing_ids: dict[LabelKey | InvalidRow, str] = {}
    for old_row in read_manifest(path, require_hypothesis=False) if path.exists() else ():
        # An invalid row may have a label too.
        keys = [old_row] if isinstance(old_row, InvalidRow) else _list_label_keys(old_row)
        missing_ids |= dict.fromkeys(keys, old_row.id)
    for row in rows:
        for key in _list_label_keys(row) if missing_ids else ():
            missing_ids.pop(key, None)
        yield row
    if ids := list(dict.fromkeys(missing_ids.values())):
        raise VerifierError(
            f"output {path} has labels that the new manifest lacks, in {len(ids):,} rows such as "
            f"{escape_unprintable(ids[0])}: write to another file, or pass --force to replace it"
        )


def _list_label_keys(row: ManifestRow) -> list[LabelKey]:
    if row.text is None and row.outcome is None:
        return []
    audio_path = os.path.realpath(row.audio)
    return [(audio_path, row.offset, is_text) for is_text in {False, row.text is not None}]
