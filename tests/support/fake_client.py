"""A client that drives an in-process Gateway message by message."""

import json
from contextlib import closing, contextmanager

from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.daemon.gateway import Gateway
from firmware_bridge.protocol import encodings, messages, payloads
from firmware_bridge.protocol.framing import FrameDecoder, encode_frame
from firmware_bridge.protocol.messages import HEADER, U32_PAIR, FieldReader, MessageKind
from support.bridge import quantise_g711, wait_until
from support.environment import read_example_audio
from verifier import Hypothesis

SAMPLES = quantise_g711(read_example_audio("yes"))
ULAW = encodings.encode_samples(SAMPLES)[1]
LENGTH = len(ULAW)


class FakeClient:
    def __init__(self, gateway, allows_calls=True):
        self.gateway, self.frames, self._tag = gateway, [], 0
        self.link = gateway.open_link(self.frames.append, allows_calls)

    def send(self, kind, body=b"", channel=0, tag=10_000):
        self.link.receive(encode_frame(HEADER.pack(kind, channel, tag) + body))

    def send_audio(self, data=ULAW, offset=0, **stream):
        for i in range(0, len(data), 4000):
            body = b"\1" + messages.U32.pack(offset + i) + data[i : i + 4000]
            self.send(MessageKind.AUDIO, body, **stream)

    def send_verify(self, text="yes", channel=0, tag=10_000, **changes):
        packed = payloads.pack_hypothesis(Hypothesis(text))
        request = messages.VerifyRequest(
            1, messages.EXTENDED_FLAG, 0, LENGTH, 0, "call", "", packed
        )
        self.send(MessageKind.VERIFY, request._replace(**changes).pack(), channel, tag)

    def receive(self):
        while self.gateway.has_queued_requests:
            self.gateway.process_next_request()
        self.gateway.mailbox.run_callbacks()
        responses = list(map(decode_message, FrameDecoder().feed(b"".join(self.frames))))
        self.frames.clear()
        return responses

    def check(self, text="yes", data=ULAW, **changes):
        """Send `data` as a new stream on channel 1, and wait for the response to its request."""
        self._tag += 1
        self.send_audio(data, channel=1, tag=self._tag)
        self.send_verify(text, 1, self._tag, **{"length": len(data), **changes})
        return wait_until(self.receive)[0]

    def upload_grammar(self, source, tag=1):
        self.send(MessageKind.GRAMMAR, U32_PAIR.pack(len(source), 0) + source, tag=tag)
        return wait_until(lambda: next(filter(None, self.receive()), None))


def decode_message(message):
    reader, result = FieldReader(message, HEADER.size), FieldReader(message, HEADER.size + 3)
    return {
        MessageKind.VERDICT: lambda: payloads.read_verdict(result),
        MessageKind.FAILURE: lambda: messages.read_refusal(result).failure,
        MessageKind.NEED: lambda: reader.unpack(U32_PAIR),
        MessageKind.GRAMMAR_STATE: lambda: FieldReader(message, HEADER.size + 4).read_text(),
        MessageKind.STATUS_REPLY: lambda: json.loads(reader.read_remainder()),
    }[message[0]]()


def switch_model(gateway, model):
    assert gateway.grammar_cache.switch_model(0, model).wait(60)
    gateway.mailbox.run_callbacks()


@contextmanager
def open_gateway(**options):
    """Yield a Gateway whose clock is its `now` attribute."""
    gateway = None
    gateway = Gateway(DaemonConfig(**options), clock=lambda: gateway.now if gateway else 0.0)
    with closing(gateway):
        yield gateway
