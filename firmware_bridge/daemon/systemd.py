"""systemd readiness and watchdog notifications, sent to $NOTIFY_SOCKET."""

import os
import socket
from contextlib import suppress


def send_notification(state: str) -> None:
    if path := os.environ.get("NOTIFY_SOCKET"):
        address = "\0" + path[1:] if path.startswith("@") else path
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, address)


def notify_watchdog() -> None:
    if "WATCHDOG_USEC" in os.environ:
        send_notification("WATCHDOG=1")
