"""The daemon's end of one connection or serial line, as a state machine with no I/O.

Invariants:
- Any message may be lost or duplicated; none changes a response that has been sent.
- Only requests get responses, so a line that echoes cannot cause a loop.
- Nothing blocks: checks, grammar compilation and updates are delegated to the host.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from firmware_bridge.daemon.audio import SampleRange
from firmware_bridge.daemon.grammar_cache import GrammarCallback
from firmware_bridge.daemon.metrics import DaemonMetrics
from firmware_bridge.daemon.parts import StatusSplitter, UpdateAssembler
from firmware_bridge.daemon.stream import Stream
from firmware_bridge.protocol import messages
from firmware_bridge.protocol.framing import MAX_MESSAGE_BYTES, FrameDecoder, encode_frame
from firmware_bridge.protocol.messages import (
    HEADER,
    MAX_GRAMMAR_BYTES,
    MAX_UPDATE_BYTES,
    Failure,
    FieldReader,
    MalformedMessageError,
    MessageKind,
    Refusal,
    VerifyRequest,
)
from verifier.units import MAX_NBEST, MAX_WORDS

# A tag or request number within this distance behind the current one is a delayed duplicate.
STALE_TAG_WINDOW = 4096
STALE_REQUEST_WINDOW = 256
ACTIVE_CALL_SECONDS = 1.0
MANAGEMENT_KINDS = (MessageKind.HELLO, MessageKind.STATUS, MessageKind.UPDATE)
STATUS_KINDS = (MessageKind.STATUS, MessageKind.STATUS_PART)

# Bound once, since AUDIO is the hot path.
_AUDIO_KIND, _AUDIO_HEADER_BYTES = int(MessageKind.AUDIO), messages.AUDIO_HEADER.size
_unpack_audio_header = messages.AUDIO_HEADER.unpack_from

ByteSink = Callable[[bytes], None]


class LinkHost(Protocol):
    """The shared services that a link uses. A method raises Refusal when a limit is reached."""

    now: float
    response_flags: int
    metrics: DaemonMetrics

    def get_model_identity(self) -> str | None: ...
    def get_status(self, language: str = "") -> dict[str, Any]: ...
    def reserve_memory(self, byte_count: int) -> None: ...
    def admit_stream(self, link: "Link") -> None: ...
    def release_stream(self) -> None: ...
    def enqueue_request(self, link: "Link", stream: Stream, request_number: int) -> None: ...
    def admit_upload(self, link: "Link", byte_count: int) -> None: ...
    def load_grammar(self, source: bytes, on_loaded: GrammarCallback) -> None: ...
    def submit_update(self, request: bytes, calls_active: bool, respond: ByteSink) -> None: ...


@dataclass
class GrammarUpload:
    tag: int
    last_received_at: float = 0.0
    source: bytearray = field(default_factory=bytearray)
    received_bytes: int = 0
    is_complete: bool = False
    response: bytes = b""


class Link:
    def __init__(self, host: LinkHost, write: ByteSink, allows_calls: bool) -> None:
        """Unless `allows_calls` is set, the link accepts only MANAGEMENT_KINDS."""
        self.streams: dict[int, Stream] = {}
        self.upload: GrammarUpload | None = None
        max_message_bytes = MAX_MESSAGE_BYTES if allows_calls else HEADER.size + MAX_UPDATE_BYTES
        self.decoder = FrameDecoder(max_message_bytes)
        self._host, self._write, self._allows_calls = host, write, allows_calls
        self._error_counts = host.metrics.link_errors
        self._pending_update_tag: int | None = None
        self._status_splitter, self._update_assembler = StatusSplitter(), UpdateAssembler()

    def receive(self, data: bytes) -> None:
        has_sent_status = False
        for message in self.decoder.feed(data):
            kind = message[0]
            if kind == _AUDIO_KIND and self._allows_calls and len(message) > _AUDIO_HEADER_BYTES:
                self._handle_audio(message)
            elif kind in STATUS_KINDS and has_sent_status:
                continue  # rate limit: one status response per read
            elif kind < messages.RESPONSE_BIT and len(message) >= HEADER.size:
                has_sent_status |= kind in STATUS_KINDS
                self._dispatch_request(message)
            else:
                self._error_counts["malformed"] += 1
        self._host.reserve_memory(len(data))

    def complete_request(self, stream: Stream, result: bytes | Refusal) -> None:
        """Send and cache the final response to the stream's latest request."""
        stream.request, stream.is_queued = None, False
        number = stream.request_number or 0
        stream.response = self._encode_result(stream.channel, stream.tag, number, result)
        self._write(stream.response)

    def close_stream(self, stream: Stream) -> None:
        stream.request = None
        del self.streams[stream.channel]
        self._host.release_stream()

    def release_buffers(self) -> None:
        for stream in list(self.streams.values()):
            self.close_stream(stream)
        self.upload = None
        self.decoder.partial_frame.clear()

    def measure_backlog(self) -> int:
        """Return the bytes buffered for requests, responses and the partial frame."""
        size = len(self.decoder.partial_frame)
        for stream in self.streams.values():
            size += len(stream.response)
            if request := stream.request:
                size += len(request.hypothesis) + len(request.grammar) + len(request.context)
        return size

    def _handle_audio(self, message: bytes) -> None:
        _, channel, tag, encoding, offset = _unpack_audio_header(message)
        stream = self.streams.get(channel)
        if stream is None or stream.tag != tag:
            try:
                stream = self._open_stream(channel, tag)
            except Refusal:
                return  # the stream's VERIFY request receives the failure
            if stream is None:
                return
        stream.last_received_at = self._host.now
        audio = stream.audio
        expected_offset = audio.end
        if not audio.add(encoding, offset, message[_AUDIO_HEADER_BYTES:]):
            self._error_counts["malformed"] += 1
        elif offset > expected_offset:
            self._request_resend(stream, [stream.register_gap(expected_offset, offset)])
        elif stream.retry_offset and audio.end >= stream.retry_offset:
            self._request_resend(stream, stream.retry_gaps())
        if stream.request and not stream.is_queued:
            self._enqueue_if_complete(stream, stream.request)

    def _dispatch_request(self, message: bytes) -> None:
        kind, channel, tag = HEADER.unpack_from(message)
        try:
            if kind not in _HANDLERS:
                raise MalformedMessageError(f"unknown message kind {kind:#04x}")
            if not self._allows_calls and kind not in MANAGEMENT_KINDS:
                raise Refusal(Failure.FORBIDDEN, "this port carries only status and flashing")
            _HANDLERS[kind](self, channel, tag, FieldReader(message, HEADER.size))
        except Refusal as refusal:
            self._error_counts["malformed"] += isinstance(refusal, MalformedMessageError)
            body = message[HEADER.size :] if kind == MessageKind.VERIFY else b""
            number = int.from_bytes(body[: messages.U16.size], "little")
            self._write(self._encode_result(channel, tag, number, refusal))

    def _handle_hello(self, channel: int, tag: int, reader: FieldReader) -> None:
        welcome = messages.Welcome(
            messages.PROTOCOL_VERSION,
            self._host.response_flags,
            int.from_bytes(os.urandom(4)),
            MAX_MESSAGE_BYTES,
            MAX_GRAMMAR_BYTES,
            messages.HISTORY_SAMPLES,
            messages.MAX_CHANNELS,
            MAX_WORDS,
            MAX_NBEST,
            self._host.get_model_identity() or "",
        )
        self._write(_encode_message(MessageKind.WELCOME, channel, tag, welcome.pack()))

    def _handle_verify(self, channel: int, tag: int, reader: FieldReader) -> None:
        request = VerifyRequest.read(reader)
        if (stream := self._open_stream(channel, tag)) is None:
            return
        stream.last_received_at, last_number = self._host.now, stream.request_number
        if last_number is None or (last_number - request.number) & 0xFFFF >= STALE_REQUEST_WINDOW:
            stream.request_number, stream.request_time = request.number, self._host.now
        else:
            self._error_counts["repeated_requests"] += 1
            if last_number != request.number or stream.is_queued:
                return
            if not stream.request:
                self._write(stream.response)
                return
        stream.request, stream.is_queued = request, False
        self._request_resend(stream, self._enqueue_if_complete(stream, request))

    def _enqueue_if_complete(self, stream: Stream, request: VerifyRequest) -> list[SampleRange]:
        """Enqueue the request if all its audio has arrived; otherwise return the gaps."""
        try:
            if gaps := stream.find_missing_ranges(request):
                return gaps
            self._host.enqueue_request(self, stream, request.number)
            stream.is_queued = True
        except Refusal as refusal:
            self.complete_request(stream, refusal)
        return []

    def _handle_cancel(self, channel: int, tag: int, reader: FieldReader) -> None:
        if (stream := self.streams.get(channel)) and stream.tag == tag:
            self.close_stream(stream)

    def _handle_grammar(self, channel: int, tag: int, reader: FieldReader) -> None:
        size, offset = reader.unpack(messages.U32_PAIR)
        if size > MAX_GRAMMAR_BYTES:
            message = f"grammar of {size} bytes exceeds the limit of {MAX_GRAMMAR_BYTES >> 20} MiB"
            raise Refusal(Failure.BAD_GRAMMAR, message)
        if self.upload is None or self.upload.tag != tag:
            self.upload = GrammarUpload(tag)
        upload = self.upload
        upload.last_received_at = self._host.now
        if not upload.is_complete and offset == upload.received_bytes <= size:
            chunk = reader.read_remainder()[: size - offset]
            self._host.admit_upload(self, len(chunk))
            upload.source += chunk
            upload.received_bytes += len(chunk)
            if upload.received_bytes == size:
                source, upload.source, upload.is_complete = bytes(upload.source), bytearray(), True
                self._host.load_grammar(source, partial(self._complete_upload, channel, upload))
                if upload.response:
                    return
        self._write(upload.response or _encode_grammar_state(channel, upload, ""))

    def _complete_upload(self, channel: int, upload: GrammarUpload, result: str | Refusal) -> None:
        if isinstance(result, Refusal):
            upload.response = self._encode_result(channel, upload.tag, 0, result)
        else:
            upload.response = _encode_grammar_state(channel, upload, result)
        self._write(upload.response)

    def _handle_status(self, channel: int, tag: int, reader: FieldReader) -> None:
        self._write(_encode_message(MessageKind.STATUS_REPLY, channel, tag, self._encode_status()))

    def _handle_status_part(self, channel: int, tag: int, reader: FieldReader) -> None:
        body = self._status_splitter.pack_part(tag, reader, self._encode_status)
        self._write(_encode_message(MessageKind.STATUS_PART_REPLY, channel, tag, body))

    def _encode_status(self, language: str = "") -> bytes:
        return json.dumps(self._host.get_status(language), separators=(",", ":")).encode()

    def _handle_update_part(self, channel: int, tag: int, reader: FieldReader) -> None:
        if (request := self._update_assembler.add_part(tag, reader)) is not None:
            self._handle_update(channel, tag, FieldReader(request))

    def _handle_update(self, channel: int, tag: int, reader: FieldReader) -> None:
        def send_response(response: bytes) -> None:
            self._pending_update_tag = None
            self._write(_encode_message(MessageKind.UPDATE_REPLY, channel, tag, response))

        if len(request := reader.read_remainder()) > MAX_UPDATE_BYTES:
            raise MalformedMessageError(f"UPDATE has {len(request)} bytes, over {MAX_UPDATE_BYTES}")
        if tag != self._pending_update_tag:
            cutoff_time = self._host.now - ACTIVE_CALL_SECONDS
            calls_active = any(s.last_received_at > cutoff_time for s in self.streams.values())
            self._host.submit_update(request, calls_active, send_response)
            self._pending_update_tag = tag

    def _open_stream(self, channel: int, tag: int) -> Stream | None:
        """Return the tag's stream, replacing the channel's older one; None if `tag` is stale."""
        if stream := self.streams.get(channel):
            if stream.tag == tag:
                return stream
            if (stream.tag - tag) & messages.U32_MAX < STALE_TAG_WINDOW:
                return None
            self.close_stream(stream)
        self._host.admit_stream(self)
        stream = self.streams[channel] = Stream(channel, tag, self._host.now)
        return stream

    def _request_resend(self, stream: Stream, gaps: list[SampleRange]) -> None:
        for start, end in gaps:
            if end <= messages.U32_MAX:
                self._error_counts["resends_asked"] += 1
                body = messages.U32_PAIR.pack(start, end - start)
                self._write(_encode_message(MessageKind.NEED, stream.channel, stream.tag, body))

    def _encode_result(self, channel: int, tag: int, number: int, result: bytes | Refusal) -> bytes:
        header = messages.RESULT_HEADER.pack(number, self._host.response_flags)
        if isinstance(result, bytes):
            return _encode_message(MessageKind.VERDICT, channel, tag, header + result)
        self._host.metrics.failures[result.failure] += 1
        return _encode_message(MessageKind.FAILURE, channel, tag, header + result.pack())


_HANDLERS: dict[int, Callable[[Link, int, int, FieldReader], None]] = {
    MessageKind.HELLO: Link._handle_hello,
    MessageKind.AUDIO: lambda *_: None,  # a chunk with no samples
    MessageKind.VERIFY: Link._handle_verify,
    MessageKind.CANCEL: Link._handle_cancel,
    MessageKind.GRAMMAR: Link._handle_grammar,
    MessageKind.STATUS: Link._handle_status,
    MessageKind.UPDATE: Link._handle_update,
    MessageKind.STATUS_PART: Link._handle_status_part,
    MessageKind.UPDATE_PART: Link._handle_update_part,
}


def _encode_message(kind: MessageKind, channel: int, tag: int, body: bytes) -> bytes:
    return encode_frame(HEADER.pack(kind, channel, tag) + body)


def _encode_grammar_state(channel: int, upload: GrammarUpload, grammar_id: str) -> bytes:
    body = messages.U32.pack(upload.received_bytes) + messages.pack_text(grammar_id)
    return _encode_message(MessageKind.GRAMMAR_STATE, channel, upload.tag, body)
