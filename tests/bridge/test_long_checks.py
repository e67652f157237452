"""Long audio is analysed while it streams in, and checked off the event loop."""

import threading

import numpy as np
import pytest

from firmware_bridge.protocol import encodings
from firmware_bridge.protocol.messages import MessageKind
from support.bridge import quantise_g711, wait_until
from support.environment import read_example_audio
from support.fake_client import FakeClient, open_gateway
from verifier import Verifier

SAMPLES = quantise_g711(np.tile(read_example_audio("digits"), 6))
ULAW = encodings.encode_samples(SAMPLES)[1]
TEXT = "four one five nine " * 6


@pytest.mark.parametrize("start", [0, 123])
def test_streamed_audio_gives_local_verdict_from_precomputed_blocks(monkeypatch, start):
    expected, frame_counts = Verifier().check(SAMPLES[start:], TEXT), []
    with open_gateway() as gateway:
        client, network = FakeClient(gateway), gateway.snapshot.models[0].acoustic_model
        compute = network.compute_log_posteriors
        monkeypatch.setattr(
            network, "compute_log_posteriors", lambda x: frame_counts.append(len(x)) or compute(x)
        )
        client.send_audio(ULAW)
        gateway.run_maintenance()
        wait_until(lambda: len(frame_counts) == 6)  # five blocks of 4 s, and the margin
        frame_counts.clear()
        client.send_verify(TEXT, grammar="", start=start, length=len(ULAW) - start)
        (verdict,) = wait_until(client.receive)
    assert (verdict.score, verdict.words) == (expected.score, expected.words)
    assert len(frame_counts) == 1
    assert frame_counts[0] > 2000 if start else frame_counts[0] < 500


def test_long_check_delays_no_other_call_and_survives_cancel(monkeypatch):
    def check_after_event(self, samples, *arguments, **options):
        assert len(samples) < len(SAMPLES) or release_event.wait(30)
        return check(self, samples, *arguments, **options)

    check, release_event = Verifier.check, threading.Event()
    monkeypatch.setattr(Verifier, "check", check_after_event)
    with open_gateway() as gateway:
        client = FakeClient(gateway)
        for channel in (0, 1):
            client.send_audio(ULAW, channel=channel)
            client.send_verify(TEXT, channel, grammar="", length=len(ULAW))
        assert client.receive() == []
        assert FakeClient(gateway).check(grammar="").accepted
        client.send(MessageKind.CANCEL)
        release_event.set()
        assert [len(verdict.words) for verdict in wait_until(client.receive)] == [24]
