"""Inverse text normalisation of number words."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

CACHE_SIZE = 1024
MAX_NUMBER_WORDS = 30
MAX_VALUE = 10**12


class NumberParser:
    """A word is a value, a scale that multiplies what precedes it, or a connector."""

    def __init__(self, rules: Mapping[str, Any]) -> None:
        self._values = _parse_values(rules["values"], 0)
        self._scales = _parse_values(rules["scales"], 10)
        # Round value -> the connectors through which a smaller value may follow; "" is directly.
        self._continuations = {
            word: set(options) for key, options in rules["takes"].items() for word in key.split()
        }
        self._connectors = set().union(*self._continuations.values()) - {""}
        self._ambiguous_after = set(rules["ambiguous_after"].split())
        self.vocabulary = frozenset({*self._values, *self._scales, *self._connectors})
        self.parse_number = lru_cache(CACHE_SIZE)(self._parse_number)

    def split_numbers(self, words: Sequence[str]) -> list[tuple[str, ...]]:
        """Split `words` into numbers by longest match. Return [] if any part is not a number."""
        numbers, start = [], 0
        while start < len(words):
            if not (number := self._match_longest(words, start)):
                return []
            numbers.append(number)
            start += len(number)
        return numbers

    def to_digits(self, words: Sequence[str]) -> str:
        return "".join([str(self.parse_number(number)) for number in self.split_numbers(words)])

    def match_prefix(self, words: Sequence[str], digits: str) -> tuple[str, ...]:
        """Return the longest number at the start of `words` that `digits` starts with, or ()."""
        numbers = (tuple(words[:end]) for end in range(min(len(words), MAX_NUMBER_WORDS), 0, -1))
        return next((n for n in numbers if digits.startswith(str(self.parse_number(n)))), ())

    def is_scale(self, word: str) -> bool:
        return word in self._scales

    def is_connector(self, word: str) -> bool:
        return word in self._connectors

    def can_split(self, previous_word: str, next_word: str) -> bool:
        """Return whether a break between the words gives two numbers, as in 20-5 for 25."""
        return previous_word in self._ambiguous_after and next_word in self._values

    def _match_longest(self, words: Sequence[str], start: int) -> tuple[str, ...]:
        matches = []
        for end in range(start + 1, min(len(words), start + MAX_NUMBER_WORDS) + 1):
            if words[end - 1] in self._connectors:
                continue
            if self.parse_number(number := tuple(words[start:end])) is None:
                break
            # Prefer to leave the next scale its multiplier: "three hundred, five hundred".
            matches.append((end == len(words) or words[end] not in self._scales, end, number))
        return max(matches)[2] if matches else ()

    def _parse_number(self, words: tuple[str, ...]) -> int | None:
        """Return None unless `words` are exactly one number."""
        scales = [self._scales.get(word, 0) for word in words]
        if scale := max(scales):
            index = scales.index(scale)
            multiplier = self._parse_number(words[:index]) if index else 1
            if not multiplier or multiplier >= scale:
                return None
            head, tail_limit = multiplier * scale, scale
        elif words[0] in self._values:
            index, head = 0, self._values[words[0]]
            tail_limit = 10 ** (len(str(head)) - 1)
        else:
            return None
        if not (remainder := words[index + 1 :]):
            return head
        connector = remainder[0] if remainder[0] in self._connectors else ""
        remainder = remainder[bool(connector) :]
        if not remainder or connector not in self._continuations.get(words[index], ()):
            return None
        tail = self._parse_number(remainder)
        return head + tail if tail and tail < tail_limit else None


def _parse_values(values: Mapping[str, Any], minimum: int) -> dict[str, int]:
    for word, value in values.items():
        if type(value) is not int or not minimum <= value <= MAX_VALUE:
            raise ValueError(f"'{word}' is {value!r}, not an integer from {minimum} to {MAX_VALUE}")
    return dict(values)
