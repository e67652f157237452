"""The model's `common-words` section, and the search in it for a word's nearest neighbours."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from verifier.text.language import SILENCE
from verifier.text.pronouncer import PAUSE

HEADER_BYTES = 4
INDEX_BITS = 16
MAX_ENTRIES = 1 << INDEX_BITS
# A stored log count is a multiple of this, in nats.
LOG_COUNT_STEP = 0.25
MAX_LENGTH_DIFFERENCE = 2
# In the search, one differing signature bit offsets this many log count steps.
STEPS_PER_BIT = 8
# Signatures are computed in blocks, since their temporary arrays take 50 bytes per phone.
BLOCK_ENTRIES = 1024
_BIGRAM_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class CommonWords:
    """Pronunciations in ascending order of length, with their log counts in training transcripts.

    `data` is a 32-bit little-endian entry count, one log count byte per entry, and the entries'
    phone IDs, each entry followed by a zero byte.
    """

    def __init__(self, data: bytes, phone_count: int) -> None:
        entry_count = int.from_bytes(data[:HEADER_BYTES], "little")
        self._strings = PAUSE + data[HEADER_BYTES + entry_count :]
        phones = np.frombuffer(self._strings, np.uint8)
        self._separators = np.flatnonzero(phones == SILENCE).astype(np.int32)
        lengths = np.diff(self._separators) - 1
        if not 0 < entry_count == len(lengths) <= MAX_ENTRIES or phones[-1] != SILENCE:
            raise ValueError(f"expected 1 to {MAX_ENTRIES} entries, as many as the header states")
        if phones.max() >= phone_count or lengths[0] < 1 or np.diff(lengths).min(initial=0) < 0:
            raise ValueError("expected strings of the language's phones, in order of length")
        self._log_counts = np.frombuffer(data[HEADER_BYTES : HEADER_BYTES + entry_count], np.uint8)
        # A key is a cost above an index, so the order is total and the same on every machine.
        prior_costs = 255 - self._log_counts.astype(np.int32)
        self._keys = (prior_costs << INDEX_BITS) + np.arange(entry_count, dtype=np.int32)
        self._lengths = lengths
        blocks = [
            self._separators[i : i + BLOCK_ENTRIES + 1]
            for i in range(0, entry_count, BLOCK_ENTRIES)
        ]
        self._signatures = np.hstack(
            [_compute_signatures(phones[b[0] : b[-1] + 1], b[:-1] - b[0]) for b in blocks]
        )

    def find_nearest(self, phones: bytes, count: int) -> dict[bytes, float]:
        """Return up to `count` similar and frequent entries, with their log counts in nats."""
        limits = len(phones) - MAX_LENGTH_DIFFERENCE, len(phones) + MAX_LENGTH_DIFFERENCE + 1
        span = slice(*self._lengths.searchsorted(np.array(limits, np.int32)).tolist())
        query = _compute_signatures(np.frombuffer(PAUSE + phones + PAUSE, np.uint8), [0])
        bit_counts = np.bitwise_count(self._signatures[:, span] ^ query)
        keys = (bit_counts[0] + bit_counts[1]) * np.int32(STEPS_PER_BIT << INDEX_BITS)
        keys += self._keys[span]
        indices = (np.partition(keys, count)[:count] if len(keys) > count else keys) % MAX_ENTRIES
        starts, ends = self._separators[indices].tolist(), self._separators[indices + 1].tolist()
        return {
            self._strings[start + 1 : end]: steps * LOG_COUNT_STEP
            for start, end, steps in zip(
                starts, ends, self._log_counts[indices].tolist(), strict=True
            )
        }

    def to_counts(self) -> dict[bytes, float]:
        counts = np.exp(self._log_counts * LOG_COUNT_STEP).tolist()
        return dict(zip(self._strings[1:-1].split(PAUSE), counts, strict=True))


def pack_common_words(counts: Mapping[bytes, int]) -> bytes:
    """Return the data of `CommonWords`, from a positive count per phone string."""
    strings = sorted(counts, key=lambda phones: (len(phones), phones))
    log_counts = bytes(round(math.log(counts[phones]) / LOG_COUNT_STEP) for phones in strings)
    return len(strings).to_bytes(HEADER_BYTES, "little") + log_counts + PAUSE.join([*strings, b""])


def _compute_signatures(phones: NDArray[np.uint8], starts: ArrayLike) -> NDArray[np.uint64]:
    """Return [2, strings]: the set of each string's phones and of its bigrams, hashed to 64 bits.

    `starts` indexes the separator before each string. One edit changes at most 6 bits.
    """
    ids = phones.astype(np.uint64)
    bigrams = ((ids[:-1] << 8) + ids[1:]) * _BIGRAM_HASH_FACTOR >> 58
    bits = np.uint64(1) << np.array([ids[1:] & 63, bigrams])
    return np.asarray(np.bitwise_or.reduceat(bits, np.asarray(starts), axis=1))
