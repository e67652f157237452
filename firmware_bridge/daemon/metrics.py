"""Counters and latencies for the status report. They contain no audio or text."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from firmware_bridge.protocol.messages import Failure
from verifier.verdict import Decision, Reason, Verdict

LATENCY_WINDOW_SIZE = 4096
# The strings of these tables are status keys and Prometheus labels: never rename them.
PERCENTILE_KEYS = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
FAILURE_KEYS = {
    Failure.BUSY: "busy",
    Failure.UNKNOWN_GRAMMAR: "unknown_grammar",
    Failure.AUDIO_LOST: "audio_lost",
    Failure.OUT_OF_RANGE: "out_of_range",
    Failure.BAD_REQUEST: "bad_request",
    Failure.BAD_GRAMMAR: "bad_grammar",
    Failure.NO_MODEL: "no_model",
    Failure.FORBIDDEN: "forbidden",
    Failure.BAD_VERSION: "bad_version",
    Failure.INTERNAL: "internal",
    Failure.UNKNOWN_LANGUAGE: "unknown_language",
}
LINK_ERROR_KEYS = (
    "damaged_frames",
    "malformed",
    "resends_asked",
    "repeated_requests",
    "dropped_replies",
    "abandoned_streams",
    "evictions",
    "refused_connections",
    "line_losses",
)


class DaemonMetrics:
    def __init__(self) -> None:
        self._decisions = {decision.value: 0 for decision in Decision}
        self._reasons = {reason.value: 0 for reason in Reason}
        self.failures = dict.fromkeys(Failure, 0)
        self.link_errors = dict.fromkeys(LINK_ERROR_KEYS, 0)
        self._latency_seconds: deque[float] = deque(maxlen=LATENCY_WINDOW_SIZE)
        self.on_verdict: Callable[[Verdict, str, float], None] = lambda *_: None

    def count_verdict(self, verdict: Verdict, context: str, latency_seconds: float) -> None:
        self._decisions[verdict.decision] += 1
        self._reasons[verdict.reason] += 1
        self._latency_seconds.append(latency_seconds)
        self.on_verdict(verdict, context, latency_seconds)

    def get_status(self, open_link_corrupt_frames: int) -> dict[str, Any]:
        latencies = np.sort(self._latency_seconds)
        corrupt_frames = self.link_errors["damaged_frames"] + open_link_corrupt_frames
        return {
            "decisions": dict(self._decisions),
            "reasons": dict(self._reasons),
            "failures": {FAILURE_KEYS[failure]: count for failure, count in self.failures.items()},
            "latency_ms": {  # nearest-rank percentiles
                key: round(1000 * float(latencies[-(-len(latencies) * percent // 100) - 1]), 3)
                for key, percent in PERCENTILE_KEYS.items()
                if len(latencies)
            },
            "link_errors": self.link_errors | {"damaged_frames": corrupt_frames},
        }
