"""The gateway side of the update protocol, independent of the transport."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from firmware_bridge.update import admission, keys, messages
from firmware_bridge.update.messages import (
    Chunk,
    OutOfSequenceError,
    RequestType,
    UpdateCommand,
    UpdateOption,
    UpdateRejectedError,
    UpdateResponse,
    UpdateState,
    UpdateStatus,
)
from firmware_bridge.update.record import INITIAL_SLOT
from firmware_bridge.update.slots import SlotManager, TrialPeriod
from firmware_bridge.update.traffic import TrafficProfile
from firmware_bridge.update.transfer import INCOMING_FILE, Transfer
from verifier import Model
from verifier.errors import VerifierError
from verifier.selftest import run_selftest

log = logging.getLogger(__name__)

MAX_REASON_CHARACTERS = 400


class Updater:
    """One thread calls `handle_request`, `run_timers` and `on_model_change`; any, `get_status`."""

    def __init__(
        self,
        state_directory: Path | None,
        trusted_key_paths: Sequence[Path],
        initial_model: str | Path | None,
        get_grammar_words: Callable[[], Iterable[str]],
        on_model_change: Callable[[Model | None], None],
        fixed_language: str = "",
    ) -> None:
        """With a `fixed_language`, not even `--force` installs a model of another language."""
        if trusted_key_paths and state_directory is None:
            raise VerifierError("--trust needs --state, the directory that stores flashed models")
        if trusted_key_paths and not find_spec("cryptography"):
            raise VerifierError("--trust needs the package `cryptography`, which is not installed")
        self._trusted_keys = [keys.load_public_key(path) for path in trusted_key_paths]
        self._initial_model = initial_model
        self._get_grammar_words, self._on_model_change = get_grammar_words, on_model_change
        self._slots, self._fixed_language = None, fixed_language
        if state_directory:
            self._slots = SlotManager(state_directory, initial_model, fixed_language)
        self.traffic = TrafficProfile(self._slots.directory if self._slots else None)
        self._transfer: Transfer | None = None
        self._renew_challenge()
        self._publish_status()
        for message in filter(None, (self._status.get("damage"), self._status.get("reverted"))):
            log.warning("%s", message)

    def load_boot_model(self) -> Model | None:
        """Return the model to serve at start-up. Later changes go to `on_model_change`."""
        return self._slots.model if self._slots else Model.load(self._initial_model)

    @property
    def language(self) -> str:
        """Empty if it is unknown, for lack of a state directory or a model."""
        model = self._slots and self._slots.model
        return self._fixed_language or (model.language.name if model else "")

    def rank_request(self, request: bytes) -> int:
        """Return 2 for a chunk or command that is for this updater, 1 if it may be, or else 0."""
        if request[:1] != bytes([RequestType.WRITE]):
            return 2 * (messages.get_challenge(request) == self._challenge)
        if self._transfer is None:
            return 0
        return 1 + self._transfer.digest.startswith(request[1 : 1 + messages.TAG_BYTES])

    def handle_request(self, request: bytes, calls_active: bool) -> bytes:
        with self._report_changes():
            self._expire_trial()
            status = UpdateStatus.REJECTED
            try:
                body = self._dispatch_request(request)
                return UpdateResponse(UpdateStatus.OK, calls_active, body).pack()
            except OutOfSequenceError as error:
                status, message = UpdateStatus.OUT_OF_SEQUENCE, str(error)
            except VerifierError as error:
                message = str(error)
            except OSError as error:
                self._abort_transfer()
                message = f"the gateway cannot write: {error.strerror}"
            except Exception as error:
                # A malformed model can make a library raise anything; the daemon must survive.
                log.exception("an update request failed")
                message = f"internal error on the gateway: {error!r}"
            return UpdateResponse(status, calls_active, message.encode(errors="replace")).pack()

    def run_timers(self) -> None:
        with self._report_changes():
            self._expire_trial()
        self.traffic.save_changes()

    @property
    def is_revertible(self) -> bool:
        """Whether a model is on trial that was installed without `--force`."""
        return bool(self._slots and self._slots.trial and not self._slots.trial.is_forced)

    def revert_trial(self, model: Model | None, grammar_error: str) -> None:
        """End the trial of `model`, which is not served because it cannot compile a grammar."""
        if not (self._slots and self._slots.model is model):
            return
        if not (trial := self._slots.trial):
            self._on_model_change(model)  # already confirmed, so it is served regardless
            return
        with self._report_changes():
            reason = f"{trial.identity} cannot compile a loaded grammar; --force overrides"
            self._end_trial(self._slots, f"{reason}: {grammar_error}"[:MAX_REASON_CHARACTERS])

    def get_status(self) -> dict[str, Any]:
        return dict(self._status)

    def close(self) -> None:
        """Release the state directory. Nothing is saved: a shutdown equals a power loss."""
        if self._slots:
            self._slots.directory.close()

    @contextmanager
    def _report_changes(self) -> Iterator[None]:
        previous_model = self._slots and self._slots.model
        try:
            yield
        finally:
            self._publish_status()
            if self._slots and self._slots.model is not previous_model:
                del previous_model  # so that the switch can free it
                self._on_model_change(self._slots.model)

    def _expire_trial(self) -> None:
        if self._slots and (trial := self._slots.trial) and time.monotonic() >= trial.deadline:
            self._end_trial(self._slots, f"{trial.identity} was not confirmed by its deadline")

    def _end_trial(self, slots: SlotManager, reason: str) -> None:
        slots.end_trial(reason)
        log.warning("%s", reason)
        self._renew_challenge()

    def _dispatch_request(self, request: bytes) -> bytes:
        slots = self._slots
        if slots is None or not self._trusted_keys:
            raise UpdateRejectedError("the gateway trusts no key: updates need --state and --trust")
        if len(request) > messages.MAX_MESSAGE_BYTES:
            raise UpdateRejectedError(f"the request is too long: {len(request)} bytes")
        if not request or request[0] not in list(RequestType):
            raise UpdateRejectedError(f"unsupported request type '{request[:1].hex()}'")
        if request[0] == RequestType.WRITE:
            self._require_transfer().write(Chunk.unpack(request))
            return b""
        if request[0] != RequestType.STATE:
            self._execute_command(slots, UpdateCommand.unpack(request, self._trusted_keys))
        ranges = self._transfer.missing_ranges if self._transfer else []
        return UpdateState(self._challenge, slots.digest, slots.trial is not None, ranges).pack()

    def _execute_command(self, slots: SlotManager, command: UpdateCommand) -> None:
        if command.challenge != self._challenge:
            raise OutOfSequenceError("stale challenge: the command is replayed or misdirected")
        {
            RequestType.BEGIN: self._begin_transfer,
            RequestType.ACTIVATE: self._activate_model,
            RequestType.CONFIRM: _confirm_trial,
            RequestType.ROLLBACK: _roll_back,
        }[command.request_type](slots, command)
        self._renew_challenge()

    def _begin_transfer(self, slots: SlotManager, command: UpdateCommand) -> None:
        entries, section, signature = admission.parse_header(command, self._trusted_keys)
        if _is_installed(slots, command.digest):
            self._transfer = None
            return
        if trial := slots.trial:
            raise UpdateRejectedError(f"{trial.identity} is on trial: --confirm or --rollback")
        admission.check_version(signature.version, slots.record, command)
        cached_sections = [section, *(slots.model.sections.values() if slots.model else ())]
        self._transfer = None  # The constructor truncates the file, and may then fail.
        self._transfer = Transfer(slots.directory, entries, signature, cached_sections)

    def _activate_model(self, slots: SlotManager, command: UpdateCommand) -> None:
        if _is_installed(slots, command.digest):
            return
        transfer, seconds = self._require_transfer(), command.trial_seconds
        transfer.check_digest(command.digest)
        if not 0 < seconds <= messages.MAX_TRIAL_SECONDS:
            raise UpdateRejectedError(f"trial_seconds {seconds} is out of range")
        admission.check_version(transfer.signature.version, slots.record, command)
        model = Model(_reuse_sections(transfer.finish(), slots.model))
        slots.validate_language(model)
        is_forced = UpdateOption.FORCE in command.options
        if slots.model and not is_forced:
            admission.check_coverage(model, slots.model, self._get_grammar_words())
        run_selftest(model)
        if slots.model and not is_forced:
            admission.check_traffic(model, slots.model, self.traffic.list_kinds())
        is_keyless = not (command.is_authenticated or transfer.signature.trial_only)
        requires_key = not is_keyless or UpdateOption.HOLD in command.options
        trial = TrialPeriod(model.identity, time.monotonic() + seconds, requires_key, is_forced)
        slots.begin_trial(model, trial, transfer.signature.version, may_retry=is_keyless)
        self._transfer = None
        log.info("%s is on trial for %d s", model.identity, seconds)

    def _require_transfer(self) -> Transfer:
        if self._transfer is None:
            raise OutOfSequenceError("no transfer is open")
        return self._transfer

    def _abort_transfer(self) -> None:
        """Delete the partial file, since a full disk also affects the gateway's other programs."""
        self._transfer = None
        if self._slots and not self._slots.trial:
            with suppress(OSError):
                self._slots.directory.remove(INCOMING_FILE)

    def _renew_challenge(self) -> None:
        self._challenge = os.urandom(messages.CHALLENGE_BYTES)

    def _publish_status(self) -> None:
        """Replace the status atomically, so that other threads never read a partial change."""
        fingerprints = [keys.compute_fingerprint(key) for key in self._trusted_keys]
        status: dict[str, Any] = {"trusted_keys": fingerprints}
        if slots := self._slots:
            record, trial = slots.record, slots.trial
            status |= {
                "slot": record.active.name if record.active and slots.confirmed_identity else None,
                "confirmed": slots.confirmed_identity,
                "previous": record.previous and (record.previous.identity or INITIAL_SLOT.name),
                "trial": trial and trial.identity,
                "trial_seconds_left": trial and max(0, round(trial.deadline - time.monotonic())),
                "bytes_awaited": self._transfer and self._transfer.missing_bytes,
                "reverted": record.revert_reason or None,
                "damage": record.corruption or None,
            }
        self._status = status


def _reuse_sections(sections: dict[str, bytes], active: Model | None) -> dict[str, bytes]:
    """Replace each unchanged section by the active model's object, so that it is held once."""
    for name, data in (active.sections if active else {}).items():
        if sections.get(name) == data:
            sections[name] = data
    return sections


def _confirm_trial(slots: SlotManager, command: UpdateCommand) -> None:
    if (trial := slots.trial) is None:
        reason = slots.record.revert_reason
        raise UpdateRejectedError("no model is on trial" + (reason and f": {reason}"))
    if trial.requires_key and not command.is_authenticated:
        raise UpdateRejectedError(f"{trial.identity} is on trial, and confirming it needs --key")
    _check_active_digest(slots, command.digest)
    slots.confirm_trial()
    log.info("%s is confirmed", trial.identity)


def _roll_back(slots: SlotManager, command: UpdateCommand) -> None:
    # Ending a keyless trial without the key has the same effect as its deadline.
    if not command.is_authenticated and (slots.trial is None or slots.trial.requires_key):
        raise UpdateRejectedError("a rollback needs --key")
    _check_active_digest(slots, command.digest)
    if slots.trial:
        reason = f"{slots.trial.identity} was rolled back on trial"
        slots.end_trial(reason, rejected=command.is_authenticated)
    else:
        slots.roll_back()
    log.info("rolled back")


def _check_active_digest(slots: SlotManager, digest: bytes) -> None:
    if digest != slots.digest:
        raise UpdateRejectedError(
            f"command digest {digest.hex()[:8]} is not the active model's, {slots.digest.hex()[:8]}"
        )


def _is_installed(slots: SlotManager, digest: bytes) -> bool:
    """Return whether flashing `digest` is a no-op. Filling or repairing a slot is not."""
    has_valid_slot = slots.record.active != INITIAL_SLOT and not slots.record.corruption
    return digest == slots.digest and (slots.trial is not None or has_valid_slot)
