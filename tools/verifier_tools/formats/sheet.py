"""The CSV sheet of calls to transcribe, which `read_transcripts` reads back."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from verifier.units import Seconds
from verifier_tools.runtime.outputs import open_text_output

# Stops a spreadsheet from converting an id to a number, a date or a formula.
TEXT_PREFIX = "'"
HEADINGS = "id", "text", "sampling weight", "listen to", "start", "duration"


class SheetEntry(NamedTuple):
    id: str
    audio: Path
    offset: Seconds
    duration: Seconds


def write_sheet(path: Path, weighted_entries: Iterable[tuple[SheetEntry, float]]) -> None:
    with open_text_output(path) as file:
        file.write("\ufeff")  # Excel requires the byte order mark to read UTF-8.
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        writer.writerow(HEADINGS)
        for entry, weight in weighted_entries:
            # Two decimals: with three, some locales read the point as a thousands separator.
            numbers = [f"{value:.2f}" for value in (weight, entry.offset, entry.duration)]
            name = TEXT_PREFIX + entry.id
            writer.writerow([name, "", numbers[0], entry.audio.absolute(), *numbers[1:]])
