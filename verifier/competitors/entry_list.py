"""The pronounced entries of an enumerated grammar, stored compactly and indexed by their words."""

import marshal
import re
import zlib
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from verifier.competitors.graph_search import PronouncedText, to_words
from verifier.errors import GrammarError
from verifier.hypothesis import MAX_TEXT_CHARACTERS
from verifier.text.pronouncer import Pronouncer, Pronunciation, PronunciationSequence
from verifier.units import MAX_WORDS

MAX_UNPACKED_ENTRIES = 4096
# An entry has its first pronunciation, and more only within an equal fraction of this total.
MAX_LIST_PHONES = 1_600_000
_MAX_SHARED_RECORDS = 4096
# In a packed list, an entry like a telephone number is read digit by digit, bypassing the rules.
_DIGIT_STRING = re.compile(r"\+?[ ()-]*(?:[0-9][ ()-]*){7,30}")


class EntryList:
    """A sequence of (text, pronunciation variant). Past MAX_UNPACKED_ENTRIES texts, it is packed:
    an item is a run of offsets into marshalled records, which needs no Python objects.
    """

    def __init__(self, texts: list[str], pronouncer: Pronouncer) -> None:
        self._is_packed = len(texts) > MAX_UNPACKED_ENTRIES
        self._items: list[PronouncedText] = []
        self._records, self._offsets, self._item_ends = bytearray(), array("I"), array("I", [0])
        self._digits: dict[str, Pronunciation] = {}
        if self._is_packed:
            readings = {digit: pronouncer.pronounce_text(digit) for digit in "0123456789"}
            if all(variants and len(variants[0]) == 1 for variants in readings.values()):
                self._digits = {digit: variants[0][0] for digit, variants in readings.items()}
        self.has_written_forms = False  # if so, an entry can have readings that are not stored
        self.phone_strings: list[bytes] = []
        word_offsets: dict[Pronunciation, int] = {}
        hashes, max_phone_count = array("I"), MAX_LIST_PHONES // max(1, len(texts))
        for text in texts:
            self.has_written_forms |= not (text.replace(" ", "").isalpha() and text[1:].islower())
            phone_count = 0
            for variant in self._pronounce_digits(text) or pronounce_entry(pronouncer, text):
                phones = b"".join([word.phones for word in variant])
                if phone_count and phone_count + len(phones) > max_phone_count:
                    break
                phone_count += len(phones)
                self.phone_strings.append(phones)
                hashes.append(_hash_words(to_words(variant)))
                self._append_item(text, variant, word_offsets)
        self._hash_order = np.argsort(hashes, kind="stable").astype(np.int32)
        self._hashes = np.array(hashes, np.uint32)[self._hash_order]

    def __len__(self) -> int:
        return len(self._hashes)

    def __iter__(self) -> Iterator[PronouncedText]:
        return map(self.__getitem__, range(len(self))) if self._is_packed else iter(self._items)

    def __getitem__(self, index: int) -> PronouncedText:
        if not self._is_packed:
            return self._items[index]
        records = memoryview(self._records)
        offsets = self._offsets[self._item_ends[index] : self._item_ends[index + 1]]
        text, *words = [marshal.loads(records[offset:]) for offset in offsets]
        return text, tuple(map(Pronunciation._make, words))

    def find_texts(self, text: str, pronouncer: Pronouncer) -> Iterator[str]:
        """Yield the entries that have a stored reading in common with `text`."""
        variants = self._pronounce_digits(text) + pronouncer.pronounce_text(text)
        for words in dict.fromkeys(map(to_words, variants)):
            key = np.uint32(_hash_words(words))
            start, end = self._hashes.searchsorted(key), self._hashes.searchsorted(key, "right")
            items = map(self.__getitem__, self._hash_order[start:end].tolist())
            yield from (entry for entry, variant in items if to_words(variant) == words)

    def _pronounce_digits(self, text: str) -> tuple[PronunciationSequence, ...]:
        if not (self._digits and _DIGIT_STRING.fullmatch(text)):
            return ()
        return (tuple(filter(None, map(self._digits.get, text))),)

    def _append_item(
        self, text: str, variant: PronunciationSequence, word_offsets: dict[Pronunciation, int]
    ) -> None:
        if not self._is_packed:
            return self._items.append((text, variant))
        if len(word_offsets) > _MAX_SHARED_RECORDS:
            word_offsets.clear()
        self._offsets.append(self._append_record(text))
        for word in variant:
            if (offset := word_offsets.get(word)) is None:
                offset = word_offsets[word] = self._append_record(tuple(word))
            self._offsets.append(offset)
        self._item_ends.append(len(self._offsets))

    def _append_record(self, value: Any) -> int:
        offset = len(self._records)
        self._records += marshal.dumps(value)
        return offset


def pronounce_entry(pronouncer: Pronouncer, text: str) -> tuple[PronunciationSequence, ...]:
    if len(text) > MAX_TEXT_CHARACTERS or is_over_word_limit(pronouncer, text):
        raise GrammarError(f"an entry of the grammar is over the limit of {MAX_WORDS} words")
    variants = pronouncer.pronounce_text(text)
    if not variants and (word := pronouncer.find_unknown_word(text)):
        raise GrammarError(f"the model cannot pronounce the grammar's word '{word[:80]}'")
    return variants


def is_over_word_limit(pronouncer: Pronouncer, text: str) -> bool:
    """Count spoken words, since a numeral is many. No character stands for more than four."""
    if 4 * len(text) <= MAX_WORDS:
        return False
    return sum([len(readings[0]) for readings in pronouncer.tokenise_text(text)]) > MAX_WORDS


def _hash_words(words: tuple[str, ...]) -> int:
    """Unlike `hash`, this is equal in the compiler process and the daemon."""
    return zlib.crc32(" ".join(words).encode(errors="replace"))
