"""Sample encodings of AUDIO messages: G.711, 16-bit PCM and float32."""

from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

PCM_SCALE = 1 << 15


class Encoding(IntEnum):
    ULAW = 1
    ALAW = 2
    PCM16 = 3
    FLOAT32 = 4


BYTES_PER_SAMPLE: dict[int, int] = {
    Encoding.ULAW: 1,
    Encoding.ALAW: 1,
    Encoding.PCM16: 2,
    Encoding.FLOAT32: 4,
}


def _compute_ulaw_levels() -> NDArray[np.int16]:
    code = np.arange(256) ^ 0xFF
    magnitude = (((code & 15) * 8 + 132) << (code >> 4 & 7)) - 132
    return np.array(np.where(code & 0x80, -magnitude, magnitude), np.int16)


def _compute_alaw_levels() -> NDArray[np.int16]:
    code = np.arange(256) ^ 0x55
    segment, mantissa = code >> 4 & 7, (code & 15) * 16 + 8
    magnitude = np.where(segment, (mantissa + 256) << segment >> 1, mantissa)
    return np.array(np.where(code & 0x80, magnitude, -magnitude), np.int16)


G711_LEVELS: dict[int, NDArray[np.int16]] = {
    Encoding.ULAW: _compute_ulaw_levels(),
    Encoding.ALAW: _compute_alaw_levels(),
}


def decode_samples(data: bytes | bytearray, encoding: int) -> NDArray[Any]:
    if encoding in G711_LEVELS:
        return G711_LEVELS[encoding].take(np.frombuffer(data, np.uint8))
    return np.frombuffer(data, "<i2" if encoding == Encoding.PCM16 else "<f4")


def to_pcm16(samples: NDArray[Any]) -> NDArray[np.int16]:
    if samples.dtype.kind == "f":
        samples = np.clip(np.rint(samples * PCM_SCALE), -PCM_SCALE, PCM_SCALE - 1)
    return samples.astype(np.int16)


def encode_samples(samples: NDArray[Any]) -> tuple[Encoding, bytes]:
    """Encode int16 samples, or float32 samples in ±1, in the smallest lossless encoding."""
    if samples.dtype.kind == "f":
        pcm = to_pcm16(samples)
        if not np.array_equal(pcm / np.float32(PCM_SCALE), samples):
            return Encoding.FLOAT32, samples.astype("<f4").tobytes()
        samples = pcm
    for encoding, levels in G711_LEVELS.items():
        codes = _build_code_table(encoding)[samples]
        if np.array_equal(levels[codes], samples):
            return Encoding(encoding), codes.tobytes()
    return Encoding.PCM16, samples.astype("<i2").tobytes()


@cache
def _build_code_table(encoding: int) -> NDArray[np.uint8]:
    """Return the G.711 codes indexed by PCM level. Entries between levels are arbitrary."""
    codes = np.zeros(2 * PCM_SCALE, np.uint8)
    codes[G711_LEVELS[encoding]] = np.arange(256)
    return codes
