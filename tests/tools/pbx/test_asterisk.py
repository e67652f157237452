"""Each dialplan in deploy/asterisk, in a real Asterisk. Calls run in real time."""

import json
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from support.asterisk import ENGINE_URL, Asterisk, is_asterisk_unpacked
from support.decoder_outputs import format_nlsml, write_file
from support.environment import read_example_audio, require_condition
from support.pbx import run_hook, run_vosk_adapter, run_websocket_server

YES, NO, SEVEN, DIGITS = map(read_example_audio, ("yes", "no", "seven", "digits"))
SILENCE = np.zeros(8000, np.int16)
# A turn ends with its result, so only tests of no input wait for the timeout.
TIMEOUT_SECONDS = 30
ENGINE_TEMPLATE = "[{}]\ntype=client\nurl={}\nprotocol=speech_to_text\ncodecs=!all,{}\n"

pytestmark = pytest.mark.slow


def start_asterisk(engine_url, fastagi_url, recordings, engines):
    require_condition(is_asterisk_unpacked(), "Asterisk: run .ci/asterisk")
    replacements = {
        ENGINE_URL: engine_url,
        "agi://127.0.0.1:4573": fastagi_url,
        "yes_no,6)": f"yes_no,{TIMEOUT_SECONDS})",
        "/var/spool/asterisk/turns": recordings,
    }
    return Asterisk(replacements, "".join(ENGINE_TEMPLATE.format(*fields) for fields in engines))


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return tmp_path_factory.mktemp("turns")


@pytest.fixture(scope="module")
def asterisk(gateway, engine, proxy, upstream, recordings):
    with ExitStack() as stack:
        options = "--gateway", gateway, "--recordings", recordings
        fastagi_url = stack.enter_context(run_hook("fastagi", *options))
        engines = [
            ("wideband", engine, "slin16"),
            ("vosk", stack.enter_context(run_vosk_adapter(proxy)), "slin"),
            ("unverified", stack.enter_context(run_vosk_adapter(upstream)), "slin"),
        ]
        yield stack.enter_context(start_asterisk(engine, fastagi_url, recordings, engines))


@pytest.fixture(scope="module")
def prompt(asterisk):
    return asterisk.write_sound(SILENCE[:800])


def run_turn(asterisk, call, segments, *subroutine):
    """Return the subroutine's value and text, for a caller who speaks `segments`."""
    caller, ivr = call
    ivr.start_subroutine(*subroutine)
    if isinstance(segments, str):
        caller.start_playback(asterisk.write_sound(SILENCE))
        caller.start_command(f"EXEC SendDTMF {segments}")
    else:
        caller.start_playback(asterisk.write_sound(SILENCE, *segments, SILENCE))
    caller.wait()
    return ivr.get_values("GOSUB_RETVAL", "VERIFIER_TEXT")


def test_engine_serves_several_turns(asterisk, prompt):
    with asterisk.originate_call() as call:

        def run_prompt(segments, grammar="yes_no", timeout=TIMEOUT_SECONDS):
            return run_turn(asterisk, call, segments, "verifier-ask", prompt, grammar, "", timeout)

        def get_settings(*names):
            return call[1].get_values(*(f"SPEECH_ENGINE({name})" for name in names))

        assert run_prompt([YES]) == ["accept", "yes"]
        assert get_settings("reason", "best", "interpretation") == ["match", "yes", "Y"]
        assert 500 < int(*call[1].get_values("SPEECH_SCORE(0)")) <= 1000
        assert run_prompt([], timeout=0.5) == ["no_input", ""]
        assert run_prompt([SEVEN]) == ["reject", ""]
        assert run_prompt("12#") == ["dtmf", "12"]
        assert get_settings("decision", "reason", "number") == ["accept", "dtmf", "12"]
        assert run_prompt([SEVEN], "builtin:digits") == ["accept", "seven"]
        assert get_settings("number") == ["7"]
        assert run_prompt([YES], "missing") == ["error", ""]


@pytest.mark.parametrize("codec", ["ulaw", "alaw", "g722", "slin16"])
def test_engine_accepts_codec(asterisk, prompt, codec):
    with asterisk.originate_call(codec) as call:
        assert call[1].get_values("CHANNEL(audionativeformat)") == [f"({codec})"]
        if codec == "slin16":
            call[1].run_command("EXEC SpeechCreate wideband")
        subroutine = "verifier-ask", prompt, "yes_no", "", TIMEOUT_SECONDS
        assert run_turn(asterisk, call, [NO], *subroutine) == ["accept", "no"]


def test_caller_barges_in_over_echoing_prompt(asterisk):
    prompt = np.tile(np.concatenate([DIGITS, SILENCE]), 20)
    line = prompt[: len(DIGITS) * 2 + 8000] // 18  # echo 23 dB down, which alone ends no turn
    line[-len(DIGITS) :][: len(YES)] += YES * 3
    with asterisk.originate_call() as call:
        subroutine = "verifier-ask", asterisk.write_sound(prompt), "yes_no", "", TIMEOUT_SECONDS
        # The prompt outlasts the harness's timeout, so the result must have stopped it.
        assert run_turn(asterisk, call, [line], *subroutine) == ["accept", "yes"]


def test_engine_survives_hang_up_during_speech(asterisk, prompt):
    subroutine = "verifier-ask", prompt, "yes_no", "", TIMEOUT_SECONDS
    with asterisk.originate_call() as (caller, ivr):
        ivr.start_subroutine(*subroutine)
        caller.start_playback(asterisk.write_sound(SILENCE, YES))
        caller.run_command("HANGUP")
    with asterisk.originate_call() as call:
        assert run_turn(asterisk, call, [NO], *subroutine) == ["accept", "no"]


@pytest.mark.parametrize(("segments", "expected"), [([YES], "yes"), ("2#", "no")])
def test_menu_returns_choice(asterisk, prompt, segments, expected):
    with asterisk.originate_call() as call:
        assert run_turn(asterisk, call, segments, "yes-or-no", prompt)[0] == expected


def test_proxy_dialplan_separates_accept_from_reject(asterisk, prompt):
    with asterisk.originate_call() as call:
        subroutine = "verifier-vosk", prompt, TIMEOUT_SECONDS
        assert run_turn(asterisk, call, [YES], *subroutine) == ["accept", "yes"]
        assert run_turn(asterisk, call, [SEVEN], *subroutine) == ["reject", ""]


def test_fastagi_verifies_recorded_turn_without_prompt(asterisk):
    prompt = asterisk.write_sound(DIGITS)
    with asterisk.originate_call() as call:
        subroutine = "verifier-record", prompt, "yes_no", "", TIMEOUT_SECONDS, "unverified"
        assert run_turn(asterisk, call, [YES], *subroutine) == ["accept", "yes"]
        assert call[1].get_values("VERIFIER_BEST", "VERIFIER_INTERPRETATION") == ["yes", "Y"]
        assert run_turn(asterisk, call, [SEVEN], *subroutine)[0] == "reject"


def run_mrcp_turn(ivr, grammar="yes_no", **variables):
    """Set the variables as MRCPRecog does, and return the subroutine's value."""
    for name, value in variables.items():
        ivr.set_variable(name, value)
    ivr.start_subroutine("verifier-mrcp", grammar, "")
    return ivr.get_values("GOSUB_RETVAL")[0]


def test_fastagi_verifies_only_current_mrcp_turn(asterisk, recordings):
    write_file(recordings / "yes.wav", YES)
    uri, result = "<file://mrcp/var/yes.wav>;size=1;duration=1", format_nlsml([("yes",)])
    keys = '<result><interpretation><input mode="dtmf">1 2</input></interpretation></result>'
    with asterisk.originate_call() as (_, ivr):
        assert (
            run_mrcp_turn(ivr, RECOGSTATUS="OK", RECOG_RESULT=result, RECOG_WAVEFORM_URI=uri)
            == "accept"
        )
        assert run_mrcp_turn(ivr, RECOGSTATUS="ERROR") == "error"
        assert run_mrcp_turn(ivr, RECOGSTATUS="OK", RECOG_RESULT=result) == "error"
        assert run_mrcp_turn(ivr, RECOG_RESULT=keys) == "dtmf"
        assert run_mrcp_turn(ivr, RECOG_RESULT="") == "no_input"


def test_fastagi_interpretation_stays_text(asterisk, recordings):
    write_file(recordings / "tagged.wav", NO)
    with asterisk.originate_call() as (_, ivr):
        run_mrcp_turn(
            ivr, "tagged", RECOGSTATUS="OK", RECOG_RESULT="no", RECOG_WAVEFORM_URI="tagged.wav"
        )
        [interpretation] = ivr.get_values("VERIFIER_INTERPRETATION")
    assert json.loads(interpretation) == {"text": 'a"b\\ ${EXTEN}\nHANGUP'}


def test_dialplans_survive_stopped_hooks_and_confirm(tmp_path):
    def request_confirmation(connection):
        for _ in connection:
            connection.send('{"text": "__confirm__ yes"}')

    with ExitStack() as stack:
        # Bound but not listening, so that connections are refused.
        unused = stack.enter_context(socket.socket())
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        proxy_stack = stack.enter_context(ExitStack())
        proxy = proxy_stack.enter_context(run_websocket_server(request_confirmation))
        engines = [("vosk", stack.enter_context(run_vosk_adapter(proxy)), "slin")]
        asterisk = stack.enter_context(
            start_asterisk(f"ws://{address}", f"agi://{address}", tmp_path, engines)
        )
        call, prompt = (
            stack.enter_context(asterisk.originate_call()),
            asterisk.write_sound(YES[:80]),
        )
        subroutine = "verifier-vosk", prompt, TIMEOUT_SECONDS
        assert run_turn(asterisk, call, [], *subroutine) == ["confirm", "yes"]
        proxy_stack.close()
        assert run_turn(asterisk, call, [], *subroutine) == ["error", ""]
        assert run_turn(asterisk, call, "1", "yes-or-no", prompt)[0] == "yes"
        stale = {"VERIFIER_DECISION": "accept", "VERIFIER_SHADOW": "1", "RECOGSTATUS": "OK"}
        assert run_mrcp_turn(call[1], **stale) == "error"
