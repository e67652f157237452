"""A model's signature section: the signing key, the version and the trial-only flag."""

import struct
import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from firmware_bridge.update import keys
from verifier.errors import ModelError
from verifier.storage import container

_DOMAIN = b"UV-MODEL-1\x00"
_HEADER = struct.Struct("<32sQB")
SECTION_BYTES = _HEADER.size + keys.SIGNATURE_BYTES
_TRIAL_ONLY = 1
_MAX_VERSION = 221_845_392_000_000_000  # The year 9000, within the range of datetime.


class Signature(NamedTuple):
    public_key: bytes
    version: int  # Microseconds since 1970 at signing; compared only with other versions.
    trial_only: bool  # If false, an unsigned command may confirm the model.


def compute_model_digest(sections: Mapping[str, bytes]) -> bytes:
    return container.compute_digest(container.build_entries(sections))


def sign_sections(
    sections: Mapping[str, bytes],
    key: keys.SigningKey,
    *,
    trial_only: bool = False,
    version: int | None = None,
) -> dict[str, bytes]:
    """Return `sections` with a new signature section. `version` defaults to the current time."""
    if version is None:
        version = time.time_ns() // 1000
    header = _HEADER.pack(key.public_key, version, _TRIAL_ONLY if trial_only else 0)
    signature = key.sign(_DOMAIN + compute_model_digest(sections) + header)
    return {**sections, container.SIGNATURE_SECTION: header + signature}


def verify_signature(
    section: bytes | None, digest: bytes, trusted_keys: Collection[bytes] | None
) -> Signature:
    """Verify and parse a signature section. `trusted_keys=None` accepts any key."""
    if not section:
        raise ModelError("the model is not signed: pass --key, or run `verifier model sign`")
    if len(section) != SECTION_BYTES:
        raise ModelError(f"the signature has {len(section)} bytes; expected {SECTION_BYTES}")
    header, signature = section[: _HEADER.size], section[_HEADER.size :]
    public_key, version, flags = _HEADER.unpack(header)
    if trusted_keys is not None and public_key not in trusted_keys:
        fingerprint = keys.compute_fingerprint(public_key)
        raise ModelError(f"the model is signed by key {fingerprint}, which is not trusted")
    if not keys.is_valid_signature(public_key, signature, _DOMAIN + digest + header):
        raise ModelError("the model's signature does not match: it was modified after signing")
    if flags & ~_TRIAL_ONLY or version > _MAX_VERSION:
        raise ModelError(f"unsupported signature flags {flags:#04x} or version {version}")
    return Signature(public_key, version, bool(flags))


def verify_sections(
    sections: Mapping[str, bytes], trusted_keys: Collection[bytes] | None = None
) -> Signature:
    section = sections.get(container.SIGNATURE_SECTION)
    return verify_signature(section, compute_model_digest(sections), trusted_keys)


def format_version(version: int) -> str:
    return datetime.fromtimestamp(version // 1_000_000, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
