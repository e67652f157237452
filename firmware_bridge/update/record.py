"""The slot record, stored as two checksummed copies.

The copies are overwritten in place, one at a time, so a power loss tears at most one and a
rollback needs no free space.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from firmware_bridge.update.state_directory import StateDirectory
from verifier.errors import VerifierError

FORMAT = 1
_FILE_NAMES = ("record-1", "record-2")
_COPY_BYTES = 4096
# Stored key -> attribute. The keys are on deployed gateways and must never change.
_SLOT_KEYS = {"name": "name", "digest": "digest", "identity": "identity", "language": "language"}
_RECORD_KEYS = {
    "active": "active",
    "previous": "previous",
    "newest": "max_version",
    "may_retry": "may_retry",
    "trial": "trial_identity",
    "reverted": "revert_reason",
    "damage": "corruption",
}


@dataclass(frozen=True)
class ModelSlot:
    name: str
    digest: str = ""
    identity: str = ""
    language: str = ""

    @property
    def file_name(self) -> str:
        return f"slot-{self.name}.uvm"


INITIAL_SLOT = ModelSlot("initial")  # The daemon's --model; it has no file in the state directory.


@dataclass(frozen=True)
class SlotRecord:
    active: ModelSlot | None = INITIAL_SLOT
    previous: ModelSlot | None = None
    max_version: int = 0  # The highest signature version ever activated.
    may_retry: bool = False  # Whether an unsigned command may reinstall max_version.
    trial_identity: str = ""  # Stored only to report that a restart ended the trial.
    revert_reason: str = ""
    corruption: str = ""


class _RecordCopy(NamedTuple):
    sequence: int
    file_name: str
    record: SlotRecord | None


def load_record(directory: StateDirectory) -> tuple[SlotRecord | None, bool]:
    """Return the latest valid copy, if any, and whether both copies have the same sequence."""
    older, newer = sorted(_read_copy(directory, name) for name in _FILE_NAMES)
    return newer.record, older.sequence == newer.sequence


def save_record(directory: StateDirectory, record: SlotRecord) -> None:
    """Make one copy durable. The second write is best-effort, since the next boot repairs it."""
    older, newer = sorted(_read_copy(directory, name) for name in _FILE_NAMES)
    if newer.record and older.sequence != newer.sequence:
        # The only valid copy may be a killed process's unsynced write.
        directory.sync(newer.file_name)
    fields = {"format": FORMAT, "sequence": newer.sequence + 1, **_to_fields(record, _RECORD_KEYS)}
    line = json.dumps(fields, default=lambda slot: _to_fields(slot, _SLOT_KEYS)).encode()
    data = (b"%s\n%s\n" % (_compute_checksum(line), line)).ljust(_COPY_BYTES)
    directory.write(older.file_name, 0, data)
    directory.sync(older.file_name)
    with suppress(OSError):
        directory.write(newer.file_name, 0, data)
        directory.sync(newer.file_name)


def _read_copy(directory: StateDirectory, file_name: str) -> _RecordCopy:
    checksum, _, remainder = directory.read(file_name).partition(b"\n")
    line = remainder.partition(b"\n")[0]
    if checksum != _compute_checksum(line):
        return _RecordCopy(0, file_name, None)
    fields = json.loads(line)
    if fields["format"] != FORMAT:
        raise VerifierError(f"the state directory has format {fields['format']}; expected {FORMAT}")
    for key in ("active", "previous"):
        fields[key] = fields[key] and ModelSlot(**_to_attributes(fields[key], _SLOT_KEYS))
    record = SlotRecord(**_to_attributes(fields, _RECORD_KEYS))
    return _RecordCopy(fields["sequence"], file_name, record)


def _to_fields(value: object, key_table: dict[str, str]) -> dict[str, Any]:
    return {key: getattr(value, attribute) for key, attribute in key_table.items()}


def _to_attributes(fields: dict[str, Any], key_table: dict[str, str]) -> dict[str, Any]:
    return {attribute: fields[key] for key, attribute in key_table.items() if key in fields}


def _compute_checksum(line: bytes) -> bytes:
    return hashlib.sha256(line).hexdigest().encode()
