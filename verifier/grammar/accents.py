"""Matching of a text against a grammar that writes the same words with or without accents."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product

from verifier.text.normalisation import fold_text

MAX_SPELLINGS = 8
_WORD = re.compile(r"([^\W\d_]+)")


class AccentIndex:
    """`accent_table` maps the code point of each letter with an optional accent to its base."""

    def __init__(self, vocabulary: Iterable[str], accent_table: Mapping[int, str]) -> None:
        self._accent_table = accent_table
        words = set(_WORD.findall(fold_text(" ".join(vocabulary))))
        # By unaccented form: the grammar's spellings, if any of them has an accent.
        self._spellings: dict[str, list[str]] = {}
        for word in sorted(words):
            if (base := word.translate(accent_table)) != word:
                self._spellings.setdefault(base, [base] if base in words else []).append(word)

    def generate_spellings(self, text: str) -> Iterator[str]:
        """Yield the texts that differ from `text` only by having the grammar's accents."""
        options = list(map(self._list_spellings, _WORD.split(unicodedata.normalize("NFC", text))))
        spellings = map("".join, islice(product(*options), MAX_SPELLINGS))
        return (spelling for spelling in spellings if spelling != text)

    def _list_spellings(self, word: str) -> list[str]:
        """A word that needs no change keeps its letter case, which can select a written form."""
        lower_case = word.lower()
        base = lower_case.translate(self._accent_table)
        return [word if s == lower_case else s for s in self._spellings.get(base, [base])]
