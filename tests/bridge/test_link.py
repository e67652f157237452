"""Gateway and Link, driven message by message on a simulated clock."""

import weakref

import pytest

from firmware_bridge.daemon import grammar_cache
from firmware_bridge.protocol import encodings, messages
from firmware_bridge.protocol.messages import U32_PAIR, Failure, MessageKind
from support.bridge import GRAMMAR_PATH, quantise_g711
from support.environment import read_example_audio
from support.fake_client import LENGTH, SAMPLES, ULAW, FakeClient, open_gateway, switch_model
from support.models import shift_thresholds
from verifier import Verifier


@pytest.fixture
def gateway():
    with open_gateway(grammars=(("call", GRAMMAR_PATH),), buffer_bytes=1_000_000) as gateway:
        yield gateway


@pytest.fixture
def client(gateway):
    return FakeClient(gateway)


@pytest.fixture(scope="module")
def expected():
    return Verifier(None, GRAMMAR_PATH).check(SAMPLES, "yes")


def test_lost_chunk_is_requested_before_verdict(client, expected):
    client.send_audio(ULAW[:160])
    client.send_audio(ULAW[320:480], 320)
    assert client.receive() == [(160, 160)]
    client.send_audio(ULAW[480:], 480)
    client.send_verify()
    assert set(client.receive()) == {(160, 160)}
    client.send_audio(ULAW[160:320], 160)
    assert client.receive() == [expected]


def test_unresendable_gap_fails_with_audio_lost(client):
    client.send_audio(ULAW[160:], 160)
    client.receive()
    client.send_verify(oldest_resendable=1)
    assert client.receive() == [Failure.AUDIO_LOST]


def test_repeated_request_returns_cached_verdict_and_counts_once(gateway, client, expected):
    client.send_audio()
    client.send_verify(flags=messages.RELEASE_FLAG | messages.EXTENDED_FLAG)
    assert client.receive() == [expected]
    switch_model(gateway, shift_thresholds(gateway.snapshot.models[0].model, 500))
    client.send_verify(flags=messages.RELEASE_FLAG | messages.EXTENDED_FLAG)
    assert client.receive() == [expected]
    assert sum(gateway.get_status()["decisions"].values()) == 1
    client.send_verify(number=2)
    client.send_verify(number=1)
    assert client.receive() == [Failure.OUT_OF_RANGE]


def test_request_addresses_any_range_in_history(client, expected):
    client.send_audio(b"\xff" * 100_000 + ULAW + b"\xff" * (480_000 - LENGTH))
    client.send_verify(start=100_000)
    assert client.receive() == [expected]
    client.send_verify(number=2, start=50_000)
    client.send_verify(number=3, start=99_999, length=480_001)
    assert client.receive() == [Failure.OUT_OF_RANGE] * 2


def test_channels_and_stale_tags_are_isolated(client, expected):
    noise = encodings.encode_samples(quantise_g711(read_example_audio("noise")))[1]
    client.send_audio(noise, tag=9_999)
    client.send_audio(ULAW[:160])
    client.send_audio(noise, channel=1)
    client.send_audio(noise, tag=9_999)
    client.send(MessageKind.CANCEL, tag=9_999)
    client.send_audio(ULAW[160:], 160)
    client.send_verify()
    assert client.receive() == [expected]


def test_cancelled_and_abandoned_streams_are_dropped(gateway, client):
    client.send_audio(channel=0)
    client.send_audio(channel=1)
    client.send_verify()
    client.send(MessageKind.CANCEL)
    assert client.receive() == []
    gateway.now = 60
    gateway.run_maintenance()
    assert gateway.get_status()["buffered_bytes"] == LENGTH
    gateway.now = 66
    gateway.run_maintenance()
    status = gateway.get_status()
    assert (status["streams"], status["link_errors"]["abandoned_streams"]) == (0, 1)


def test_eviction_targets_longest_streams(gateway, client, expected):
    client.send_audio()
    bulk_client = FakeClient(gateway)
    for channel in range(8):
        bulk_client.send_audio(b"\xff" * 400_000, channel=channel)
        assert gateway.get_status()["buffered_bytes"] <= 1_000_000
    bulk_client.send_verify()
    client.send_verify()
    assert (bulk_client.receive(), client.receive()) == ([Failure.BUSY], [expected])


def test_memory_pressure_keeps_audio_from_latest_utterance(gateway, client, expected):
    client.send_audio(ULAW * 2)
    client.send_verify(start=LENGTH)
    assert client.receive() == [expected]
    client.send_verify(number=2)
    assert client.receive() == [expected]
    client.send_audio(b"\xff" * 250_000, channel=1)
    gateway.run_maintenance()
    cases = (3, LENGTH, expected), (4, LENGTH, expected), (5, 0, Failure.BUSY)
    for number, start, response in cases:
        client.send_verify(number=number, start=start)
        assert client.receive() == [response]


def test_pending_requests_count_against_budget(gateway, client):
    for channel in range(30):
        client.send_verify(channel=channel, hypothesis=b"x" * 200_000)
        assert client.link.measure_backlog() <= 1_000_000


def test_queues_are_round_robin_and_time_out_as_busy(gateway, client, expected):
    bulk_client = FakeClient(gateway)
    for channel in range(20):
        bulk_client.send_verify(channel=channel, length=0)
    client.send_audio()
    client.send_verify()
    for _ in range(4):
        gateway.process_next_request()
    gateway.now += 0.3
    assert client.receive() == [expected]
    assert bulk_client.receive()[3:] == [Failure.BUSY] * 17


@pytest.mark.parametrize(("check_seconds", "verdict_count"), [(0.3, 4), (0.01, 6), (5, 1)])
def test_queue_timeout_allows_for_slow_checks(gateway, client, check_seconds, verdict_count):
    for channel in range(6):
        client.send_verify(channel=channel, length=0)
    while gateway.has_queued_requests:
        gateway.process_next_request()
        gateway.now += check_seconds
    is_busy = [response is Failure.BUSY for response in client.receive()]
    assert is_busy == [False] * verdict_count + [True] * (6 - verdict_count)


def test_link_limits_channel_count(client):
    for channel in range(1025):
        client.send_audio(b"x", channel=channel)
    client.send_verify(channel=1024)
    assert client.receive() == [Failure.BUSY]


@pytest.mark.parametrize(
    ("changes", "failure"),
    [
        ({"grammar": "other"}, Failure.UNKNOWN_GRAMMAR),
        ({"hypothesis": b"\0\0\1\0\xff"}, Failure.BAD_REQUEST),
        ({"text": "yes " * 201}, Failure.BAD_REQUEST),
    ],
)
def test_invalid_request_fails(client, changes, failure):
    client.send_audio()
    client.send_verify(**changes)
    assert client.receive() == [failure]


def test_check_exception_fails_without_logging_words(client, monkeypatch, caplog):
    def raise_error(self, samples, hypothesis, context, **options):
        raise KeyError(hypothesis.text)

    monkeypatch.setattr(Verifier, "check", raise_error)
    client.send_verify("my secret", length=0)
    assert client.receive() == [Failure.INTERNAL]
    assert "KeyError" in caplog.text
    assert "secret" not in caplog.text


def test_management_link_forbids_call_messages(gateway):
    tcp_client = FakeClient(gateway, allows_calls=False)
    tcp_client.send_audio(ULAW[:160])
    tcp_client.send_verify()
    tcp_client.send(MessageKind.GRAMMAR, U32_PAIR.pack(1, 0) + b"a")
    tcp_client.send(MessageKind.STATUS)
    *refusals, status = tcp_client.receive()
    assert (refusals, status["streams"]) == ([Failure.FORBIDDEN] * 3, 0)


def test_echoed_response_is_ignored(client):
    client.send_verify()
    echo = b"".join(client.frames)
    client.frames.clear()
    client.link.receive(echo)
    assert echo
    assert client.receive() == []


def test_model_switch_keeps_utterance_model_and_uploaded_grammars(gateway, client, expected):
    name = client.upload_grammar(GRAMMAR_PATH.read_bytes())
    new_model = shift_thresholds(gateway.snapshot.models[0].model, 100)
    client.send_audio(ULAW[:800])
    switch_model(gateway, new_model)
    client.send_audio(ULAW[800:] + ULAW, 800)
    client.send_verify(grammar=name)
    assert client.receive() == [expected]
    client.send_verify(grammar=name, number=2, start=LENGTH)
    assert client.receive() == [Verifier(new_model, GRAMMAR_PATH).check(SAMPLES, "yes")]


def test_replaced_model_is_freed(gateway):
    switch_model(gateway, shift_thresholds(gateway.snapshot.models[0].model, 1))
    replaced_model = weakref.ref(gateway.snapshot.models[0].model)
    for _ in range(2):
        switch_model(gateway, shift_thresholds(gateway.snapshot.models[0].model, 1))
    assert replaced_model() is None


def test_requests_fail_until_model_is_installed(gateway, client, expected):
    model = gateway.snapshot.models[0].model
    switch_model(gateway, None)
    client.send_audio()
    client.send_verify()
    assert client.receive() == [Failure.NO_MODEL]
    assert client.upload_grammar(b"yes") is Failure.NO_MODEL
    switch_model(gateway, model)
    client.send_verify(number=2)
    assert client.receive() == [expected]


def test_grammar_cache_rejects_invalid_and_evicts_least_recently_used(client, monkeypatch):
    monkeypatch.setattr(grammar_cache, "MAX_UPLOADED_GRAMMARS", 2)
    sources = b"\xff", b"#JSGF V1.0; grammar g; public <a> = <b>;", b"", b"yes", b"no", b"oh"
    *refusals, first, _, last = map(client.upload_grammar, sources, range(len(sources)))
    assert refusals == [Failure.BAD_GRAMMAR] * 3
    client.send_verify(grammar=first, length=0)
    assert client.receive() == [Failure.UNKNOWN_GRAMMAR]
    client.send_verify(grammar=last, length=0, number=2)
    assert client.receive()[0].reason == "empty_audio"
