"""Flash, confirm or roll back one gateway.

Each job reads the gateway's state and performs only the remaining steps, so it is safe to retry.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

from firmware_bridge.client import Unreachable
from firmware_bridge.update import signature
from firmware_bridge.update.keys import SigningKey
from firmware_bridge.update.messages import (
    TAG_BYTES,
    Chunk,
    RequestType,
    UpdateCommand,
    UpdateOption,
    UpdateRejectedError,
    UpdateResponse,
    UpdateState,
    pack_state_request,
)
from verifier import Model
from verifier.errors import LanguageError, ModelError, VerifierError
from verifier.storage import container
from verifier.text.language_tags import find_language_index
from verifier.units import Seconds
from verifier_tools.deployment.pacing import INITIAL_TIMEOUT, Pacer, increase_timeout

DEFAULT_TRIAL_SECONDS = 600
DEFAULT_RETRY_TIMEOUT: Seconds = 60
RETRY_PAUSE: Seconds = 0.1
STATE_TIMEOUT: Seconds = 5
# The daemon compiles its grammars for a new model before serving it.
SWITCH_TIMEOUT: Seconds = 120
SWITCH_POLL_INTERVAL: Seconds = 0.02
# Limits the retries of a model that crashes the gateway.
MAX_ACTIVATIONS = 3

Status = dict[str, Any]
ProgressCallback = Callable[[int, int], None]  # bytes sent, bytes to send


class UpdateChannel(Protocol):
    """Raises Unreachable for a lost message, and reconnects on next use."""

    def send_update(self, request: bytes, timeout: float) -> bytes: ...

    def get_status(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class UpdatePackage:
    """A signed model file and its update options, reusable across gateways."""

    identity: str
    language: str
    digest: bytes
    data: bytes
    header: bytes
    options: UpdateOption
    trial_seconds: int

    @classmethod
    def from_model(
        cls,
        model: Model,
        key: SigningKey | None,
        options: UpdateOption = UpdateOption.NONE,
        trial_seconds: int = DEFAULT_TRIAL_SECONDS,
    ) -> Self:
        sections: Mapping[str, bytes] = model.sections
        if key:
            try:
                # Re-signing must preserve the version, or it would bypass the downgrade check.
                version = signature.verify_sections(sections).version
            except ModelError:
                # A new signature can appear older only through another signer's clock skew.
                version, options = None, options | UpdateOption.ALLOW_OLDER
            # An eavesdropper cannot confirm a trial-only signature on another gateway.
            sections = signature.sign_sections(sections, key, trial_only=True, version=version)
        elif signature.verify_sections(sections).trial_only and UpdateOption.HOLD not in options:
            raise ModelError("the model is signed for trials only: pass --trial, or --key")
        entries = container.build_entries(sections)
        digest, data = container.compute_digest(entries), container.pack_sections(sections)
        header = container.pack_table(entries) + sections[container.SIGNATURE_SECTION]
        return cls(
            model.identity, model.language.name, digest, data, header, options, trial_seconds
        )


class GatewayUpdater:
    """Runs one job on one gateway. A job returns a status message or raises VerifierError."""

    _channel: UpdateChannel
    _state: UpdateState  # From the latest response.

    def __init__(
        self,
        connect: Callable[[], AbstractContextManager[UpdateChannel]],
        key: SigningKey | None,
        retry_timeout: Seconds = DEFAULT_RETRY_TIMEOUT,
        on_progress: ProgressCallback = lambda sent, total: None,
    ) -> None:
        self._connect, self._key = connect, key
        self._retry_timeout, self._on_progress = retry_timeout, on_progress
        self._pacer = Pacer()
        self._command_timeout = INITIAL_TIMEOUT
        self._retry_deadline: float | None = None
        self._initial_state: UpdateState | None = None
        self._language = ""  # Empty on a gateway with one model.
        self._activation_count = 0
        self._total_bytes = self._max_offset = 0
        self.bytes_sent = 0

    def flash_package(self, package: UpdatePackage) -> str:
        job = partial(self._flash_package, package)
        return self._run_with_retries(job, partial(_select_flash_language, package.language))

    def confirm_trial(self, language: str = "") -> str:
        return self._run_with_retries(self._confirm_trial, partial(_select_language, language))

    def roll_back(self, language: str = "") -> str:
        return self._run_with_retries(self._roll_back, partial(_select_language, language))

    def _run_with_retries(
        self, job: Callable[[], str], select_language: Callable[[Status], str]
    ) -> str:
        while True:
            try:
                with self._connect() as self._channel:
                    if self._initial_state is None:
                        self._language = select_language(self._channel.get_status())
                    self._send_request(pack_state_request(self._language), STATE_TIMEOUT)
                    if self._initial_state is None:
                        self._initial_state = self._state
                        self._extend_deadline()
                    return job()
            except UpdateRejectedError:
                raise
            except VerifierError as error:
                if self._retry_deadline is None:
                    raise  # The gateway never responded, so the address is probably incorrect.
                if not self._wait_for_retry():
                    message = f"{error}; timed out: no progress for {self._retry_timeout:g} s"
                    raise VerifierError(message) from None

    def _wait_for_retry(self) -> bool:
        time.sleep(RETRY_PAUSE)
        return self._retry_deadline is not None and time.monotonic() < self._retry_deadline

    def _flash_package(self, package: UpdatePackage) -> str:
        identity = package.identity
        fields = package.digest, package.options, package.trial_seconds
        self._send_command(RequestType.BEGIN, *fields, package.header)
        self._send_chunks(package)
        if not self._state.on_trial:
            self._activation_count += self._state.digest != package.digest
            if self._activation_count > MAX_ACTIVATIONS:
                raise UpdateRejectedError(f"the gateway reverted the model {MAX_ACTIVATIONS} times")
            self._send_command(RequestType.ACTIVATE, *fields)
            self._extend_deadline()
        if (digest := self._state.digest) != package.digest:
            raise UpdateRejectedError(f"active digest {digest.hex()[:8]} is not {identity}")
        _wait_until_serving(self._fetch_status, identity)
        if self._state.on_trial and UpdateOption.HOLD in package.options:
            seconds = self._fetch_status()["update"]["trial_seconds_left"]
            return f"{identity} is on trial; confirm within {seconds} s or it reverts"
        if self._state.on_trial:
            self._send_command(RequestType.CONFIRM, *fields)
        return f"{identity} is live and confirmed ({self.bytes_sent:,} bytes sent)"

    def _send_chunks(self, package: UpdatePackage) -> None:
        missing_ranges, channel, pacer = self._state.missing_ranges, self._channel, self._pacer
        remaining = sum(end - start for start, end in missing_ranges)
        self._total_bytes = max(self._total_bytes, remaining)
        for offset, end in missing_ranges:
            while offset < end:
                self._on_progress(self._total_bytes - remaining, self._total_bytes)
                data = package.data[offset : min(end, offset + pacer.chunk_bytes)]
                request = Chunk(package.digest[:TAG_BYTES], offset, data).pack()
                sent_at = time.monotonic()
                try:
                    response = UpdateResponse.unpack(channel.send_update(request, pacer.timeout))
                except Unreachable:
                    pacer.record_loss()
                    if self._wait_for_retry():
                        continue
                    raise
                pacer.record_delivery(time.monotonic() - sent_at, response.calls_active)
                offset += len(data)
                remaining -= len(data)
                self.bytes_sent += len(data)
                if offset > self._max_offset:
                    self._max_offset = offset
                    self._extend_deadline()
                time.sleep(pacer.pause)
        self._on_progress(self._total_bytes, self._total_bytes)

    def _confirm_trial(self) -> str:
        initial, state = self._initial_state or self._state, self._state
        # After a lost response, the gateway has already confirmed the model.
        if not (initial.on_trial and not state.on_trial and state.digest == initial.digest):
            self._send_command(RequestType.CONFIRM, initial.digest)
        return f"{self._fetch_status()['update']['confirmed']} is confirmed"

    def _roll_back(self) -> str:
        initial, state = self._initial_state or self._state, self._state
        # Using the initial digest keeps a retry from rolling back twice.
        if (state.digest, state.on_trial) == (initial.digest, initial.on_trial):
            self._send_command(RequestType.ROLLBACK, initial.digest)
        identity = self._fetch_status()["update"]["confirmed"]
        if identity is None:
            raise UpdateRejectedError("the trial ended, and the gateway has no confirmed model")
        _wait_until_serving(self._fetch_status, identity)
        return f"rolled back to {identity}"

    def _send_command(self, request_type: RequestType, *fields: Any) -> None:
        """Send an UpdateCommand with the current challenge; `fields` start at its digest."""
        command = UpdateCommand(request_type, self._state.challenge, *fields)
        timeout = self._command_timeout
        # The increase persists only after a timeout: a slow gateway's self-test may need it.
        self._command_timeout = increase_timeout(timeout)
        self._send_request(command.pack(self._key), timeout)
        self._command_timeout = timeout

    def _send_request(self, request: bytes, timeout: Seconds) -> None:
        response = UpdateResponse.unpack(self._channel.send_update(request, timeout))
        if response.calls_active:
            self._pacer.yield_to_calls()
        self._state = UpdateState.unpack(response.body)

    def _fetch_status(self) -> Status:
        status = self._channel.get_status()
        if self._language and self._language not in status.get("languages", ()):
            raise UpdateRejectedError(f"the gateway no longer has language '{self._language}'")
        return status["languages"][self._language] if self._language else status

    def _extend_deadline(self) -> None:
        self._retry_deadline = time.monotonic() + self._retry_timeout


def _select_flash_language(language: str, status: Status) -> str:
    """A gateway with one model compares the languages itself, so that `--force` can apply."""
    return _select_language(language, status) if len(status.get("languages", ())) > 1 else ""


def _select_language(language: str, status: Status) -> str:
    """Return a key of the status's `languages`, or "" if there is only one.

    Without `language`, select the model that is on trial.
    """
    models = status.get("languages", {})
    names = list(models)
    if language and not names:
        raise UpdateRejectedError("the gateway's software has one model: omit --language")
    if language:
        try:
            selected = [names[find_language_index(language, names, "update")]]
        except LanguageError as error:
            raise UpdateRejectedError(
                f"{error}; `verifier serve --model` adds a language"
            ) from None
    else:
        selected = [name for name in names if models[name]["update"].get("trial")]
    if len(names) > 1 and len(selected) != 1:
        raise UpdateRejectedError(f"the gateway has languages {', '.join(names)}: pass --language")
    return selected[0] if len(names) > 1 else ""


def _wait_until_serving(fetch_status: Callable[[], Status], identity: str) -> None:
    """Block until the gateway serves calls with `identity`; until then a trial proves nothing."""
    deadline = time.monotonic() + SWITCH_TIMEOUT
    while (status := fetch_status())["model"] != identity:
        if identity not in (status["update"]["trial"], status["update"]["confirmed"]):
            raise UpdateRejectedError(status["update"]["reverted"] or f"{identity} was replaced")
        if time.monotonic() >= deadline:
            raise UpdateRejectedError(f"{identity} is not serving after {SWITCH_TIMEOUT} s")
        time.sleep(SWITCH_POLL_INTERVAL)
