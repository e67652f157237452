"""Reading of manifest rows with known outcomes."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from verifier.errors import VerifierError
from verifier_tools.dataset.labels import resolve_outcome
from verifier_tools.formats.manifest import InvalidRow, ManifestRow, read_manifest
from verifier_tools.runtime.terminal import escape_unprintable
from verifier_tools.runtime.verifier_cache import get_cached_verifier


def read_valid_rows(
    manifests: Sequence[Path], grammar: Path | None, *, require_hypothesis: bool = True
) -> Iterator[ManifestRow]:
    """Yield every row. An invalid one raises an error, because skipping it would bias metrics."""
    for manifest in manifests:
        for row in read_manifest(manifest, require_hypothesis=require_hypothesis):
            if isinstance(row, InvalidRow):
                raise VerifierError(escape_unprintable(row.error))
            yield row.fill_defaults(grammar, None, None)


def has_labels(manifests: Sequence[Path]) -> bool:
    """A pipe can be read only once, so it is assumed to have labels."""
    rows = (row for manifest in manifests for row in read_manifest(manifest))
    return not all(map(Path.is_file, manifests)) or any(
        isinstance(row, ManifestRow) and row.is_labelled for row in rows
    )


def read_labelled_rows(
    manifests: Sequence[Path],
    grammar: Path | None,
    model: Path | str | None,
    pronunciations: Path | None = None,
    *,
    skip_unlabelled: bool = False,
) -> Iterator[ManifestRow]:
    """Yield every row with an outcome. `grammar` is the default; `model` normalises transcripts."""
    for manifest in manifests:
        overridden_ids = []
        for row in read_valid_rows([manifest], grammar):
            outcome = row.outcome
            if row.text:
                verifier = get_cached_verifier(model, row.grammar, pronunciations)
                outcome = resolve_outcome(row.text, row.hypothesis.text, row.outcome, verifier)
            if row.outcome not in (None, outcome):
                overridden_ids.append(row.id)
            if outcome:
                yield row if outcome is row.outcome else replace(row, outcome=outcome)
            elif not skip_unlabelled:
                raise VerifierError(
                    f"{manifest}: row {escape_unprintable(row.id)} has neither 'outcome' nor "
                    "'text': add them with `verifier import --transcripts`, or skip such rows "
                    "with --skip-unlabelled"
                )
        if overridden_ids:
            note = (
                f"{manifest}: 'text' overrides a different 'outcome' in {len(overridden_ids):,} "
                f"rows; the first is {overridden_ids[0]}"
            )
            tqdm.write(escape_unprintable(note), sys.stderr)
