"""The client side of vosk-server's WebSocket protocol."""

import json
from contextlib import suppress
from typing import Any

from websockets.exceptions import InvalidURI
from websockets.sync.client import ClientConnection, connect
from websockets.uri import parse_uri

from verifier.errors import VerifierError
from verifier_tools.pbx.hook import CLOSE_TIMEOUT_SECONDS

EOF_MESSAGE = '{"eof" : 1}'
UNKNOWN_WORD = "[unk]"
TIMEOUT_SECONDS = 30
CONFIG_REPLY_TIMEOUT_SECONDS = 0.05
# Asterisk waits 2 s for its own handshake.
OPEN_TIMEOUT_SECONDS = 1.5


def validate_url(url: str) -> None:
    try:
        parse_uri(url)
    except (InvalidURI, ValueError):
        raise VerifierError(f"--upstream {url} is not a ws:// or wss:// URL") from None


def connect_upstream(url: str) -> ClientConnection:
    # proxy=None: callers' audio must not go to a proxy from the environment.
    return connect(
        url,
        proxy=None,
        compression=None,
        ping_interval=None,
        open_timeout=OPEN_TIMEOUT_SECONDS,
        close_timeout=CLOSE_TIMEOUT_SECONDS,
    )


def exchange_message(server: ClientConnection, message: str | bytes) -> str | bytes:
    server.send(message)
    return server.recv(TIMEOUT_SECONDS)


def exchange_config(server: ClientConnection, message: str | bytes) -> str | bytes | None:
    """The Python server does not reply to a config. The C++ one does, before it reads the ping."""
    server.send(message)
    server.ping().wait(TIMEOUT_SECONDS)
    with suppress(TimeoutError):
        return server.recv(CONFIG_REPLY_TIMEOUT_SECONDS)
    return None


def parse_reply(reply: str | bytes) -> dict[str, Any]:
    try:
        if isinstance(fields := json.loads(reply), dict):
            return fields
    except (RecursionError, ValueError):
        pass
    raise VerifierError("the vosk-server reply is not a JSON object")


def is_partial_result(fields: dict[str, Any]) -> bool:
    return fields.keys() & {"partial", "text", "alternatives"} == {"partial"}
