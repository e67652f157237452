"""A/B model slots and the trial period.

Invariants:
- The record's active slot holds a confirmed model, and its file is never written.
- A model on trial is active only in memory, so any restart ends the trial.
- A slot's file is durable before the record refers to it.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from firmware_bridge.update import record as record_file
from firmware_bridge.update.messages import NO_DIGEST, UpdateRejectedError
from firmware_bridge.update.record import INITIAL_SLOT, ModelSlot, SlotRecord
from firmware_bridge.update.signature import compute_model_digest, verify_sections
from firmware_bridge.update.state_directory import StateDirectory
from firmware_bridge.update.transfer import INCOMING_FILE
from verifier import Model
from verifier.errors import ModelError, VerifierError
from verifier.model import create_acoustic_model
from verifier.selftest import run_selftest
from verifier.storage import container
from verifier.text.language_tags import get_primary_subtag

_SLOT_A, _SLOT_B = ModelSlot("a"), ModelSlot("b")


class TrialPeriod(NamedTuple):
    identity: str
    deadline: float  # On the time.monotonic() clock.
    requires_key: bool
    is_forced: bool


class SlotManager:
    """Owns the installed model: the one on trial, or else the confirmed one."""

    def __init__(self, path: Path, initial_model: str | Path | None, fixed_language: str) -> None:
        self.directory = StateDirectory(path)
        self._initial_model, self._fixed_language = initial_model, fixed_language
        self.trial: TrialPeriod | None = None
        # The confirmed model during a trial. Unparsed, it takes a fifth of the memory.
        self._standby_sections: dict[str, bytes] | None = None
        record, copies_agree = record_file.load_record(self.directory)
        self.record = record or self._reconstruct_record()
        if identity := self.record.trial_identity:
            self._record_revert(f"the gateway restarted while {identity} was on trial")
        elif not copies_agree:
            self._try_save(self.record)
        self._set_model(self._load_boot_model())
        self.confirmed_identity = self.model.identity if self.model else None

    def validate_language(self, model: Model) -> None:
        if self._fixed_language not in ("", get_primary_subtag(name := model.language.name)):
            raise ModelError(
                f"{model.identity} has language '{name}', "
                f"and cannot replace the model for '{self._fixed_language}'"
            )

    def begin_trial(self, model: Model, trial: TrialPeriod, version: int, may_retry: bool) -> None:
        record = replace(self.record, trial_identity=model.identity, revert_reason="")
        max_version = max(version, record.max_version)
        self._save(replace(record, max_version=max_version, may_retry=may_retry))
        self._standby_sections = self.model.sections if self.model else None
        self.trial = trial
        self._set_model(model)

    def end_trial(self, reason: str, *, rejected: bool = False) -> None:
        """Revert. A write error is harmless: the record already refers to the confirmed model."""
        self._set_model(Model(self._standby_sections) if self._standby_sections else None)
        self.trial = self._standby_sections = None
        if rejected:
            self.record = replace(self.record, may_retry=False)
        self._record_revert(reason)

    def confirm_trial(self) -> None:
        """Move the model on trial into the inactive slot, and make that slot active."""
        assert self.model is not None
        active = self.record.active
        name = _SLOT_B.name if active and active.name == _SLOT_A.name else _SLOT_A.name
        target = ModelSlot(name, self.digest.hex(), self.model.identity, self.model.language.name)
        # After a partly failed confirmation, the file has already been renamed.
        source = INCOMING_FILE if self.directory.has_file(INCOMING_FILE) else target.file_name
        self._read_sections(source, target.digest)
        if self.record.previous and self.record.previous.name == target.name:
            self._save(replace(self.record, previous=None))
        self.directory.rename(source, target.file_name)
        self.directory.sync(target.file_name)
        previous = active if self.confirmed_identity else None
        self._save(SlotRecord(target, previous, self.record.max_version))
        self.confirmed_identity = target.identity
        self.trial = self._standby_sections = None

    def roll_back(self) -> None:
        """Activate the previous model. The replaced model never serves as a fallback."""
        slot = self.record.previous
        if slot is None:
            raise UpdateRejectedError("the gateway has no previous model to roll back to")
        try:
            model = self._load_slot(slot)
            run_selftest(model)
        except VerifierError as error:
            raise UpdateRejectedError(f"cannot roll back to slot {slot.name}: {error}") from None
        self._save(SlotRecord(slot, None, self.record.max_version))
        self._set_model(model)
        self.confirmed_identity = model.identity

    def _set_model(self, model: Model | None) -> None:
        self.model = model
        self.digest = compute_model_digest(model.sections) if model else NO_DIGEST

    def _load_boot_model(self) -> Model | None:
        """Load the active slot or the fallback. Errors may be transient, so none is saved."""
        active, previous = self.record.active, self.record.previous
        if active is None:
            return None
        try:
            model = self._load_slot(active)
        except ModelError as error:
            if active == INITIAL_SLOT:
                raise
            message = f"slot {active.name} ({active.identity}) is corrupt: {error}"
            fallback, outcome = self._load_fallback(active.language)
            self.record = replace(self.record, corruption=f"{message}; {outcome}")
            return fallback
        if previous and previous != INITIAL_SLOT:
            try:
                self._read_sections(previous.file_name, previous.digest)
            except ModelError as error:
                message = f"the fallback in slot {previous.name} is corrupt: {error}"
                self.record = replace(self.record, corruption=message)
        return model

    def _load_fallback(self, language: str) -> tuple[Model | None, str]:
        """Activate the previous slot if it is usable. Return its model and a status message."""
        slot = self.record.previous
        if slot is None or slot == INITIAL_SLOT:
            return None, "the other slot holds no fallback"
        if slot.language != language:
            return None, f"slot {slot.name} has language '{slot.language}', so it needs --rollback"
        try:
            model = self._load_slot(slot)
        except ModelError as error:
            return None, f"slot {slot.name} is also corrupt: {error}"
        self.record = replace(self.record, active=slot, previous=None)
        return model, f"fell back to slot {slot.name}"

    def _reconstruct_record(self) -> SlotRecord:
        """Without a record, either slot may hold a rolled-back model, so neither is activated."""
        names = [s.file_name for s in (_SLOT_A, _SLOT_B) if self.directory.has_file(s.file_name)]
        if not names:
            return SlotRecord()
        version = 0
        for name in names:
            with suppress(ModelError):
                sections = container.unpack_sections(self.directory.read(name))
                version = max(version, verify_sections(sections).version)
        return SlotRecord(None, max_version=version, corruption="both slot records are corrupt")

    def _load_slot(self, slot: ModelSlot) -> Model:
        if slot == INITIAL_SLOT:
            return Model.load(self._initial_model)
        model = Model(self._read_sections(slot.file_name, slot.digest))
        self.validate_language(model)
        if model.can_verify:
            create_acoustic_model(model)  # Fail at boot, where the fallback can still be used.
        return model

    def _read_sections(self, file_name: str, expected_digest: str) -> dict[str, bytes]:
        sections = container.unpack_sections(self.directory.read(file_name))
        if (digest := compute_model_digest(sections).hex()) != expected_digest:
            raise ModelError(f"{file_name} has digest {digest[:8]}; expected {expected_digest[:8]}")
        return sections

    def _record_revert(self, reason: str) -> None:
        self._try_save(replace(self.record, trial_identity="", revert_reason=reason))

    def _save(self, record: SlotRecord) -> None:
        record_file.save_record(self.directory, record)
        self.record = record

    def _try_save(self, record: SlotRecord) -> None:
        self.record = record
        with suppress(OSError):
            record_file.save_record(self.directory, record)
