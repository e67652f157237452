"""Daemon addresses: `unix:PATH`, `tcp:HOST:PORT` or `DEVICE[:BAUD]`."""

import os
import socket
import termios
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, Self

import serial

from firmware_bridge.protocol.messages import GatewayError

DEFAULT_BAUD = 115_200
MAX_BAUD = 12_000_000
SERIAL_BITS_PER_BYTE = 10  # 8N1


class Descriptor(Protocol):
    """An open, non-blocking file descriptor."""

    def fileno(self) -> int: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class UnixAddress:
    path: str

    def open(self, timeout: float) -> Descriptor:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            connection.connect(self.path)
        except OSError:
            connection.close()
            raise
        return connection

    def __str__(self) -> str:
        return f"unix:{self.path}"


@dataclass(frozen=True)
class TcpAddress:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port[:6]) < 1 << 16:
            raise GatewayError(f"address {text!r} is not HOST:PORT with a port from 1 to 65535")
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    def open(self, timeout: float) -> Descriptor:
        try:
            connection = socket.create_connection((self.host, self.port), timeout)
        except UnicodeError:
            raise OSError(f"invalid host name {self.host!r}") from None
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setblocking(False)
        return connection

    def __str__(self) -> str:
        return f"tcp:{self.host}:{self.port}"


class _SerialPort(serial.Serial):
    def close(self) -> None:
        # Closing a tty blocks until its output drains, for up to 30 s on a stalled port.
        with suppress(OSError, termios.error):
            if self.is_open and self.out_waiting:
                self.reset_output_buffer()
        super().close()


@dataclass(frozen=True)
class SerialAddress:
    device: str
    baud: int

    @classmethod
    def parse(cls, text: str) -> Self:
        # Names under /dev/serial/by-path contain colons.
        device, _, baud = text.rpartition(":")
        if not device or not baud.isdecimal():
            return cls(text, DEFAULT_BAUD)
        if not 0 < int(baud[:9]) <= MAX_BAUD:
            raise GatewayError(f"{device}: baud rate {baud} is outside the range 1 to {MAX_BAUD}")
        return cls(device, int(baud))

    def open(self, timeout: float = 0) -> Descriptor:
        try:
            return _SerialPort(self.device, self.baud, timeout=0, exclusive=True)
        except (ValueError, termios.error) as error:
            raise OSError(f"cannot set baud rate {self.baud}: {error}") from None
        except serial.SerialException as error:
            if isinstance(error.__context__, BlockingIOError):
                raise OSError("the serial port is locked by another program") from None
            if error.errno:
                raise OSError(error.errno, os.strerror(error.errno)) from None
            raise OSError("not a serial port; use unix:PATH for a socket") from None

    def __str__(self) -> str:
        return f"{self.device}:{self.baud}"


Address = UnixAddress | TcpAddress | SerialAddress


def parse_address(text: str) -> Address:
    scheme, _, location = text.partition(":")
    if scheme == "tcp":
        return TcpAddress.parse(location)
    if scheme == "unix" and location:
        return UnixAddress(location)
    if "/" not in scheme:
        raise GatewayError(f"{text!r} is not unix:PATH, tcp:HOST:PORT or a DEVICE[:BAUD] path")
    return SerialAddress.parse(text)
