"""Status responses and update requests in short parts, which do not delay a link's verdicts."""

from collections.abc import Callable

from firmware_bridge.protocol.messages import (
    MAX_UPDATE_BYTES,
    U32,
    U32_PAIR,
    FieldReader,
    MalformedMessageError,
)

STATUS_PART_BYTES = 128  # a frame of 13 ms at 115200 baud


class StatusSplitter:
    def __init__(self) -> None:
        self._tag: int | None = None
        self._status = b""

    def pack_part(
        self, tag: int, reader: FieldReader, encode_status: Callable[[str], bytes]
    ) -> bytes:
        """Return the body of a STATUS_PART_REPLY. A new `tag` starts a new snapshot at offset 0."""
        offset = reader.read_integer(U32)
        if tag != self._tag:
            language = reader.read_remainder().decode(errors="replace")
            self._tag, self._status, offset = tag, encode_status(language), 0
        part = self._status[offset : offset + STATUS_PART_BYTES]
        return U32_PAIR.pack(len(self._status), offset) + part


class UpdateAssembler:
    def __init__(self) -> None:
        self._tag: int | None = None
        self._request = b""

    def add_part(self, tag: int, reader: FieldReader) -> bytes | None:
        """Return the update request if this UPDATE_PART completes it."""
        size, offset = reader.unpack(U32_PAIR)
        if size > MAX_UPDATE_BYTES:
            raise MalformedMessageError(f"UPDATE_PART total {size} is over {MAX_UPDATE_BYTES}")
        if offset == 0:
            self._tag, self._request = tag, b""
        if (tag, offset) != (self._tag, len(self._request)):
            return None
        self._request = (self._request + reader.read_remainder())[:size]
        if len(self._request) < size:
            return None
        self._tag = None
        return self._request
