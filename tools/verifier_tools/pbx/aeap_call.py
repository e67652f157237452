"""The state of one call over Asterisk's External Application Protocol (AEAP), without I/O.

No message marks a turn. Audio flows only during SpeechBackground, and the dialplan's requests only
outside it, so a request ends the turn and the next audio starts one.
"""

import json
import uuid
from dataclasses import replace
from typing import Any

import numpy as np

from firmware_bridge.protocol.encodings import BYTES_PER_SAMPLE, Encoding, decode_samples
from verifier.errors import VerifierError
from verifier.units import SAMPLE_RATE, Seconds
from verifier.verdict import Decision, Reason
from verifier_tools.pbx.endpointer import Endpointer, Utterance
from verifier_tools.pbx.hook import TURN_SETTINGS, HookVerdict, TurnConfig

ENCODINGS = {
    "slin": Encoding.PCM16,
    "slin16": Encoding.PCM16,
    "ulaw": Encoding.ULAW,
    "alaw": Encoding.ALAW,
}
WIDEBAND_RATE, WIDEBAND_FRAME_BYTES = 16000, 640
MAX_SCORE = 1000  # the score that Asterisk gives to key presses
NO_INPUT = HookVerdict("no_input")
SPEECH_TIMEOUT = HookVerdict("speech_timeout")
# A rejection for one of these reasons, or of faint speech, does not end the turn.
BACKGROUND_REASONS = (Reason.NO_SPEECH, Reason.TONE, Reason.ECHO)
FAINT_DECIBELS = 12.0  # below the caller's level
NOMINAL_CALLER_DBFS = -26.0  # ITU-T P.56 nominal level, used until a turn is accepted
# Asterisk acknowledges a result on another thread than the one that sends audio.
MAX_LATE_FRAMES = 2


class AeapCall:
    def __init__(self, turn: TurnConfig, pause: Seconds) -> None:
        self.turn = self._default_turn = turn
        self.endpointer = Endpointer(pause)
        self.prompt = ""  # the sound files that SpeechBackground plays
        self.setting_error = ""  # reported in place of each later verdict
        self._pause = pause
        self._verdict = NO_INPUT
        self._encoding = Encoding.PCM16
        self._sample_rate: int | None = None
        self._ignored_frame_count = 0.0

    def process_message(self, message: str) -> str | None:
        """Return the response to a text message, if it is a request."""
        try:
            fields = json.loads(message)
            if "request" not in fields:  # the acknowledgement of a result
                self._ignored_frame_count = min(self._ignored_frame_count, MAX_LATE_FRAMES)
                return None
            body = self._execute_request(fields)
            self._end_turn(ignored_frame_count=0)
            return json.dumps({"response": fields["request"], "id": fields["id"]} | body)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise VerifierError("the PBX sent a malformed AEAP message") from None

    def append_audio(self, frame: bytes) -> None:
        if self._ignored_frame_count:
            self._ignored_frame_count -= 1
            return
        if len(frame) % BYTES_PER_SAMPLE[self._encoding]:
            raise VerifierError(f"the PBX sent a 16-bit audio frame of {len(frame)} bytes")
        if self._sample_rate is None:
            # Asterisk names slin16 "slin" too: only the size of its 20 ms frames differs.
            is_wideband = len(frame) == WIDEBAND_FRAME_BYTES
            self._sample_rate = WIDEBAND_RATE if is_wideband else SAMPLE_RATE
            self.endpointer = Endpointer(self._pause, self._sample_rate)
        self.endpointer.append_samples(decode_samples(frame, self._encoding).astype(np.int16))
        # What the dialplan reads if SpeechBackground times out now.
        self._verdict = SPEECH_TIMEOUT if self.endpointer.has_speech else NO_INPUT

    def apply_verdict(self, utterance: Utterance, text: str, verdict: HookVerdict) -> str | None:
        """Return the request that delivers the result, or None if the turn continues."""
        if self._is_background(utterance, verdict) and not (verdict.is_shadow and text):
            self.endpointer.discard_utterance()
            self._verdict = NO_INPUT
            return None
        self._verdict = verdict
        if verdict.caller_level is not None:
            self.turn = replace(self.turn, caller_level=verdict.caller_level)
        self._end_turn(ignored_frame_count=np.inf)
        is_returned = verdict.is_shadow or verdict.decision is not Decision.REJECT
        result = {
            "text": text if is_returned else "",
            "score": round(verdict.confidence * MAX_SCORE) if is_returned else 0,
            "grammar": self.turn.grammar or "",
        }
        request = {"request": "set", "id": str(uuid.uuid4()), "params": {"results": [result]}}
        return json.dumps(request)

    def _is_background(self, utterance: Utterance, verdict: HookVerdict) -> bool:
        if verdict.decision is not Decision.REJECT or verdict.reason not in tuple(Reason):
            return False
        caller_level = self.turn.caller_level or NOMINAL_CALLER_DBFS
        is_faint = utterance.level < caller_level - FAINT_DECIBELS
        return is_faint or verdict.reason in BACKGROUND_REASONS

    def _end_turn(self, ignored_frame_count: float) -> None:
        self.endpointer = Endpointer(self._pause, self._sample_rate or SAMPLE_RATE)
        self._ignored_frame_count = ignored_frame_count

    def _execute_request(self, fields: dict[str, Any]) -> dict[str, Any]:
        params = fields.get("params") or {}
        if fields["request"] == "get":
            values: dict[str, Any] = {"results": [], **self._verdict.to_dialplan_values()}
            return {"params": {name: values.get(name, "") for name in params}}
        if fields["request"] == "set":
            self._apply_settings(params)
            return {}
        if fields["request"] == "setup":
            return self._set_up(fields["codecs"][0]["name"], params)
        return {"error_msg": f"request {fields['request']} is not setup, get or set"}

    def _set_up(self, codec: str, params: dict[str, str]) -> dict[str, Any]:
        """`params` are the @name=value lines of aeap.conf."""
        if codec not in ENCODINGS:
            raise VerifierError(f"codec {codec} is not one of {', '.join(ENCODINGS)}")
        self._encoding = ENCODINGS[codec]
        if codec != "slin":
            self._sample_rate = WIDEBAND_RATE if codec == "slin16" else SAMPLE_RATE
        elif "sample_rate" in params:
            self._sample_rate = int(params["sample_rate"])
            if self._sample_rate not in (SAMPLE_RATE, WIDEBAND_RATE):
                raise VerifierError(f"@sample_rate={self._sample_rate} is not 8000 or 16000")
        self.turn = self._default_turn = self.turn.apply_settings(params)
        return {"codecs": [{"name": codec}]}

    def _apply_settings(self, params: dict[str, Any]) -> None:
        self._verdict = NO_INPUT
        for name, value in params.items():
            if not isinstance(value, str):
                raise TypeError
            if name == "dtmf":
                self._verdict = HookVerdict.from_key_presses(value)
            elif name == "prompt":
                self.prompt = value
            elif name in TURN_SETTINGS:
                setting: Any = value or getattr(self._default_turn, name)
                self.turn = replace(self.turn, **{name: setting})
            elif name != "results_type":
                # Set() ignores an error response, so a typo would keep the previous grammar.
                self.setting_error = f"SPEECH_ENGINE({name}) is not a setting"
