"""A FastAGI server: verifies a recording and a hypothesis, and sets channel variables."""

import hashlib
import os
import re
import socketserver
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from verifier import Hypothesis
from verifier.errors import AudioError, VerifierError
from verifier.verdict import Reason
from verifier_tools.formats.audio import read_audio
from verifier_tools.formats.hypotheses.nlsml import parse_mrcp_result
from verifier_tools.formats.lines import parse_number
from verifier_tools.pbx import hook
from verifier_tools.pbx.agi import AgiChannel
from verifier_tools.pbx.hook import DaemonClient, HookRequest, HookVerdict, TurnConfig, report_error

REPLY_TIMEOUT_SECONDS = 10
RECORDING_VARIABLE, RESULT_VARIABLE = "RECOG_WAVEFORM_URI", "RECOG_RESULT"
STATUS_VARIABLES = ("RECOGSTATUS", "RECOG_STATUS")  # of MRCPRecog and SynthAndRecog
LANGUAGE_VARIABLE = "VERIFIER_LANGUAGE"
# State that the hook keeps on the channel between turns.
TURN_VARIABLE, LEVEL_VARIABLE = "VERIFIER_LAST_TURN", "VERIFIER_CALLER_LEVEL"

# RFC 6787's Waveform-URI: <uri>;size=...;duration=...
_WAVEFORM_URI_PATTERN = re.compile(r"<([^>]*)>.*")


@dataclass(frozen=True)
class FastAgiConfig:
    directory: Path  # resolved
    default_turn: TurnConfig
    channel: int | None
    audio_format: str | None


class FastAgiServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = hook.MAX_CALLS

    def __init__(self, config: FastAgiConfig, daemon: DaemonClient, host: str, port: int) -> None:
        self.config, self.daemon = config, daemon
        self.call_semaphore = threading.BoundedSemaphore(hook.MAX_CALLS)
        self.address_family = hook.get_address_family(host)
        super().__init__((host, port), _AgiHandler)


class _AgiHandler(socketserver.StreamRequestHandler):
    server: FastAgiServer
    timeout = REPLY_TIMEOUT_SECONDS
    disable_nagle_algorithm = True

    def handle(self) -> None:
        try:
            if self.rfile.peek(1):  # type: ignore[attr-defined]  # a port probe sends nothing
                self._serve_request(AgiChannel(self.rfile, self.wfile))
        except (OSError, VerifierError) as error:
            report_error(f"request aborted: {error}")

    def _serve_request(self, agi: AgiChannel) -> None:
        # Reset first and set last, so that the dialplan never reads a stale or partial verdict.
        daemon = self.server.daemon
        initial = HookVerdict(hook.ERROR_REASON, is_shadow=daemon.is_shadow).to_dialplan_values()
        _set_verdict_variables(agi, initial)
        try:
            with hook.admit_call(self.server.call_semaphore):
                verdict = verify_turn(agi, self.server.config, daemon)
        except VerifierError as error:
            verdict = daemon.reject_with_error(error)
        if verdict.caller_level is not None:
            agi.set_variable(LEVEL_VARIABLE, f"{verdict.caller_level:.1f}")
        values = reversed(verdict.to_dialplan_values().items())
        _set_verdict_variables(agi, {name: v for name, v in values if v != initial[name]})


def _set_verdict_variables(agi: AgiChannel, values: dict[str, str]) -> None:
    for name, value in values.items():
        agi.set_variable(f"VERIFIER_{name.upper()}", value)


def verify_turn(agi: AgiChannel, config: FastAgiConfig, daemon: DaemonClient) -> HookVerdict:
    query = hook.parse_url_query(
        "?" + agi.header.get("request", "").partition("?")[2], *hook.TURN_SETTINGS, "start", "end"
    )
    recording, result = _read_recognition(agi)
    hypothesis = parse_mrcp_result(result)
    if not isinstance(hypothesis, Hypothesis):
        verdict = HookVerdict.from_key_presses(hypothesis.keys)
        return replace(verdict, is_shadow=daemon.probe_shadow_mode())
    if not hypothesis.text.strip():  # No input has no recording either.
        return HookVerdict(Reason.EMPTY_HYPOTHESIS, is_shadow=daemon.probe_shadow_mode())
    path = resolve_recording_path(config.directory, recording)
    start = parse_number(query.get("start", "0"), "URL parameter start")
    duration = parse_number(query["end"], "URL parameter end") - start if "end" in query else None
    samples = read_audio(path, start, duration, config.channel, audio_format=config.audio_format)
    # An MRCP server may return no waveform, and then the previous turn's URI stays on the channel.
    # A dialplan that passes the hypothesis itself may check one recording in several ways.
    variant = (result, query) if agi.arguments[1:] else (start, duration)
    turn_id = hashlib.sha256(repr((path, path.stat().st_mtime_ns, variant)).encode()).hexdigest()
    if agi.get_single_line_variable(TURN_VARIABLE) == turn_id:
        raise AudioError(f"recording {path} belongs to the previous turn")
    agi.set_variable(TURN_VARIABLE, turn_id)
    turn = _read_call_settings(agi, config.default_turn).apply_settings(query)
    return daemon.request_verdict(lambda: HookRequest(samples, hypothesis, turn))


def _read_recognition(agi: AgiChannel) -> tuple[str, str]:
    """Return the recording's name and the recognition result."""
    mrcp_recording = agi.get_single_line_variable(RECORDING_VARIABLE)
    recording, *text_parts = agi.arguments or [mrcp_recording]
    if not text_parts or recording == mrcp_recording != "":
        # A failed recognition sets only its status, and leaves the previous turn's variables.
        for name in STATUS_VARIABLES:
            if (status := agi.get_single_line_variable(name)) not in ("", "OK"):
                raise VerifierError(f"recognition failed: {name} is {status}")
    # Asterisk also splits arguments at commas inside the hypothesis.
    return recording, ",".join(text_parts) if text_parts else agi.get_variable(RESULT_VARIABLE)


def _read_call_settings(agi: AgiChannel, turn: TurnConfig) -> TurnConfig:
    level = agi.get_single_line_variable(LEVEL_VARIABLE)
    caller_id = agi.header.get("callerid", "")
    return replace(
        turn,
        language=agi.get_single_line_variable(LANGUAGE_VARIABLE) or turn.language,
        call_id=agi.header.get("uniqueid", ""),
        caller_id="" if caller_id == "unknown" else caller_id,
        caller_level=parse_number(level, LEVEL_VARIABLE) if level else None,
    )


def resolve_recording_path(directory: Path, name: str) -> Path:
    """Resolve a path or URI to a file inside `directory`. URIs are never fetched."""
    if match := _WAVEFORM_URI_PATTERN.fullmatch(name := name.strip()):
        name = match[1]
    if not name:
        raise AudioError(f"no recording specified in argument 1 or {RECORDING_VARIABLE}")
    try:
        if "://" in name:
            uri = urlsplit(name)
            name = unquote(uri.path)
            is_inside = Path(os.path.realpath(name)).is_relative_to(directory)
            if uri.scheme != "file" or (uri.netloc and not is_inside):  # a path on another host
                name = unquote(uri.path.rpartition("/")[2])
        path = Path(os.path.realpath(directory / name))
    except ValueError:
        raise AudioError("the recording name is not a valid path or URI") from None
    if not path.is_relative_to(directory):
        raise AudioError(f"recording {name} is outside {directory}")
    return path
