"""The daemon's event loop: one thread, one epoll instance and no blocking calls."""

import gc
import logging
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path

from firmware_bridge.daemon import systemd
from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.daemon.gateway import Gateway
from firmware_bridge.daemon.memory import limit_heap_arenas, release_free_memory
from firmware_bridge.daemon.worker import log_exception
from firmware_bridge.transport import listeners
from firmware_bridge.transport.address import Descriptor, SerialAddress, TcpAddress

log = logging.getLogger(__name__)

MAINTENANCE_INTERVAL_SECONDS = 0.5
READ_BYTES = 8192  # per peer and loop iteration
MAX_SEND_BUFFER_BYTES = 16384  # per peer; further responses are dropped
MAX_CONNECTIONS = 4096
MAX_TCP_CONNECTIONS = 32
ACCEPTS_PER_ITERATION = 64
GIL_SWITCH_SECONDS = 0.0005  # how long a worker thread may hold the GIL while the loop waits


class Peer:
    """An accepted connection or an open serial port."""

    def __init__(self, loop: "EventLoop", descriptor: Descriptor, allows_calls: bool) -> None:
        self._loop, self._descriptor, self._fd = loop, descriptor, descriptor.fileno()
        self._send_buffer = bytearray()
        self._link = loop.gateway.open_link(self._write, allows_calls)
        self.is_open, self.last_write_time = True, loop.gateway.now
        loop.peers.add(self)
        loop.register(self._fd, self._handle_events)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.peers.remove(self)
            self._loop.unregister(self._fd)
            self._loop.gateway.close_link(self._link)
            self._descriptor.close()

    def _handle_events(self, events: int) -> None:
        try:
            if events & select.EPOLLOUT:
                del self._send_buffer[: os.write(self._fd, self._send_buffer)]
                if not self._send_buffer:
                    self._loop.epoll.modify(self._fd, select.EPOLLIN)
                if events == select.EPOLLOUT:
                    return
            data = os.read(self._fd, READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            return
        try:
            self._link.receive(data)
        except Exception as error:
            log_exception("link", error)
            self.close()

    def _write(self, data: bytes) -> None:
        if not self.is_open:
            return
        self.last_write_time = self._loop.gateway.now
        if len(self._send_buffer) > MAX_SEND_BUFFER_BYTES:
            # The client retransmits its request once it resumes reading.
            self._loop.gateway.metrics.link_errors["dropped_replies"] += 1
        elif self._send_buffer:
            self._send_buffer += data
        else:
            try:
                sent_bytes = os.write(self._fd, data)
            except OSError:
                sent_bytes = 0  # an error other than EAGAIN recurs in `_handle_events`
            if sent_bytes < len(data):
                self._send_buffer += data[sent_bytes:]
                self._loop.epoll.modify(self._fd, select.EPOLLIN | select.EPOLLOUT)


class EventLoop:
    def __init__(self, gateway: Gateway, serial_addresses: Sequence[SerialAddress]) -> None:
        self.gateway, self.epoll = gateway, select.epoll()
        self.peers: set[Peer] = set()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._serial_peers: dict[SerialAddress, Peer | None] = dict.fromkeys(serial_addresses)
        self._tcp_peers: list[Peer] = []
        self._paused_listeners: list[socket.socket] = []
        self._is_running = True
        self.register(gateway.mailbox.fileno(), lambda _: gateway.mailbox.run_callbacks())
        self._open_serial_ports()

    def register(self, fd: int, handler: Callable[[int], None]) -> None:
        self._handlers[fd] = handler
        self.epoll.register(fd, select.EPOLLIN)

    def unregister(self, fd: int) -> None:
        self._handlers[fd] = lambda _: None  # this iteration may still have an event for `fd`
        self.epoll.unregister(fd)

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self.register(listener.fileno(), partial(self._accept_connections, listener))

    def stop(self, *_: object) -> None:
        self._is_running = False
        self.gateway.mailbox.post_callback(lambda: None)

    def reload_files(self) -> None:
        log.info("SIGHUP: reloading grammars and pronunciations")
        self.gateway.grammar_cache.reload_files()

    def run(self) -> None:
        gateway, handlers, poll = self.gateway, self._handlers, self.epoll.poll
        maintenance_time = 0.0
        while self._is_running:
            ready = poll(0 if gateway.has_queued_requests else MAINTENANCE_INTERVAL_SECONDS)
            gateway.now = time.monotonic()
            for fd, events in ready:
                handlers[fd](events)
            if gateway.has_queued_requests:
                gateway.process_next_request()
            if gateway.now >= maintenance_time:
                maintenance_time = gateway.now + MAINTENANCE_INTERVAL_SECONDS
                self._run_maintenance()
        gateway.finish_requests()

    def close(self) -> None:
        for peer in list(self.peers):
            peer.close()
        self.epoll.close()

    def _run_maintenance(self) -> None:
        self.gateway.run_maintenance()
        self._open_serial_ports()
        while self._paused_listeners:
            self.listen(self._paused_listeners.pop())
        systemd.notify_watchdog()

    def _accept_connections(self, listener: socket.socket, events: int) -> None:
        for _ in range(ACCEPTS_PER_ITERATION):
            try:
                connection, _ = listener.accept()
            except BlockingIOError:
                return
            except OSError:
                # With file descriptors exhausted, the listener stays readable and the loop spins.
                self.gateway.metrics.link_errors["refused_connections"] += 1
                self.unregister(listener.fileno())
                self._paused_listeners.append(listener)
                return
            connection.setblocking(False)
            if listener.family != socket.AF_UNIX:
                self._admit_tcp_peer(connection)
            elif len(self.peers) < MAX_CONNECTIONS:
                Peer(self, connection, allows_calls=True)
            else:
                self.gateway.metrics.link_errors["refused_connections"] += 1
                connection.close()

    def _admit_tcp_peer(self, connection: socket.socket) -> None:
        """Evict the least recently used peer, so that dead connections cannot block an operator."""
        self._tcp_peers = [peer for peer in self._tcp_peers if peer.is_open]
        if len(self._tcp_peers) >= MAX_TCP_CONNECTIONS:
            min(self._tcp_peers, key=lambda peer: peer.last_write_time).close()
        self._tcp_peers.append(Peer(self, connection, allows_calls=False))

    def _open_serial_ports(self) -> None:
        for address, peer in self._serial_peers.items():
            if peer and peer.is_open:
                continue
            self.gateway.metrics.link_errors["line_losses"] += peer is not None
            try:
                peer, state = Peer(self, address.open(), allows_calls=True), "open"
            except OSError as error:
                peer, state = None, f"closed: {error.strerror or error}"
            if state != self.gateway.serial_states.get(str(address)):
                log.log(logging.INFO if peer else logging.WARNING, "%s %s", address, state)
            self._serial_peers[address], self.gateway.serial_states[str(address)] = peer, state


def run_daemon(
    config: DaemonConfig,
    socket_paths: Sequence[Path],
    serial_addresses: Sequence[SerialAddress],
    tcp_addresses: Sequence[TcpAddress],
    metrics_address: TcpAddress | None,
) -> None:
    """Serve until SIGTERM or SIGINT."""
    # A SIGHUP during start-up stays pending. Worker threads inherit the mask, and keep it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    limit_heap_arenas()
    gc.freeze()  # so that a collection during a call does not traverse the imported modules
    with ExitStack() as stack:
        gateway = stack.enter_context(closing(Gateway(config)))
        loop = stack.enter_context(closing(EventLoop(gateway, serial_addresses)))
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, loop.stop)
        signal.signal(signal.SIGHUP, lambda *_: gateway.mailbox.post_callback(loop.reload_files))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        if metrics_address:
            stack.enter_context(_start_exporter(gateway, metrics_address))
        for address in tcp_addresses:
            loop.listen(stack.enter_context(listeners.open_tcp_listener(address)))
        for path in socket_paths:
            loop.listen(stack.enter_context(listeners.open_unix_listener(path)))
        release_free_memory()
        log.info("ready, serving %s", gateway.snapshot.describe_models())
        systemd.send_notification("READY=1")
        loop.run()
        systemd.send_notification("STOPPING=1")


def _start_exporter(gateway: Gateway, address: TcpAddress) -> AbstractContextManager[None]:
    from firmware_bridge.daemon.exporter import MetricsExporter
    from firmware_bridge.transport.monitoring import serve_metrics

    exporter = MetricsExporter(gateway.mailbox, gateway.get_status)
    gateway.metrics.on_verdict = exporter.observe_verdict
    return serve_metrics(address, exporter.registry, exporter.get_health_error)
