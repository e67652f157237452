"""Expansion of written numerals to spoken readings.

A rule maps a base to templates. The greatest base not above the number applies: `<` denotes the
quotient by the base's power of ten, `>` the remainder, and `[...]` is omitted when that is 0.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

Reading = tuple[str, ...]
TokenReadings = tuple[Reading, ...]  # the alternatives for one token; the first is the default

MAX_CARDINAL_DIGITS = 12
# Longer numerals without separators are typically identifiers, read digit by digit.
MAX_DEFAULT_CARDINAL_DIGITS = 4
MAX_READINGS = 4
CACHE_SIZE = 1024
# A placeholder for any of the language's words for zero, so that each zero is chosen separately.
ANY_ZERO = "0"


class Numerals:
    def __init__(self, fields: Mapping[str, Any]) -> None:
        rules: dict[str, str] = fields.get("rules", {})
        self._rules = sorted(((int(b), t.split("|")) for b, t in rules.items()), reverse=True)
        self.expand_cardinal = lru_cache(CACHE_SIZE)(self._expand_cardinal)
        self._digit_words = {digit: rules[digit].split("|")[0] for digit in "123456789" if rules}
        self.zeros: list[str] = fields.get("zeros", [rules["0"]] if rules else [])
        separators: str = fields.get("thousands", ",")
        self.separator_pattern = separator = f"(?:{build_alternation(separators)})"
        self._integer_pattern = rf"(?a)\d+|[1-9]\d{{0,2}}({separator})\d{{3}}(?:\1\d{{3}})*"
        # By name, such as "feminine": the cardinal words that change, and their replacements.
        self._inflections: dict[str, dict[str, str]] = fields.get("inflections", {})
        quotient_inflection = fields.get("quotient_inflection")
        self._quotient_words = self._inflections[quotient_inflection] if quotient_inflection else {}
        decimal_sign: str = fields.get("decimal", ".")
        self._decimal_point = tuple(fields.get("point", decimal_sign).split())
        # A word such as "double", and how many times it repeats the following digit.
        self.repeats = {word: int(count) for word, count in fields.get("repeats", {}).items()}
        self._ordinals: dict[str, str] = fields.get("ordinals", {})
        self._currencies: dict[str, list[str]] = fields.get("currencies", {})
        self.vocabulary = {*re.findall(r"[^\s<>|\[\]]+", " ".join(rules.values())), *self.zeros}
        self.vocabulary.update(self._decimal_point, self._ordinals.values())
        self.vocabulary.update(*self._currencies.values())
        self.vocabulary.update(*(words.values() for words in self._inflections.values()))
        decimal = re.escape(decimal_sign)
        self.pattern = (
            rf"(?P<currency>{build_alternation(self._currencies)})?"
            rf"(?P<integer>[0-9]{{1,3}}(?:{separator}[0-9]{{3}})+(?![0-9])|[0-9]+"
            rf"|(?<![\w.,)])(?={decimal}[0-9]))"
            rf"(?:{decimal}(?P<fraction>[0-9]+))?"
            rf"(?P<ordinal>(?:{build_alternation(fields.get('ordinal_suffixes', ()))})\b)?"
            if rules
            else "(?!)"
        )
        # For rewrite rules. Each ignores all characters but digits.
        self.converters: dict[str, Callable[[str], Sequence[TokenReadings]]] = {
            "digits": lambda text: [(self._expand_digits(_extract_digits(text)),)],
            "cardinal": lambda text: [self._convert_cardinal(text)],
            "ordinal": lambda text: [tuple(map(self._to_ordinal, self._convert_cardinal(text)))],
            **{n: partial(self._convert_inflected, w) for n, w in self._inflections.items()},
        }

    def parse_integer(self, text: str) -> str:
        """Return the digits of `text`; "" unless it is an integer, such as 305 or 1,500."""
        return _extract_digits(text) if re.fullmatch(self._integer_pattern, text) else ""

    def expand_match(self, match: re.Match[str]) -> list[TokenReadings]:
        """Return the tokens for one match of `pattern`."""
        tokens = [self._expand_integer(match)] if match["integer"] else []
        unit = tuple((name,) for name in self._currencies.get(match["currency"], ()))
        fraction = match["fraction"] or ""
        if unit and tokens and len(fraction) == 2:
            cents = [tuple(self.expand_cardinal(int(fraction)))] if int(fraction) else []
            return [*tokens, unit, *cents]
        if fraction:
            tokens += [(self._decimal_point,), (self._expand_digits(fraction),)]
        return [*tokens, unit] if unit else tokens

    def _expand_integer(self, match: re.Match[str]) -> TokenReadings:
        digits = _extract_digits(match["integer"])
        is_quantity = digits != match["integer"] or any(match.group("currency", "ordinal"))
        digit_reading = self._expand_digits(digits)
        if len(digits) > MAX_CARDINAL_DIGITS or (digits[0] == "0" and not is_quantity):
            readings = [digit_reading]
        elif is_quantity:
            readings = self.expand_cardinal(int(digits))
        elif len(digits) > MAX_DEFAULT_CARDINAL_DIGITS:
            readings = [digit_reading, *self.expand_cardinal(int(digits))]
        else:
            readings = [*self.expand_cardinal(int(digits)), digit_reading]
            readings += [self._expand_pairs(digits)] if len(digits) > 2 else []
        return tuple(
            dict.fromkeys(map(self._to_ordinal, readings) if match["ordinal"] else readings)
        )

    def _convert_cardinal(self, text: str) -> TokenReadings:
        digits = _extract_digits(text)
        is_valid = self._rules and 0 < len(digits) <= MAX_CARDINAL_DIGITS
        return tuple(self.expand_cardinal(int(digits))) if is_valid else ()

    def _convert_inflected(self, words: Mapping[str, str], text: str) -> list[TokenReadings]:
        return [tuple(_inflect_words(reading, words) for reading in self._convert_cardinal(text))]

    def _to_ordinal(self, reading: Reading) -> Reading:
        return *reading[:-1], self._ordinals.get(reading[-1], reading[-1])

    def _expand_cardinal(self, number: int) -> list[Reading]:
        base, templates = next(rule for rule in self._rules if rule[0] <= number)
        quotient, remainder = divmod(number, 10 ** (len(str(base)) - 1))
        readings: list[Reading] = []
        for template in templates:
            prefixes: list[Reading] = [()]
            for part in re.sub(r"\[(.*?)\]", r"\1" if remainder else "", template).split():
                value = {"<": quotient, ">": remainder}.get(part)
                suffixes = [(part,)] if value is None else self.expand_cardinal(value)
                if part == "<":
                    suffixes = [_inflect_words(s, self._quotient_words) for s in suffixes]
                prefixes = [prefix + suffix for prefix in prefixes for suffix in suffixes]
            readings += prefixes
        return list(dict.fromkeys(readings))[:MAX_READINGS]

    def _expand_digits(self, digits: str) -> Reading:
        return tuple(self._digit_words.get(digit, ANY_ZERO) for digit in digits)

    def _expand_pairs(self, digits: str) -> Reading:
        """Return the year-style reading: "1984" is nineteen eighty four."""
        head, tail = self.expand_cardinal(int(digits[:-2]))[0], digits[-2:]
        if tail == "00":
            return head + self.expand_cardinal(100)[0][-1:]
        if tail[0] == "0":
            return head + self._expand_digits(tail)
        return head + self.expand_cardinal(int(tail))[0]


def build_alternation(literals: Iterable[str]) -> str:
    """Return a regular expression for any of `literals`; with none, it never matches."""
    return "|".join(map(re.escape, literals)) or "(?!)"


def _inflect_words(reading: Reading, words: Mapping[str, str]) -> Reading:
    return tuple([words.get(word, word) for word in reading])


def _extract_digits(text: str) -> str:
    return text if text.isdigit() else "".join(filter(str.isdigit, text))
