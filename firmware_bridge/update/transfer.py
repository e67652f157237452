"""The model file being received. It is written sequentially, so its length is its progress."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

from firmware_bridge.update.messages import (
    ByteRange,
    Chunk,
    OutOfSequenceError,
    UpdateRejectedError,
)
from firmware_bridge.update.signature import Signature
from firmware_bridge.update.state_directory import StateDirectory
from verifier.errors import ModelError
from verifier.storage import container

INCOMING_FILE = "incoming"
# Bounds the retransmission after a power loss: about 20 s at 115200 baud.
SYNC_INTERVAL_BYTES = 256 << 10


class Transfer:
    def __init__(
        self,
        directory: StateDirectory,
        entries: list[container.SectionEntry],
        signature: Signature,
        cached_sections: Iterable[bytes],
    ) -> None:
        """Start or resume a file. `cached_sections` are copied locally instead of being sent."""
        self._directory = directory
        self.signature = signature
        self.digest = container.compute_digest(entries)
        table = container.pack_table(entries)
        cached_by_hash = {hashlib.sha256(section).digest(): section for section in cached_sections}
        stored = self._read_partial_file()
        # Each list is in file order.
        self.missing_ranges: list[ByteRange] = []
        self._local_writes: list[tuple[int, bytes]] = [(0, table)]
        start = len(table)
        for _, length, sha256 in entries:
            end = start + length
            if sha256 in cached_by_hash:
                if stored[start:end] != cached_by_hash[sha256]:
                    self._local_writes.append((start, cached_by_hash[sha256]))
            elif length:
                if len(stored) >= end and hashlib.sha256(stored[start:end]).digest() != sha256:
                    stored = stored[:start]
                if len(stored) < end:
                    self.missing_ranges.append(ByteRange(max(start, len(stored)), end))
            start = end
        self.size = start
        self._unsynced_bytes = 0
        directory.truncate(INCOMING_FILE, min(len(stored), self.size))
        self._write_cached_sections()

    @property
    def missing_bytes(self) -> int:
        return sum(end - start for start, end in self.missing_ranges)

    def check_digest(self, prefix: bytes) -> None:
        if not self.digest.startswith(prefix):
            raise UpdateRejectedError(f"superseded by a transfer of digest {self.digest.hex()[:8]}")

    def write(self, chunk: Chunk) -> None:
        self.check_digest(chunk.tag)
        start, end = self.missing_ranges[0] if self.missing_ranges else (self.size, self.size)
        chunk_end = chunk.offset + len(chunk.data)
        if chunk_end <= start:
            return
        if chunk.offset > start or chunk_end > end:
            raise OutOfSequenceError(f"offset {chunk.offset}; expected bytes {start} to {end}")
        self._directory.write(INCOMING_FILE, start, chunk.data[start - chunk.offset :])
        self.missing_ranges[:1] = [ByteRange(chunk_end, end)] if chunk_end < end else []
        self._write_cached_sections()
        self._unsynced_bytes += chunk_end - start
        if self._unsynced_bytes >= SYNC_INTERVAL_BYTES:
            self._directory.sync(INCOMING_FILE)
            self._unsynced_bytes = 0

    def finish(self) -> dict[str, bytes]:
        """Make the file durable, read it back and check it against the signed digest."""
        if self.missing_ranges:
            raise OutOfSequenceError(f"the model is truncated: {self.missing_bytes} bytes missing")
        self._directory.sync(INCOMING_FILE)
        data = self._directory.read(INCOMING_FILE)
        try:
            sections = container.unpack_sections(data)
        except ModelError as error:
            raise OutOfSequenceError(str(error)) from None
        if not self._has_expected_digest(data):
            raise OutOfSequenceError(f"the stored file's digest is not {self.digest.hex()[:8]}")
        return sections

    def _write_cached_sections(self) -> None:
        gap = self.missing_ranges[0].start if self.missing_ranges else self.size
        while self._local_writes and self._local_writes[0][0] <= gap:
            self._directory.write(INCOMING_FILE, *self._local_writes.pop(0))

    def _read_partial_file(self) -> bytes:
        # The digest excludes the signature, so a re-signed file still resumes.
        data = self._directory.read(INCOMING_FILE)
        return data if self._has_expected_digest(data) else b""

    def _has_expected_digest(self, data: bytes) -> bool:
        with suppress(ModelError):
            return container.compute_digest(container.unpack_table(data)[0]) == self.digest
        return False
