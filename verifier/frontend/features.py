"""Sample validation and feature extraction, at one frame per 10 ms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from verifier.errors import AudioError
from verifier.frontend import spectrum
from verifier.frontend.pitch import estimate_pitch
from verifier.units import MAX_SECONDS, SAMPLE_RATE, Floats

# Admits the overshoot of resampling and filtering, but not 16-bit values stored as floats.
MAX_FLOAT_PEAK = 16.0
# In longer audio, log-mel is relative to the level in whole decibels. More audio then seldom
# changes earlier frames, so their network outputs can be computed while the audio streams in.
ROUNDED_LEVEL_SAMPLES = 10 * SAMPLE_RATE
# The last column sums all bins, so one matrix product gives the mel bands and the energy.
_FILTERS = np.c_[spectrum.build_mel_filters(), np.ones(len(spectrum.BIN_HERTZ), np.float32)]


@dataclass(eq=False)
class Features:
    power: Floats  # [frames, 161]
    energy: Floats  # [frames]
    speech_level: float
    log_mel: Floats  # [frames, MEL_BANDS]

    @cached_property
    def pitch_and_voicing(self) -> tuple[Floats, Floats]:
        return estimate_pitch(self.power, self.energy, self.speech_level)


def validate_samples(samples: ArrayLike, max_seconds: int = MAX_SECONDS) -> Floats:
    """Convert mono 8 kHz `samples`, int16 or float in ±1, to float32 in ±1."""
    try:
        array = np.asarray(samples)
    except ValueError:
        raise AudioError("samples must be a one-dimensional array") from None
    if array.dtype.kind != "f" and array.dtype.str[1:] != "i2":
        raise AudioError(f"samples must be int16 or float, not {array.dtype}")
    if array.ndim != 1:
        raise AudioError(f"samples must be one channel, not an array of shape {array.shape}")
    if len(array) > max_seconds * SAMPLE_RATE:
        seconds = len(array) / SAMPLE_RATE
        raise AudioError(f"audio duration is {seconds:.2f} s; the limit is {max_seconds} s")
    if array.dtype.kind == "i":
        scaled = array.astype(np.float32)
        scaled *= np.float32(1 / 32768)
        return scaled
    peak = np.abs(array).max(initial=0)
    if not np.isfinite(peak):
        raise AudioError("samples contain NaN or infinity")
    if peak > MAX_FLOAT_PEAK:
        raise AudioError(f"float samples must be in ±1, but the peak is {peak:g}")
    return array.astype(np.float32, copy=False)


def extract_features(
    samples: Floats, compute_power: Callable[[Floats], Floats] = spectrum.compute_power_spectrum
) -> Features:
    """Analyse the output of `validate_samples`. Pitch is computed on first access."""
    return build_features(compute_power(samples), len(samples) > ROUNDED_LEVEL_SAMPLES)


def build_features(power: Floats, is_level_rounded: bool = False) -> Features:
    bands = power.dot(_FILTERS)
    energy = bands[:, -1].copy()
    level = mel_level = spectrum.estimate_speech_level(energy)
    if is_level_rounded:
        mel_level = 10 ** (round(10 * math.log10(level)) / 10)
    return Features(power, energy, level, spectrum.compute_log_mel(bands[:, :-1], mel_level))


def track_pitch(samples: ArrayLike) -> Floats:
    """Return the pitch in Hz every 10 ms from the first sample; 0 in unvoiced frames."""
    return extract_features(validate_samples(samples)).pitch_and_voicing[0]
