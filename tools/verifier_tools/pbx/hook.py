"""The daemon client and server setup shared by the hooks. Any failure yields a rejection."""

import json
import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, urlsplit

from firmware_bridge.client import Client, Failure, Refusal
from firmware_bridge.transport.address import UnixAddress, parse_address
from verifier import Grammar, Hypothesis, Verdict
from verifier.errors import VerifierError
from verifier.verdict import Decision, ScoredText
from verifier_tools.formats.audio import Pcm
from verifier_tools.runtime.terminal import escape_unprintable

MAX_CALLS = 256
CALL_LIMIT_MESSAGE = f"the limit of {MAX_CALLS} concurrent calls is reached"
# Asterisk keeps an idle connection open for the duration of the call.
IDLE_TIMEOUT_SECONDS = 4 * 3600
CLOSE_TIMEOUT_SECONDS = 1
ERROR_REASON, DTMF_REASON = "error", "dtmf"

logger = logging.getLogger("verifier.pbx")


def parse_url_query(url: str, *allowed_keys: str) -> dict[str, str]:
    query = dict(parse_qsl(urlsplit(url).query))
    if unknown_keys := query.keys() - allowed_keys:
        expected_keys = ", ".join(allowed_keys)
        raise VerifierError(f"URL parameter {min(unknown_keys)} is not one of {expected_keys}")
    return query


@dataclass(frozen=True)
class TurnConfig:
    """A `grammar` string is a preloaded or built-in name, never a file."""

    grammar: Grammar | str | None = None
    context: str | None = None
    language: str | None = None
    call_id: str = ""
    caller_id: str = ""
    caller_level: float | None = None

    def apply_settings(self, settings: dict[str, str]) -> Self:
        """Apply the keys of `settings` that are in TURN_SETTINGS. An empty value is ignored."""
        changes: dict[str, Any] = {key: settings[key] for key in TURN_SETTINGS if settings.get(key)}
        return replace(self, **changes)


TURN_SETTINGS = ("grammar", "context", "language", "call_id", "caller_id")


class HookRequest(NamedTuple):
    samples: Pcm
    hypothesis: Hypothesis
    turn: TurnConfig


@dataclass(frozen=True)
class HookVerdict:
    """The daemon's verdict, or one that the hook made without a check."""

    reason: str
    decision: Decision = Decision.REJECT
    confidence: float = 0.0
    is_shadow: bool = False
    best: str = ""
    number: str = ""
    interpretation: Any = None
    best_interpretation: Any = None
    words: tuple[ScoredText, ...] = ()
    caller_level: float | None = None  # set only by an accepted check

    @classmethod
    def from_verdict(cls, verdict: Verdict, is_shadow: bool) -> Self:
        return cls(
            verdict.reason.value,
            verdict.decision,
            verdict.confidence,
            is_shadow,
            verdict.best,
            verdict.number,
            verdict.interpretation,
            verdict.best_interpretation,
            verdict.words,
            verdict.speech_level if verdict.accepted else None,
        )

    @classmethod
    def from_key_presses(cls, keys: str) -> Self:
        number = keys.removesuffix("#")
        return cls(DTMF_REASON, Decision.ACCEPT, 1.0, best=keys, number=number * number.isdecimal())

    def to_dict(self) -> dict[str, Any]:
        return {
            "decision": self.decision.value,
            "confidence": round(self.confidence, 4),
            "reason": self.reason,
            "shadow": self.is_shadow,
            "best": self.best,
            "number": self.number,
            "interpretation": self.interpretation,
            "best_interpretation": self.best_interpretation,
            "words": [{"word": w.text, "confidence": round(w.confidence, 4)} for w in self.words],
        }

    def to_dialplan_values(self) -> dict[str, str]:
        """Return `to_dict` as single-line strings. A structured interpretation is JSON."""
        fields = self.to_dict() | {
            "confidence": f"{self.confidence:.4f}",
            "shadow": int(self.is_shadow),
            "words": " ".join(word.text for word in self.words),
            "word_confidences": " ".join(f"{word.confidence:.4f}" for word in self.words),
        }
        return {name: _format_value(value) for name, value in fields.items()}


def _format_value(value: object) -> str:
    if value is None:
        return ""
    return escape_unprintable(value if isinstance(value, str) else json.dumps(value))


class DaemonClient:
    """Opens one connection per request, so that concurrent calls never block each other here.

    The daemon's shadow flag applies only to the response that carries it. `is_shadow` is the hook's
    own `--shadow` option, which also applies when the daemon is down.
    """

    def __init__(self, address: str, is_shadow: bool = False) -> None:
        if not isinstance(parse_address(address), UnixAddress):
            raise VerifierError(f"--gateway must be unix:PATH, not {address}")
        self._address, self.is_shadow = address, is_shadow

    def fetch_status(self) -> dict[str, Any]:
        with Client(self._address) as client:
            return client.get_status()

    def fetch_shadow_mode(self) -> bool:
        """Raise VerifierError if the daemon is down, unless the hook itself is in shadow mode."""
        return self.is_shadow or bool(self.fetch_status()["shadow"])

    def probe_shadow_mode(self) -> bool:
        try:
            return self.fetch_shadow_mode()
        except VerifierError:
            return False

    def request_verdict(
        self,
        build_request: Callable[[], HookRequest],
        repair_grammar: Callable[[str], bool] = lambda _: False,
    ) -> HookVerdict:
        """A VerifierError from `build_request` also yields a rejection.

        `repair_grammar` receives the daemon's compilation error, and returns True for a retry.
        """
        try:
            samples, hypothesis, turn = build_request()
            with Client(self._address, turn.grammar) as client:
                verdict = client.check(
                    samples,
                    hypothesis,
                    turn.context,
                    call_id=turn.call_id,
                    caller_id=turn.caller_id,
                    caller_level=turn.caller_level,
                    language=turn.language,
                )
        except VerifierError as error:
            is_bad_grammar = isinstance(error, Refusal) and error.failure is Failure.BAD_GRAMMAR
            if is_bad_grammar and repair_grammar(str(error)):
                return self.request_verdict(build_request, repair_grammar)
            return self.reject_with_error(error)
        return HookVerdict.from_verdict(verdict, self.is_shadow or client.shadow)

    def reject_with_error(self, error: object) -> HookVerdict:
        report_error(f"no verdict: {error}")
        return HookVerdict(ERROR_REASON, is_shadow=self.probe_shadow_mode())


@contextmanager
def admit_call(call_semaphore: threading.Semaphore) -> Iterator[None]:
    if not call_semaphore.acquire(blocking=False):
        raise VerifierError(CALL_LIMIT_MESSAGE)
    try:
        yield
    finally:
        call_semaphore.release()


def get_address_family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def report_error(message: object) -> None:
    logger.error(escape_unprintable(str(message)))


def announce_server(listener: socket.socket, scheme: str) -> None:
    """Configure logging and SIGTERM, and log the URL. The daemon need not be running yet."""
    logging.basicConfig(format="%(message)s")
    logger.setLevel(logging.INFO)
    # The library logs a traceback for each port probe.
    logging.getLogger("websockets.server").addFilter(lambda r: "handshake" not in r.getMessage())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    host, port = listener.getsockname()[:2]
    logger.info("listening on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)
