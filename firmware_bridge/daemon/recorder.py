"""`--record`: writes checked audio and a manifest to a private, size-limited directory."""

import hmac
import io
import json
import logging
import os
import secrets
import time
import wave
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from firmware_bridge.daemon.checks import Check
from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.daemon.worker import WorkerThread
from firmware_bridge.protocol.encodings import to_pcm16
from firmware_bridge.protocol.messages import compute_grammar_id
from verifier import Verdict, VerifierError
from verifier.grammar.builtin import is_builtin
from verifier.storage.atomic import write_atomically
from verifier.units import SAMPLE_RATE

log = logging.getLogger(__name__)

MAX_QUEUED_RECORDINGS = 32
KEY_FILE, KEY_BYTES, SPEAKER_BYTES = "caller-id.key", 32, 8


class Recorder:
    """Stops at the size limit and deletes nothing. Disk errors and delays affect no verdict."""

    def __init__(self, config: DaemonConfig) -> None:
        directory = config.record_directory
        assert directory
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if directory.stat().st_mode & 0o077:
            raise VerifierError(f"--record {directory} is open to other users: `chmod 700` it")
        self._directory, self._limit_bytes = directory, config.record_limit_bytes
        self._unrecorded_contexts = {name.casefold() for name in config.unrecorded_contexts}
        self._key = _load_key(config.state_directory)
        self._used_bytes = sum(entry.stat().st_size for entry in os.scandir(directory))
        self._submitted_count = self._recorded_count = 0
        self._error: str | None = None
        self._worker = WorkerThread("recorder")

    def submit(self, check: Check, verdict: Verdict) -> None:
        if check.request.context.strip().casefold() in self._unrecorded_contexts:
            return
        self._submitted_count += 1
        has_capacity = self._used_bytes < self._limit_bytes
        if has_capacity and self._worker.queue_length < MAX_QUEUED_RECORDINGS:
            self._worker.submit(partial(self._write, check, verdict))

    def get_status(self) -> dict[str, Any]:
        return {
            "utterances": self._recorded_count,
            "not_recorded": self._submitted_count - self._recorded_count,
            "bytes": self._used_bytes,
            "limit_bytes": self._limit_bytes,
            "trouble": self._error,
        }

    def close(self) -> None:
        self._worker.close()

    def _write(self, check: Check, verdict: Verdict) -> None:
        name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(6)}"
        request, files = check.request, {f"{name}.wav": _encode_wav(check.samples)}
        grammar = request.grammar if is_builtin(request.grammar) else None
        if check.grammar_source and not grammar:
            # Named by content, so that a row keeps its grammar after a reload.
            grammar = f"grammar-{compute_grammar_id(check.grammar_source).removeprefix('#')}.txt"
            if not (self._directory / grammar).exists():
                files[grammar] = check.grammar_source
        row = {
            "id": name,
            "audio_filepath": f"{name}.wav",
            "duration": len(check.samples) / SAMPLE_RATE,
            "context": request.context or None,
            "language": check.language or None,
            "call_id": request.call_id or None,
            "speaker": self._hash_caller_id(request.caller_id) if request.caller_id else None,
            "caller_level": check.caller_level,
            "grammar": grammar,
            "grammar_name": request.grammar or None,
            "hypothesis": check.hypothesis.to_dict(),
            "verdict": verdict.to_dict(),
        }
        line = json.dumps({key: value for key, value in row.items() if value is not None}) + "\n"
        byte_count = sum(map(len, files.values())) + len(line)
        if self._used_bytes + byte_count > self._limit_bytes:
            self._report_error(f"the size limit of {self._limit_bytes} bytes is reached")
            return
        try:
            for file_name, data in files.items():
                write_atomically(self._directory / file_name, data, is_private=True)
            _append_bytes(self._directory / "manifest.jsonl", line.encode())
        except OSError as error:
            for file_name in files:
                (self._directory / file_name).unlink(missing_ok=True)
            self._report_error(f"cannot write: {error.strerror}")
            return
        self._used_bytes += byte_count
        self._recorded_count += 1
        self._error = None

    def _hash_caller_id(self, caller_id: str) -> str:
        return hmac.digest(self._key, caller_id.encode(), "sha256")[:SPEAKER_BYTES].hex()

    def _report_error(self, message: str) -> None:
        if message != self._error:
            log.warning("not recording to %s: %s", self._directory, message)
        self._error = message


def _load_key(state_directory: Path | None) -> bytes:
    """The key is kept apart from the recordings, since telephone numbers are easily enumerated."""
    key = secrets.token_bytes(KEY_BYTES)
    if state_directory is None:
        return key
    path = state_directory / KEY_FILE
    try:
        if not path.exists() or path.stat().st_size != KEY_BYTES:
            write_atomically(path, key, is_private=True)
        return path.read_bytes()
    except OSError as error:
        log.warning("`speaker` will change at the next restart: %s", error)
        return key


def _encode_wav(audio: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, len(audio), "NONE", ""))
        file.writeframes(to_pcm16(audio).tobytes())
    return buffer.getvalue()


def _append_bytes(path: Path, data: bytes) -> None:
    """Append all of `data` or none, so that a full disk leaves no partial manifest row."""
    with open(path, "ab", buffering=0, opener=partial(os.open, mode=0o600)) as file:
        original_size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(original_size)
            raise
