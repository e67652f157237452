"""NIST CTM: `file channel begin duration word [confidence]`, for any number of recordings."""

import sys
from collections import defaultdict
from pathlib import Path

from verifier.errors import HypothesisError
from verifier.hypothesis import Word
from verifier_tools.formats.audio import CHANNEL_NUMBERS
from verifier_tools.formats.lines import parse_number, read_lines

DECODER_NAME = "ctm"


def read_ctm(path: Path, channel: int | None) -> dict[str, list[Word]]:
    """Map each recording to its words in time order. `channel` selects among several channels."""
    recordings: dict[str, dict[str, list[Word]]] = defaultdict(lambda: defaultdict(list))
    for line_number, line in enumerate(read_lines(path), 1):
        if fields := line.partition(";;")[0].split():
            word = _parse_word(fields, f"{path}, line {line_number}")
            recordings[fields[0]][fields[1]].append(word)
    return {
        name: _select_channel(channels, channel, f"{path}: recording {name}")
        for name, channels in recordings.items()
    }


def _parse_word(fields: list[str], location: str) -> Word:
    # The Rich Transcription evaluations add a type and a speaker after the confidence.
    if not 5 <= len(fields) <= 8:
        raise HypothesisError(f"{location}: expected file channel begin duration word [confidence]")
    start = parse_number(fields[2], f"{location}: begin time")
    end = round(start + parse_number(fields[3], f"{location}: duration"), 6)
    has_confidence = len(fields) > 5 and fields[5] != "NA"
    confidence = parse_number(fields[5], f"{location}: confidence") if has_confidence else None
    return Word(sys.intern(fields[4]), start, end, confidence)


def _select_channel(channels: dict[str, list[Word]], number: int | None, source: str) -> list[Word]:
    for name, words in channels.items():
        if len(channels) == 1 or (number and CHANNEL_NUMBERS.get(name.lower()) == number):
            return sorted(words, key=lambda word: word.start or 0)
    names = " and ".join(channels)
    raise HypothesisError(f"{source} has channels {names}: select the caller's with --channel")
