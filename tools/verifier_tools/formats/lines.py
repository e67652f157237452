"""Streaming of line-oriented text files, and parsing of their numeric fields."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from verifier.errors import VerifierError

MAX_LINE_LENGTH = 1_000_000


def read_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in iter(partial(file.readline, MAX_LINE_LENGTH + 1), ""):
                if "\0" in line:
                    raise UnicodeError
                if len(line) > MAX_LINE_LENGTH:
                    raise VerifierError(f"{path}: a line exceeds {MAX_LINE_LENGTH:,} characters")
                yield line
    except UnicodeError:
        raise VerifierError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise VerifierError(f"cannot read {path}: {error.strerror}") from None


def parse_number(text: str, field_name: str) -> float:
    """Parse a finite number with a decimal point or a decimal comma."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise VerifierError(f"{field_name} is {text[:40]!r}, which is not a number")
    return value
