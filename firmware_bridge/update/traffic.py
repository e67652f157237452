"""The kinds of request that a gateway has served. They contain no audio and no caller's words."""

import json
from contextlib import suppress
from typing import NamedTuple

from firmware_bridge.update.state_directory import StateDirectory
from verifier import Hypothesis

TRAFFIC_FILE = "traffic.json"
# Past these limits a context counts as the default one, which bounds memory and flash wear.
MAX_REQUEST_KINDS, MAX_CONTEXT_CHARACTERS = 256, 100


class RequestKind(NamedTuple):
    """The field order is stored in TRAFFIC_FILE."""

    context: str
    has_grammar: bool
    has_phone_times: bool


class TrafficProfile:
    """One thread calls `add_request`; another may call the other methods."""

    def __init__(self, directory: StateDirectory | None) -> None:
        self._directory = directory
        self._kinds: set[RequestKind] = set()
        if directory:
            with suppress(ValueError, TypeError, RecursionError):  # live traffic rebuilds the file
                rows = json.loads(directory.read(TRAFFIC_FILE))
                self._kinds = {RequestKind(str(c), bool(g), bool(p)) for c, g, p in rows}
        self._saved_count = len(self._kinds)

    def add_request(self, context: str, has_grammar: bool, hypothesis: Hypothesis) -> None:
        if len(self._kinds) >= MAX_REQUEST_KINDS or len(context) > MAX_CONTEXT_CHARACTERS:
            context = ""
        has_phone_times = any(w.phones and w.phones[0].start is not None for w in hypothesis.words)
        self._kinds.add(RequestKind(context, has_grammar, has_phone_times))

    def list_kinds(self) -> list[RequestKind]:
        return sorted(self._kinds.copy())

    def save_changes(self) -> None:
        """A write error is not retried until the next change; `list_kinds` is unaffected."""
        if self._directory and len(self._kinds) != self._saved_count:
            kinds, temporary_name = self.list_kinds(), f"{TRAFFIC_FILE}.new"
            self._saved_count = len(kinds)
            with suppress(OSError):
                self._directory.truncate(temporary_name, 0)
                self._directory.write(temporary_name, 0, json.dumps(kinds).encode())
                self._directory.sync(temporary_name)
                self._directory.rename(temporary_name, TRAFFIC_FILE)
