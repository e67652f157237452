"""Formats a daemon's status as plain text."""

from collections.abc import Mapping
from typing import Any

from verifier_tools.runtime.terminal import escape_unprintable


def format_status_text(status: Mapping[str, Any]) -> str:
    rows = {key.replace("_", " "): _format_value(value) for key, value in status.items()}
    if languages := status.get("languages"):
        rows["languages"] = _format_value(list(languages))
        for language in list(languages)[1:]:  # The rows above describe the first.
            for key, value in languages[language].items():
                rows[f"{language} {key}".replace("_", " ")] = _format_value(value)
    width = max(map(len, rows), default=0)
    return "\n".join(escape_unprintable(f"{key:{width}}  {value}") for key, value in rows.items())


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        pairs = [f"{k.replace('_', ' ')} {_format_value(v)}" for k, v in value.items() if v]
        return ", ".join(pairs) or "none"
    if isinstance(value, list):
        return " ".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)
