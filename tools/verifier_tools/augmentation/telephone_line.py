"""Telephone channel simulation in the time domain."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import signal

from verifier.units import SAMPLE_RATE, Doubles
from verifier_tools.augmentation.codecs import apply_codec
from verifier_tools.dataset.recording import Recording
from verifier_tools.formats.audio import Pcm

_BAND_PASS = signal.butter(6, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos")
NOISE_RATE, GSM_RATE, LONG_SILENCE_RATE = 0.5, 0.25, 0.08
SNR_DECIBELS = (10, 30)


def sample_noise(length: int, noises: Sequence[Recording], rng: Generator) -> Doubles:
    samples = noises[int(rng.integers(len(noises)))].samples
    positions = rng.integers(len(samples)) + np.arange(length)
    return np.asarray(samples.take(positions, mode="wrap"), float)


def simulate_telephone_line(
    samples: np.ndarray, noises: Sequence[Recording], rng: Generator
) -> Pcm:
    """Pad with silence; apply random tilt, band limits, noise, gain and GSM; encode as µ-law."""
    max_silence = 3.0 if rng.random() < LONG_SILENCE_RATE else 0.4
    before, after = (rng.uniform(0.05, max_silence, 2) * SAMPLE_RATE).astype(int)
    ramps = np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1]).clip(0, 40) / 40
    audio = np.pad(samples * ramps, (before, after))
    audio = signal.sosfilt(_BAND_PASS, signal.lfilter([1, rng.uniform(-0.6, 0.6)], 1, audio))
    audio /= audio[before:-after].std() + 1e-9
    white_noise = signal.sosfilt(_BAND_PASS, rng.normal(size=len(audio)))
    audio += white_noise * 10 ** (-rng.uniform(40, 60) / 20)
    if rng.random() < NOISE_RATE:
        noise = signal.sosfilt(_BAND_PASS, sample_noise(len(audio), noises, rng))
        noise = white_noise if rng.random() < 0.3 else noise / (noise.std() + 1)
        audio += noise * 10 ** (-rng.uniform(*SNR_DECIBELS) / 20)
    audio = (audio * 10 ** (-rng.uniform(16, 38) / 20)).clip(-0.99, 0.99).astype(np.float32)
    coded = apply_codec(audio, "GSM610") if rng.random() < GSM_RATE else audio
    return apply_codec(coded, "ULAW")
