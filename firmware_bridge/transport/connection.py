"""The Python client's connection: framing, retransmission and timeouts."""

import os
import select
import time
from collections import deque
from collections.abc import Iterator

from firmware_bridge.protocol import messages
from firmware_bridge.protocol.framing import FrameDecoder, encode_frame
from firmware_bridge.protocol.messages import HEADER, FieldReader, MessageKind, Unreachable
from firmware_bridge.transport.address import SERIAL_BITS_PER_BYTE, Address, SerialAddress

RETRY_SECONDS = 0.25
READ_BYTES = 1 << 16
MAX_RESPONSE_BYTES = 1 << 20


class ConnectionLostError(Unreachable):
    """The peer closed the connection, or I/O on it failed."""


class Connection:
    """Reads while writing, so that full buffers cannot deadlock the two ends."""

    def __init__(self, address: Address, timeout: float) -> None:
        try:
            self._descriptor = address.open(timeout)
        except OSError as error:
            raise Unreachable(f"cannot reach {address}: {error.strerror or error}") from None
        self._address, self._fd = address, self._descriptor.fileno()
        baud = address.baud if isinstance(address, SerialAddress) else None
        self._byte_seconds = SERIAL_BITS_PER_BYTE / baud if baud else 0.0
        self._decoder = FrameDecoder(MAX_RESPONSE_BYTES)
        self._send_buffer = bytearray()
        self._received: deque[bytes] = deque()
        self._poll = select.poll()
        self._drain_time = 0.0  # when transmission of all queued bytes is expected to end

    def send(self, message: bytes) -> None:
        data = encode_frame(message)
        self._send_buffer += data
        self._drain_time = max(self._drain_time, time.monotonic()) + len(data) * self._byte_seconds

    def send_request(
        self, kind: int, tag: int, body: bytes, timeout: float, retry_seconds: float = RETRY_SECONDS
    ) -> FieldReader:
        """Return the body of the response, or raise the Refusal of a FAILURE response."""
        for response_kind, reader in self.iter_responses(kind, tag, body, timeout, retry_seconds):
            if response_kind == MessageKind.FAILURE:
                reader.unpack(messages.RESULT_HEADER)
                raise messages.read_refusal(reader)
            if response_kind == kind | messages.RESPONSE_BIT:
                break
        return reader

    def iter_responses(
        self, kind: int, tag: int, body: bytes, timeout: float, retry_seconds: float = RETRY_SECONDS
    ) -> Iterator[tuple[int, FieldReader]]:
        """Send a request, resend it after `retry_seconds` of silence, and yield its responses.

        Iteration ends only with Unreachable, `timeout` seconds after the transmission time.
        """
        request = HEADER.pack(kind, 0, tag) + body
        self.send(request)
        # The transmission time counts twice, to allow for resending corrupt audio.
        deadline = 2 * self._drain_time - time.monotonic() + timeout
        seen_needs: set[bytes] = set()
        while True:
            message = self._receive_message(min(deadline, self._drain_time + retry_seconds))
            if message is None:
                if time.monotonic() >= deadline:
                    raise Unreachable(f"{self._address} did not respond within {timeout:g} s")
                seen_needs.clear()
                self._drain_time = time.monotonic()
                if not self._send_buffer:
                    self.send(request)
            elif message[1 : HEADER.size] == request[1 : HEADER.size] and message not in seen_needs:
                if message[0] == MessageKind.NEED:
                    seen_needs.add(message)  # NEED repeats while the resent audio is still queued
                elif message[0] & messages.RESPONSE_BIT:
                    self._drain_time = time.monotonic()
                yield message[0], FieldReader(message, HEADER.size)

    def close(self) -> None:
        self._descriptor.close()

    def _receive_message(self, deadline: float) -> bytes | None:
        """Return the next message, or None once `time.monotonic()` reaches `deadline`."""
        while not self._received:
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                return None
            self._poll.register(self._fd, select.POLLIN | select.POLLOUT * bool(self._send_buffer))
            for _, events in self._poll.poll(remaining_seconds * 1000):
                self._handle_events(events)
        return self._received.popleft()

    def _handle_events(self, events: int) -> None:
        try:
            if events == select.POLLOUT:
                del self._send_buffer[: os.write(self._fd, self._send_buffer)]
            elif data := os.read(self._fd, READ_BYTES):
                self._received += self._decoder.feed(data)
            else:
                raise ConnectionLostError(f"{self._address} closed the connection")
        except BlockingIOError:
            pass
        except OSError as error:
            message = f"connection to {self._address} failed: {error.strerror or error}"
            raise ConnectionLostError(message) from None
