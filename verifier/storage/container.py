"""The model file container: a versioned, hashed table of named, hashed sections."""

import hashlib
import re
import struct
from collections.abc import Mapping
from typing import NamedTuple

from verifier.errors import ModelError

MAGIC = b"UVMODEL\x00"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 32 << 20
MAX_SECTIONS = 32
# Excluded from the digest, so that signing does not change a model's identity.
SIGNATURE_SECTION = "signature"

_HEADER = struct.Struct("<8sHH")
_ENTRY = struct.Struct("<16sI32s")
_NAME_PATTERN = re.compile(rb"[a-z][a-z0-9-]*\x00*")
_HASH_BYTES = 32


class SectionEntry(NamedTuple):
    name: str
    length: int
    sha256: bytes


def build_entries(sections: Mapping[str, bytes]) -> list[SectionEntry]:
    return [
        SectionEntry(name, len(data), hashlib.sha256(data).digest())
        for name, data in sorted(sections.items())
    ]


def pack_table(entries: list[SectionEntry]) -> bytes:
    """Return the header, the section table and their hash."""
    table = _HEADER.pack(MAGIC, FORMAT_VERSION, len(entries))
    table += b"".join(_ENTRY.pack(e.name.encode(), e.length, e.sha256) for e in entries)
    return table + hashlib.sha256(table).digest()


def compute_digest(entries: list[SectionEntry]) -> bytes:
    """Return the model's identity: the SHA-256 of the table without its signature entry."""
    return pack_table([entry for entry in entries if entry.name != SIGNATURE_SECTION])[-32:]


def pack_sections(sections: Mapping[str, bytes]) -> bytes:
    entries = build_entries(sections)
    return pack_table(entries) + b"".join(sections[entry.name] for entry in entries)


def unpack_table(data: bytes) -> tuple[list[SectionEntry], int]:
    """Return the table's entries and the offset of the first section."""
    if len(data) < _HEADER.size or not data.startswith(MAGIC):
        raise ModelError("not a verifier model file")
    _, version, section_count = _HEADER.unpack_from(data)
    if version != FORMAT_VERSION:
        raise ModelError(
            f"the model has format {version}; this release reads format {FORMAT_VERSION}"
        )
    if section_count > MAX_SECTIONS:
        raise ModelError(f"the model has {section_count} sections; the limit is {MAX_SECTIONS}")
    table_end = _HEADER.size + section_count * _ENTRY.size
    if len(data) < table_end + _HASH_BYTES:
        raise ModelError("the model is truncated in its section table")
    if hashlib.sha256(data[:table_end]).digest() != data[table_end : table_end + _HASH_BYTES]:
        raise ModelError("the model is corrupt: its section table fails its hash")
    rows = list(_ENTRY.iter_unpack(data[_HEADER.size : table_end]))
    names = [name for name, _, _ in rows]
    if names != sorted(set(names)) or not all(map(_NAME_PATTERN.fullmatch, names)):
        raise ModelError("the model's section names are malformed, duplicated or unsorted")
    entries = [SectionEntry(name.rstrip(b"\x00").decode(), *rest) for name, *rest in rows]
    validate_file_size(table_end + _HASH_BYTES + sum(entry.length for entry in entries))
    return entries, table_end + _HASH_BYTES


def unpack_sections(data: bytes) -> dict[str, bytes]:
    validate_file_size(len(data))
    entries, offset = unpack_table(data)
    sections = {}
    for name, length, sha256 in entries:
        sections[name] = data[offset : offset + length]
        offset += length
        if offset > len(data):
            raise ModelError(f"the model is truncated in section '{name}'")
        if hashlib.sha256(sections[name]).digest() != sha256:
            raise ModelError(f"the model is corrupt: section '{name}' fails its hash")
    if offset != len(data):
        raise ModelError("the model is corrupt: bytes follow its last section")
    return sections


def validate_file_size(length: int) -> None:
    if length > MAX_FILE_BYTES:
        raise ModelError(f"the model is too large: the limit is {MAX_FILE_BYTES >> 20} MiB")
