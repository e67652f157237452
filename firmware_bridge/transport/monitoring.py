"""The HTTP endpoints /metrics and /healthz. Importing this module needs the `metrics` extra."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app

from firmware_bridge.transport.address import TcpAddress
from firmware_bridge.transport.listeners import open_tcp_listener

MAX_CONNECTIONS = 16
REQUEST_TIMEOUT_SECONDS = 5


class _RequestHandler(WSGIRequestHandler):
    timeout = REQUEST_TIMEOUT_SECONDS

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not logged."""


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, address: TcpAddress) -> None:
        super().__init__((address.host, address.port), _RequestHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = open_tcp_listener(address)
        self.server_name, self.server_port = address.host, address.port
        self.setup_environ()
        self._free_connections = threading.Semaphore(MAX_CONNECTIONS)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._free_connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError:
            pass  # the client timed out or disconnected
        finally:
            self._free_connections.release()


@contextmanager
def serve_metrics(
    address: TcpAddress, registry: CollectorRegistry, get_health_error: Callable[[], str | None]
) -> Iterator[None]:
    """Serve on background threads. /healthz gives 503 if `get_health_error` returns a message."""
    serve_registry = make_wsgi_app(registry)

    def route_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            response: Iterable[bytes] = serve_registry(environ, start_response)
            return response
        status, message = "404 Not Found", "the paths are /metrics and /healthz"
        if environ["PATH_INFO"] == "/healthz":
            error = get_health_error()
            status, message = ("503 Service Unavailable", error) if error else ("200 OK", "ok")
        start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{message}\n".encode()]

    with _Server(address) as server:
        server.set_app(route_request)
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
