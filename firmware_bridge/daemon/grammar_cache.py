"""Preloaded, uploaded and built-in grammars, compiled for the current models."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from firmware_bridge.daemon.compiler import CompilerProcess, compile_source
from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.daemon.memory import release_free_memory
from firmware_bridge.daemon.pronunciations import PronunciationFiles
from firmware_bridge.daemon.snapshot import NO_MODEL_MESSAGE, ModelSnapshot, ServingSnapshot
from firmware_bridge.daemon.worker import Mailbox, WorkerThread
from firmware_bridge.protocol import messages
from firmware_bridge.protocol.messages import Failure, Refusal
from verifier import Grammar, Model, VerifierError
from verifier.errors import GrammarError
from verifier.grammar.builtin import is_builtin

log = logging.getLogger(__name__)

# Past either limit, the least recently used uploaded or built-in grammar is evicted.
MAX_UPLOADED_GRAMMARS = 256
MAX_UPLOADED_BYTES = 32 << 20  # source and pickled size; memory use is about twice that
MAX_PENDING_GRAMMARS = 64
# These grammars need no child process: at start-up a small one, and later one that compiled fast.
IN_PROCESS_SOURCE_BYTES, IN_PROCESS_ENTRY_COUNT = 50_000, 5000
IN_PROCESS_COMPILE_SECONDS = 0.02

GrammarCallback = Callable[[str | Refusal], None]


@dataclass
class CacheEntry:
    source: bytes
    grammar_id: str
    is_fast: bool = False
    language: str = ""  # as declared; known after the first compilation
    words: dict[int, str] = field(default_factory=dict)  # by model index, as is the next field
    pickled_bytes: dict[int, int] = field(default_factory=dict)
    last_used_at: float = field(default_factory=time.monotonic)

    @property
    def byte_count(self) -> int:
        return len(self.source) + sum(self.pickled_bytes.values())


class GrammarCache:
    """Only the compiler thread writes entries and snapshots, a key at a time; any thread reads."""

    def __init__(
        self,
        models: Sequence[Model | None],
        fixed_languages: Sequence[str],
        config: DaemonConfig,
        mailbox: Mailbox,
        on_switch: Callable[[ServingSnapshot], None],
    ) -> None:
        self._config, self._mailbox, self._on_switch = config, mailbox, on_switch
        self._fixed_languages = fixed_languages
        self._compiler = CompilerProcess(config.memory_limit_bytes)
        self._paths = dict(config.grammars)
        self._pending: dict[str, tuple[int, list[GrammarCallback]]] = {}  # event loop only
        self._pronunciations = PronunciationFiles(config, self._list_languages(models), models)
        self._entries = {name: self._preload_entry(path) for name, path in config.grammars}
        self.snapshot = ServingSnapshot([ModelSnapshot(None, {}) for _ in models], fixed_languages)
        self.snapshot = self._build_snapshot(dict(enumerate(models)), {})
        self._compiler.stop_child()
        self._thread = WorkerThread("compiler", on_idle=self._compiler.stop_child)

    def mark_used(self, name: str) -> None:
        if entry := self._entries.get(name):
            entry.last_used_at = time.monotonic()

    def load(self, name: str, source: bytes, on_loaded: GrammarCallback) -> None:
        """Call `on_loaded` on the event loop's thread, with `name` or a Refusal."""
        pending_bytes = sum(size for size, _ in self._pending.values()) + len(source)
        if name in self._pending and len(self._pending[name][1]) < messages.MAX_CHANNELS:
            self._pending[name][1].append(on_loaded)
        elif (
            name in self._pending
            or len(self._pending) >= MAX_PENDING_GRAMMARS
            or pending_bytes > messages.MAX_GRAMMAR_BYTES
        ):
            on_loaded(Refusal(Failure.BUSY, "gateway busy: the grammar compiler's queue is full"))
        elif self.snapshot.is_compiled(name):
            self._mailbox.post_callback(partial(on_loaded, name))
        else:
            self._pending[name] = len(source), [on_loaded]
            self._thread.submit(partial(self._compile_upload, name, source))

    def switch_model(
        self, index: int, model: Model | None, on_regression: Callable[[str], None] | None = None
    ) -> threading.Event:
        """Serve `model` at `index`, with its grammars. The event is set once `on_switch` is posted.

        If a served grammar no longer compiles, `on_regression` is called instead, on any thread.
        """

        def build_and_publish() -> None:
            snapshot = self._build_snapshot({index: model}, {})
            errors, previous = snapshot.models[index].collect_errors(), self.snapshot.models[index]
            if on_regression and (name := next(filter(previous.is_compiled, errors), None)):
                on_regression(errors[name])
            else:
                self._publish_snapshot(snapshot)
            finished_event.set()

        finished_event = threading.Event()
        self._thread.submit(build_and_publish)
        return finished_event

    def reload_files(self) -> None:
        """Serve the changes to preloaded grammars and pronunciations. Invalid files are skipped."""
        self._thread.submit(self._reload_files)

    def list_words(self, index: int) -> list[str]:
        """Return the words of the grammars that are compiled for the model at `index`."""
        entries = self._entries.copy().values()
        return [word for entry in entries for word in entry.words.get(index, "").split()]

    def get_status(self) -> dict[str, Any]:
        entries = self._entries.copy()
        return {
            "grammars": sorted(self._paths),
            "grammar_files": {
                name: {
                    "path": _format_location(path),
                    "id": entries[name].grammar_id,
                    "language": entries[name].language,
                }
                for name, path in self._paths.items()
            },
            "uploaded_grammars": len(entries) - len(self._paths),
            "broken_grammars": sorted(self.snapshot.collect_errors()),
        }

    def close(self) -> None:
        self._compiler.close()
        self._thread.close()

    def _preload_entry(self, path: Path) -> CacheEntry:
        if self._config.memory_limit_bytes:
            return _create_entry(self._compiler.read_source(path))
        grammar = Grammar.load(path)
        entry = _create_entry(grammar.source.encode())
        entry.language = grammar.language
        is_short = len(entry.source) <= IN_PROCESS_SOURCE_BYTES
        entry.is_fast = is_short and len(grammar.entries) <= IN_PROCESS_ENTRY_COUNT
        return entry

    def _list_languages(self, models: Sequence[Model | None]) -> list[str]:
        pairs = zip(self._fixed_languages, models, strict=True)
        return [language or (model.language.name if model else "") for language, model in pairs]

    def _reload_files(self) -> None:
        models = [served.model for served in self.snapshot.models]
        self._pronunciations.reload_files(models)
        changed_entries = {}
        for name, path in self._paths.items():
            try:
                if (source := self._compiler.read_source(path)) != self._entries[name].source:
                    changed_entries[name] = _create_entry(source)
            except VerifierError as error:
                log.warning("keeping the previous grammar %s: %s", name, error)
        self._publish_snapshot(self._build_snapshot(dict(enumerate(models)), changed_entries))

    def _build_snapshot(
        self, new_models: Mapping[int, Model | None], changed_entries: Mapping[str, CacheEntry]
    ) -> ServingSnapshot:
        """Rebuild the snapshots at the indices of `new_models`, and share the others.

        For unchanged models, a served grammar is replaced only by one that compiles.
        """
        previous, models = self.snapshot, list(self.snapshot.models)
        for index, model in new_models.items():
            if model and (active := models[index].model) and active.sections == model.sections:
                model = active
            models[index] = ModelSnapshot(model, self._pronunciations.parse_entries(index, model))
        snapshot = ServingSnapshot(models, self._list_languages([s.model for s in models]))
        pairs = [(models[index], previous.models[index]) for index in new_models]
        has_same_models = all(new.model is old.model for new, old in pairs)
        has_same_words = all(new.pronunciations == old.pronunciations for new, old in pairs)
        for name, entry in (self._entries | dict(changed_entries)).items():
            is_served = has_same_models and previous.is_compiled(name)
            if not (is_served and has_same_words and name not in changed_entries):
                error = self._compile_entry(snapshot, new_models, name, entry)
                is_lost = any(old.is_compiled(name) and new.has_error(name) for new, old in pairs)
                if not (is_served and is_lost):
                    self._entries[name] = entry
                    continue
                log.warning("keeping the previous grammar %s: %s", name, error)
            snapshot.grammar_languages[name] = self._entries[name].language
            for new, old in pairs:
                new.copy_grammar(name, old)
        return snapshot

    def _compile_entry(
        self, snapshot: ServingSnapshot, indices: Iterable[int], name: str, entry: CacheEntry
    ) -> str | None:
        """Store a verifier or an error in each model that applies. Return the first error."""
        errors = []
        for index in indices:
            try:
                self._compile_for_model(snapshot, index, name, entry)
            except VerifierError as error:
                errors.append(str(error))
                snapshot.models[index].verifiers[name] = f"{self._paths.get(name, name)}: {error}"
        snapshot.grammar_languages[name] = entry.language
        return next(iter(errors), None)

    def _compile_for_model(
        self, snapshot: ServingSnapshot, index: int, name: str, entry: CacheEntry
    ) -> None:
        served = snapshot.models[index]
        if served.model is None or not snapshot.accepts_grammar(index, entry.language):
            return
        build = compile_source if entry.is_fast else self._compiler.compile
        result = build(served.model, served.pronunciations, entry.source)
        entry.language = result.language
        if not snapshot.accepts_grammar(index, entry.language):
            return
        if isinstance(result.grammar, str):
            raise GrammarError(result.grammar)
        entry.words[index] = result.words
        entry.is_fast = result.cpu_seconds < IN_PROCESS_COMPILE_SECONDS
        entry.pickled_bytes[index] = result.pickled_bytes or entry.pickled_bytes.get(index, 0)
        served.add_grammar(name, entry.source, result.grammar)

    def _publish_snapshot(self, snapshot: ServingSnapshot) -> None:
        self.snapshot = snapshot
        self._mailbox.post_callback(partial(self._on_switch, snapshot))

    def _compile_upload(self, name: str, source: bytes) -> None:
        result: str | Refusal = Refusal(Failure.INTERNAL, "see the gateway's error log")
        try:
            snapshot, entry = self.snapshot, _create_entry(source)
            error = self._compile_entry(snapshot, range(len(snapshot.models)), name, entry)
            if snapshot.is_compiled(name):
                self._entries[name] = entry
                self._evict_entries(name)
                result = name
            else:
                if name not in self._entries:
                    snapshot.remove_grammar(name)
                result = Refusal(
                    Failure.BAD_GRAMMAR if error else Failure.NO_MODEL, error or NO_MODEL_MESSAGE
                )
        finally:
            self._mailbox.post_callback(partial(self._notify_waiters, name, result))
        release_free_memory()

    def _notify_waiters(self, name: str, result: str | Refusal) -> None:
        for on_loaded in self._pending.pop(name)[1]:
            on_loaded(result)

    def _evict_entries(self, new_name: str) -> None:
        uploads = {name: entry for name, entry in self._entries.items() if name not in self._paths}
        while len(uploads) > 1 and (
            len(uploads) > MAX_UPLOADED_GRAMMARS
            or sum(entry.byte_count for entry in uploads.values()) > MAX_UPLOADED_BYTES
        ):
            name = min(uploads.keys() - {new_name}, key=lambda name: uploads[name].last_used_at)
            del uploads[name], self._entries[name]
            self.snapshot.remove_grammar(name)


def _create_entry(source: bytes) -> CacheEntry:
    return CacheEntry(source, messages.compute_grammar_id(source))


def _format_location(path: Path) -> str:
    return str(path if is_builtin(path) else path.absolute())
