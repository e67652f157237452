"""Cepstral pitch and voicing strength, after López et al.

The cepstrum is of the root-compressed spectrum, whose minima are more robust to noise than those
of the log spectrum. It is evaluated only at the candidate periods, as one matrix product.
"""

import numpy as np

from verifier.frontend.spectrum import BIN_HERTZ, WINDOW_SAMPLES
from verifier.units import SAMPLE_RATE, Doubles, Floats

MIN_PITCH_HERTZ, MAX_PITCH_HERTZ = 63.0, 500.0
CANDIDATE_HERTZ = np.geomspace(MIN_PITCH_HERTZ, MAX_PITCH_HERTZ, 112)
ANALYSIS_BINS = slice(2, 82)
# A 40 ms window resolves the harmonics of a low pitch poorly; a gain linear in period compensates.
LONG_PERIOD_GAIN = 6.5
# That gain would halve a child's pitch, so it is constant above this unless the median is lower.
HIGH_PITCH_HERTZ = 250.0
RANGE_OCTAVES = 1.8
VOICED_THRESHOLD = 0.335
# A frame with this fraction of the speech level has a weight of 0.5.
HALF_WEIGHT_ENERGY = 1e-3

_PERIOD_GAINS: Doubles = 1 + LONG_PERIOD_GAIN * SAMPLE_RATE / CANDIDATE_HERTZ / WINDOW_SAMPLES
_MIN_GAIN = 1 + LONG_PERIOD_GAIN * SAMPLE_RATE / HIGH_PITCH_HERTZ / WINDOW_SAMPLES
_CLAMPED_GAINS = np.maximum(_PERIOD_GAINS, _MIN_GAIN)


def _build_cepstrum_matrix() -> tuple[Floats, Floats]:
    """Return the transform, [bins, candidates], and each bin's weight in the normalising sum."""
    hertz = BIN_HERTZ[ANALYSIS_BINS]
    taper = np.cos(np.pi / 2 * hertz / hertz[-1]) + 0.05
    basis = np.cos(2 * np.pi * hertz[:, None] / CANDIDATE_HERTZ) * taper[:, None]
    # Project out the spectral envelope, so that formants and band edges produce no peak.
    envelope = np.cos(np.pi * np.arange(4) * (hertz / hertz[-1])[:, None])
    weighted = envelope * taper[:, None]
    basis -= weighted @ np.linalg.solve(envelope.T @ weighted, envelope.T @ basis)
    basis *= _CLAMPED_GAINS
    return basis.astype(np.float32), taper.astype(np.float32)


_CEPSTRUM, _BIN_WEIGHTS = _build_cepstrum_matrix()
_OCTAVES = np.log2(CANDIDATE_HERTZ)
# Row c weights the candidates for a speaker whose median pitch is candidate c.
_RANGE_PRIORS = np.exp(-(((_OCTAVES[:, None] - _OCTAVES) / RANGE_OCTAVES) ** 2)).astype(np.float32)
_RANGE_PRIORS[CANDIDATE_HERTZ < HIGH_PITCH_HERTZ] *= _PERIOD_GAINS / _CLAMPED_GAINS
_HERTZ = CANDIDATE_HERTZ.astype(np.float32)


def estimate_pitch(power: Floats, energy: Floats, speech_level: float) -> tuple[Floats, Floats]:
    """Return each frame's pitch in Hz (0 if unvoiced) and voicing strength (0 to about 1.5)."""
    magnitude = np.sqrt(power[:, ANALYSIS_BINS])
    weights = energy / (energy + np.float32(HALF_WEIGHT_ENERGY * speech_level))
    magnitude *= (weights / (magnitude.dot(_BIN_WEIGHTS) + np.float32(1e-12)))[:, None]
    # Smooth over three frames, for continuity of the track.
    smoothed = magnitude * np.float32(0.5)
    magnitude *= np.float32(0.25)
    smoothed[1:] += magnitude[:-1]
    smoothed[:-1] += magnitude[1:]
    cepstrum = smoothed.dot(_CEPSTRUM)
    row_offsets = np.arange(0, cepstrum.size, len(_HERTZ))
    first_pass = cepstrum.argmax(axis=1)
    peaks = cepstrum.take(row_offsets + first_pass)
    confidence = peaks * peaks * peaks * np.sqrt(np.sqrt(energy))
    cumulative = np.bincount(first_pass, confidence).cumsum()
    median_index = min(int(cumulative.searchsorted(cumulative[-1] / 2)), len(_HERTZ) - 1)
    cepstrum *= _RANGE_PRIORS[median_index]
    second_pass = cepstrum.argmax(axis=1)
    voicing = cepstrum.take(row_offsets + second_pass)
    return _HERTZ.take(second_pass) * (voicing > VOICED_THRESHOLD), voicing
