"""`verifier aeap` with an emulated Asterisk, which sends audio faster than real time."""

import json
import threading
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support.decoder_outputs import write_file
from support.environment import read_example_audio
from support.pbx import run_hook, run_websocket_server
from verifier_tools.dataset.decoding import PocketSphinxDecoder
from verifier_tools.runtime.verifier_cache import get_cached_verifier

YES, NO, SEVEN, DIGITS = map(read_example_audio, ("yes", "no", "seven", "digits"))
SILENCE = np.zeros(8000, np.int16)


class EmulatedAsterisk:
    def __init__(self, connection):
        self.connection = connection
        self.send_request("setup", {}, codecs=[{"name": "slin"}])

    def send_request(self, name, params, **fields):
        self.connection.send(json.dumps({"request": name, "id": "1", "params": params} | fields))
        response = json.loads(self.connection.recv(60))
        assert response["response"] == name
        return response

    def get_settings(self, *names):
        return [self.send_request("get", [name])["params"][name] for name in names]

    def send_audio(self, *segments):
        audio = np.concatenate(segments).tobytes()
        for offset in range(0, len(audio), 320):
            self.connection.send(audio[offset : offset + 320])

    def recognise_turn(self, grammar, *segments):
        self.send_request("set", {"grammar": grammar})
        self.send_audio(*segments)
        [result] = json.loads(self.connection.recv(60))["params"]["results"]
        return result["text"]


@contextmanager
def open_call(url):
    with connect(url, proxy=None, subprotocols=["speech_to_text"]) as connection:
        yield EmulatedAsterisk(connection)


def test_grammar_changes_between_turns(engine):
    with open_call(engine) as call:
        assert call.recognise_turn("yes_no", YES, SILENCE) == "yes"
        assert call.get_settings("decision", "best", "interpretation") == ["accept", "yes", "Y"]
        assert call.recognise_turn("yes_no", SEVEN, SILENCE) == ""
        assert call.get_settings("decision") == ["reject"]
        assert call.recognise_turn("builtin:digits?length=1", SEVEN, SILENCE) == "seven"
        assert call.get_settings("number", "interpretation") == ["7", "7"]


@pytest.mark.parametrize(
    "name",
    ["boolean", "digits", "number", "currency", "date", "time", "phone", "alphanumeric"],
)
def test_decoder_output_parses_under_builtin_grammar(name):
    verifier = get_cached_verifier(grammar=f"builtin:{name}")
    text = PocketSphinxDecoder(verifier.grammar, verifier.pronouncer).decode_text(DIGITS)
    assert text and verifier.is_in_grammar(text)


def test_prompt_echo_is_not_accepted_on_first_turn(engine, tmp_path):
    write_file(tmp_path / "say.wav", SEVEN)
    write_file(tmp_path / "yes.wav", YES)
    with open_call(engine) as call:
        call.send_request("set", {"prompt": f"{tmp_path}/say&missing&{tmp_path}/yes"})
        call.send_request("set", {"grammar": "yes_no"})
        call.send_audio(SILENCE, YES // 8, SILENCE)
        with pytest.raises(TimeoutError):
            call.connection.recv(2)
        call.send_audio(NO, SILENCE)
        assert json.loads(call.connection.recv(60))["params"]["results"][0]["text"] == "no"


def test_turn_ends_under_silence_suppression(engine):
    with open_call(engine) as call:
        assert call.recognise_turn("yes_no", np.trim_zeros(NO)) == "no"


@pytest.mark.parametrize("settings", [{"grammar": "missing"}, {"grammar": ""}, {"gramar": "menu"}])
def test_invalid_setting_yields_error(engine, settings):
    with open_call(engine) as call:
        call.send_request("set", settings)
        assert call.recognise_turn(settings.get("grammar", "yes_no"), YES, SILENCE) == ""
        assert call.get_settings("decision", "reason") == ["reject", "error"]


@pytest.mark.slow
def test_vosk_server_decodes_under_prompt_grammar(gateway, upstream):
    with (
        run_hook("aeap", "--gateway", gateway, "--upstream", upstream) as url,
        open_call(url) as call,
    ):
        assert call.recognise_turn("yes_no", NO, SILENCE) == "no"
        assert call.recognise_turn("builtin:digits?length=1", SEVEN, SILENCE) == "seven"


@pytest.mark.slow
def test_late_result_is_not_delivered_to_next_turn(gateway):
    has_started, may_reply = threading.Event(), threading.Event()

    def reply_late(connection):
        is_first = not has_started.is_set()
        has_started.set()
        with suppress(ConnectionClosed):
            for message in connection:
                if isinstance(message, bytes):
                    connection.send('{"partial": ""}')
                elif "eof" in message:
                    may_reply.wait(60)
                    connection.send(json.dumps({"text": "yes" if is_first else "no"}))

    with (
        run_websocket_server(reply_late) as upstream,
        run_hook("aeap", "--gateway", gateway, "--upstream", upstream) as url,
        open_call(url) as call,
    ):
        call.send_audio(YES, SILENCE)
        assert has_started.wait(60)
        assert call.get_settings("reason") == ["speech_timeout"]
        may_reply.set()
        assert call.recognise_turn("yes_no", NO, SILENCE) == "no"


def test_handshake_is_refused_without_daemon(tmp_path, upstream):
    with (
        run_hook("aeap", "--gateway", f"unix:{tmp_path}/none", "--upstream", upstream) as url,
        pytest.raises(InvalidStatus, match="503"),
        open_call(url),
    ):
        pass


def test_language_selects_decoder_and_model(gateway, engine, upstream):
    with open_call(engine) as call:  # PocketSphinx decodes only English.
        assert call.recognise_turn("dutch", YES, SILENCE) == ""
        assert call.get_settings("reason") == ["error"]
    options = "--gateway", gateway, "--jobs=1", f"--upstream=nl={upstream}"
    with run_hook("aeap", *options) as url, open_call(url) as call:
        for language, grammar, expected in (
            ("nl-BE", "yes_no", ["reject", "yes"]),
            ("", "yes_no", ["accept", "yes"]),
            ("", "dutch", ["reject", "yes"]),
            ("fr", "yes_no", ["reject", ""]),
        ):
            call.send_request("set", {"language": language})
            call.recognise_turn(grammar, YES, SILENCE)
            assert call.get_settings("decision", "best") == expected
