"""The constants and message layouts of docs/protocol.md. All fields are little-endian."""

import hashlib
import struct
from enum import IntEnum
from struct import Struct
from typing import Any, NamedTuple, Self

from verifier.errors import VerifierError
from verifier.units import MAX_SECONDS, SAMPLE_RATE

PROTOCOL_VERSION = 1
HISTORY_SAMPLES = MAX_SECONDS * SAMPLE_RATE
MAX_CHANNELS = 1024
MAX_GRAMMAR_BYTES = 16 << 20
MAX_UPDATE_BYTES = 4096
MAX_FAILURE_CHARACTERS = 1000
COMPILE_TIMEOUT_SECONDS = 300
U32_MAX = 0xFFFF_FFFF

HEADER = Struct("<BHI")  # kind, channel, tag
AUDIO_HEADER = Struct("<BHIBI")  # HEADER, encoding, sample offset
RESULT_HEADER = Struct("<HB")  # request number and flags; starts the body of VERDICT and FAILURE
U8, U16, I16, U32, I32, U32_PAIR = map(Struct, ("<B", "<H", "<h", "<I", "<i", "<II"))
_WELCOME_FIELDS = Struct("<BBIIIIHHH")
_VERIFY_FIELDS = Struct("<HBIII")

RESPONSE_BIT = 0x80  # of a MessageKind
SHADOW_FLAG = 1  # response flag
BRIEF_FLAG, RELEASE_FLAG, CALL_FLAG, EXTENDED_FLAG, LANGUAGE_FLAG = 1, 2, 4, 8, 16  # VERIFY flags
MAX_ID_BYTES = 128  # of a call id, caller id or language
LEVEL_UNITS_PER_DECIBEL, MAX_LEVEL_DECIBELS, NO_LEVEL = 100, 200, 0x7FFF


class MessageKind(IntEnum):
    HELLO = 0x01
    AUDIO = 0x02
    VERIFY = 0x03
    CANCEL = 0x04
    GRAMMAR = 0x05
    STATUS = 0x06
    UPDATE = 0x07
    STATUS_PART = 0x08
    UPDATE_PART = 0x09
    WELCOME = 0x81
    NEED = 0x82
    VERDICT = 0x83
    FAILURE = 0x84
    GRAMMAR_STATE = 0x85
    STATUS_REPLY = 0x86
    UPDATE_REPLY = 0x87
    STATUS_PART_REPLY = 0x88


class Failure(IntEnum):
    BUSY = 1
    UNKNOWN_GRAMMAR = 2
    AUDIO_LOST = 3
    OUT_OF_RANGE = 4
    BAD_REQUEST = 5
    BAD_GRAMMAR = 6
    NO_MODEL = 7
    FORBIDDEN = 8
    BAD_VERSION = 9
    INTERNAL = 10
    UNKNOWN_LANGUAGE = 11


class GatewayError(VerifierError):
    """A gateway operation failed, so there is no verdict."""


class Unreachable(GatewayError):
    """The connection to the daemon failed or timed out."""


class Refusal(GatewayError):
    """A FAILURE message, outgoing or received."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(failure, message)
        self.failure, self._message = failure, message

    def __str__(self) -> str:
        return self._message

    def pack(self) -> bytes:
        message = self._message[:MAX_FAILURE_CHARACTERS].encode(errors="replace").decode()
        return U8.pack(self.failure) + pack_text(message)


class MalformedMessageError(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(Failure.BAD_REQUEST, message)


class FieldReader:
    __slots__ = ("_data", "_offset")

    def __init__(self, data: bytes, offset: int = 0) -> None:
        self._data, self._offset = data, offset

    def unpack(self, layout: Struct) -> tuple[Any, ...]:
        return layout.unpack_from(self._data, self._consume_bytes(layout.size))

    def read_integer(self, layout: Struct) -> int:
        value: int = layout.unpack_from(self._data, self._consume_bytes(layout.size))[0]
        return value

    def read_text(self) -> str:
        start = self._consume_bytes(self.read_integer(U16))
        try:
            return self._data[start : self._offset].decode()
        except UnicodeDecodeError:
            raise MalformedMessageError(f"text field at byte {start} is not UTF-8") from None

    @property
    def is_exhausted(self) -> bool:
        return self._offset == len(self._data)

    def read_remainder(self) -> bytes:
        return self._data[self._offset :]

    def _consume_bytes(self, byte_count: int) -> int:
        """Advance past a field and return its start offset."""
        start = self._offset
        self._offset = end = start + byte_count
        if end > len(self._data):
            raise MalformedMessageError(f"message is truncated: {len(self._data)} of {end} bytes")
        return start


def pack_text(text: str) -> bytes:
    try:
        data = text.encode()
        return U16.pack(len(data)) + data
    except (UnicodeEncodeError, struct.error):
        raise MalformedMessageError("text field is invalid Unicode or over 65,535 bytes") from None


class Welcome(NamedTuple):
    version: int
    flags: int
    first_tag: int
    max_message_bytes: int
    max_grammar_bytes: int
    history_samples: int
    max_channels: int
    max_words: int
    max_nbest: int
    model: str

    def pack(self) -> bytes:
        return _WELCOME_FIELDS.pack(*self[:-1]) + pack_text(self.model)

    @classmethod
    def read(cls, reader: FieldReader) -> Self:
        return cls._make((*reader.unpack(_WELCOME_FIELDS), reader.read_text()))


class VerifyRequest(NamedTuple):
    number: int
    flags: int
    start: int  # in samples, as are the next two fields
    length: int
    oldest_resendable: int
    grammar: str
    context: str
    hypothesis: bytes  # stays packed until the request is dequeued
    call_id: str = ""
    caller_id: str = ""
    caller_level: float | None = None  # dBFS; overrides the level that the daemon keeps
    language: str = ""  # a BCP 47 tag

    @property
    def end(self) -> int:
        return self.start + self.length

    def pack(self) -> bytes:
        flags, names = self.flags, pack_text(self.grammar) + pack_text(self.context)
        if self.call_id or self.caller_id or self.caller_level is not None:
            flags |= CALL_FLAG
            names += pack_text(self.call_id) + pack_text(self.caller_id)
            names += pack_level(self.caller_level)
        if self.language:
            flags |= LANGUAGE_FLAG
            names += pack_text(self.language)
        return _VERIFY_FIELDS.pack(self.number, flags, *self[2:5]) + names + self.hypothesis

    @classmethod
    def read(cls, reader: FieldReader) -> Self:
        number, flags, *offsets = reader.unpack(_VERIFY_FIELDS)
        names = reader.read_text(), reader.read_text()
        call: tuple[str, str, float | None] = "", "", None
        if flags & CALL_FLAG:
            call = _read_id(reader), _read_id(reader), read_level(reader)
        language = _read_id(reader) if flags & LANGUAGE_FLAG else ""
        fields = number, flags & ~(CALL_FLAG | LANGUAGE_FLAG), *offsets, *names
        return cls._make((*fields, reader.read_remainder(), *call, language))


def _read_id(reader: FieldReader) -> str:
    if len((text := reader.read_text()).encode()) > MAX_ID_BYTES:
        raise MalformedMessageError(f"call_id, caller_id or language is over {MAX_ID_BYTES} bytes")
    return text


def pack_level(level: float | None) -> bytes:
    if level is not None and not abs(level) <= MAX_LEVEL_DECIBELS:
        raise MalformedMessageError(f"caller_level {level} is outside ±{MAX_LEVEL_DECIBELS} dBFS")
    return I16.pack(NO_LEVEL if level is None else round(level * LEVEL_UNITS_PER_DECIBEL))


def read_level(reader: FieldReader) -> float | None:
    units = reader.read_integer(I16)
    return None if units == NO_LEVEL else units / LEVEL_UNITS_PER_DECIBEL


def read_refusal(reader: FieldReader) -> Refusal:
    code = reader.read_integer(U8)
    return Refusal(Failure(code) if code in list(Failure) else Failure.INTERNAL, reader.read_text())


def compute_grammar_id(source: bytes) -> str:
    """Return an id that depends only on `source`, so it is valid across links and restarts."""
    return "#" + hashlib.sha256(source).hexdigest()[:24]
