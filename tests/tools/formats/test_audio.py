import struct
import subprocess

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from support.environment import read_example_audio, require_programs
from verifier.errors import AudioError
from verifier_tools.formats.audio import read_audio, read_recording, resample_pcm

NOISE = np.random.default_rng(0).integers(-20000, 20000, 16000).astype(np.int16)


def make_tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(rate * seconds)) / rate)


@pytest.fixture
def wav_path(tmp_path):
    soundfile.write(tmp_path / "call.wav", NOISE, 8000)
    return tmp_path / "call.wav"


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("a.flac", "PCM_16"), ("a.wav", "PCM_24"), ("a.wav", "FLOAT"), ("a.au", "PCM_16")],
)
def test_lossless_containers_preserve_samples(tmp_path, name, subtype):
    soundfile.write(tmp_path / name, NOISE / 32768 if subtype == "FLOAT" else NOISE, 8000, subtype)
    assert np.array_equal(read_audio(tmp_path / name), NOISE)


@pytest.mark.parametrize(
    ("suffixes", "encoding"),
    [
        (".ulaw .ul .ulw .mu .pcm .ULAW .PCMU", "-t ul"),
        (".alaw .al .alw .PCMA", "-t al"),
        (".sln .slin .raw .r8", "-t s16"),
        (".gsm", "-t gsm"),
        (".WAV", "-t wav -e gsm-full-rate"),
    ],
)
def test_pbx_formats_match_sox(wav_path, suffixes, encoding):
    require_programs("sox")
    rate = [] if "wav" in encoding else ["-r", "8000", "-c", "1"]
    for suffix in suffixes.split():
        path = wav_path.with_name("coded" + suffix)
        subprocess.run(["sox", "-V1", "-D", wav_path, *encoding.split(), path], check=True)
        decode_command = ["sox", "-V1", "-D", *encoding.split()[:2], *rate, path, "-t", "s16", "-"]
        expected = np.frombuffer(subprocess.check_output(decode_command), np.int16)
        assert len(expected) >= len(NOISE)
        assert np.array_equal(read_audio(path)[: len(NOISE)], expected[: len(NOISE)])
        assert np.array_equal(read_audio(path, 0.5, 1.0), expected[4000:12000])


@pytest.mark.parametrize(("name", "rate"), [("a.flac", 44100), ("a.wav", 6000), ("a.ogg", 48000)])
def test_read_audio_resamples_to_8_khz(tmp_path, name, rate):
    soundfile.write(tmp_path / name, make_tone(rate), rate)
    for offset in (0, 0.25):
        samples = read_audio(tmp_path / name, offset) / 32768
        expected = make_tone(8000)[round(offset * 8000) :]
        assert len(samples) == len(expected)
        assert np.abs(samples - expected)[200:-200].max() < 0.02


@pytest.mark.parametrize("name", ["a.sln16", "a.r16", "utter-16kHz-7f3a.pcm"])
def test_16_khz_wav_and_stream_resampling_match(tmp_path, name):
    NOISE.tofile(tmp_path / name)
    soundfile.write(tmp_path / "a.wav", NOISE, 16000)
    samples = read_audio(tmp_path / name)
    assert len(samples) == 8000
    assert np.array_equal(samples, read_audio(tmp_path / "a.wav"))
    assert np.array_equal(samples, resample_pcm(NOISE, 16000))


@pytest.mark.parametrize("word", ["yes", "no", "seven", "digits"])
@pytest.mark.parametrize("gain", [1, 0.03])
def test_ambiguous_suffix_is_read_correctly_or_refused(tmp_path, word, gain):
    speech = (read_example_audio(word) * gain).astype(np.int16)
    for name in ("utter-8kHz-7f3a.pcm", "linear.pcm", "linear.raw"):
        speech.tofile(tmp_path / name)
    for name in ("ulaw.pcm", "ulaw.raw", "a.ulaw"):
        soundfile.write(tmp_path / name, speech, 8000, "ULAW", format="RAW")
    decoded = read_audio(tmp_path / "a.ulaw")
    assert np.array_equal(read_audio(tmp_path / "utter-8kHz-7f3a.pcm"), speech)
    assert np.array_equal(read_audio(tmp_path / "linear.raw"), speech)
    assert np.array_equal(read_audio(tmp_path / "ulaw.pcm"), decoded)
    for name, audio_format, expected in (
        ("linear.pcm", "pcm16", speech),
        ("ulaw.raw", "ulaw", decoded),
    ):
        with pytest.raises(AudioError, match=r"appears to be .*--audio-format"):
            read_audio(tmp_path / name)
        assert np.array_equal(read_audio(tmp_path / name, audio_format=audio_format), expected)


@pytest.mark.parametrize("name", ["a.pcm", "a.raw", "a.sln16", "a.gsm", "a.g722", "a.dat"])
def test_header_overrides_suffix_and_stated_format(wav_path, name):
    path = wav_path.rename(wav_path.with_name(name))
    assert np.array_equal(read_audio(path), NOISE)
    assert np.array_equal(read_audio(path, audio_format="alaw"), NOISE)


def test_headerless_samples_are_not_read_as_mp3(tmp_path):
    samples = np.tile(np.frombuffer(b"\xff\xfb\x94\x00" + bytes(380), np.int16), 250)
    for name in ("a.sln48", "a.dat", "a.wav"):
        samples.tofile(tmp_path / name)
    assert len(read_audio(tmp_path / "a.sln48")) == 8000
    for name in ("a.dat", "a.wav"):
        with pytest.raises(AudioError, match=r"no audio header.*--audio-format"):
            read_audio(tmp_path / name)


def test_mono_saved_as_stereo_requires_no_channel(tmp_path):
    speech, path = read_example_audio("digits"), tmp_path / "a.wav"
    dither = np.random.default_rng(0).integers(-1, 2, len(speech)).astype(np.int16)
    for channels in ([speech, speech + dither], [speech, dither], [dither, speech]):
        soundfile.write(path, np.column_stack(channels), 8000)
        assert np.array_equal(read_audio(path), speech)
        assert np.array_equal(read_audio(path, 0.5, 1.0), speech[4000:12000])
    path, stereo = tmp_path / "a.opus", np.column_stack([speech, speech + dither])
    soundfile.write(path, stereo, 8000, format="OGG", subtype="OPUS")
    assert np.array_equal(read_audio(path), read_audio(path, channel=1))


def test_segment_of_two_party_recording_requires_channel(tmp_path):
    prompt, caller = np.pad(NOISE, (0, 16000)), np.pad(NOISE, (16000, 0))
    soundfile.write(tmp_path / "a.wav", np.column_stack([prompt, caller]), 8000)
    with pytest.raises(AudioError, match="--channel"):
        read_audio(tmp_path / "a.wav", 0, 1.0)


def test_opus_segment_matches_full_decode(tmp_path):
    path = tmp_path / "a.opus"
    soundfile.write(path, NOISE, 8000, format="OGG", subtype="OPUS")
    assert np.array_equal(read_audio(path, 1.25, 0.5), read_recording(path)[10000:14000])
    soundfile.write(path, np.zeros(24000), 8000, format="OGG", subtype="OPUS")
    assert np.abs(read_audio(path, 1.25, 0.5)).max() < 10


def test_stereo_requires_channel_only_if_channels_differ(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.column_stack([NOISE, NOISE]), 8000)
    assert np.array_equal(read_audio(path), NOISE)
    soundfile.write(path, np.column_stack([NOISE, -NOISE]), 8000)
    assert np.array_equal(read_audio(path, channel=2), -NOISE)
    with pytest.raises(AudioError, match=r"2 different channels.*--channel"):
        read_audio(path)
    for channel in (0, 3):
        with pytest.raises(AudioError, match=f"no channel {channel}"):
            read_audio(path, channel=channel)


@pytest.mark.parametrize("declared_size", [0, 640, 0x7FFFFFFF, 0xFFFFFFFF - 36])
def test_stale_wav_header_is_repaired(wav_path, declared_size):
    content = bytearray(wav_path.read_bytes())
    struct.pack_into("<I", content, 4, declared_size + 36)
    struct.pack_into("<I", content, 40, declared_size)
    wav_path.write_bytes(content)
    assert np.array_equal(read_audio(wav_path), NOISE)


@pytest.mark.parametrize("trailer", [b"LIST\x04\0\0\0INFO", b"TAG" + bytes(125)])
def test_trailing_wav_metadata_is_ignored(wav_path, trailer):
    wav_path.write_bytes(wav_path.read_bytes() + trailer)
    assert np.array_equal(read_audio(wav_path), NOISE)


def test_duration_limit_applies_to_segment_only(tmp_path):
    path = tmp_path / "long.ulaw"
    path.write_bytes(b"\xff" * 8000 * 61)
    with pytest.raises(AudioError, match=r"61\.0 s long; the limit is 60 s"):
        read_audio(path)
    assert len(read_audio(path, 1.0)) == 480_000
    assert len(read_recording(path)) == 488_000


def test_segment_bounds_allow_rounding_only(wav_path):
    assert np.array_equal(read_audio(wav_path, 1.0, 1.01), NOISE[8000:])
    for offset, duration in ((1.0, 2.0), (2.5, None)):
        with pytest.raises(AudioError, match=r"is 2\.00 s long"):
            read_audio(wav_path, offset, duration)
    with pytest.raises(AudioError, match="zero or more"):
        read_audio(wav_path, -1.0)


def test_invalid_audio_error_names_cause(tmp_path):
    (tmp_path / "text.wav").write_text("hello")
    soundfile.write(tmp_path / "nan.wav", [0.0, np.nan], 8000, "FLOAT")
    causes = {"gone.wav": "no such", "": "not a file", "text.wav": "as audio", "nan.wav": "NaN"}
    for name, cause in causes.items():
        with pytest.raises(AudioError, match=cause):
            read_audio(tmp_path / name)


def test_file_without_samples_reads_as_empty(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(0), 16000)
    (tmp_path / "a.ulaw").touch()
    assert len(read_audio(tmp_path / "a.wav")) == len(read_audio(tmp_path / "a.ulaw")) == 0


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(0, 47), st.integers(0, 255), max_size=4), st.integers(0, 400))
def test_corrupt_header_returns_samples_or_audio_error(tmp_path_factory, corruption, length):
    path = tmp_path_factory.getbasetemp() / "corrupt.wav"
    soundfile.write(path, NOISE[:200], 8000)
    content = bytearray(path.read_bytes())
    for index, value in corruption.items():
        content[index] = value
    path.write_bytes(content[:length])
    try:
        samples = read_audio(path)
    except AudioError as error:
        assert "corrupt.wav" in str(error)
    else:
        assert samples.dtype == np.int16 and samples.ndim == 1
