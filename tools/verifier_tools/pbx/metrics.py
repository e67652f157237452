"""A hook's /metrics and /healthz. Verdict metrics are the daemon's."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from firmware_bridge.transport.address import TcpAddress
from verifier.errors import VerifierError
from verifier_tools.pbx.hook import DaemonClient, logger


@contextmanager
def serve_hook_metrics(
    address: TcpAddress | None, name: str, daemon: DaemonClient
) -> Iterator[None]:
    if address is None:
        yield
        return
    from prometheus_client import CollectorRegistry, Counter

    from firmware_bridge.transport.monitoring import serve_metrics

    registry = CollectorRegistry()
    description = "Calls refused or aborted, and turns without a verdict."
    errors = Counter("verifier_hook_errors", description, ["hook"], registry=registry).labels(name)

    def count_error(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            errors.inc()
        return True

    def get_health_error() -> str | None:
        try:
            daemon.fetch_status()
        except VerifierError as error:
            return str(error)
        return None

    logger.addFilter(count_error)
    with serve_metrics(address, registry, get_health_error):
        yield
