"""Update requests and responses. docs/update-protocol.md specifies the byte layout."""

import struct
from collections.abc import Collection
from enum import IntEnum, IntFlag
from typing import NamedTuple, Self

from firmware_bridge.update import keys
from verifier.errors import VerifierError

MAX_MESSAGE_BYTES = 4096
CHALLENGE_BYTES = 16
TAG_BYTES = 4
MAX_TRIAL_SECONDS = 7 * 24 * 3600
NO_DIGEST = bytes(32)

_DOMAIN = b"UV-ORDER-1\x00"
_COMMAND_HEADER = struct.Struct("<BBI16s32s32s")
_CHALLENGE_OFFSET = struct.calcsize("<BBI")
_BODY_OFFSET = _COMMAND_HEADER.size + keys.SIGNATURE_BYTES
_NO_KEY = bytes(32)
_CHUNK_HEADER = struct.Struct("<B4sI")
_RESPONSE_HEADER = struct.Struct("<B?")
_STATE_HEADER = struct.Struct("<16s32s?")
_BYTE_RANGE = struct.Struct("<II")
_MAX_ERROR_BYTES = 1000
MAX_CHUNK_BYTES = MAX_MESSAGE_BYTES - _CHUNK_HEADER.size


class RequestType(IntEnum):
    STATE = 1
    BEGIN = 2
    WRITE = 3
    ACTIVATE = 4
    CONFIRM = 5
    ROLLBACK = 6


class UpdateOption(IntFlag):
    NONE = 0
    FORCE = 1
    ALLOW_OLDER = 2
    HOLD = 4  # Only an authenticated command may confirm the trial.


class UpdateStatus(IntEnum):
    OK = 1  # Not 0, so that an all-zero response never means success.
    REJECTED = 2
    OUT_OF_SEQUENCE = 3


class UpdateRejectedError(VerifierError):
    """A permanent failure: retrying the request cannot succeed."""


class OutOfSequenceError(VerifierError):
    """The request does not fit the gateway's state. The sender restarts from a STATE request."""


class UpdateCommand(NamedTuple):
    """A state-changing request, valid for one challenge and one model digest."""

    request_type: RequestType
    challenge: bytes
    digest: bytes
    options: UpdateOption = UpdateOption.NONE
    trial_seconds: int = 0
    body: bytes = b""
    is_authenticated: bool = False  # Set by `unpack` if a trusted key signed the command.

    def pack(self, key: keys.SigningKey | None) -> bytes:
        fields = self.request_type, self.options, self.trial_seconds, self.challenge, self.digest
        header = _COMMAND_HEADER.pack(*fields, key.public_key if key else _NO_KEY)
        signature = key.sign(_DOMAIN + header + self.body) if key else bytes(keys.SIGNATURE_BYTES)
        return header + signature + self.body

    @classmethod
    def unpack(cls, request: bytes, trusted_keys: Collection[bytes]) -> Self:
        """Parse a command that is either unsigned or validly signed by a trusted key."""
        _check_length("request", request, _BODY_OFFSET)
        header, body = request[: _COMMAND_HEADER.size], request[_BODY_OFFSET:]
        signature = request[_COMMAND_HEADER.size : _BODY_OFFSET]
        code, options, seconds, challenge, digest, key = _COMMAND_HEADER.unpack(header)
        if options & ~sum(UpdateOption):
            raise UpdateRejectedError(f"unsupported request options {options:#04x}")
        signed = key != _NO_KEY
        if signed and key not in trusted_keys:
            raise UpdateRejectedError(f"key {keys.compute_fingerprint(key)} is not trusted")
        if signed and not keys.is_valid_signature(key, signature, _DOMAIN + header + body):
            raise UpdateRejectedError("the request's signature does not match")
        request_type = RequestType(code)
        return cls(request_type, challenge, digest, UpdateOption(options), seconds, body, signed)


def get_challenge(command: bytes) -> bytes:
    return command[_CHALLENGE_OFFSET : _CHALLENGE_OFFSET + CHALLENGE_BYTES]


def pack_state_request(language: str) -> bytes:
    """`language` selects one of the gateway's models; an empty one selects the default."""
    return bytes([RequestType.STATE]) + language.encode(errors="replace")


class Chunk(NamedTuple):
    """Bytes of the model file whose digest starts with `tag`."""

    tag: bytes
    offset: int
    data: bytes

    def pack(self) -> bytes:
        return _CHUNK_HEADER.pack(RequestType.WRITE, self.tag, self.offset) + self.data

    @classmethod
    def unpack(cls, request: bytes) -> Self:
        _check_length("request", request, _CHUNK_HEADER.size)
        _, tag, offset = _CHUNK_HEADER.unpack_from(request)
        return cls(tag, offset, request[_CHUNK_HEADER.size :])


class ByteRange(NamedTuple):
    start: int
    end: int


class UpdateState(NamedTuple):
    """The response body for every request except WRITE."""

    challenge: bytes
    digest: bytes
    on_trial: bool
    missing_ranges: list[ByteRange]

    def pack(self) -> bytes:
        ranges = b"".join(_BYTE_RANGE.pack(*bounds) for bounds in self.missing_ranges)
        return _STATE_HEADER.pack(self.challenge, self.digest, self.on_trial) + ranges

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        try:
            challenge, digest, on_trial = _STATE_HEADER.unpack_from(body)
            pairs = _BYTE_RANGE.iter_unpack(body[_STATE_HEADER.size :])
        except struct.error:
            raise UpdateRejectedError(f"malformed state response of {len(body)} bytes") from None
        return cls(challenge, digest, on_trial, [ByteRange(*pair) for pair in pairs])


class UpdateResponse(NamedTuple):
    status: UpdateStatus
    calls_active: bool
    body: bytes

    def pack(self) -> bytes:
        body = self.body if self.status is UpdateStatus.OK else self.body[:_MAX_ERROR_BYTES]
        return _RESPONSE_HEADER.pack(self.status, self.calls_active) + body

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Parse a successful response; raise the error that any other reports."""
        _check_length("response", data, _RESPONSE_HEADER.size)
        status, calls_active = _RESPONSE_HEADER.unpack_from(data)
        body = data[_RESPONSE_HEADER.size :]
        if status == UpdateStatus.OK:
            return cls(UpdateStatus.OK, calls_active, body)
        message = body.decode(errors="replace")
        is_retryable = status == UpdateStatus.OUT_OF_SEQUENCE
        raise OutOfSequenceError(message) if is_retryable else UpdateRejectedError(message)


def _check_length(name: str, data: bytes, min_bytes: int) -> None:
    if len(data) < min_bytes:
        raise UpdateRejectedError(f"the {name} is truncated: {len(data)} of {min_bytes} bytes")
