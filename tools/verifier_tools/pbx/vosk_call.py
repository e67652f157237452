"""The state of one call through the Vosk proxy, without I/O: buffers audio and rewrites replies."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from verifier import Grammar
from verifier.errors import AudioError, HypothesisError, VerifierError
from verifier.units import MAX_SECONDS, SAMPLE_RATE
from verifier.verdict import Decision
from verifier_tools.formats.audio import SUPPORTED_SAMPLE_RATES, resample_pcm
from verifier_tools.formats.hypotheses import results
from verifier_tools.formats.hypotheses.json_formats import parse_json_object
from verifier_tools.pbx import hook
from verifier_tools.pbx.hook import DaemonClient, HookRequest, HookVerdict, TurnConfig
from verifier_tools.pbx.vosk_upstream import UNKNOWN_WORD, is_partial_result, parse_reply

SAMPLE_BYTES = 2
EMPTY_PARTIAL = '{"partial" : ""}'
# Each repair of phrase_list costs one compilation. Past this count, the whole list is ignored.
MAX_PHRASE_REPAIRS = 8


@dataclass(frozen=True)
class VoskProxyConfig:
    upstream: str
    default_turn: TurnConfig
    sample_rate: int
    reject_word: str
    confirm_word: str
    forward_partials: bool


class VoskCall:
    def __init__(self, config: VoskProxyConfig, daemon: DaemonClient, url: str) -> None:
        self._config, self._daemon, self._url = config, daemon, url
        self._forward_partials = config.forward_partials or daemon.probe_shadow_mode()
        self._caller_level: float | None = None
        # The server applies a config only when it creates its recogniser: on the first audio
        # message, and on the first after a config with `model`.
        self._next_sample_rate = config.sample_rate
        self._next_phrases: Any = None
        self._start_recogniser()

    def _start_recogniser(self) -> None:
        self._sample_rate, self._phrases = self._next_sample_rate, self._next_phrases
        self._is_restart_pending, self._repair_count = False, 0
        self._buffer = bytearray()  # the last MAX_SECONDS of audio
        self._end_offset = self._last_result_offset = 0  # bytes since the recogniser was created

    def apply_config(self, message: str) -> None:
        try:
            config = json.loads(message)["config"]
            rate = round(float(config.get("sample_rate", self._next_sample_rate)))
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
            raise VerifierError("the PBX sent a malformed config message") from None
        if rate not in (rates := SUPPORTED_SAMPLE_RATES):
            raise VerifierError(f"sample_rate must be {rates[0]} to {rates[-1]} Hz, not {rate}")
        self._next_sample_rate = rate
        self._next_phrases = config.get("phrase_list", self._next_phrases)
        self._is_restart_pending |= "model" in config or not self._end_offset

    def append_audio(self, chunk: bytes) -> None:
        if self._is_restart_pending:
            self._start_recogniser()
        # The server decodes each chunk separately, and drops a trailing odd byte.
        byte_count = len(chunk) - len(chunk) % SAMPLE_BYTES
        self._end_offset += byte_count
        self._buffer += chunk[:byte_count]
        del self._buffer[: -MAX_SECONDS * self._sample_rate * SAMPLE_BYTES]

    def process_reply(self, reply: str | bytes) -> str:
        """Return the message to send to the PBX for the server's `reply`."""
        fields = parse_reply(reply)
        text = reply if isinstance(reply, str) else json.dumps(fields)
        if is_partial_result(fields):
            # With SpeechBackground's `p` option, a timeout returns the last partial as the result.
            return text if self._forward_partials else EMPTY_PARTIAL
        if _is_empty_result(fields):
            if fields.keys() & {"text", "alternatives"}:
                self._last_result_offset = self._end_offset
            return text
        start_offset, self._last_result_offset = self._last_result_offset, self._end_offset
        verdict = self._daemon.request_verdict(
            lambda: self._build_request(fields, start_offset), self._remove_invalid_phrases
        )
        self._caller_level = verdict.caller_level or self._caller_level
        # FreeSWITCH drops any message that contains "", so no added field may.
        details = {
            name: value
            for name, value in verdict.to_dict().items()
            if value not in (None, []) and '""' not in json.dumps(value)
        }
        return json.dumps(self._apply_verdict(fields, verdict) | {"verifier": details})

    def _build_request(self, fields: dict[str, Any], start_offset: int) -> HookRequest:
        result, rate = results.merge_results(parse_json_object(fields)), self._sample_rate
        buffer_offset = self._end_offset - len(self._buffer)
        if result.start is not None:
            # The decoder lags its input, so an utterance can start before the previous result.
            start_time = min(max(0, result.start), self._end_offset / (rate * SAMPLE_BYTES))
            speech_offset = round(start_time * rate) * SAMPLE_BYTES
            if speech_offset < start_offset:
                margin_bytes = round(results.MARGIN_SECONDS * rate) * SAMPLE_BYTES
                start_offset = max(0, speech_offset - margin_bytes)
            start_offset = max(start_offset, min(buffer_offset, speech_offset))
        if start_offset < buffer_offset:
            raise AudioError(f"the utterance exceeds the limit of {MAX_SECONDS} s")
        audio_bytes = self._buffer[start_offset - buffer_offset :]
        samples = resample_pcm(np.frombuffer(audio_bytes, "<i2"), rate)
        hypothesis = results.shift_times(result.hypothesis, -start_offset / (rate * SAMPLE_BYTES))
        result = results.DecoderResult(hypothesis, time_base=result.time_base)
        hypothesis = results.rebase_times(result, len(samples) / SAMPLE_RATE)
        return HookRequest(samples, hypothesis, self._resolve_turn())

    def _resolve_turn(self) -> TurnConfig:
        turn = replace(self._config.default_turn, caller_level=self._caller_level)
        if self._phrases:
            if not isinstance(self._phrases, list):
                raise HypothesisError("phrase_list must be a JSON array")
            if phrases := [phrase for phrase in self._phrases if phrase != UNKNOWN_WORD]:
                turn = replace(turn, grammar=Grammar.from_entries(phrases))
        return turn.apply_settings(hook.parse_url_query(self._url, *hook.TURN_SETTINGS))

    def _remove_invalid_phrases(self, error_message: str) -> bool:
        """Remove the phrases with the word that the daemon quotes, or else the whole list."""
        if not self._phrases:
            return False
        hook.logger.warning("phrase_list reduced: the gateway cannot compile all of it")
        valid_phrases = [
            phrase
            for phrase in self._phrases
            if not any(f"'{word}'" in error_message for word in phrase.lower().split())
        ]
        self._repair_count += 1
        is_repaired = valid_phrases != self._phrases and self._repair_count <= MAX_PHRASE_REPAIRS
        self._phrases = valid_phrases if is_repaired else None
        return True

    def _apply_verdict(self, fields: dict[str, Any], verdict: HookVerdict) -> dict[str, Any]:
        if verdict.is_shadow or verdict.decision is Decision.ACCEPT:
            return fields
        text = self._config.reject_word
        if verdict.decision is Decision.CONFIRM:
            hypothesis = results.merge_results(parse_json_object(fields)).hypothesis
            text = f"{self._config.confirm_word} {hypothesis.text}"
        if "alternatives" in fields:
            return {"alternatives": [{"text": text, "confidence": 0.0}]}
        return {"text": text}


def _is_empty_result(fields: dict[str, Any]) -> bool:
    """Detect a final result without words, which the server sends after silence."""
    alternatives = fields.get("alternatives", [])
    return isinstance(alternatives, list) and all(
        isinstance(entry, dict) and not (entry.get("text") or entry.get("partial"))
        for entry in (fields, *alternatives)
    )
