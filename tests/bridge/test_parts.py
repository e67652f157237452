"""Reassembly of update requests, and status snapshots in parts."""

import struct

import pytest

from firmware_bridge.daemon.parts import StatusSplitter, UpdateAssembler
from firmware_bridge.protocol.messages import FieldReader, MalformedMessageError


def test_assembler_ignores_parts_after_gap_and_duplicates():
    assembler = UpdateAssembler()

    def add_part(tag, offset, data, size=6):
        return assembler.add_part(tag, FieldReader(struct.pack("<II", size, offset) + data))

    parts = [(1, 0, b"ab"), (1, 4, b"ef"), (2, 2, b"xx"), (1, 2, b"cd"), (1, 2, b"cd")]
    assert [add_part(*part) for part in parts] == [None] * 5
    assert add_part(1, 4, b"efgh") == b"abcdef"
    assert add_part(1, 6, b"") is None
    with pytest.raises(MalformedMessageError, match="4097"):
        add_part(3, 0, b"a", size=4097)


def test_splitter_keeps_one_snapshot_per_tag():
    splitter = StatusSplitter()

    def pack_part(tag, offset, status):
        return splitter.pack_part(
            tag, FieldReader(struct.pack("<I", offset)), lambda _language: status
        )

    assert pack_part(1, 0, b"a" * 130) == struct.pack("<II", 130, 0) + b"a" * 128
    assert pack_part(1, 128, b"changed") == struct.pack("<II", 130, 128) + b"aa"
    assert pack_part(2, 128, b"changed") == struct.pack("<II", 7, 0) + b"changed"
