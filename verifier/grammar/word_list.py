"""Word lists as people type them, and Vosk's JSON phrase lists."""

import json
import re
from collections.abc import Iterable

from verifier.errors import GrammarError
from verifier.grammar.rules import raise_at_line

VOSK_UNKNOWN = "[unk]"
_BAR = re.compile(r"\||\s/\s")
# A comma between digits belongs to a number or a date.
_SEPARATOR = re.compile(r"[;\t]|(?<!\d),|,(?! ?\d)")
_LIST_MARKER = re.compile(r"\(?\d{1,6}(?:[.):]| -)\s+(?=[^\W\d])|\d{1,6}\)|[-\u2022]\s+(?=[^\W\d])")
_NUMBER_FIELD = re.compile(r"^\d+ ?[,;\t=:.] ?[^\W\d]{2}|[^\W\d] ?(?:[,;\t=:]\s*\d+|\s\(\d+\))$")
_SUGGESTION = 'write one entry per line, or a JSON list such as ["Smith, John", "Doe, Jane"]'


def is_plain_list(text: str) -> bool:
    """Return True only if every line is one entry. It is much faster than `parse_word_list`."""
    first_line = text.lstrip().partition("\n")[0].split()
    is_numbered = first_line[1:] and {first_line[0], first_line[-1]} & {"0", "1"}
    return not (is_numbered or re.search(r"[^\w \r\n'+-]|- ", text))


def parse_word_list(text: str) -> Iterable[str]:
    if is_plain_list(text):
        return text.splitlines()
    if re.match(r"""\s*(\[\s*["'\u201c\]]|\{)""", text):
        return _parse_phrase_list(text)
    lines = {
        number: stripped
        for number, line in enumerate(text.splitlines(), 1)
        if not line.startswith("# ") and (stripped := line.strip(" \t,;|"))
    }
    if len(lines) > 1 and lines[first_number := next(iter(lines))].endswith(":"):
        del lines[first_number]  # a title
    for number, line in lines.items():
        if marker := _LIST_MARKER.match(line):
            lines[number] = line = line[marker.end() :]
        if line.startswith('["'):
            raise_at_line(number, "a JSON phrase list must be the whole file")
        if _NUMBER_FIELD.search(line):
            raise_at_line(number, f"the number in '{line[:40]}' may not be spoken: {_SUGGESTION}")
    if len(lines) == 1:
        (line,) = lines.values()
        entries = _BAR.split(line) if _BAR.search(line) else _SEPARATOR.split(line)
    else:
        _validate_columns(lines)
        entries = [entry for line in lines.values() for entry in _BAR.split(line)]
    return (entry.strip(' "') for entry in entries)


def _validate_columns(lines: dict[int, str]) -> None:
    """Allow a separator only as occasional punctuation, as in "no, thanks"."""
    is_table = all(map(_SEPARATOR.search, lines.values()))
    for number, line in lines.items():
        if is_table or len(_SEPARATOR.findall(line)) > 1 or re.search(r"[^\W\d][,;]\S", line):
            raise_at_line(number, f"'{line[:40]}' may be one entry or several: {_SUGGESTION}")
    for column in (0, -1):
        first_line = next(iter(lines.values()), "").split()
        if not first_line or first_line[column] not in ("0", "1"):
            continue
        rows = [line.split() for line in lines.values()]
        numbers = [row.pop(column) for row in rows]
        is_numbered = numbers == [str(int(numbers[0]) + index) for index in range(len(rows))]
        # Entries such as "line 1" and "line 2", or "1 day" and "2 days", differ by their number.
        if is_numbered and all(rows) and len({" ".join(row)[:3] for row in rows}) > 1:
            raise_at_line(min(lines), f"the line numbers may not be spoken: {_SUGGESTION}")


def _parse_phrase_list(text: str) -> list[str]:
    try:
        phrases = json.loads(text)
        json.dumps(phrases, ensure_ascii=False).encode()  # rejects an escaped lone surrogate
    except (ValueError, RecursionError) as error:
        raise GrammarError(f"the phrase list is not valid JSON: {error}") from None
    if not isinstance(phrases, list) or not all(isinstance(p, str) for p in phrases):
        raise GrammarError('a JSON grammar must be a list of strings, such as ["yes", "no"]')
    return [phrase.replace(VOSK_UNKNOWN, " ") for phrase in phrases]
