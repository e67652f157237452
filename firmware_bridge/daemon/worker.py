"""Worker threads, and the mailbox that returns their results to the event loop."""

import logging
import os
import queue
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress

log = logging.getLogger(__name__)

Callback = Callable[[], object]
JOIN_TIMEOUT_SECONDS = 2.0
IDLE_TIMEOUT_SECONDS = 5.0


class Mailbox:
    """Any thread may post a callback. `fileno` is readable while callbacks are pending."""

    def __init__(self) -> None:
        self._callbacks: deque[Callback] = deque()
        self._event = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "rb", 0)  # noqa: SIM115

    def fileno(self) -> int:
        return self._event.fileno()

    def post_callback(self, callback: Callback) -> None:
        self._callbacks.append(callback)
        with suppress(ValueError):  # a worker may finish after the daemon has stopped
            os.eventfd_write(self.fileno(), 1)

    def run_callbacks(self) -> None:
        self._event.read(8)
        while self._callbacks:
            self._callbacks.popleft()()

    def close(self) -> None:
        self._event.close()


class WorkerThread:
    """Runs jobs in order on a daemon thread, which does not block process exit."""

    def __init__(self, name: str, on_idle: Callback = lambda: None) -> None:
        self._on_idle = on_idle
        self._jobs: queue.SimpleQueue[Callback | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run_jobs, name=name, daemon=True)
        self._thread.start()

    @property
    def queue_length(self) -> int:
        return self._jobs.qsize()

    def submit(self, job: Callback) -> None:
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(JOIN_TIMEOUT_SECONDS)

    def _run_jobs(self) -> None:
        while job := self._wait_for_job():
            try:
                job()
            except Exception as error:
                log_exception(self._thread.name, error)
            del job  # it may reference a replaced model

    def _wait_for_job(self) -> Callback | None:
        try:
            return self._jobs.get(timeout=IDLE_TIMEOUT_SECONDS)
        except queue.Empty:
            self._on_idle()
            return self._jobs.get()


def log_exception(operation: str, error: Exception) -> None:
    """Log the type and traceback, but not the message, which could contain a caller's words."""
    stack = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with %s\n%s", operation, type(error).__name__, stack)
