"""Decoding of audio files, in any container and at any sample rate, to 16-bit PCM at 8 kHz."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from soundfile import LibsndfileError, SoundFile

from verifier.errors import AudioError
from verifier.units import MAX_SECONDS, SAMPLE_RATE, Floats, Seconds
from verifier_tools.formats.headerless import (
    FORMAT_HINT,
    find_raw_format,
    has_audio_header,
)
from verifier_tools.formats.riff import repair_wav_header

Pcm = NDArray[np.int16]

MAX_RECORDING_SECONDS = 4 * 3600
MAX_CHANNELS = 8
SUPPORTED_SAMPLE_RATES = range(4000, 192_001)
FULL_SCALE = 32768
# Lossy codecs overshoot 1.0 slightly. A larger peak indicates unscaled integers stored as floats.
MAX_FLOAT_PEAK = 8.0
# Segment lists round their times, so the last segment may end just after the recording.
MAX_OVERSHOOT_SECONDS = 0.5
BLOCK_FRAMES = 1 << 18
# -70 dBFS. This covers dither, and A-law's idle value of ±8.
MAX_SILENCE_POWER = 100
# -20 dB: the power of the difference between two lossy encodings of one signal, relative to it.
MAX_COPY_ERROR = 0.01
CHANNEL_NUMBERS = {"left": 1, "right": 2, "a": 1, "b": 2} | {
    str(number): number for number in range(1, MAX_CHANNELS + 1)
}

# Other codecs carry state between frames: a seek fails, or changes the samples that follow.
SEEKABLE_SUBTYPES = ("PCM_", "ULAW", "ALAW", "FLOAT", "DOUBLE")


def read_audio(
    path: Path | str,
    offset: Seconds = 0.0,
    duration: Seconds | None = None,
    channel: int | None = None,
    *,
    audio_format: str | None = None,
    max_duration: Seconds = MAX_SECONDS,
) -> Pcm:
    """Read one utterance. `channel` is 1-based, and is required if the channels differ.

    `audio_format` is the ENCODING[:RATE] of a headerless file, and overrides its suffix.
    """
    path = Path(path)
    with _open_audio(path, audio_format) as file:
        duration = _resolve_duration(path, file, offset, duration, max_duration)
        if file.subtype.startswith(SEEKABLE_SUBTYPES) or offset == 0:
            if offset:
                file.seek(min(round(offset * file.samplerate), file.frames))
            samples = _decode_frames(path, file, round(duration * file.samplerate))
        else:
            start = round(offset * SAMPLE_RATE)
            recording, _ = _decode_file(path.absolute(), audio_format, _read_version(path))
            samples = recording[start : start + round(duration * SAMPLE_RATE)]
        channels = _find_distinct_channels(samples) if channel is None else [channel]
        is_segment = duration < file.frames / file.samplerate
        if channel is None and file.channels > 1 and is_segment and len(channels) < 2:
            # In a two-party recording, one party is silent during most segments.
            _, channels = _decode_file(path.absolute(), audio_format, _read_version(path))
    return _select_channel(path, samples, channels)


def read_recording(path: Path | str, channel: int | None = None) -> Pcm:
    return read_audio(path, channel=channel, max_duration=MAX_RECORDING_SECONDS)


def read_duration(path: Path, audio_format: str | None = None) -> Seconds:
    with _open_audio(path, audio_format) as file:
        return float(file.frames / file.samplerate)


def parse_channel(name: str) -> int:
    """Parse a 1-based channel number, `left` or `right`, or a NIST channel letter."""
    if number := CHANNEL_NUMBERS.get(name.strip().lower()):
        return number
    raise AudioError(f"channel {name[:20]!r} is not left, right or a number counted from 1")


def resample_pcm(samples: Pcm, sample_rate: int) -> Pcm:
    """Resample mono `samples` to 8 kHz, bit-exact with `read_audio`."""
    if sample_rate == SAMPLE_RATE:
        return samples
    blocks = iter([np.divide(samples[:, None], FULL_SCALE, dtype=np.float32)])
    return np.concatenate([*map(_to_pcm, _resample_blocks(blocks, sample_rate, 1))])[:, 0]


@contextmanager
def _open_audio(path: Path, audio_format: str | None) -> Iterator[SoundFile]:
    suffix = path.suffix.lower()
    try:
        if not path.is_file():
            raise AudioError(f"{path}: {'not a file' if path.exists() else 'no such audio file'}")
        if raw_format := find_raw_format(path, audio_format):
            subtype, sample_rate = raw_format
            file = SoundFile(bytes(path), "r", sample_rate, 1, subtype, "LITTLE", "RAW")
        else:
            # soundfile treats any path that ends in .raw as headerless.
            source = io.BytesIO(path.read_bytes()) if suffix == ".raw" else bytes(path)
            file = SoundFile(repair_wav_header(path) or source)
        with file:
            # Headerless samples often resemble the sync word of an MPEG frame.
            if file.format == "MP3" and suffix != ".mp3" and not has_audio_header(path):
                raise AudioError(f"{path} has no audio header: rename it to .mp3, or {FORMAT_HINT}")
            rates = SUPPORTED_SAMPLE_RATES
            if file.samplerate not in rates or file.channels > MAX_CHANNELS:
                raise AudioError(
                    f"{path} has {file.channels} channels at {file.samplerate} Hz; the limits "
                    f"are {MAX_CHANNELS} channels and {rates[0]} to {rates[-1]} Hz"
                )
            yield file
    except LibsndfileError as error:
        raise AudioError(f"{path} cannot be read as audio: {error.error_string}") from None
    except OSError as error:
        raise AudioError(f"{path} cannot be read: {error.strerror}") from None


def _resolve_duration(
    path: Path, file: SoundFile, offset: Seconds, duration: Seconds | None, limit: Seconds
) -> Seconds:
    """Validate the requested segment, and return its duration clipped to the end of the file."""
    if not all(0 <= time < math.inf for time in (offset, duration or 0)):
        raise AudioError(f"{path}: {offset=} and {duration=} must be zero or more seconds")
    file_end: Seconds = file.frames / file.samplerate
    end = offset + (duration or 0)
    if offset > file_end or end > file_end + MAX_OVERSHOOT_SECONDS:
        raise AudioError(f"{path} is {file_end:.2f} s long, but the utterance ends at {end:.2f} s")
    duration = min(file_end - offset, math.inf if duration is None else duration)
    if duration > limit:
        raise AudioError(f"{path}: the audio is {duration:.1f} s long; the limit is {limit} s")
    return duration


def _read_version(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_mtime_ns, stat.st_size


@lru_cache(maxsize=2)
def _decode_file(path: Path, audio_format: str | None, version: object) -> tuple[Pcm, list[int]]:
    """Return all samples, and the distinct channels. `version` is only part of the cache key."""
    with _open_audio(path, audio_format) as file:
        _resolve_duration(path, file, 0, None, MAX_RECORDING_SECONDS)
        samples = _decode_frames(path, file, file.frames)
    return samples, _find_distinct_channels(samples)


def _decode_frames(path: Path, file: SoundFile, frame_count: int) -> Pcm:
    """Return the next `frame_count` frames at 8 kHz, with shape (samples, channels)."""
    blocks = _read_blocks(path, file, frame_count)
    if file.samplerate != SAMPLE_RATE:
        blocks = _resample_blocks(blocks, file.samplerate, file.channels)
    return np.concatenate([np.empty((0, file.channels), np.int16), *map(_to_pcm, blocks)])


def _read_blocks(path: Path, file: SoundFile, frame_count: int) -> Iterator[Floats]:
    # Read floats, because libsndfile does not scale a float file that is read as integers.
    while len(block := file.read(min(frame_count, BLOCK_FRAMES), "float32", always_2d=True)):
        if not np.abs(block).max() <= MAX_FLOAT_PEAK:
            raise AudioError(f"{path} has samples that are NaN or outside ±{MAX_FLOAT_PEAK:g}")
        frame_count -= len(block)
        yield block


def _resample_blocks(blocks: Iterator[Floats], rate: int, channel_count: int) -> Iterator[Floats]:
    import soxr

    stream = soxr.ResampleStream(rate, SAMPLE_RATE, channel_count)
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(np.empty((0, channel_count), np.float32), last=True)


def _to_pcm(block: Floats) -> Pcm:
    scaled: Floats = np.rint(block * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1)
    return scaled.astype(np.int16)


def _find_distinct_channels(samples: Pcm) -> list[int]:
    """Return the 1-based channels that are neither silent nor a noisy copy of an earlier one."""
    if samples.shape[1] == 1 or not len(samples):
        return [1]
    blocks = np.array_split(samples, -(-len(samples) // BLOCK_FRAMES))
    products = sum(block.T.astype(float) @ block.astype(float) for block in blocks) / len(samples)
    powers = np.diag(products)
    difference_powers = powers[:, None] + powers - 2 * products
    is_copy = difference_powers <= np.maximum(MAX_COPY_ERROR * powers, MAX_SILENCE_POWER)
    indices: list[int] = []
    for index in np.flatnonzero(powers > MAX_SILENCE_POWER).tolist():
        if not is_copy[index, indices].any():
            indices.append(index)
    return [index + 1 for index in indices]


def _select_channel(path: Path, samples: Pcm, channels: list[int]) -> Pcm:
    if len(channels) > 1:
        raise AudioError(
            f"{path} has {len(channels)} different channels: select the caller's with "
            "--channel (1 is left, 2 is right) or a manifest row's 'channel'"
        )
    channel, channel_count = channels[0] if channels else 1, samples.shape[1]
    if not 1 <= channel <= channel_count:
        raise AudioError(f"{path} has no channel {channel}: the range is 1 to {channel_count}")
    return samples[:, channel - 1].copy()
