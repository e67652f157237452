"""The C verdict's fields and limits, grammar uploads and the serial lock, against the daemon."""

import json
import signal

import numpy as np
import pytest

from firmware_bridge.protocol.payloads import IN_GRAMMAR_VALUES
from support.bridge_harness import C_POSIX_SOURCE, DaemonProcess, open_serial_pair
from support.c_client import CClient
from support.environment import read_example_audio, require_programs, run_cli
from support.line_simulator import load_c_client
from verifier import Grammar, Verifier

DIGITS = "four one five nine"
SLOT_GRAMMAR = """#ABNF 1.0; tag-format <semantics/1.0>; root $code;
$code = four one {out.area = 41;} (five | nine) nine {out.line = "59";};"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_programs("cc")
    return load_c_client(tmp_path_factory.mktemp("c"), C_POSIX_SOURCE)


@pytest.fixture(scope="module")
def daemon():
    with DaemonProcess() as process:
        yield process


@pytest.fixture
def client(library, daemon):
    client = CClient(library, daemon.address)
    yield client
    client.c.vfy_posix_close(client.posix)


@pytest.mark.parametrize("source", [SLOT_GRAMMAR, "builtin:digits?length=4", "yes\nno\n"])
@pytest.mark.parametrize("text", [DIGITS, "four one nine nine", "four wunn five nine"])
def test_details_match_local_verdict(client, source, text):
    samples, details, read = read_example_audio("digits"), client.details, client.read_string
    expected = Verifier(None, Grammar.parse(source)).check(samples, text)
    grammar = client.create_grammar(source)
    assert client.verify_audio(samples, text, upload=grammar, details=details) == client.c.VFY_OK
    assert not client.verdict.truncated
    assert read(client.verdict.number) == expected.number
    assert read(details.detail) == expected.detail
    assert json.loads(read(details.interpretation)) == expected.interpretation
    assert json.loads(read(details.best_interpretation)) == expected.best_interpretation
    assert IN_GRAMMAR_VALUES[details.in_grammar] is expected.in_grammar
    assert details.speech_level / 100 == expected.speech_level
    for name, count in (("words", details.word_count), ("ranked", details.ranked_count)):
        items = getattr(details, name)[0:count]
        assert [(read(item.text), item.confidence / 65536, item.guessed) for item in items] == [
            (item.text, item.confidence, item.is_guessed) for item in getattr(expected, name)
        ]
    groups = details.groups[0 : details.group_count]
    assert tuple(read(group.text) for group in groups) == expected.groups
    assert [
        (read(slot.text), json.loads(read(slot.value)), slot.confidence / 65536)
        for slot in details.slots[0 : details.slot_count]
    ] == [(slot.name, slot.value, slot.confidence) for slot in expected.slots]


def test_default_buffers_hold_card_number_and_report_overflow(client):
    samples, card_number = np.tile(read_example_audio("seven"), 19), " ".join(["seven"] * 19)
    client.c.vfy_link_init(client.link, client.port)  # restores the default receive buffer
    client.c.vfy_channel_open(client.channel, client.link, 0, client.ffi.NULL, 0)
    assert client.verify_audio(samples, card_number) == client.c.VFY_OK
    assert (client.read_string(client.verdict.best), client.verdict.truncated) == (card_number, 0)
    assert client.read_string(client.verdict.number) == "7" * 19
    for text in ("seven " * 21, "seven" + " " * 120 + "seven", "seven " * 100):
        assert client.verify_audio(samples, text) == client.c.VFY_OK
        assert (client.read_string(client.verdict.best), client.verdict.truncated) == ("", 1)


def test_failed_upload_is_reported(client):
    grammar = client.create_grammar("#JSGF V1.0; grammar broken; public <a> = (yes;")
    status = client.verify_audio(read_example_audio("yes"), "yes", upload=grammar)
    assert (status, client.verdict.accept) == (client.c.VFY_BAD_GRAMMAR, 0)


def test_caller_level_rejects_faint_speech(client):
    samples, fields = read_example_audio("yes") // 32, {"has": client.c.VFY_HAS_LEVEL}
    client.verify_audio(samples, "yes", call_id=client.create_string("1"))
    assert client.verdict.accept
    client.verify_audio(samples, "yes", caller_level=-1500, **fields)
    assert client.verdict.reason == client.c.VFY_ECHO


@pytest.mark.slow
def test_grammar_is_uploaded_again_after_restart(client, daemon):
    samples, grammar = read_example_audio("no"), client.create_grammar("yes\nno\nnever\n")
    for _ in range(2):
        assert client.verify_audio(samples, "yes", upload=grammar) == client.c.VFY_OK
        assert client.read_string(client.verdict.best) == "no"
        daemon.stop(signal.SIGKILL)
        daemon.start()


def test_serial_port_is_locked(library):
    with open_serial_pair() as (port, _):
        client = CClient(library, port)
        assert (
            client.c.vfy_posix_open(client.ffi.new("vfy_posix *"), port.encode(), client.port) < 0
        )
        result = run_cli("status", "--gateway", f"{port}:9600")
        client.c.vfy_posix_close(client.posix)
    assert result.returncode == 2
    assert "lock" in result.stderr or "in use" in result.stderr
