"""Pronunciation lexicons: the model's packed lexicon, and user-supplied files."""

import re
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from pathlib import Path

from verifier.errors import VerifierError
from verifier.hypothesis import MAX_WORD_PHONES
from verifier.storage.textfile import read_text
from verifier.text.language import Language
from verifier.text.normalisation import fold_text

MAX_FILE_BYTES = 64 << 20
BLOCK_BYTES = 2048  # a lookup decompresses one block
_RAW_WINDOW_BITS = -12
LexiconEntries = dict[str, list[str]]  # word -> pronunciations such as "Y EH1 S"


class Lexicon:
    """Holds sorted `word<TAB>phones|phones` lines in compressed blocks, a third of their size."""

    def __init__(self, lines: bytes) -> None:
        self._first_keys: list[bytes] = []
        self._blocks: list[bytes] = []
        start = 0
        while start < len(lines):
            end = lines.find(b"\n", start + BLOCK_BYTES) + 1 or len(lines)
            block, start = lines[start:end], end
            self._first_keys.append(block[: block.find(b"\t") + 1])
            self._blocks.append(zlib.compress(b"\n" + block, 1, _RAW_WINDOW_BITS))

    def lookup(self, word: str) -> list[str]:
        key = word.encode(errors="replace") + b"\t"
        if not (index := bisect_right(self._first_keys, key)):
            return []
        block = zlib.decompress(self._blocks[index - 1], _RAW_WINDOW_BITS)
        if b"\n" in key or (start := block.find(b"\n" + key)) < 0:
            return []
        variants = block[start + 1 + len(key) :].partition(b"\n")[0]
        return variants.decode(errors="replace").split("|")


def pack_entries(entries: Mapping[str, Iterable[str]]) -> bytes:
    lines = (f"{word}\t{'|'.join(variants)}\n".encode() for word, variants in entries.items())
    return b"".join(sorted(lines))


def merge_entries(
    first: Mapping[str, list[str]], second: Mapping[str, list[str]]
) -> LexiconEntries:
    """Return the entries of both. The variants in `first` precede those in `second`."""
    merged = {w: list(dict.fromkeys(first.get(w, []) + variants)) for w, variants in second.items()}
    return dict(first) | merged


def read_entries(path: Path, language: Language) -> LexiconEntries:
    text = read_text(path, MAX_FILE_BYTES, "pronunciation file", VerifierError)
    return parse_entries(text, language, str(path))


def parse_entries(text: str, language: Language, source_name: str) -> LexiconEntries:
    """Parse CMUdict format: a word and its phones, with `word(2)` or a repeat for a variant."""
    entries: LexiconEntries = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        if not (fields := re.split(r"(?:^|\s)#|^;;;", line)[0].split()):
            continue
        word, *symbols = fields
        try:
            if not 0 < len(symbols) <= MAX_WORD_PHONES:
                raise VerifierError(f"expected 1 to {MAX_WORD_PHONES} phones, found {len(symbols)}")
            language.parse_phones(symbols)
        except VerifierError as error:
            raise VerifierError(f"{source_name}, line {line_number}: {error}") from None
        variants = entries.setdefault(fold_text(re.sub(r"\(\d+\)$", "", word)), [])
        if " ".join(symbols) not in variants:
            variants.append(" ".join(symbols))
    return entries
