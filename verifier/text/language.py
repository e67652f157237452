"""The model's `language` section: phone set, syllabification and text normalisation data."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import compress, pairwise
from typing import Any

import numpy as np

from verifier.errors import VerifierError
from verifier.text.letter_to_sound import PRIMARY_STRESS, LetterToSoundRules
from verifier.text.numerals import Numerals, TokenReadings
from verifier.units import Flags

SILENCE = 0
SILENCE_SYMBOL = "SIL"
MAX_PHONES = 250
DEFAULT_LENGTH_EXPONENT = 0.6


class Language:
    """Phone 0 is silence, and the others follow in alphabetical order."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields, self.name = fields, str(fields["name"])
        classes: dict[str, str] = fields["classes"]
        class_ids = {p: i for i, members in enumerate(classes.values()) for p in members.split()}
        if not 0 < len(class_ids) <= MAX_PHONES or SILENCE_SYMBOL in class_ids:
            raise ValueError(f"'classes' must list 1 to {MAX_PHONES} phones, not {SILENCE_SYMBOL}")
        self.phones = (SILENCE_SYMBOL, *sorted(class_ids))
        self._ids = {phone.upper(): index for index, phone in enumerate(self.phones)}
        self._ids |= {phone: index for index, phone in enumerate(self.phones)}
        self.class_count = len(classes)
        self.phone_class = np.array([class_ids.get(phone, 0) for phone in self.phones])

        def build_mask(class_names: Iterable[str]) -> Flags:
            members = {phone for name in class_names for phone in classes[name].split()}
            return np.array([phone in members for phone in self.phones])

        self.is_vowel = build_mask(fields["vowel_classes"])
        self.vowel_weights = self.is_vowel.astype(np.float32)
        self.vowel_table = self.is_vowel.tobytes().ljust(256, b"\0")  # for bytes.translate
        self.is_voiced = self.is_vowel | build_mask(fields["voiced_classes"])
        self.is_lengthening = build_mask(fields.get("lengthening_classes", ()))
        # Polysyllabic shortening: a word with twice the phones lasts 2^exponent times as long.
        self.length_exponent = float(fields.get("length_exponent", DEFAULT_LENGTH_EXPONENT))
        if not 0 <= self.length_exponent <= 1:
            raise ValueError(f"length_exponent={self.length_exponent} is not from 0 to 1")
        self._onsets = {self.parse_phones(onset.split())[0] for onset in fields.get("onsets", ())}
        # Row p marks the members of p's anti-phone: all phones but p and those confusable with it.
        self.anti_phones = 1 - np.eye(len(self.phones), dtype=np.float32)
        for group in fields.get("exclusions", ()):
            confusable = list(self.parse_phones(group.split())[0])
            self.anti_phones[np.ix_(confusable, confusable)] = 0
        self.fillers = frozenset(fields.get("fillers", ()))
        self.courtesy = tuple(sorted(_parse_readings(fields.get("courtesy", ())), key=len)[::-1])
        self.symbols = {k: _parse_readings(v) for k, v in fields.get("symbols", {}).items()}
        self.abbreviations = {
            word: _parse_readings(texts) for word, texts in fields.get("abbreviations", {}).items()
        }
        # For `str.translate`: removes the accents that a decoder or a grammar may omit.
        self.accent_table = {
            ord(letter): unicodedata.normalize("NFD", letter)[0]
            for letter in fields.get("optional_accents", "")
        }
        self.numerals = Numerals(fields.get("numerals", {}))
        self.written_forms: Mapping[str, Any] = fields.get("written_forms", {})
        try:
            variants = fields.get("spelling_variants", {}).items()
            self.spelling_variants = [(re.compile(p), str(text)) for p, text in variants]
        except re.error as error:
            raise ValueError(
                f"a pattern of 'spelling_variants' does not compile: {error}"
            ) from None
        self.pronunciations: dict[str, list[str]] = fields.get("pronunciations", {})
        for word, entries in self.pronunciations.items():
            if not all(self.parse_phones(entry.split())[0] for entry in entries):
                raise ValueError(f"'{word}' in 'pronunciations' has an empty entry")
        self.letter_to_sound = None
        if rules := fields.get("letter_to_sound"):
            vowels = set(compress(self.phones, self.is_vowel))
            self.letter_to_sound = LetterToSoundRules(rules, vowels, self.parse_phones)

    def __reduce__(self) -> tuple[Any, ...]:
        """Worker processes receive the fields, because the caches cannot be pickled."""
        return Language, (self._fields,)

    def find_phone_id(self, symbol: str) -> int | None:
        """Look up `symbol`, ignoring a stress digit or Kaldi position suffix."""
        if symbol in self._ids:
            return self._ids[symbol]
        base_symbol = symbol.split("_")[0].rstrip("012")
        return self._ids.get(base_symbol, self._ids.get(base_symbol.upper()))

    def parse_phones(self, symbols: Iterable[str]) -> tuple[bytes, tuple[int, ...]]:
        """Return the phone IDs, and the positions of the phones with primary stress."""
        phones, stressed = bytearray(), []
        for position, symbol in enumerate(symbols):
            if not (phone := self.find_phone_id(symbol)):
                raise VerifierError(f"'{symbol}' is not a phone of language '{self.name}'")
            phones.append(phone)
            if symbol.endswith(PRIMARY_STRESS) and symbol not in self._ids:
                stressed.append(position)
        return bytes(phones), tuple(stressed)

    def find_syllable_starts(self, phones: bytes) -> list[int]:
        """Syllabify one word by the maximal onset principle, and return indices into `phones`."""
        nuclei = [position for position, phone in enumerate(phones) if self.is_vowel[phone]]
        starts = [0]
        for previous_nucleus, nucleus in pairwise(nuclei):
            start = previous_nucleus + 1
            while nucleus - start > 1 and phones[start:nucleus] not in self._onsets:
                start += 1
            starts.append(start)
        return starts


def _parse_readings(texts: Iterable[str]) -> TokenReadings:
    readings = tuple(tuple(text.split()) for text in texts)
    if not all(readings):
        raise ValueError("a spoken form is empty")
    return readings
