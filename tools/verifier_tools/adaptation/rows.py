"""The rows of a site's manifests, split by speaker."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from verifier import VerifierError
from verifier_tools.dataset.labelled import read_valid_rows
from verifier_tools.dataset.labels import resolve_outcome
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.runtime.terminal import escape_unprintable
from verifier_tools.runtime.verifier_cache import get_cached_verifier

# Rows are held in memory. These are about 15 times as many as the network is trained on.
MAX_ROWS = 200_000
HELD_OUT_FRACTION = 0.3
# More held-out rows would not change the fusion, so the others train the network.
MAX_HELD_OUT_ROWS = 3000
MIN_LABELLED_ROWS, MIN_SPEAKERS = 100, 6
MIN_HELD_OUT_SPEAKERS = 3


class SplitRows(NamedTuple):
    """No speaker is in both lists."""

    training: list[ManifestRow]  # for the network and pronunciations; some may be unlabelled
    held_out: list[ManifestRow]  # for the fusions, thresholds and report; all are labelled


def read_rows(
    manifests: Sequence[Path], grammar: Path | None, model: Path | str | None
) -> Iterator[ManifestRow]:
    """Yield every row. A row may lack its hypothesis, or its transcript and outcome."""
    for index, row in enumerate(read_valid_rows(manifests, grammar, require_hypothesis=False)):
        if index == MAX_ROWS:
            raise VerifierError(f"adaptation is limited to {MAX_ROWS:,} rows: pass fewer")
        if row.text:
            verifier = get_cached_verifier(model, row.grammar)
            outcome = resolve_outcome(row.text, row.hypothesis.text, row.outcome, verifier)
            yield replace(row, outcome=outcome)
        elif row.outcome is Outcome.CORRECT:
            yield replace(row, text=row.hypothesis.text)
        else:
            yield row


@contextmanager
def add_row_id_to_errors(row: ManifestRow) -> Iterator[None]:
    try:
        yield
    except VerifierError as error:
        raise VerifierError(escape_unprintable(f"row {row.id}: {error}")) from None


def get_speaker(row: ManifestRow) -> str:
    """As in `eval` and `tune`, a recording with no `speaker` counts as one speaker."""
    return row.speaker or str(row.audio)


def split_rows(rows: Sequence[ManifestRow]) -> SplitRows:
    row_counts = Counter(get_speaker(row) for row in rows if row.outcome)
    if row_counts.total() < MIN_LABELLED_ROWS or len(row_counts) < MIN_SPEAKERS:
        raise VerifierError(
            f"adaptation requires {MIN_LABELLED_ROWS} rows with 'text' or 'outcome' from "
            f"{MIN_SPEAKERS} speakers, but there are {row_counts.total():,} from "
            f"{len(row_counts):,}; rows without 'speaker' count as one speaker per recording"
        )
    remaining_count = min(HELD_OUT_FRACTION * row_counts.total(), MAX_HELD_OUT_ROWS)
    # A speaker with more rows than this would dominate the report.
    max_speaker_rows = remaining_count / 2
    speakers: set[str] = set()
    for speaker in sorted(
        row_counts,
        key=lambda s: (row_counts[s] > max_speaker_rows, zlib.crc32(s.encode(errors="replace"))),
    ):
        if len(speakers) < MIN_HELD_OUT_SPEAKERS or row_counts[speaker] <= 2 * remaining_count:
            speakers.add(speaker)
            remaining_count -= row_counts[speaker]
    return SplitRows(
        [row for row in rows if get_speaker(row) not in speakers],
        [row for row in rows if get_speaker(row) in speakers and row.outcome],
    )
