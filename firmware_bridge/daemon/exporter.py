"""`--metrics`: the daemon's Prometheus collector and health check."""

import queue
from collections.abc import Callable, Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.parser import text_string_to_metric_families

from firmware_bridge.daemon.snapshot import NO_MODEL_MESSAGE
from firmware_bridge.daemon.status_metrics import format_prometheus_metrics
from firmware_bridge.daemon.worker import Mailbox
from verifier import Verdict

# Clients choose the context names, so later or longer ones share the label OTHER_CONTEXT.
MAX_CONTEXTS, MAX_CONTEXT_CHARACTERS = 64, 64
OTHER_CONTEXT = "(other)"
CONFIDENCE_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0)
STATUS_TIMEOUT_SECONDS = 2.0


class MetricsExporter:
    """The event loop calls `observe_verdict` and `get_status`; HTTP threads call the rest."""

    def __init__(self, mailbox: Mailbox, get_status: Callable[[], dict[str, Any]]) -> None:
        self._mailbox, self._get_status = mailbox, get_status
        self._contexts: set[str] = set()
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        labels = "context", "decision", "reason"
        self._verdicts = Counter("verifier_verdicts", "Verdicts.", labels, registry=registry)
        self._confidences = Histogram(
            "verifier_confidence",
            "Confidence of verdicts.",
            ["context"],
            registry=registry,
            buckets=CONFIDENCE_BUCKETS,
        )
        self._latencies = Histogram(
            "verifier_verdict_latency_seconds",
            "Time from a request's arrival to its verdict.",
            registry=registry,
            buckets=LATENCY_BUCKETS,
        )

    def observe_verdict(self, verdict: Verdict, context: str, latency_seconds: float) -> None:
        if len(self._contexts) < MAX_CONTEXTS and len(context) <= MAX_CONTEXT_CHARACTERS:
            self._contexts.add(context)
        label = context if context in self._contexts else OTHER_CONTEXT
        self._verdicts.labels(label, verdict.decision.value, verdict.reason.value).inc()
        self._confidences.labels(label).observe(verdict.confidence)
        self._latencies.observe(latency_seconds)

    def collect(self) -> Iterable[Metric]:
        status = self._fetch_status()
        return text_string_to_metric_families(format_prometheus_metrics(status) if status else "")

    def get_health_error(self) -> str | None:
        if (status := self._fetch_status()) is None:
            return f"the event loop did not respond within {STATUS_TIMEOUT_SECONDS:g} s"
        for language, fields in status["languages"].items():
            if not fields["model"]:
                return f"{language}: " * bool(language) + NO_MODEL_MESSAGE
        names = ", ".join(status["broken_grammars"])
        return f"the model cannot compile the grammars {names}" if names else None

    def _fetch_status(self) -> dict[str, Any] | None:
        results: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._mailbox.post_callback(lambda: results.put(self._get_status()))
        try:
            return results.get(timeout=STATUS_TIMEOUT_SECONDS)
        except queue.Empty:
            return None
