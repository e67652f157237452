import io
import re
import zlib

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_bridge.daemon.metrics import FAILURE_KEYS
from firmware_bridge.protocol import encodings, messages, payloads
from firmware_bridge.protocol.encodings import Encoding
from firmware_bridge.protocol.framing import FrameDecoder, encode_frame
from firmware_bridge.protocol.messages import HEADER, Failure, FieldReader, MessageKind
from firmware_bridge.transport.address import SerialAddress, TcpAddress, UnixAddress, parse_address
from support.bridge import EXAMPLE_FRAMES, PROTOCOL_PAGE
from support.bridge_harness import C_DIRECTORY
from verifier import Alternative, Decision, Hypothesis, Phone, Reason, Verdict, VerifierError, Word
from verifier.verdict import ScoredText, SlotValue

deterministic = settings(derandomize=True, deadline=None, max_examples=60)
# The boundary cases of COBS are runs of about 254 non-zero bytes.
runs = st.integers(248, 258).map(lambda size: b"x" * size)
fragments = st.lists(st.binary(min_size=1, max_size=9) | runs, min_size=1, max_size=4)


def read_body(name, offset=0):
    return FieldReader(EXAMPLE_FRAMES[name][0], HEADER.size + offset)


def encode_reference_frame(message):
    blocks = []
    for run in (message + zlib.crc32(message).to_bytes(4, "little")).split(b"\0"):
        blocks += [run[i : i + 254] for i in range(0, len(run) + 1, 254)]
    return b"\0" + b"".join(bytes([len(block) + 1]) + block for block in blocks) + b"\0"


def test_example_frames_encode_example_messages():
    assert len(EXAMPLE_FRAMES) == 10
    assert all(f"`{data.hex(' ')}`" in PROTOCOL_PAGE for data in EXAMPLE_FRAMES["HELLO"])
    for name, (message, frame) in EXAMPLE_FRAMES.items():
        assert message[0] == MessageKind[name]
        assert encode_frame(message) == frame
        assert FrameDecoder().feed(frame) == [message]


def test_example_messages_match_documented_values():
    word = Word("oh", 0.02, 0.3, 0.9, (Phone("OW", 0.02, 0.3),))
    hypothesis = Hypothesis("oh", (word,), (Alternative("no", -217.4),))
    packed = payloads.pack_hypothesis(hypothesis)
    request = messages.VerifyRequest(
        1, messages.BRIEF_FLAG | messages.EXTENDED_FLAG, 0, 3, 0, "menu", "", packed
    )
    assert request.pack() == read_body("VERIFY").read_remainder()
    assert messages.VerifyRequest.read(read_body("VERIFY")) == request
    assert payloads.read_hypothesis(FieldReader(request.hypothesis)) == hypothesis

    words = (ScoredText("oh", 0.8125),)
    verdict = Verdict(
        Decision.ACCEPT, 0.75, 281, -128, Reason.MATCH, "en@1a2b3c4d", words, "oh", 0.75
    )
    assert (
        payloads.pack_verdict(verdict, messages.BRIEF_FLAG)
        == read_body("VERDICT", 3).read_remainder()
    )
    refusal = messages.read_refusal(read_body("FAILURE", 3))
    assert (refusal.failure, str(refusal)) == (Failure.BUSY, "busy")
    welcome = messages.Welcome.read(read_body("WELCOME"))
    assert (welcome.first_tag, welcome.model) == (0x11223344, "en@1a2b3c4d")
    assert read_body("GRAMMAR_STATE", 4).read_text() == messages.compute_grammar_id(b"oh\nno\n")


def test_codes_agree_in_python_c_header_and_docs():
    header = (C_DIRECTORY / "verifier.h").read_text()
    c_codes = {name: int(code) for name, code in re.findall(r"X\(VFY_(\w+), (\d+)\)", header)}
    for reason in Reason:
        assert c_codes[reason.name] == payloads.REASONS.index(reason)
        assert f"{c_codes[reason.name]} `{reason}`" in PROTOCOL_PAGE
    for failure in Failure:
        assert FAILURE_KEYS[failure] == failure.name.lower()
        assert c_codes[failure.name] == failure
        assert f"| {failure.value} | {failure.name} |" in PROTOCOL_PAGE
    for kind in MessageKind:
        assert f"| 0x{kind.value:02x} | {kind.name} |" in PROTOCOL_PAGE


@deterministic
@given(fragments.map(b"".join), st.binary(max_size=40), st.integers(1, 600))
def test_frame_decoder_handles_garbage_and_any_read_size(message, garbage, size):
    assert encode_frame(message) == encode_reference_frame(message)
    data, decoder = garbage + encode_frame(message) + garbage, FrameDecoder()
    decoded = [m for i in range(0, len(data), size) for m in decoder.feed(data[i : i + size])]
    assert decoded == [message]


def test_frame_decoder_bounds_memory_without_delimiters():
    decoder = FrameDecoder(1000)
    for _ in range(100):
        assert decoder.feed(b"x" * 300) == []
        assert len(decoder.partial_frame) < 1100
    assert decoder.feed(encode_frame(b"y" * 2000) + encode_frame(b"z")) == [b"z"]


def generate_number(scale):
    return st.none() | st.integers(-(10**8), 10**8).map(lambda number: number / scale)


def generate_tuple(kind, *parts):
    return st.lists(st.builds(kind, *parts), max_size=3).map(tuple)


texts, times, probabilities = st.text(max_size=8), generate_number(1000), generate_number(10_000)
phones = generate_tuple(Phone, texts, times, times)
words = generate_tuple(Word, texts, times, times, probabilities, phones)
nbest = generate_tuple(Alternative, texts, generate_number(100))
confidences = st.integers(0, 65535).map(lambda number: number / 65536)
scores, scored = st.integers(-32768, 32767), generate_tuple(ScoredText, texts, confidences)
scored_words = generate_tuple(ScoredText, texts, confidences, st.booleans())
json_values = st.none() | st.booleans() | scores | texts | st.dictionaries(texts, scores | texts)


@deterministic
@given(st.builds(Hypothesis, texts, words, nbest, probabilities, texts), st.integers(0, 999))
def test_hypothesis_round_trips_and_rejects_truncation(hypothesis, length):
    packed = payloads.pack_hypothesis(hypothesis)
    assert payloads.read_hypothesis(FieldReader(packed)) == hypothesis
    with pytest.raises(VerifierError):
        payloads.read_hypothesis(FieldReader(packed[: length % len(packed)]))


def test_score_rounding_matches_scoring():
    # 2.675 is stored as slightly less, while 2.675 * 100 is exactly 267.5.
    packed = payloads.pack_hypothesis(Hypothesis("a", nbest=(Alternative("b", 2.675),)))
    assert payloads.read_hypothesis(FieldReader(packed)).nbest[0].score == 2.67


@deterministic
@given(
    st.builds(
        Verdict,
        *(st.sampled_from(Decision), confidences, scores, scores, st.sampled_from(Reason), texts),
        *(scored_words, texts, confidences, scored, generate_tuple(str, texts), texts),
        *(texts, texts, json_values, json_values, st.none() | st.booleans()),
        slots=generate_tuple(SlotValue, texts, json_values, confidences),
        speech_level=st.none() | st.integers(-9000, 300).map(lambda level: level / 100),
    )
)
def test_verdict_round_trips(verdict):
    packed = payloads.pack_verdict(verdict, messages.EXTENDED_FLAG)
    assert payloads.read_verdict(FieldReader(packed)) == verdict


@pytest.mark.parametrize("reason", Reason)
def test_verdict_without_extended_flag_has_only_basic_fields_and_reasons(reason):
    verdict = Verdict(Decision.REJECT, 0, 0, 0, reason, "en", number="12", in_grammar=True)
    received = payloads.read_verdict(FieldReader(payloads.pack_verdict(verdict, 0)))
    assert (received.number, received.in_grammar) == ("", None)
    assert payloads.REASONS.index(received.reason) <= 14
    assert received.reason is reason or payloads.REASONS.index(reason) > 14


@pytest.mark.parametrize("encoding", [Encoding.ULAW, Encoding.ALAW])
def test_g711_levels_match_libsndfile(encoding):
    codes = bytes(range(256))
    layout = {"format": "RAW", "subtype": encoding.name, "samplerate": 8000, "channels": 1}
    expected, _ = soundfile.read(io.BytesIO(codes), dtype="int16", **layout)
    assert np.array_equal(encodings.decode_samples(codes, encoding), expected)
    selected, data = encodings.encode_samples(expected / np.float32(32768))
    assert selected is encoding
    assert np.array_equal(encodings.decode_samples(data, selected), expected)


def test_encode_samples_is_lossless_outside_g711():
    assert encodings.encode_samples(np.int16([1, -2])) == (Encoding.PCM16, b"\x01\x00\xfe\xff")
    assert encodings.encode_samples(np.float32([1.0])) == (Encoding.FLOAT32, b"\x00\x00\x80\x3f")


def test_parse_address_accepts_only_valid_forms():
    by_path = "/dev/serial/by-path/pci-0000:00:14.0-usb-0:1:1.0-port0"
    assert parse_address("unix:/run/a:1") == UnixAddress("/run/a:1")
    assert parse_address("tcp:[::1]:7") == TcpAddress("::1", 7)
    assert parse_address("/dev/ttyS1:9600") == SerialAddress("/dev/ttyS1", 9600)
    assert parse_address(by_path) == SerialAddress(by_path, 115200)
    for text in ("", "unix:", "tcp:gw", "tcp::7", "tcp:gw:70000", "gw:7000", "/dev/ttyS1:0"):
        with pytest.raises(VerifierError):
            parse_address(text)
