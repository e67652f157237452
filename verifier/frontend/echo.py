"""Detection of a prompt's echo, at any delay."""

import numpy as np

from verifier.frontend.spectrum import compute_power_spectrum
from verifier.units import Floats

# 8 ms covers the dispersion of a telephone hybrid, and the early reflections of a speakerphone.
ECHO_PATH_TAPS = 64
# Whitening sharpens the correlation peak, which voiced speech repeats every pitch period.
DELAY_WHITENING = 0.8
# Without whitening, the filter can fit another talker's few strong harmonics of equal pitch.
FIT_WHITENING, SPECTRUM_FLOOR = 0.3, 1e-3
REGULARISATION = 1e-4
_EPSILON = 1e-20


def compute_echo_fraction(samples: Floats, prompt: Floats) -> float:
    """Return the fraction of the energy of `samples` that a delayed, filtered `prompt` explains."""
    size = 1 << (len(samples) + ECHO_PATH_TAPS).bit_length()
    pair = np.array([samples, _find_matching_segment(samples, prompt)], np.float64)
    signal, source = np.fft.rfft(pair, size)
    power = compute_power_spectrum(samples).mean(axis=0)
    power = np.interp(np.linspace(0, len(power) - 1, len(signal)), np.arange(len(power)), power)
    weights = (power + SPECTRUM_FLOOR * power.max() + _EPSILON) ** -FIT_WHITENING
    products = np.array([abs(signal) ** 2, abs(source) ** 2, signal * source.conj()])
    signal_correlation, source_correlation, cross_correlation = np.fft.irfft(products * weights)
    # The least-squares filter, centred on the delay, solves the Wiener-Hopf equations.
    lags = np.arange(ECHO_PATH_TAPS) - ECHO_PATH_TAPS // 2
    source_correlation[0] = source_correlation[0] * (1 + REGULARISATION) + _EPSILON
    taps = np.linalg.solve(source_correlation[lags[:, None] - lags], cross_correlation[lags])
    return float(taps @ cross_correlation[lags] / (signal_correlation[0] + _EPSILON))


def _find_matching_segment(samples: Floats, prompt: Floats) -> Floats:
    """Return the segment of the zero-padded `prompt` that correlates best with `samples`."""
    padded = np.pad(prompt, len(samples))
    size = 1 << len(padded).bit_length()
    spectrum = np.fft.rfft(padded, size) * np.fft.rfft(samples, size).conj()
    correlation = np.fft.irfft(spectrum / (abs(spectrum) + _EPSILON) ** DELAY_WHITENING)
    start = int(abs(correlation[: len(prompt) + len(samples)]).argmax())
    return padded[start : start + len(samples)]
