"""The gateway's models, one per language, each with its own updater."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.daemon.grammar_cache import GrammarCache
from firmware_bridge.daemon.snapshot import ServingSnapshot
from firmware_bridge.daemon.worker import Mailbox, WorkerThread
from firmware_bridge.protocol.messages import Failure, Refusal
from firmware_bridge.update import Updater
from firmware_bridge.update.languages import assign_state_directories, route_request
from verifier import Model
from verifier.errors import GrammarError

log = logging.getLogger(__name__)

MAX_QUEUED_UPDATES = 32
# An update response waits this long for the model switch, so the updating client rarely polls.
SWITCH_TIMEOUT_SECONDS = 1.5


class ModelManager:
    """A model has the same index in `updaters` and in every snapshot. Index 0 is the default."""

    def __init__(
        self, config: DaemonConfig, mailbox: Mailbox, on_switch: Callable[[ServingSnapshot], None]
    ) -> None:
        self._mailbox = mailbox
        sources = [config.model, *config.additional_models]
        assignments = assign_state_directories(config.state_directory, sources)
        self.updaters = [
            Updater(
                assignment.state_directory,
                config.trusted_keys,
                assignment.initial_model,
                get_grammar_words=partial(self._list_grammar_words, index),
                on_model_change=partial(self._compile_for_model, index),
                fixed_language=assignment.language,
            )
            for index, assignment in enumerate(assignments)
        ]
        models = [updater.load_boot_model() for updater in self.updaters]
        languages = [assignment.language for assignment in assignments]
        self.grammar_cache = GrammarCache(models, languages, config, mailbox, on_switch)
        for error in self.grammar_cache.snapshot.collect_errors().values():
            # A flashed model may be the cause, so an updatable gateway must still start.
            if not config.trusted_keys:
                raise GrammarError(error)
            log.warning("%s", error)
        self._thread = WorkerThread("updater")

    def close(self) -> None:
        self.grammar_cache.close()
        for updater in self.updaters:
            self._thread.submit(updater.close)
        self._thread.close()

    def submit_update(
        self, request: bytes, calls_active: bool, respond: Callable[[bytes], None]
    ) -> None:
        def handle_request() -> None:
            response = route_request(self.updaters, request, calls_active)
            self._mailbox.post_callback(partial(respond, response))

        if self._thread.queue_length >= MAX_QUEUED_UPDATES:
            raise Refusal(Failure.BUSY, f"gateway busy: {MAX_QUEUED_UPDATES} updates are queued")
        self._thread.submit(handle_request)

    def run_maintenance(self) -> None:
        if not self._thread.queue_length:
            for updater in self.updaters:
                self._thread.submit(updater.run_timers)

    def get_model_status(self, snapshot: ServingSnapshot, index: int) -> dict[str, Any]:
        served = snapshot.models[index]
        return {
            "model": served.model and served.model.identity,
            "backend": served.acoustic_model and served.acoustic_model.backend_name,
            "broken_grammars": sorted(served.collect_errors()),
            "update": self.updaters[index].get_status(),
        }

    def _list_grammar_words(self, index: int) -> list[str]:
        return self.grammar_cache.list_words(index)

    def _compile_for_model(self, index: int, model: Model | None) -> None:
        """Runs on the update thread. The compiler thread then posts `on_switch`."""
        updater = self.updaters[index]

        def revert_trial(error: str) -> None:
            self._thread.submit(partial(updater.revert_trial, model, error))

        on_regression = revert_trial if updater.is_revertible else None
        self.grammar_cache.switch_model(index, model, on_regression).wait(SWITCH_TIMEOUT_SECONDS)
