"""The level that the daemon keeps from a call's accepted turns."""

from dataclasses import replace

import pytest

from firmware_bridge.daemon.checks import Check
from firmware_bridge.protocol.messages import Failure, Refusal
from support.fake_client import FakeClient, open_gateway


@pytest.fixture
def gateway(monkeypatch):
    """Each verdict's speech level is its request's context; `used_levels` has the input levels."""

    def run_check(check):
        gateway.used_levels.append(check.caller_level)
        return replace(run(check), speech_level=float(check.request.context))

    run = Check.run
    monkeypatch.setattr(Check, "run", run_check)
    with open_gateway() as gateway:
        gateway.used_levels = []
        yield gateway


def test_level_is_median_of_accepted_turns_of_same_call(gateway):
    client = FakeClient(gateway)
    for text, level in (("yes", -20), ("no", -50), ("yes", -10), ("yes", -15), ("yes", -14)):
        client.check(text, grammar="", context=str(level), call_id="a")
    client.check(grammar="", context="-14", call_id="a", caller_level=-33.25)
    FakeClient(gateway).check(grammar="", context="-14", call_id="a")
    client.check(grammar="", context="-14", call_id="b")
    assert gateway.used_levels == [None, -20, -20, -20, -15, -33.25, None, None]


def test_level_without_call_id_lasts_for_one_stream(gateway):
    client = FakeClient(gateway)
    for tag, number in ((1, 1), (1, 2), (2, 1)):
        client.send_audio(tag=tag)
        client.send_verify(tag=tag, number=number, grammar="", context="-20")
        client.receive()
    assert gateway.used_levels == [None, -20, None]


def test_invalid_call_fields_are_refused(gateway):
    client = FakeClient(gateway)
    assert client.check(call_id="é" * 65) is Failure.BAD_REQUEST
    with pytest.raises(Refusal, match="caller_level nan"):
        client.check(caller_level=float("nan"))
