"""Formats the status report in the Prometheus text format, with no third-party library."""

from collections.abc import Iterator, Mapping
from typing import Any

QUANTILES = {"p50": "0.5", "p90": "0.9", "p99": "0.99", "max": "1"}
# By status key: the label name and help text of a counter, and the help text of a gauge.
COUNTERS = {
    "decisions": ("decision", "Verdicts by decision."),
    "reasons": ("reason", "Verdicts by reason."),
    "failures": ("failure", "Failed requests by failure code."),
    "link_errors": ("kind", "Errors on sockets and serial lines."),
}
GAUGES = {
    "shadow": "1 in shadow mode.",
    "uptime_seconds": "Time since the daemon started.",
    "links": "Open connections and serial lines.",
    "streams": "Open audio streams.",
    "buffered_bytes": "Buffered audio.",
    "uploaded_grammars": "Grammars uploaded by clients.",
}


def format_prometheus_metrics(status: Mapping[str, Any]) -> str:
    models = status.get("languages", {"": status}).values()  # an older daemon lacks the key
    model = {fields["model"] or "": bool(fields["model"]) for fields in models}
    is_on_trial, is_corrupt = (
        any(fields["update"].get(key) for fields in models) for key in ("trial", "damage")
    )
    serial_states = {name: state == "open" for name, state in status["lines"].items()}
    broken_count = len(status["broken_grammars"])
    latencies = {QUANTILES[key]: ms / 1000 for key, ms in status["latency_ms"].items()}
    lines = [
        *_format_metric("model_info", "1 if a model is active.", model, "model"),
        *_format_metric("model_on_trial", "1 until the model is confirmed.", {"": is_on_trial}),
        *_format_metric("slot_damaged", "1 if a model slot is corrupt.", {"": is_corrupt}),
        *_format_metric("broken_grammars", "Grammars that do not compile.", {"": broken_count}),
        *_format_metric("line_open", "1 while a serial line is open.", serial_states, "line"),
        *_format_metric("latency_seconds", "Verdict latency.", latencies, "quantile", "summary"),
    ]
    for key, help_text in GAUGES.items():
        lines += _format_metric(key, help_text, {"": status[key]})
    for key, (label, help_text) in COUNTERS.items():
        lines += _format_metric(f"{key}_total", help_text, status[key], label, "counter")
    return "\n".join(lines)


def _format_metric(
    name: str, help_text: str, values: Mapping[str, float], label: str = "", kind: str = "gauge"
) -> Iterator[str]:
    """Yield one metric's lines. The keys of `values` are the values of `label`, if it is given."""
    yield f"# HELP verifier_{name} {help_text}"
    yield f"# TYPE verifier_{name} {kind}"
    for key, value in values.items():
        escaped = key.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
        selector = f'{{{label}="{escaped}"}}' if label else ""
        yield f"verifier_{name}{selector} {value:.15g}"
