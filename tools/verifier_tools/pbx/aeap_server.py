"""A speech engine for Asterisk's res_speech_aeap: endpoints, decodes and verifies live audio.

It runs on an event loop, because Asterisk expects each response within 1 s, also during decoding.
"""

import asyncio
import signal
import socket
import sys
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from verifier.errors import GrammarError, VerifierError
from verifier.grammar.builtin import is_builtin, parse_builtin_uri
from verifier.text.language_tags import find_language_index, get_primary_subtag, is_language_tag
from verifier.units import Seconds
from verifier.verdict import Reason
from verifier_tools.formats.audio import Pcm
from verifier_tools.pbx import hook
from verifier_tools.pbx.aeap_call import AeapCall
from verifier_tools.pbx.aeap_decoders import Decoder, GrammarFile
from verifier_tools.pbx.endpointer import Utterance
from verifier_tools.pbx.hook import DaemonClient, HookRequest, HookVerdict, TurnConfig, report_error
from verifier_tools.pbx.prompts import is_prompt_echo

SUBPROTOCOL = Subprotocol("speech_to_text")
MAX_MESSAGE_BYTES = 1 << 16
# Two frame intervals without audio count as pause.
GAP_SECONDS = 0.04
DECODING_ERRORS = (BrokenExecutor, OSError, VerifierError, WebSocketException)


@dataclass
class AeapServer:
    daemon: DaemonClient
    decoders: dict[str, Decoder]  # by primary subtag; "" for all other languages
    default_turn: TurnConfig
    pause: Seconds
    prompt_directories: list[Path]
    call_count: int = 0

    async def run(self, host: str, port: int) -> None:
        """Serve until SIGTERM."""
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(hook.MAX_CALLS))
        async with serve(
            self._handle_connection,
            host,
            port,
            family=hook.get_address_family(host),
            backlog=hook.MAX_CALLS,
            select_subprotocol=lambda _, offered: SUBPROTOCOL if SUBPROTOCOL in offered else None,
            process_request=self._check_availability,
            compression=None,
            ping_interval=None,
            close_timeout=hook.CLOSE_TIMEOUT_SECONDS,
            max_size=MAX_MESSAGE_BYTES,
        ) as server:
            self.decoders[""].prepare_grammar(None)  # Start the workers before the first call.
            hook.announce_server(next(iter(server.sockets)), "ws")
            loop.add_signal_handler(signal.SIGTERM, server.close)
            await server.wait_closed()

    async def prepare_decoder(self, turn: TurnConfig) -> tuple[Decoder, GrammarFile | None]:
        """Return the decoder of the turn's language, which starts to compile the turn's grammar."""
        name, grammar, language = turn.grammar, None, turn.language
        try:
            status = await asyncio.to_thread(self.daemon.fetch_status)
        except VerifierError:
            if name and not is_builtin(name):
                raise
            status = {}  # In shadow mode, decoding continues while the daemon is down.
        if is_builtin(name):
            grammar = GrammarFile(str(name))
            language = language or parse_builtin_uri(str(name))[1].get("language")
        elif name:
            if not (file := status["grammar_files"].get(name)):
                raise GrammarError(f"the gateway has no grammar named {name!r}")
            grammar, language = GrammarFile(file["path"], file["id"]), language or file["language"]
        languages = list(status.get("languages", ()))
        if language and languages:
            find_language_index(language, languages, "turn")
        language = get_primary_subtag(language or next(filter(is_language_tag, languages), ""))
        decoder = self.decoders.get(language, self.decoders[""])
        decoder.prepare_grammar(grammar := grammar and grammar._replace(language=language))
        return decoder, grammar

    async def _check_availability(self, pbx: ServerConnection, _: Request) -> Response | None:
        """A refused handshake makes SpeechCreate set ERROR."""
        try:
            await asyncio.to_thread(self.daemon.fetch_shadow_mode)
            if self.call_count >= hook.MAX_CALLS:
                raise VerifierError(hook.CALL_LIMIT_MESSAGE)
        except VerifierError as error:
            report_error(f"call refused: {error}")
            return pbx.respond(HTTPStatus.SERVICE_UNAVAILABLE, "")
        return None

    async def _handle_connection(self, pbx: ServerConnection) -> None:
        self.call_count += 1
        try:
            await _CallHandler(self, pbx).run()
        except ConnectionClosed:
            pass
        except VerifierError as error:
            report_error(f"call aborted: {error}")
            await pbx.close(CloseCode.INTERNAL_ERROR)
        finally:
            self.call_count -= 1


class _CallHandler:
    def __init__(self, server: AeapServer, pbx: ServerConnection) -> None:
        self._server, self._pbx = server, pbx
        self._call = AeapCall(server.default_turn, server.pause)
        self._grammar_task: asyncio.Task[tuple[Decoder, GrammarFile | None]] | None = None
        self._utterance: Utterance | None = None
        self._recognition_task: asyncio.Task[None] | None = None
        self._ending_event, self._final_event = asyncio.Event(), asyncio.Event()

    async def run(self) -> None:
        try:
            while True:
                response = await self._receive_message()
                # Before any await, so that an ended turn's result is never delivered.
                self._update_recognition()
                if response:
                    await self._pbx.send(response)
        finally:
            self._cancel_recognition()

    async def _receive_message(self) -> str | None:
        call = self._call
        has_speech = call.endpointer.has_speech
        try:
            async with asyncio.timeout(GAP_SECONDS if has_speech else hook.IDLE_TIMEOUT_SECONDS):
                message = await self._pbx.recv()
        except TimeoutError:
            if not has_speech:
                raise VerifierError(f"no message in {hook.IDLE_TIMEOUT_SECONDS} s") from None
            call.endpointer.append_gap(GAP_SECONDS)
            return None
        self._send_tcp_ack()
        if isinstance(message, str):
            self._grammar_task = None
            return call.process_message(message)
        self._get_grammar_task()  # The decoder compiles while the prompt plays.
        call.append_audio(message)
        return None

    def _send_tcp_ack(self) -> None:
        """Asterisk uses Nagle's algorithm: a delayed ACK would hold its next message for 40 ms."""
        if sys.platform == "linux" and not (transport := self._pbx.transport).is_closing():
            transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1
            )

    def _get_grammar_task(self) -> asyncio.Task[tuple[Decoder, GrammarFile | None]]:
        if self._grammar_task is None:
            task = asyncio.create_task(self._server.prepare_decoder(self._call.turn))
            # A turn without speech never awaits the task, and asyncio would log its exception.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._grammar_task = task
        return self._grammar_task

    def _update_recognition(self) -> None:
        endpointer = self._call.endpointer
        if endpointer.utterance is not self._utterance:
            self._cancel_recognition()
            self._utterance = endpointer.utterance
            self._ending_event, self._final_event = asyncio.Event(), asyncio.Event()
            if self._utterance:
                self._recognition_task = asyncio.create_task(
                    self._recognise_utterance(self._utterance)
                )
        if endpointer.is_ending:
            self._ending_event.set()
        if endpointer.is_final:
            self._final_event.set()

    def _cancel_recognition(self) -> None:
        if self._recognition_task:
            self._recognition_task.cancel()

    async def _recognise_utterance(self, utterance: Utterance) -> None:
        try:
            text, verdict = await self._decode_and_verify(utterance.samples)
        except DECODING_ERRORS as error:
            await self._ending_event.wait()
            text, verdict = (
                "",
                await asyncio.to_thread(self._server.daemon.reject_with_error, error),
            )
        await self._final_event.wait()
        self._recognition_task = None  # The result is sent even though it ends the turn.
        if result := self._call.apply_verdict(utterance, text, verdict):
            with suppress(ConnectionClosed):
                await self._pbx.send(result)

    async def _decode_and_verify(self, samples: Pcm) -> tuple[str, HookVerdict]:
        call, server = self._call, self._server
        if call.setting_error:
            raise VerifierError(call.setting_error)
        decoder, grammar = await asyncio.shield(self._get_grammar_task())
        arguments = server.prompt_directories, call.prompt, samples
        if await asyncio.to_thread(is_prompt_echo, *arguments, grammar.language if grammar else ""):
            return "", HookVerdict(Reason.ECHO)
        hypothesis = await asyncio.wrap_future(decoder.submit(grammar, samples))
        # The daemon counts and records each check, so wait until speech is unlikely to resume.
        await self._ending_event.wait()
        request = HookRequest(samples, hypothesis, call.turn)
        verdict = await asyncio.to_thread(server.daemon.request_verdict, lambda: request)
        return hypothesis.text, verdict
