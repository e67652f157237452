"""Repair of WAV files that are still being recorded, whose headers declare a stale length."""

import io
import re
import struct
from pathlib import Path
from typing import BinaryIO

from verifier.errors import AudioError

MAX_CHUNKS = 64
MAX_REPAIR_BYTES = 500_000_000
RIFF_HEADER = struct.Struct("<4sI4s")
CHUNK_HEADER = struct.Struct("<4sI")
CHUNK_ID = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}")
APPENDED_TAGS = (b"ID3", b"TAG")


def repair_wav_header(path: Path) -> io.BytesIO | None:
    """Return a repaired in-memory copy of a WAV file with stale lengths, or None for any other."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        if (start := _find_stale_data_offset(file, file_size)) is None:
            return None
        if file_size > MAX_REPAIR_BYTES:
            raise AudioError(f"{path} has a stale header and exceeds {MAX_REPAIR_BYTES:,} bytes")
        file.seek(0)
        repaired = io.BytesIO(file.read(file_size))
    with repaired.getbuffer() as view:
        RIFF_HEADER.pack_into(view, 0, b"RIFF", len(view) - CHUNK_HEADER.size, b"WAVE")
        CHUNK_HEADER.pack_into(view, start - CHUNK_HEADER.size, b"data", len(view) - start)
    return repaired


def _find_stale_data_offset(file: BinaryIO, file_size: int) -> int | None:
    header = file.read(RIFF_HEADER.size)
    if (header[:4], header[8:]) != (b"RIFF", b"WAVE"):
        return None
    for _ in range(MAX_CHUNKS):
        if len(header := file.read(CHUNK_HEADER.size)) < CHUNK_HEADER.size:
            break
        chunk_id, length = CHUNK_HEADER.unpack(header)
        start = file.tell()
        file.seek(start + length + length % 2)
        if chunk_id == b"data":
            return start if _has_trailing_audio(file, file_size) else None
    return None


def _has_trailing_audio(file: BinaryIO, file_size: int) -> bool:
    header = file.read(CHUNK_HEADER.size)
    if len(header) < CHUNK_HEADER.size or header.startswith(APPENDED_TAGS):
        return False
    chunk_id, length = CHUNK_HEADER.unpack(header)
    return not (CHUNK_ID.fullmatch(chunk_id) and file.tell() + length <= file_size)
