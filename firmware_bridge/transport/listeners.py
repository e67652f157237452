"""The daemon's listening sockets."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from firmware_bridge.protocol.messages import GatewayError
from firmware_bridge.transport.address import TcpAddress, UnixAddress

SOCKET_MODE = 0o660
BACKLOG = 1024


@contextmanager
def open_unix_listener(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _remove_stale_socket(path)
            listener.bind(str(path))
        except OSError as error:
            raise GatewayError(f"cannot listen on {path}: {error.strerror or error}") from None
        try:
            path.chmod(SOCKET_MODE)  # connections are refused until `listen`
            listener.listen(BACKLOG)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _remove_stale_socket(path: Path) -> None:
    """Remove a socket file left by a killed daemon."""
    if path.is_socket():
        try:
            UnixAddress(str(path)).open(0).close()
        except ConnectionRefusedError:
            path.unlink()
        else:
            raise OSError("another program is listening on this socket")
    elif path.exists():
        raise OSError("the path exists and is not a socket")


def open_tcp_listener(address: TcpAddress) -> socket.socket:
    try:
        candidates = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, *_, socket_address = candidates[0]
        listener = socket.create_server(socket_address, family=family)
    except (OSError, UnicodeError) as error:
        raise GatewayError(f"cannot listen on {address}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
