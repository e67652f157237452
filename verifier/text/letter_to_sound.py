"""Pronunciation by ordered letter-to-sound rules. docs/text.md defines the syntax."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import combinations, islice
from typing import Any

from verifier.hypothesis import MAX_WORD_PHONES
from verifier.text.rewriting import expand_macros

MAX_VARIANTS = 8
PRIMARY_STRESS = "1"


class LetterToSoundRules:
    """`validate_phones` raises an error for a symbol that is not a phone of the language."""

    def __init__(
        self,
        fields: Mapping[str, Any],
        vowels: Collection[str],
        validate_phones: Callable[[Sequence[str]], object],
    ) -> None:
        self._vowels, macros = vowels, fields.get("macros", {})
        exceptions: dict[str, str] = fields.get("exceptions", {})
        self._exceptions = {word: text.split("|") for word, text in exceptions.items()}
        # Per rule: the default phones, and the phones of each named variant.
        self._outputs: list[tuple[str, dict[str, str]]] = []
        patterns = []
        for index, (pattern, phones, *variants) in enumerate(fields["rules"]):
            patterns.append(f"(?:{expand_macros(pattern, macros)})(?P<rule{index}>)")
            self._outputs.append((phones, dict(*variants)))
            validate_phones(" ".join([phones, *dict(*variants).values()]).split())
        for word, entries in self._exceptions.items():
            if not all(map(str.split, entries)):
                raise ValueError(f"'{word}' in 'exceptions' has an empty entry")
            validate_phones(" ".join(entries).split())
        try:
            self._pattern = re.compile("|".join(patterns) or "(?!)")
            self._stress_rules = [
                (re.compile(expand_macros(pattern, macros)), int(position))
                for pattern, position in fields.get("stress", ())
            ]
        except re.error as error:
            raise ValueError(f"a pattern of 'letter_to_sound' does not compile: {error}") from None
        if not all(position for _, position in self._stress_rules):
            raise ValueError("a vowel position in 'stress' is 0; the first is 1 and the last is -1")

    def pronounce_word(self, word: str) -> list[str]:
        """Return the entries of `word`; [] if a letter has no rule or the result has no vowel."""
        if word in self._exceptions or len(word) > MAX_WORD_PHONES:
            return self._exceptions.get(word, [])
        outputs, position = [], 0
        while position < len(word):
            match = self._pattern.match(word, position)
            if not (match and match[0] and match.lastgroup):
                return []
            outputs.append(self._outputs[int(match.lastgroup.removeprefix("rule"))])
            position = match.end()
        names = list(dict.fromkeys(name for _, variants in outputs for name in variants))
        subsets = (s for size in range(len(names) + 1) for s in combinations(names, size))
        entries = []
        for subset in islice(subsets, MAX_VARIANTS):
            parts = [next((v[n] for n in subset if n in v), default) for default, v in outputs]
            entries.append(self._assign_stress(word, " ".join(parts).split()))
        return list(dict.fromkeys(filter(None, entries)))

    def spell_word(self, word: str) -> list[str]:
        """Return the entry that names each letter of `word`; [] if a letter has no name."""
        names = list(map(self.pronounce_word, word))
        return [" ".join([entries[0] for entries in names])] if all(names) else []

    def _assign_stress(self, word: str, phones: list[str]) -> str:
        """Apply the first matching stress rule, unless a letter's rule has marked the stress."""
        if any(phone.removesuffix(PRIMARY_STRESS) in self._vowels for phone in phones):
            nuclei = [index for index, phone in enumerate(phones) if phone in self._vowels]
            position = next((p for pattern, p in self._stress_rules if pattern.search(word)), 0)
            if position and not any(phone.endswith(PRIMARY_STRESS) for phone in phones):
                index = min(position, len(nuclei)) - 1 if position > 0 else position
                phones[nuclei[max(index, -len(nuclei))]] += PRIMARY_STRESS
            return " ".join(phones)
        return ""
