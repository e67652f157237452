import json
import socket
import threading
from contextlib import ExitStack
from itertools import islice

import numpy as np
import pytest
import soxr
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.frames import Opcode
from websockets.http11 import Request
from websockets.protocol import State
from websockets.server import ServerProtocol
from websockets.sync.client import connect

from support.bridge_harness import DaemonProcess
from support.environment import read_example_audio
from support.pbx import run_hook, run_websocket_server
from verifier import Decision, Verifier
from verifier_tools.pbx.hook import DaemonClient, HookVerdict, TurnConfig
from verifier_tools.pbx.vosk_call import VoskCall, VoskProxyConfig

YES, NO, SEVEN = map(read_example_audio, ("yes", "no", "seven"))
SILENCE = np.zeros(8000, np.int16)


def stream_call(url, *segments, **config):
    """Send the audio in Asterisk's chunk size, and return every reply."""
    audio = np.concatenate(segments).tobytes()
    chunks = [audio[offset : offset + 3200] for offset in range(0, len(audio), 3200)]
    with connect(url, proxy=None) as connection:
        if config:
            connection.send(json.dumps({"config": config}))
        for message in (*chunks, '{"eof" : 1}'):
            connection.send(message)
        replies = list(connection)
    assert len(replies) == len(chunks) + 1
    return replies


def parse_final_results(replies):
    verified = [reply for reply in replies if "verifier" in reply]
    assert not any('""' in reply for reply in verified), "FreeSWITCH would drop it"
    return list(map(json.loads, verified))


def test_proxy_verifies_each_utterance_separately(proxy, upstream):
    call = (
        YES,
        SILENCE,
        SEVEN,
        SILENCE,
        NO,
    )
    decoded_texts = [json.loads(reply).get("text") for reply in stream_call(upstream, *call)]
    assert [text in ("yes", "no") for text in decoded_texts if text] == [True] * 3
    replies = stream_call(proxy, *call)
    results = parse_final_results(replies)
    assert [result["text"] for result in results] == ["yes", "__reject__", "no"]
    assert [a["verifier"]["decision"] for a in results] == ["accept", "reject", "accept"]
    assert "result" not in results[1]
    assert [word["word"] for word in results[0]["verifier"]["words"]] == ["yes"]
    assert not any(json.loads(reply).get("partial") for reply in replies)


def test_config_sets_sample_rate_grammar_and_reply_format(proxy):
    wideband = soxr.resample(SEVEN, 8000, 16000)
    config = {"sample_rate": 16000, "max_alternatives": 2}
    phrases = ["seven", "six", "[unk]"]
    [correct] = parse_final_results(stream_call(proxy, wideband, phrase_list=phrases, **config))
    assert correct["alternatives"][0]["text"] == "seven"
    [incorrect] = parse_final_results(stream_call(proxy, wideband, **config))
    assert incorrect["alternatives"] == [{"text": "__reject__", "confidence": 0.0}]


def test_url_selects_preloaded_grammar(proxy):
    [known] = parse_final_results(stream_call(f"{proxy}/?grammar=yes_no", YES))
    [unknown] = parse_final_results(stream_call(f"{proxy}/?grammar=missing", YES))
    assert known["text"] == "yes"
    assert (known["verifier"]["best"], known["verifier"]["interpretation"]) == ("yes", "Y")
    assert (unknown["text"], unknown["verifier"]["reason"]) == ("__reject__", "error")


@pytest.mark.slow
def test_only_hook_shadow_option_outlives_daemon(upstream):
    with DaemonProcess("--shadow") as daemon:
        arguments = "vosk-proxy", "--gateway", daemon.address, "--upstream", upstream
        with run_hook(*arguments) as url, run_hook(*arguments, "--shadow") as shadow_url:
            shadow_replies = stream_call(url, SEVEN)
            daemon.stop()
            with pytest.raises(InvalidStatus, match="503"):
                stream_call(url, SEVEN)
            replies_after_stop = stream_call(shadow_url, SEVEN)
    for replies in (shadow_replies, replies_after_stop):
        [result] = parse_final_results(replies)
        assert '{"partial": "yes"}' in replies and result["text"] in ("yes", "no")
        assert (result["verifier"]["decision"], result["verifier"]["shadow"]) == ("reject", True)


def test_invalid_upstream_closes_call_and_stopped_one_refuses_handshake(gateway):
    with ExitStack() as server:
        url = server.enter_context(run_websocket_server(lambda c: [c.send('["yes"]') for _ in c]))
        with run_hook("vosk-proxy", "--gateway", gateway, "--upstream", url) as proxy:
            with pytest.raises(ConnectionClosedError, match="1011"):
                stream_call(proxy, SILENCE[:80])
            server.close()
            with pytest.raises(InvalidStatus, match="503"):
                stream_call(proxy, SILENCE[:80])


def test_reply_to_config_does_not_delay_results(gateway):
    def reply_to_messages(listener):
        """Like the C++ server, read nothing, pings included, until the last message is answered."""
        while True:
            with listener.accept()[0] as connection:
                protocol = ServerProtocol()
                while protocol.state is not State.CLOSING and (byte := connection.recv(1)):
                    protocol.receive_data(byte)
                    for event in protocol.events_received():
                        if isinstance(event, Request):
                            protocol.send_response(protocol.accept(event))
                        elif event.opcode in (Opcode.TEXT, Opcode.BINARY):
                            is_last = event.data == b'{"eof" : 1}'
                            protocol.send_text(
                                b'{"text": "yes"}' if is_last else b'{"partial": ""}'
                            )
                    for data in protocol.data_to_send():
                        connection.sendall(data)
            yield

    with socket.create_server(("127.0.0.1", 0)) as listener:
        # The proxy connects twice: to test the server, and for the call.
        connections = islice(reply_to_messages(listener), 2)
        threading.Thread(target=list, args=[connections], daemon=True).start()
        upstream = f"ws://127.0.0.1:{listener.getsockname()[1]}"
        with (
            run_hook("vosk-proxy", "--gateway", gateway, "--upstream", upstream) as url,
            connect(url, proxy=None) as connection,
        ):
            for message in ('{"config": {"sample_rate": 8000}}', YES.tobytes(), '{"eof" : 1}'):
                connection.send(message)
            [result] = parse_final_results(connection)
    assert result["verifier"]["decision"] == "accept"


@pytest.mark.parametrize(("text", "decision"), [("yes", "accept"), ("no", "reject")])
def test_unpronounceable_phrase_is_omitted_from_grammar(gateway, text, decision):
    call = make_call(DaemonClient(gateway))
    call.apply_config(json.dumps({"config": {"phrase_list": ["yes", "Привет", "no", "no 中"]}}))
    call.append_audio(YES.tobytes())
    verdict = json.loads(call.process_reply(json.dumps({"text": text})))["verifier"]
    assert (verdict["decision"], verdict["best"]) == (decision, "yes")


def test_malformed_config_closes_call(proxy):
    with pytest.raises(ConnectionClosedError, match="1011"):
        stream_call(proxy, SILENCE[:80], sample_rate="fast")


class FakeDaemonClient:
    """Replaces DaemonClient, and records the last request."""

    def __init__(self, decision=Decision.ACCEPT):
        self.decision = decision

    def probe_shadow_mode(self):
        return False

    def request_verdict(self, build_request, _repair_grammar):
        self.samples, self.hypothesis, self.turn = build_request()
        return HookVerdict("unsure", self.decision, 0.5)


def make_call(daemon):
    return VoskCall(VoskProxyConfig("", TurnConfig(), 8000, "no!", "sure?", False), daemon, "/")


def test_utterance_starting_before_previous_result_is_not_truncated():
    call = make_call(daemon := FakeDaemonClient())
    stream = np.concatenate([np.zeros(8000 * 100, np.int16), YES, SILENCE])
    call.append_audio(stream[: 8000 * 100 + 4000].tobytes())
    call.process_reply('{"text": ""}')
    call.append_audio(stream[8000 * 100 + 4000 :].tobytes())
    words = [{"word": "yes", "start": 100.25, "end": 100.75}]
    call.process_reply(json.dumps({"text": "yes", "result": words}))
    assert np.array_equal(daemon.samples, stream[round(99.75 * 8000) :])
    assert (daemon.hypothesis.words[0].start, daemon.hypothesis.words[0].end) == (0.5, 1.0)
    assert Verifier().check(daemon.samples, daemon.hypothesis).accepted


def test_model_config_restarts_clock_and_applies_settings():
    call = make_call(daemon := FakeDaemonClient())
    call.append_audio(np.tile(SILENCE, 3).tobytes())
    call.apply_config('{"config": {"phrase_list": ["yes"]}}')
    call.append_audio(SEVEN.tobytes())
    call.process_reply('{"text": "seven"}')
    assert daemon.turn.grammar is None
    call.apply_config('{"config": {"model": "other"}}')
    call.append_audio(YES.tobytes())
    words = [{"word": "yes", "start": 0.25, "end": 0.5}]
    call.process_reply(json.dumps({"text": "yes", "result": words}))
    assert np.array_equal(daemon.samples, YES) and daemon.hypothesis.words[0].start == 0.25
    assert daemon.turn.grammar.entries == ["yes"]


def test_confirm_result_is_prefixed():
    call = make_call(FakeDaemonClient(Decision.CONFIRM))
    call.append_audio(SILENCE.tobytes())
    assert json.loads(call.process_reply('{"text": "yes"}'))["text"] == "sure? yes"


@pytest.mark.parametrize(
    ("language", "decision", "is_error"),
    [("en-US", "accept", False), ("nl", "reject", False), ("fr", "reject", True)],
)
def test_proxy_language_selects_model(proxy, language, decision, is_error):
    [result] = parse_final_results(stream_call(f"{proxy}/?language={language}", YES, SILENCE))
    verdict = result["verifier"]
    assert (verdict["decision"], verdict["reason"] == "error") == (decision, is_error)
