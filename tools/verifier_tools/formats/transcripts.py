"""Per-recording transcripts and annotations: a CSV or TSV table, or Kaldi's `text`."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from verifier.errors import VerifierError
from verifier.hypothesis import Hypothesis
from verifier_tools.formats import kaldi
from verifier_tools.formats.audio import parse_channel
from verifier_tools.formats.lines import parse_number, read_lines
from verifier_tools.formats.manifest import MAX_WEIGHT, Outcome, resolve_path

DELIMITERS = "\t;,|"
TABLE_SUFFIXES = (".csv", ".tsv")
MAX_TITLE_ROWS = 30
DECODER_NAME = "table"

# Headings are compared by their letters only. For `name`, earlier headings take precedence.
FIELD_HEADINGS = {
    "name": "audiofilepath audiofile filepath filename file audio path wav recording "
    "id utteranceid uttid utterance utt name",
    "text": "text transcript transcription reference sentence said truth",
    "outcome": "outcome correct iscorrect right rightwrong confirmed",
    "hypothesis": "hypothesis hyp recognised recognized decoded",
    "confidence": "confidence",
    "speaker": "speaker speakerid caller callerid",
    "context": "context prompt",
    "grammar": "grammar",
    "channel": "channel",
    "weight": "samplingweight",
}
CONTENT_FIELDS = ("text", "outcome", "hypothesis")
OUTCOME_VALUES = (
    {outcome.value: outcome for outcome in Outcome}
    | dict.fromkeys(("right", "yes", "y", "true", "1", "1.0", "ok"), Outcome.CORRECT)
    | dict.fromkeys(("incorrect", "no", "n", "false", "0", "0.0"), Outcome.INCORRECT)
    | {"out of vocabulary": Outcome.OOV}
)
# Missing values, as spreadsheets and databases export them.
NULL_VALUES = frozenset(("#N/A", "N/A", "n/a", "NA", "NaN", "NULL"))


@dataclass(frozen=True, slots=True)
class Annotation:
    text: str | None = None
    outcome: Outcome | None = None
    hypothesis: Hypothesis | None = None
    speaker: str | None = None
    context: str | None = None
    grammar: Path | None = None
    channel: int | None = None
    weight: float | None = None


def read_transcripts(
    path: Path, is_recording: Callable[[str], bool]
) -> Iterator[tuple[str, Annotation]]:
    """Yield each recording name, as written in the file, with its annotation."""
    head = list(islice(read_lines(path), MAX_TITLE_ROWS))
    if layout := _find_header(path, head):
        yield from _read_table(path, *layout)
    elif path.suffix.lower() not in TABLE_SUFFIXES:
        yield from ((name, Annotation(text)) for name, text in kaldi.read_table(path).items())
    elif delimiter := _detect_delimiter(head, is_recording):
        yield from _read_table(path, delimiter, 0, 2, {"name": 0, "text": 1})
    else:
        raise VerifierError(
            f"{path} requires a header row with a 'file' or 'id' column, "
            "and a 'text', 'correct' or 'hypothesis' column"
        )


def _split_cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []


def _find_header(path: Path, head: list[str]) -> tuple[str, int, int, dict[str, int]] | None:
    """Return the delimiter, the header's line number, the column count and each field's index."""
    for line_number, line in enumerate(head, 1):
        for delimiter in DELIMITERS:
            cells = [re.sub("[^a-z]", "", cell.lower()) for cell in _split_cells(line, delimiter)]
            matches = {
                field: [i for name in names.split() for i, cell in enumerate(cells) if cell == name]
                for field, names in FIELD_HEADINGS.items()
            }
            if not (matches["name"] and any(map(matches.get, CONTENT_FIELDS))):
                continue
            for field in CONTENT_FIELDS:
                if len(matches[field]) > 1:
                    headings = " and ".join(repr(cells[index]) for index in matches[field])
                    raise VerifierError(f"{path}: columns {headings} both match field '{field}'")
            columns = {field: indices[0] for field, indices in matches.items() if indices}
            return delimiter, line_number, len(cells), columns
    return None


def _detect_delimiter(head: list[str], is_recording: Callable[[str], bool]) -> str | None:
    line = next(filter(str.strip, head), "")
    for delimiter in DELIMITERS:
        if len(cells := _split_cells(line, delimiter)) == 2 and is_recording(cells[0].strip()):
            return delimiter
    return None


def _read_table(
    path: Path, delimiter: str, header_lines: int, column_count: int, columns: dict[str, int]
) -> Iterator[tuple[str, Annotation]]:
    lines, directory = islice(read_lines(path), header_lines, None), path.absolute().parent
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            if "".join(row[column_count:]).strip():
                raise VerifierError(f"more than {column_count} cells: quote any {delimiter!r}")
            cells = {field: row[i].strip() for field, i in columns.items() if i < len(row)}
            if name := cells.pop("name", ""):
                yield name, _parse_annotation(cells, directory)
            elif any(map(cells.get, CONTENT_FIELDS)):
                raise VerifierError("the row has no recording name")
    except (csv.Error, VerifierError) as error:
        raise VerifierError(f"{path}, line {header_lines + rows.line_num}: {error}") from None


def _parse_annotation(cells: dict[str, str], directory: Path) -> Annotation:
    # A missing weight would bias the rates, so the column may have no empty cell.
    weight = _parse_weight(cells["weight"]) if "weight" in cells else None
    cells = {field: cell for field, cell in cells.items() if cell not in NULL_VALUES}
    outcome = cells.get("outcome", "").lower().rstrip(".")
    if outcome and outcome not in OUTCOME_VALUES:
        raise VerifierError(f"outcome {outcome[:40]!r} is not yes, no, {', '.join(Outcome)}")
    return Annotation(
        cells.get("text"),
        OUTCOME_VALUES.get(outcome),
        _parse_hypothesis(cells) if "hypothesis" in cells else None,
        cells.get("speaker") or None,
        cells.get("context") or None,
        resolve_path(cells["grammar"], directory) if cells.get("grammar") else None,
        parse_channel(cells["channel"]) if cells.get("channel") else None,
        weight,
    )


def _parse_weight(cell: str) -> float:
    if not 1 <= (weight := parse_number(cell, "sampling weight")) <= MAX_WEIGHT:
        raise VerifierError(f"sampling weight must be 1 to {MAX_WEIGHT:g}, not {weight:g}")
    return weight


def _parse_hypothesis(cells: dict[str, str]) -> Hypothesis:
    if not cells.get("confidence"):
        return Hypothesis(cells["hypothesis"])
    confidence = parse_number(cells["confidence"], "confidence")
    return Hypothesis(cells["hypothesis"], confidence=confidence, decoder=DECODER_NAME)
