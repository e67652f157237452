from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_bridge.daemon.audio import MAX_RUNS, AudioBuffer
from firmware_bridge.protocol.encodings import Encoding

# Each operation adds `count` samples i `offset`, or drops those before it if `count` is 0.
operations = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 12)), max_size=30)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(operations)
def test_buffer_matches_dictionary_model(operations):
    audio, expected, floor, end = AudioBuffer(), {}, 0, 0
    for serial, (offset, count) in enumerate(operations):
        if count:
            chunk = {i: bytes([i, serial]) for i in range(offset, offset + count)}
            assert audio.add(Encoding.PCM16, offset, b"".join(chunk.values()))
            expected, end = chunk | expected, max(end, offset + count)
        else:
            audio.drop_before(offset)
            floor = max(floor, min(offset, end))
        expected = {i: sample for i, sample in expected.items() if i >= floor}
        missing = [i for gap in audio.find_gaps(0, 80) for i in range(*gap)]
        assert missing == [i for i in range(floor, 80) if i not in expected]
        assert audio.byte_count == 2 * len(expected)
        for i in expected.keys() & {i - 1 for i in expected}:
            assert audio.read(i, i + 2) == expected[i] + expected[i + 1]


def test_buffer_retains_60_seconds_of_history():
    audio = AudioBuffer()
    for chunk in range(10_000):
        audio.add(Encoding.ULAW, 160 * chunk, bytes(160))
        assert min(audio.end, 480_000) <= audio.byte_count <= 488_160


def test_buffer_limits_run_count():
    audio = AudioBuffer()
    for i in range(0, 2000, 2):
        audio.add(Encoding.ULAW, i, b"x")
    assert audio.byte_count == MAX_RUNS


def test_add_rejects_changed_encoding_and_partial_samples():
    audio = AudioBuffer()
    assert not audio.add(9, 0, b"xx")
    assert not audio.add(Encoding.PCM16, 0, b"xxx")
    assert not audio.add(Encoding.ULAW, 0, b"xx")
    assert audio.byte_count == 0
