"""A WebSocket proxy between a PBX and vosk-server."""

import threading
from functools import partial
from http import HTTPStatus

from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.client import ClientConnection
from websockets.sync.server import Server, ServerConnection, serve

from verifier.errors import VerifierError
from verifier_tools.pbx import hook, vosk_upstream
from verifier_tools.pbx.hook import DaemonClient, report_error
from verifier_tools.pbx.vosk_call import VoskCall, VoskProxyConfig

MAX_MESSAGE_BYTES = 4 << 20
CALL_ERRORS = (OSError, VerifierError, WebSocketException)


def create_proxy_server(
    config: VoskProxyConfig, daemon: DaemonClient, host: str, port: int
) -> Server:
    vosk_upstream.validate_url(config.upstream)
    call_semaphore = threading.BoundedSemaphore(hook.MAX_CALLS)
    # Asterisk reads the socket only during recognition, so pings would time out.
    return serve(
        partial(_handle_connection, config, daemon, call_semaphore),
        host,
        port,
        family=hook.get_address_family(host),
        process_request=partial(_check_availability, config, daemon, call_semaphore),
        compression=None,
        ping_interval=None,
        close_timeout=hook.CLOSE_TIMEOUT_SECONDS,
        max_size=MAX_MESSAGE_BYTES,
    )


def _check_availability(
    config: VoskProxyConfig,
    daemon: DaemonClient,
    call_semaphore: threading.Semaphore,
    pbx: ServerConnection,
    _: Request,
) -> Response | None:
    """A refused handshake makes SpeechCreate set ERROR.

    Nothing is held until the handler runs, because it never does if the handshake fails.
    """
    try:
        with hook.admit_call(call_semaphore), vosk_upstream.connect_upstream(config.upstream):
            daemon.fetch_shadow_mode()
    except CALL_ERRORS as error:
        report_error(f"call refused: {error}")
        return pbx.respond(HTTPStatus.SERVICE_UNAVAILABLE, "")
    return None


def _handle_connection(
    config: VoskProxyConfig,
    daemon: DaemonClient,
    call_semaphore: threading.Semaphore,
    pbx: ServerConnection,
) -> None:
    try:
        with (
            hook.admit_call(call_semaphore),
            vosk_upstream.connect_upstream(config.upstream) as server,
        ):
            call = VoskCall(config, daemon, pbx.request.path if pbx.request else "")
            _relay_messages(call, pbx, server)
    except CALL_ERRORS as error:
        report_error(f"call aborted: {error}")
        pbx.close(CloseCode.INTERNAL_ERROR)


def _relay_messages(call: VoskCall, pbx: ServerConnection, server: ClientConnection) -> None:
    """Each message's reply is awaited before the next is sent, which maps results to audio."""
    while True:
        try:
            message = pbx.recv(hook.IDLE_TIMEOUT_SECONDS)
        except ConnectionClosed:
            return
        is_config = isinstance(message, str) and "config" in message
        if isinstance(message, bytes):
            call.append_audio(message)
        elif is_config:
            call.apply_config(message)
        exchange = vosk_upstream.exchange_config if is_config else vosk_upstream.exchange_message
        if (reply := exchange(server, message)) is None:
            continue
        try:
            pbx.send(call.process_reply(reply))
        except ConnectionClosed:
            return
        if isinstance(message, str) and '"eof"' in message:
            return
