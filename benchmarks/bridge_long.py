"""The latency of a one-minute digit string, and of other calls' verdicts during its check.

The audio is examples/audio/digits.wav, repeated. It is sent either all at once, or at eight times
real time so that the daemon analyses it while it streams in. Exits 1 if the target is missed.
"""

import itertools
import select
import socket
import sys
import time
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from firmware_bridge.client import Client
from firmware_bridge.protocol import encodings, messages, payloads
from firmware_bridge.protocol.framing import FrameDecoder, encode_frame
from firmware_bridge.protocol.messages import MessageKind
from support.bridge import quantise_g711
from support.bridge_harness import DaemonProcess
from support.environment import read_example_audio
from support.models import DIGIT_LOOP
from verifier import Hypothesis

TARGET_MS, ROUND_COUNT, REPEAT_COUNT = 15, 3, 16
CHUNK_SAMPLES, CHUNK_INTERVAL_SECONDS = 4000, 0.5 / 8
SAMPLES = quantise_g711(np.tile(read_example_audio("digits"), REPEAT_COUNT))
HYPOTHESIS = payloads.pack_hypothesis(Hypothesis("four one five nine " * REPEAT_COUNT))
YES = read_example_audio("yes")
TAGS = itertools.count(1)


def measure_short_check(client: Client) -> float:
    start_time = time.monotonic()
    client.check(YES, "yes")
    return 1000 * (time.monotonic() - start_time)


def measure_long_check(
    path: Path, is_paced: bool, other: Client | None
) -> tuple[float, list[float]]:
    """Return the milliseconds from request to verdict, and those of `other`'s checks meanwhile."""
    encoding, data = encodings.encode_samples(SAMPLES)
    tag, other_ms = next(TAGS), []
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        for offset in range(0, len(data), CHUNK_SAMPLES):
            header = messages.AUDIO_HEADER.pack(MessageKind.AUDIO, 0, tag, encoding, offset)
            connection.sendall(encode_frame(header + data[offset : offset + CHUNK_SAMPLES]))
            time.sleep(CHUNK_INTERVAL_SECONDS * is_paced)
        request = messages.VerifyRequest(1, 0, 0, len(data), 0, "digits", "", HYPOTHESIS)
        start_time = time.monotonic()
        header = messages.HEADER.pack(MessageKind.VERIFY, 0, tag)
        connection.sendall(encode_frame(header + request.pack()))
        while other and not select.select([connection], [], [], 0.005)[0]:
            other_ms.append(measure_short_check(other))
        assert next(iter(FrameDecoder().feed(connection.recv(1 << 16))))[0] == MessageKind.VERDICT
        return 1000 * (time.monotonic() - start_time), other_ms


def main() -> None:
    with NamedTemporaryFile("w") as grammar_file:
        print(DIGIT_LOOP, file=grammar_file, flush=True)
        daemon = DaemonProcess("--grammar", f"digits={grammar_file.name}")
    with daemon, Client(daemon.address) as client:
        path, rounds = daemon.socket_path, range(ROUND_COUNT)
        idle_ms = np.median([measure_short_check(client) for _ in range(20)])
        other_ms = [ms for _ in rounds for ms in measure_long_check(path, False, client)[1]]
        burst_ms, streamed_ms = (
            np.median([measure_long_check(path, is_paced, None)[0] for _ in rounds])
            for is_paced in (False, True)
        )
    print(f"median verdict: {burst_ms:.1f} ms if sent at once, {streamed_ms:.1f} ms if streamed")
    print(f"another call: median {np.median(other_ms):.1f} ms, max {max(other_ms):.1f} ms", end="")
    print(f" during the check; median {idle_ms:.1f} ms otherwise")
    sys.exit(bool(streamed_ms > TARGET_MS))


if __name__ == "__main__":
    main()
