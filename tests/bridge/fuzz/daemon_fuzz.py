"""Atheris harness for the daemon's and the Python client's parsers. See docs/c-client.md."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["firmware_bridge"]):
    from firmware_bridge.daemon.config import DaemonConfig
    from firmware_bridge.daemon.gateway import Gateway
    from firmware_bridge.protocol import messages, payloads
    from firmware_bridge.protocol.framing import FrameDecoder, encode_frame
    from firmware_bridge.protocol.messages import HEADER, FieldReader

sys.path.append(str(Path(__file__).parents[2]))
from support.bridge import EXAMPLE_FRAMES, GRAMMAR_PATH
from verifier import VerifierError

# Separates the messages of an input. Each is framed correctly, so that it passes the CRC.
SEPARATOR = b"\xa5\x5a"
READERS = (payloads.read_verdict, messages.read_refusal, messages.Welcome.read)

gateway = Gateway(DaemonConfig(grammars=(("menu", GRAMMAR_PATH),), buffer_bytes=20_000))


def run_input(data):
    responses = []
    link = gateway.open_link(responses.append, allows_calls=len(data) % 16 > 0)
    link.receive(data)
    for message in filter(None, data.split(SEPARATOR)):
        assert FrameDecoder().feed(encode_frame(message)) == [message]
        link.receive(encode_frame(message))
        while gateway.has_queued_requests:
            gateway.process_next_request()
        for read in READERS:
            with suppress(VerifierError):
                read(FieldReader(message, HEADER.size + 3))
    gateway.mailbox.run_callbacks()
    gateway.close_link(link)
    assert len(FrameDecoder().feed(b"".join(responses))) == len(responses)
    assert not gateway.metrics.failures[messages.Failure.INTERNAL]
    assert gateway.stream_count == 0


with tempfile.TemporaryDirectory() as seed_directory:
    inputs = {name: message for name, (message, _) in EXAMPLE_FRAMES.items()}
    audio = inputs["AUDIO"][:-6] + bytes(range(250)) * 4
    request = inputs["VERIFY"].replace(b"\3\0\0\0", (500).to_bytes(4, "little"), 1)
    inputs["call"] = SEPARATOR.join([request, audio, request, inputs["CANCEL"]])
    inputs["all"] = SEPARATOR.join(message for message, _ in EXAMPLE_FRAMES.values())
    for name, message in inputs.items():
        Path(seed_directory, name).write_bytes(message)
    atheris.Setup([*sys.argv, seed_directory], run_input)
    atheris.Fuzz()
