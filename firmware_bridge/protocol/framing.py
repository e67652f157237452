"""COBS and CRC-32 framing, through the C client's codec."""

from firmware_bridge._codec import ffi, lib

MAX_MESSAGE_BYTES = 1 << 18
REUSED_BUFFER_BYTES = 512

_allocate = ffi.new_allocator(should_clear_after_alloc=False)


def compute_max_frame_bytes(message_bytes: int) -> int:
    """Add the delimiters, the CRC, one COBS code per 254 bytes and the C writer's reserve."""
    return message_bytes + message_bytes // 254 + 12


def encode_frame(message: bytes) -> bytes:
    capacity = compute_max_frame_bytes(len(message))
    buffer = _allocate("uint8_t[]", capacity)
    return bytes(ffi.buffer(buffer, lib.encode(message, len(message), buffer, capacity)))


class FrameDecoder:
    """Extracts the valid messages from a byte stream, and counts the corrupt frames."""

    __slots__ = ("_buffer", "_max_frame_bytes", "_view", "corrupt_frame_count", "partial_frame")

    def __init__(self, max_message_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.partial_frame = bytearray()
        self.corrupt_frame_count = 0
        self._max_frame_bytes = compute_max_frame_bytes(max_message_bytes)
        self._buffer = _allocate("uint8_t[]", REUSED_BUFFER_BYTES)
        self._view = ffi.buffer(self._buffer)

    def feed(self, data: bytes) -> list[bytes]:
        frames = data.split(b"\0")
        remainder = frames.pop()
        if self.partial_frame and frames:
            frames[0] = bytes(self.partial_frame) + frames[0]
            self.partial_frame.clear()
        if remainder:
            self.partial_frame += remainder
            if len(self.partial_frame) > self._max_frame_bytes:
                self.partial_frame.clear()
                self.corrupt_frame_count += 1
        messages = []
        for frame in filter(None, frames):
            buffer, view, frame_bytes = self._buffer, self._view, len(frame)
            if frame_bytes > REUSED_BUFFER_BYTES:
                buffer = _allocate("uint8_t[]", frame_bytes)
                view = ffi.buffer(buffer)
            message_bytes = lib.decode(frame, frame_bytes, buffer)
            if message_bytes > 0 and frame_bytes <= self._max_frame_bytes:
                messages.append(view[:message_bytes])
            else:
                self.corrupt_frame_count += 1
        return messages
