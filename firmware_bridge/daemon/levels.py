"""The caller's speech level, from the accepted turns of the current call on each channel."""

from firmware_bridge.daemon.stream import Stream
from firmware_bridge.protocol.messages import MAX_CHANNELS, VerifyRequest
from verifier import Verdict

MAX_TURNS = 3


class CallerLevels:
    """The levels of one link. They never outlive a call, so that a quiet new caller is safe."""

    def __init__(self) -> None:
        self._calls: dict[int, tuple[int, tuple[float, ...]]] = {}  # channel: call key, dBFS

    def get_level(self, stream: Stream, request: VerifyRequest) -> float | None:
        if request.caller_level is not None:
            return request.caller_level
        levels = self._get_turn_levels(stream, request)
        return sorted(levels)[(len(levels) - 1) // 2] if levels else None  # the lower median

    def add_turn(self, stream: Stream, request: VerifyRequest, verdict: Verdict) -> None:
        if verdict.accepted and verdict.speech_level is not None:
            levels = (*self._get_turn_levels(stream, request), verdict.speech_level)[-MAX_TURNS:]
            self._calls.pop(stream.channel, None)
            self._calls[stream.channel] = _compute_call_key(stream, request), levels
            if len(self._calls) > MAX_CHANNELS:
                del self._calls[next(iter(self._calls))]

    def _get_turn_levels(self, stream: Stream, request: VerifyRequest) -> tuple[float, ...]:
        call_key, levels = self._calls.get(stream.channel, (None, ()))
        return levels if call_key == _compute_call_key(stream, request) else ()


def _compute_call_key(stream: Stream, request: VerifyRequest) -> int:
    """A channel outlives its calls, so without a call id a call is a single stream."""
    return hash(request.call_id or stream.tag)
