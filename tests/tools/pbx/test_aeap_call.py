"""The speech engine's state machine and endpointer, without I/O."""

import json

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.protocol.encodings import G711_LEVELS, Encoding
from support.environment import read_example_audio
from verifier import Decision, VerifierError
from verifier_tools.pbx.aeap_call import AeapCall
from verifier_tools.pbx.endpointer import Endpointer
from verifier_tools.pbx.hook import HookVerdict, TurnConfig

YES = read_example_audio("yes")
SILENCE = np.zeros(8000, np.int16)
ACCEPT = HookVerdict("match", Decision.ACCEPT, 0.9876, caller_level=-10.0)
REJECT = HookVerdict("words_mismatch", confidence=0.2)


def make_burst(seconds, dbfs):
    noise = np.random.default_rng(0).normal(size=round(seconds * 8000))
    return (noise * 32768 * 10 ** (dbfs / 20)).astype(np.int16)


def run_endpointer(*segments, chunk_size=160):
    """Return the time of the endpoint and the utterance, or None twice."""
    endpointer, samples = Endpointer(0.8), np.concatenate(segments)
    for start in range(0, len(samples), chunk_size):
        endpointer.append_samples(samples[start : start + chunk_size])
        if endpointer.is_final:
            return (start + chunk_size) / 8000, endpointer.utterance
    return None, None


@given(st.integers(-45, -15), st.integers(1, 60), st.sampled_from([80, 160, 240, 333]))
def test_endpoint_follows_speech_by_pause_at_any_level(dbfs, frame_count, chunk_size):
    seconds = 0.1 + frame_count / 50
    time, utterance = run_endpointer(
        SILENCE, make_burst(seconds, dbfs), SILENCE, chunk_size=chunk_size
    )
    assert time == pytest.approx(1 + seconds + 0.8, abs=0.045)
    assert utterance.level == pytest.approx(dbfs, abs=1.5)
    assert len(utterance.samples) / 8000 == pytest.approx(0.42 + seconds + 0.3, abs=0.021)


def test_endpointer_bridges_shorter_pause():
    burst = make_burst(0.5, -20)
    time, utterance = run_endpointer(SILENCE, burst, SILENCE[:4800], burst, SILENCE)
    assert (time, len(utterance.samples)) == (3.4, round(2.32 * 8000))


def test_utterance_is_available_during_pause_until_speech_resumes():
    endpointer, states = Endpointer(0.8), []
    burst = make_burst(0.5, -20)
    for samples in (SILENCE, burst, SILENCE[:2400], SILENCE[:3200], burst):
        endpointer.append_samples(samples)
        states.append((bool(endpointer.utterance), endpointer.is_ending, endpointer.is_final))
    assert [sum(state) for state in states] == [0, 0, 1, 2, 0]


def test_endpointer_excludes_echo_around_caller():
    echo = make_burst(2, -40)
    time, utterance = run_endpointer(SILENCE, echo, make_burst(0.5, -20), echo)
    assert (time, len(utterance.samples)) == (4.3, round(1.22 * 8000))


@pytest.mark.parametrize("samples", [SILENCE, make_burst(3, -35), make_burst(0.02, -10)])
def test_endpointer_ignores_silence_steady_noise_and_clicks(samples):
    lead = SILENCE if len(samples) < 8000 else samples
    assert run_endpointer(lead, samples, lead) == (None, None)


def test_endless_speech_ends_at_duration_limit():
    time, utterance = run_endpointer(*[make_burst(0.3, -20), SILENCE[:1600]] * 130, chunk_size=8000)
    assert time == 60 and len(utterance.samples) <= 60 * 8000


def send_request(call, name, params, **fields):
    response = call.process_message(
        json.dumps({"request": name, "id": "7", "params": params} | fields)
    )
    return json.loads(response)


def get_setting(call, name):
    return send_request(call, "get", [name])["params"][name]


def make_call(codec="slin", **params):
    call = AeapCall(TurnConfig("default"), 0.8)
    response = send_request(call, "setup", params, codecs=[{"name": codec}])
    assert response == {"response": "setup", "id": "7", "codecs": [{"name": codec}]}
    return call


def send_audio(call, *segments, frame_size=160):
    samples = np.concatenate(segments)
    for start in range(0, len(samples), frame_size):
        call.append_audio(samples[start : start + frame_size].tobytes())


def finish_turn(call, verdict, samples=YES):
    """Return the result that Asterisk receives, or None."""
    send_audio(call, samples, SILENCE)
    assert call.endpointer.is_final
    request = call.apply_verdict(call.endpointer.utterance, "yes", verdict)
    return request and json.loads(request)["params"]["results"]


@pytest.mark.parametrize(
    ("verdict", "text", "score"),
    [
        (ACCEPT, "yes", 988),
        (HookVerdict("unsure", Decision.CONFIRM, 0.5), "yes", 500),
        (REJECT, "", 0),
        (HookVerdict("error"), "", 0),
        (HookVerdict("no_speech", is_shadow=True), "yes", 0),
    ],
)
def test_result_omits_rejected_hypothesis(verdict, text, score):
    assert finish_turn(make_call(), verdict) == [
        {"text": text, "score": score, "grammar": "default"}
    ]


def test_verdict_survives_late_frames_but_not_next_turn():
    call = make_call()
    finish_turn(call, ACCEPT)
    send_audio(call, SILENCE)
    assert call.process_message('{"response": "set", "id": "1"}') is None
    send_audio(call, SILENCE[:160])
    assert get_setting(call, "decision") == "accept"
    send_audio(call, SILENCE[:160])
    assert (get_setting(call, "decision"), get_setting(call, "reason")) == ("reject", "no_input")


def test_setting_clears_verdict_and_empty_value_restores_default():
    call = make_call()
    finish_turn(call, ACCEPT)
    send_request(call, "set", {"grammar": "menu"})
    assert (call.turn.grammar, get_setting(call, "reason")) == ("menu", "no_input")
    send_request(call, "set", {"grammar": ""})
    assert call.turn.grammar == "default"


def test_timeout_during_speech_discards_audio():
    call = make_call()
    send_audio(call, YES)
    assert get_setting(call, "reason") == "speech_timeout"
    send_audio(call, SILENCE, SILENCE)
    assert call.endpointer.utterance is None


def test_faint_rejection_does_not_end_turn():
    call, samples = make_call(), np.concatenate([SILENCE, make_burst(0.5, -30)])
    assert finish_turn(call, REJECT, samples // 8) is None
    assert finish_turn(call, REJECT, samples)
    get_setting(call, "reason")
    finish_turn(call, ACCEPT)
    get_setting(call, "reason")
    assert call.turn.caller_level == -10
    assert finish_turn(call, REJECT, samples) is None
    assert finish_turn(call, HookVerdict("error"), samples)


@pytest.mark.parametrize(("codec", "encoding"), [("ulaw", Encoding.ULAW), ("alaw", Encoding.ALAW)])
def test_g711_is_decoded(codec, encoding):
    call, levels = make_call(codec), G711_LEVELS[encoding]
    codes = np.abs(np.concatenate([YES, SILENCE])[:, None] - levels.astype(int)).argmin(axis=1)
    send_audio(call, codes.astype(np.uint8))
    assert call.endpointer.utterance.level == pytest.approx(
        run_endpointer(YES, SILENCE)[1].level, abs=0.2
    )


@pytest.mark.parametrize(
    ("codec", "params", "rate", "frame_size"),
    [
        ("slin", {}, 16000, 320),
        ("slin16", {}, 16000, 160),
        ("slin", {"sample_rate": "8000"}, 8000, 320),
    ],
)
def test_sample_rate_follows_setup_or_frame_size(codec, params, rate, frame_size):
    call = make_call(codec, **params)
    send_audio(
        call, soxr.resample(np.concatenate([YES, SILENCE]), 8000, rate), frame_size=frame_size
    )
    expected_length = len(run_endpointer(YES, SILENCE)[1].samples)
    assert len(call.endpointer.utterance.samples) == pytest.approx(expected_length, abs=320)


@pytest.mark.parametrize(
    "message",
    [
        "{",
        "5",
        '{"request": "get"}',
        '{"request": "set", "id": "1", "params": {"grammar": 5}}',
        '{"request": "setup", "id": "1", "codecs": [{"name": "opus"}]}',
    ],
)
def test_malformed_message_is_refused(message):
    with pytest.raises(VerifierError, match=r"malformed|opus"):
        make_call().process_message(message)
