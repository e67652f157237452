"""The Python client of the daemon."""

import json
import math
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike

from firmware_bridge.protocol import encodings, messages, payloads
from firmware_bridge.protocol.framing import MAX_MESSAGE_BYTES
from firmware_bridge.protocol.messages import (
    COMPILE_TIMEOUT_SECONDS,
    U32_PAIR,
    Failure,
    FieldReader,
    GatewayError,
    MessageKind,
    Refusal,
    Unreachable,
    VerifyRequest,
)
from firmware_bridge.transport.address import TcpAddress, parse_address
from firmware_bridge.transport.connection import RETRY_SECONDS, Connection, ConnectionLostError
from verifier import Grammar, Hypothesis, Verdict
from verifier.frontend.features import validate_samples

__all__ = ["Client", "Failure", "GatewayError", "Refusal", "Unreachable"]

DEFAULT_TIMEOUT = 5.0
CHUNK_BYTES = 1024  # small enough that most chunks cross a noisy serial line intact

ResponseT = TypeVar("ResponseT")


class Client:
    """A thread-safe client that connects on first use, and reconnects after a daemon restart.

    `grammar` is a Grammar, uploaded on demand, or the name of a preloaded grammar. `timeout` is the
    response timeout in seconds, excluding serial transmission time. `shadow` is the flag of the
    latest response: if it is set, the caller should keep its decoder's hypothesis.
    """

    def __init__(
        self, address: str, grammar: Grammar | str | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self.address, self.timeout, self.shadow = parse_address(address), timeout, False
        self._grammar_source, self._grammar_name = b"", grammar if isinstance(grammar, str) else ""
        if isinstance(grammar, Grammar):
            # Surrogates are passed through, so that the daemon reports the invalid text.
            self._grammar_source = grammar.source.encode(errors="surrogatepass")
            self._grammar_name = messages.compute_grammar_id(self._grammar_source)
        self._connection: Connection | None = None
        self._tag = 0
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def check(
        self,
        samples: ArrayLike,
        hypothesis: str | Hypothesis,
        context: str | None = None,
        *,
        call_id: str = "",
        caller_id: str = "",
        caller_level: float | None = None,
        language: str | None = None,
    ) -> Verdict:
        """Return the verdict of `Verifier.check` with the daemon's model. Every failure raises.

        The model is that of `language`, or else of the grammar's language, or else the default.
        """
        if isinstance(self.address, TcpAddress):
            raise Refusal(Failure.FORBIDDEN, f"{self.address} carries only status and flashing")
        if not isinstance(hypothesis, Hypothesis):
            hypothesis = Hypothesis(hypothesis)
        audio = validate_samples(samples)
        packed = payloads.pack_hypothesis(hypothesis)
        flags = messages.RELEASE_FLAG | messages.EXTENDED_FLAG
        request = VerifyRequest(
            1, flags, 0, len(audio), 0, self._grammar_name, context or "", packed
        )._replace(call_id=call_id, caller_id=caller_id, caller_level=caller_level)
        request = request._replace(language=language or "")
        if (size := messages.HEADER.size + len(request.pack())) > MAX_MESSAGE_BYTES:
            message = f"hypothesis needs a {size}-byte message; the limit is {MAX_MESSAGE_BYTES}"
            raise Refusal(Failure.BAD_REQUEST, message)
        encoding, data = encodings.encode_samples(audio)
        return self._run_exchange(
            lambda connection: self._verify_audio(connection, encoding, data, request), self.timeout
        )

    def get_status(self) -> dict[str, Any]:
        body = self._call_daemon(MessageKind.STATUS, b"", self.timeout, RETRY_SECONDS)
        try:
            return dict(json.loads(body))
        except (ValueError, TypeError):
            raise GatewayError(f"{self.address} sent a status that is not a JSON object") from None

    def send_update(self, request: bytes, timeout: float) -> bytes:
        """Send a `firmware_bridge.update` request, with no retransmission. Return its response."""
        return self._call_daemon(MessageKind.UPDATE, request, timeout, retry_seconds=math.inf)

    def _call_daemon(
        self, kind: MessageKind, body: bytes, timeout: float, retry_seconds: float
    ) -> bytes:
        def send_request(connection: Connection) -> FieldReader:
            tag = self._allocate_tag()
            return connection.send_request(kind, tag, body, timeout or self.timeout, retry_seconds)

        return self._run_exchange(send_request, timeout).read_remainder()

    def _run_exchange(
        self, exchange: Callable[[Connection], ResponseT], timeout: float
    ) -> ResponseT:
        with self._lock:
            if self._connection:
                with suppress(ConnectionLostError):  # the daemon may have restarted: reconnect
                    return self._attempt_exchange(exchange, timeout)
            return self._attempt_exchange(exchange, timeout)

    def _attempt_exchange(
        self, exchange: Callable[[Connection], ResponseT], timeout: float
    ) -> ResponseT:
        connection = self._connection or Connection(self.address, timeout)
        try:
            if connection is not self._connection:
                self._perform_handshake(connection, timeout or self.timeout)
                self._connection = connection
            return exchange(connection)
        except Unreachable:
            self._connection = None
            raise
        finally:
            if connection is not self._connection:
                connection.close()

    def _perform_handshake(self, connection: Connection, timeout: float) -> None:
        version, tag = messages.U8.pack(messages.PROTOCOL_VERSION), secrets.randbits(32)
        reader = connection.send_request(MessageKind.HELLO, tag, version, timeout)
        if not reader.read_remainder().startswith(version):
            message = f"{self.address} does not support protocol version {version[0]}"
            raise Refusal(Failure.BAD_VERSION, message)
        welcome = messages.Welcome.read(reader)
        self._tag, self.shadow = welcome.first_tag, bool(welcome.flags & messages.SHADOW_FLAG)

    def _allocate_tag(self) -> int:
        self._tag = (self._tag + 1) & messages.U32_MAX
        return self._tag

    def _verify_audio(
        self, connection: Connection, encoding: int, data: bytes, request: VerifyRequest
    ) -> Verdict:
        tag, width = self._allocate_tag(), encodings.BYTES_PER_SAMPLE[encoding]

        def send_audio(start: int, sample_count: int) -> None:
            end = min(len(data), (start + sample_count) * width)
            for offset in range(start * width, end, CHUNK_BYTES):
                fields = MessageKind.AUDIO, 0, tag, encoding, offset // width
                chunk = data[offset : min(end, offset + CHUNK_BYTES)]
                connection.send(messages.AUDIO_HEADER.pack(*fields) + chunk)

        def request_verdict(request: VerifyRequest) -> Verdict:
            responses = connection.iter_responses(
                MessageKind.VERIFY, tag, request.pack(), self.timeout
            )
            for kind, reader in responses:
                if kind == MessageKind.NEED:
                    send_audio(*reader.unpack(U32_PAIR))
                elif kind in (MessageKind.VERDICT, MessageKind.FAILURE):
                    number, flags = reader.unpack(messages.RESULT_HEADER)
                    if number == request.number:
                        break
            self.shadow = bool(flags & messages.SHADOW_FLAG)
            if kind == MessageKind.FAILURE:
                raise messages.read_refusal(reader)
            return payloads.read_verdict(reader)

        send_audio(0, request.length)
        try:
            return request_verdict(request)
        except Refusal as refusal:
            if refusal.failure is not Failure.UNKNOWN_GRAMMAR or not self._grammar_source:
                raise
        self._upload_grammar(connection)
        # The daemon caches the response to each request number, so the retry needs a new one.
        return request_verdict(request._replace(number=request.number + 1))

    def _upload_grammar(self, connection: Connection) -> None:
        tag, source, offset = self._allocate_tag(), self._grammar_source, 0
        progress_time = time.monotonic()
        while time.monotonic() < progress_time + COMPILE_TIMEOUT_SECONDS:
            body = U32_PAIR.pack(len(source), offset) + source[offset : offset + CHUNK_BYTES]
            reader = connection.send_request(MessageKind.GRAMMAR, tag, body, self.timeout)
            previous_offset, offset = offset, min(len(source), reader.read_integer(messages.U32))
            if reader.read_text():  # the grammar id, which is empty until compilation ends
                return
            if offset > previous_offset:
                progress_time = time.monotonic()
            elif offset == len(source):
                time.sleep(min(RETRY_SECONDS, (time.monotonic() - progress_time) / 8 + 0.005))
        raise Unreachable(f"{self.address}: grammar not compiled in {COMPILE_TIMEOUT_SECONDS} s")
