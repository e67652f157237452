"""The compiled C client and the daemon's core in one process, on a simulated serial line."""

import random
import re
import subprocess
from pathlib import Path
from typing import Any

from cffi import FFI

from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.daemon.gateway import Gateway
from firmware_bridge.transport.address import SERIAL_BITS_PER_BYTE
from support.bridge_harness import C_CORE_SOURCES, C_DIRECTORY, ErrorInjector, compile_c

TICK_MS = 20
HISTORY_BYTES = 1 << 16
CONSOLE_TEXT = b"[   12.345678] usb 1-1: new full-speed USB device number 2\r\nlogin: "


def load_c_client(build_directory: Path, *extra_sources: Path) -> tuple[FFI, Any]:
    """Build the client core as a shared library, with declarations from its headers."""
    header = "".join((C_DIRECTORY / name).read_text() for name in ("verifier.h", "vfy_update.h"))
    header = re.sub("#include.*", "", header)
    expanded = subprocess.check_output(["cc", "-E", "-P", "-"], input=header, text=True)
    ffi = FFI()
    ffi.cdef(re.sub(r"(?ms)^static inline.*?^}", "", expanded))
    path = build_directory / "client.so"
    compile_c([*C_CORE_SOURCES, *extra_sources], path, "-shared", "-fPIC")
    return ffi, ffi.dlopen(str(path))


class BitErrors:
    def __init__(self, rng: random.Random, rate: float) -> None:
        self._rng, self._rate = rng, rate
        self._next_error_bit = int(rng.expovariate(rate))

    def __call__(self, data: bytes) -> bytes:
        while self._next_error_bit < 8 * len(data):
            data = _flip_bit(data, self._next_error_bit)
            self._next_error_bit += 1 + int(self._rng.expovariate(self._rate))
        self._next_error_bit -= 8 * len(data)
        return data


class ByteErrors:
    """Flips, drops, duplicates and inserts bytes, and replays old frames."""

    def __init__(self, rng: random.Random, errors_per_byte: float) -> None:
        self._rng, self._rate = rng, errors_per_byte
        self._history = bytearray()

    def __call__(self, data: bytes) -> bytes:
        rng, history = self._rng, self._history
        history += data
        del history[:-HISTORY_BYTES]
        if rng.random() >= self._rate * len(data):
            return data
        index, size = rng.randrange(len(data)), int(2 ** rng.uniform(0, 10))
        history_index = rng.randrange(len(history))
        return rng.choice(
            [
                _flip_bit(data, 8 * index + rng.randrange(8)),
                data[:index] + data[index + size :],
                data[:index] + data[max(0, index - size) :],
                data + history[-size:],
                data + history[history_index : history_index + size],
                data[:index] + rng.randbytes(size) + data[index:],
                data[:index] + CONSOLE_TEXT + data[index:],
            ]
        )


def _flip_bit(data: bytes, bit: int) -> bytes:
    corrupted = bytearray(data)
    corrupted[bit // 8] ^= 1 << bit % 8
    return bytes(corrupted)


class SimulatedWire:
    """One direction of a serial line: a tty-sized buffer that drains at the baud rate."""

    BUFFER_BYTES = 4096

    def __init__(self, baud: int, tick_ms: int) -> None:
        self.inject_errors: ErrorInjector = bytes
        self._bytes_per_tick = baud * tick_ms // SERIAL_BITS_PER_BYTE // 1000
        self._queued = bytearray()

    def write(self, data: bytes) -> int:
        written = data[: self.BUFFER_BYTES - len(self._queued)]
        self._queued += written
        return len(written)

    def deliver_bytes(self) -> bytes:
        data = bytes(self._queued[: self._bytes_per_tick])
        del self._queued[: self._bytes_per_tick]
        return self.inject_errors(data) if data else data


class LineSimulation:
    tick_ms = TICK_MS

    def __init__(self, client: tuple[FFI, Any], config: DaemonConfig, baud: int = 115_200) -> None:
        self.ffi, self.library = client
        self.now_ms = 0xFFFF_0000  # so that the client's clock soon wraps
        self.uplink, self.downlink = (SimulatedWire(baud, self.tick_ms) for _ in range(2))
        self.gateway = Gateway(config, clock=lambda: self.now_ms / 1000)
        self._daemon_link = self.gateway.open_link(self._write_downlink)
        self._received = bytearray()
        self._port = self.ffi.new("vfy_port *")
        self._callbacks = []  # cffi frees a callback that has no Python reference.
        functions = {"read": self._read_port, "write": self._write_port, "now_ms": self._read_clock}
        for name, function in functions.items():
            callback = self.ffi.callback(self.ffi.typeof(getattr(self._port, name)), function)
            self._callbacks.append(callback)
            setattr(self._port, name, callback)
        self.link = self.ffi.new("vfy_link *")
        self.reboot_client()

    def reboot_client(self) -> None:
        """Reset the link. The caller must reopen its channels."""
        self._received.clear()
        self.library.vfy_link_init(self.link, self._port)

    def reboot_daemon(self) -> None:
        self.gateway.close_link(self._daemon_link)
        self._daemon_link = self.gateway.open_link(self._write_downlink)

    def advance_clock(self) -> None:
        gateway = self.gateway
        self.now_ms += self.tick_ms
        gateway.now = self.now_ms / 1000
        self._received += self.downlink.deliver_bytes()
        self._daemon_link.receive(self.uplink.deliver_bytes())
        while gateway.has_queued_requests:
            gateway.process_next_request()
        if self.now_ms % 1000 < self.tick_ms:
            gateway.run_maintenance()
            gateway.mailbox.run_callbacks()

    def format_verdict(self, verdict: Any) -> str:
        """Format a vfy_verdict as `bridge_harness.format_c_verdict` does."""
        fields = "accept decision reason confidence best_confidence score threshold word_count"
        numbers = [getattr(verdict, field) for field in fields.split()]
        numbers += list(verdict.word_confidence)[: verdict.word_count]
        texts = [
            self.ffi.string(t).decode()
            for t in (verdict.model, verdict.best, verdict.digits, verdict.number)
        ]
        return "|".join([" ".join(map(str, numbers)), *texts])

    def _write_downlink(self, data: bytes) -> None:
        self.downlink.write(data)

    def _read_port(self, user: Any, target: Any, size: int, wait_ms: int) -> int:
        if wait_ms and not self._received:
            self.advance_clock()
        data = self._received[:size]
        del self._received[:size]
        self.ffi.memmove(target, data, len(data))
        return len(data)

    def _write_port(self, user: Any, source: Any, size: int, wait_ms: int) -> int:
        data, deadline = self.ffi.buffer(source, size)[:], self.now_ms + wait_ms
        written = self.uplink.write(data)
        while written < size and self.now_ms < deadline:
            self.advance_clock()
            written += self.uplink.write(data[written:])
        return written

    def _read_clock(self, user: Any) -> int:
        return self.now_ms & 0xFFFF_FFFF
