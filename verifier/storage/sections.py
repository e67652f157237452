"""Section codecs: zlib-compressed bytes or JSON. A section never contains executable code."""

import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from verifier.errors import ModelError
from verifier.units import Ints

MAX_DECOMPRESSED_BYTES = 32 << 20
MAX_JSON_BYTES = 4 << 20


def compress_section(data: bytes) -> bytes:
    return zlib.compress(data, 9)


def decompress_section(data: bytes, max_bytes: int = MAX_DECOMPRESSED_BYTES) -> bytes:
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(data, max_bytes)
    except zlib.error as error:
        raise ModelError(f"a model section does not decompress: {error}") from None
    if not stream.eof:
        raise ModelError(f"a model section is truncated or exceeds {max_bytes >> 20} MiB")
    return content


def encode_json(value: Any) -> bytes:
    text = json.dumps(value, separators=(",", ":"), default=lambda array: array.tolist())
    return compress_section(text.encode())


def decode_json(data: bytes) -> Any:
    try:
        return json.loads(decompress_section(data, MAX_JSON_BYTES))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"a model section is not valid JSON: {error}") from None


def parse_integers(values: Any, shape: Sequence[int], max_magnitude: int) -> Ints:
    """Validate shape and range, so that scoring can neither overflow nor index out of range."""
    array = np.array(values)
    if array.dtype.kind != "i" or array.shape != tuple(shape):
        raise ValueError(f"expected integers of shape {list(shape)}")
    if array.min() < -max_magnitude or array.max() > max_magnitude:
        raise ValueError(f"a value's magnitude exceeds {max_magnitude}")
    return array.astype(np.int64, copy=False)
