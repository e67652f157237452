"""Frame energy in decibels, and signal-to-noise ratio (SNR)."""

import math

import numpy as np

from verifier.frontend.spectrum import MIN_POWER
from verifier.units import Floats

NOISE_FRAME_FRACTION = 0.3
MAX_SNR_DECIBELS = 60.0


def compute_relative_decibels(energy: Floats, speech_level: float) -> Floats:
    """Return frame energy in dB relative to `speech_level`, with a floor of -60 dB."""
    decibels: Floats = np.log10(energy * np.float32(1 / speech_level) + np.float32(1e-6))
    decibels *= 10
    return decibels


def estimate_snr(energy: Floats) -> float:
    """Return the mean energy of the highest 70% of frames over that of the rest, in dB."""
    noise_count = max(1, round(len(energy) * NOISE_FRAME_FRACTION))
    signal_count = len(energy) - noise_count
    if signal_count <= 0:
        return 0.0
    noise, signal = np.add.reduceat(np.sort(energy), [0, noise_count]).tolist()
    ratio = (signal / signal_count + MIN_POWER) / (noise / noise_count + MIN_POWER)
    return min(10 * math.log10(ratio), MAX_SNR_DECIBELS)
