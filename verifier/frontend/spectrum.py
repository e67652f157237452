"""The short-time power spectrum, from which every feature is derived."""

import numpy as np

from verifier.units import FRAME_SAMPLES, SAMPLE_RATE, Doubles, Floats, Ints

# 40 ms spans 2.5 periods of the minimum pitch, so pitch needs no second transform.
WINDOW_SAMPLES = 320
BIN_HERTZ = np.fft.rfftfreq(WINDOW_SAMPLES, 1 / SAMPLE_RATE)
MEL_BANDS = 32
MEL_RANGE_HERTZ = (180.0, 3600.0)
# 60 dB below the speech level, so that digital silence resembles a low-noise channel.
MEL_FLOOR = 1e-6
MIN_POWER = 1e-14
EVERY_FRAME = slice(None, None, FRAME_SAMPLES)

_HANN = np.hanning(WINDOW_SAMPLES + 1)[:-1]
# Scaled so that a frame's bins sum to its mean square.
_WINDOW = (_HANN * np.sqrt(2 / np.sum(_HANN**2))).astype(np.float32)


def compute_power_spectrum(samples: Floats, centres: Ints | slice = EVERY_FRAME) -> Floats:
    """Return power per 25 Hz bin, [frames, 161], at the sample indices `centres`."""
    padded = np.zeros(len(samples) + WINDOW_SAMPLES, np.float32)
    padded[WINDOW_SAMPLES // 2 : -WINDOW_SAMPLES // 2] = samples
    frames = np.ndarray((len(samples) + 1, WINDOW_SAMPLES), np.float32, padded, 0, (4, 4))[centres]
    # With an explicit norm, numpy computes the transform in single precision.
    power: Floats = np.abs(np.fft.rfft(frames * _WINDOW, norm="ortho"))
    power *= power
    return power


def build_mel_filters(warp: float | Doubles = 1.0) -> Floats:
    """Return triangular filters, [161, MEL_BANDS], with frequency f mapped to f * `warp`."""
    low, high = np.log1p(np.array(MEL_RANGE_HERTZ) / 700)
    edges = np.linspace(low, high, MEL_BANDS + 2)
    distance = np.abs(np.log1p(BIN_HERTZ * warp / 700)[:, None] - edges[1:-1])
    return np.asarray(np.maximum(0, 1 - distance / (edges[1] - edges[0])), np.float32)


def estimate_speech_level(energy: Floats) -> float:
    """Return the energy-weighted mean of frame energy, which is invariant to added silence."""
    doubles = energy.astype(np.float64)
    return max(float(doubles.dot(doubles)) / (float(np.add.reduce(doubles)) + MIN_POWER), MIN_POWER)


def compute_log_mel(mel_power: Floats, speech_level: float) -> Floats:
    """Return the natural log of band power relative to `speech_level`, [frames, MEL_BANDS]."""
    relative: Floats = mel_power * np.float32(1 / speech_level)
    relative += np.float32(MEL_FLOOR)
    np.log(relative, out=relative)
    return relative
