"""The boundaries that the written text of a number imposes on its words."""

import re
import unicodedata
from collections.abc import Sequence

from verifier.fixed_point import MAX_SCORE
from verifier.grouping.boundaries import Boundary
from verifier.grouping.corrections import NumberWord
from verifier.grouping.numbers import NumberParser
from verifier.text.normalisation import TextNormaliser
from verifier.text.numerals import Numerals

BREAK, NON_BREAK = Boundary(MAX_SCORE, is_break=True), Boundary(-MAX_SCORE, is_break=False)


class WrittenBoundaries:
    def __init__(
        self, normaliser: TextNormaliser, numerals: Numerals, parser: NumberParser
    ) -> None:
        self._normaliser, self._repeats, self._parser = normaliser, numerals.repeats, parser
        thousands = rf"{numerals.separator_pattern}\d{{3}}(?!\d)"
        self._separator = re.compile(
            rf"((?<=\d)(?!{thousands})[\s,.;()\-\u2010-\u2014]+(?=\d)"
            r"|(?<!\d)[,;]\s*|[,.;!?\u2014\u2026]+\s+|\s[-\u2013\u2014]\s)"
        )

    def mark_boundaries(self, text: str, words: Sequence[NumberWord]) -> list[NumberWord]:
        """Return `words` with written breaks set and "double" expanded; [] if not a number."""
        if text.replace(" ", "").isalpha():
            return self._expand_repeats(words)
        parts = self._separator.split(text.strip())
        segments, separators = parts[::2], ["", *parts[1::2]]
        edges = self._find_edges(segments, [item.word for item in words])
        marked: list[NumberWord] = []
        previous_digits = ""
        for segment, separator, start, end in zip(
            segments, separators, edges, edges[1:], strict=False
        ):
            digits = "" if any(map(str.isalpha, segment)) else re.sub(r"\D", "", segment)
            items = self._split_numeral(self._expand_repeats(words[start:end]), digits)
            # Spaces between single digits, as in "4 1 5", only separate words.
            if items and marked and (separator.strip() or len(previous_digits + digits) > 2):
                # "One million, two hundred" is one number, but "1000, 200" is two.
                items[0] = set_boundary(
                    items[0], BREAK, is_separated=bool(previous_digits and digits)
                )
            marked += items
            previous_digits = digits
        return marked

    def _find_edges(self, segments: Sequence[str], words: Sequence[str]) -> list[int]:
        """Return the index in `words` of each segment's start, and the end; [] if none fits."""
        paths = {0: [0]}
        for segment in segments:
            paths = {
                end: [*path, end]
                for start, path in paths.items()
                for end in self._normaliser.find_reading_ends(segment, words, start)
            }
        return paths.get(len(words), [])

    def _expand_repeats(self, words: Sequence[NumberWord]) -> list[NumberWord]:
        expanded: list[NumberWord] = []
        for index, item in enumerate(words):
            if item.word in self._repeats and index + 1 < len(words):
                digit = words[index + 1]
                first = digit._replace(boundaries=[item.boundaries[0], *digit.boundaries[1:]])
                if expanded and self._parser.can_split(expanded[-1].word, digit.word):
                    first = set_boundary(first, BREAK)
                expanded += [
                    first,
                    *[set_boundary(digit, NON_BREAK)] * (self._repeats[item.word] - 1),
                ]
            elif not (index and words[index - 1].word in self._repeats):
                expanded.append(item)
        return expanded

    def _split_numeral(self, words: list[NumberWord], digits: str) -> list[NumberWord]:
        """Break where joined words would contradict `digits`: 800 555 is not 805 55."""
        texts = [item.word for item in words]
        if not digits or self._parser.to_digits(texts) == digits:
            return words
        marked, start = list(words), 0
        while start < len(texts):
            if start and self._parser.can_split(texts[start - 1], texts[start]):
                marked[start] = set_boundary(words[start], BREAK)
            number = self._parser.match_prefix(texts[start:], digits)
            if not number:
                return words
            start, digits = start + len(number), digits[len(self._parser.to_digits(number)) :]
        return marked


def is_other_value(text: str) -> bool:
    """Return whether `text` is a time, date, fraction or price, whose symbols may be silent."""
    return bool(re.search(r"\d[:/]\d", text)) or "Sc" in map(unicodedata.category, text)


def set_boundary(item: NumberWord, boundary: Boundary, is_separated: bool = False) -> NumberWord:
    return item._replace(boundaries=[boundary, *item.boundaries[1:]], is_separated=is_separated)
