"""Comparison of `track_pitch` with Praat, on simulated telephone audio."""

import numpy as np
import parselmouth
from scipy import signal

from verifier import track_pitch
from verifier.frontend.pitch import MAX_PITCH_HERTZ, MIN_PITCH_HERTZ
from verifier.units import FRAME_RATE, FRAME_SAMPLES, SAMPLE_RATE
from verifier_tools.augmentation.codecs import apply_codec

TELEPHONE_BAND = signal.butter(4, (300, 3400), "bandpass", fs=SAMPLE_RATE, output="sos")
GROSS_ERROR_FRACTION = 0.2


def track_pitch_with_praat(samples):
    """Return Praat's autocorrelation pitch at the frames of `track_pitch`; 0 if unvoiced."""
    sound = parselmouth.Sound(samples.astype(float), SAMPLE_RATE)
    pitch = sound.to_pitch_ac(1 / FRAME_RATE, MIN_PITCH_HERTZ, pitch_ceiling=MAX_PITCH_HERTZ)
    times = np.arange(len(samples) // FRAME_SAMPLES + 1) / FRAME_RATE
    nearest = np.rint((times - pitch.x1) * FRAME_RATE).astype(int)
    return np.pad(pitch.selected_array["frequency"], 1).take(nearest + 1, mode="clip")


def apply_telephone_band(samples):
    """Apply a zero-phase band-pass filter and the µ-law codec."""
    filtered = signal.sosfiltfilt(TELEPHONE_BAND, samples.astype(float))
    return apply_codec((filtered * 0.5 / np.abs(filtered).max()).astype(np.float32), "ULAW")


def count_frame_outcomes(estimate, reference):
    """Return the frame counts [agreement, missed voicing, false voicing, gross pitch error]."""
    expected, actual = reference > 0, estimate > 0
    is_gross = expected & actual & (np.abs(estimate - reference) > GROSS_ERROR_FRACTION * reference)
    errors = [(expected & ~actual).sum(), (actual & ~expected).sum(), is_gross.sum()]
    return np.array([len(estimate) - sum(errors), *errors])


def compare_pitch_trackers(clean):
    """Return frame outcomes for `track_pitch` and Praat, against Praat on the `clean` samples."""
    reference, samples = track_pitch_with_praat(clean), apply_telephone_band(clean)
    estimates = track_pitch(samples), track_pitch_with_praat(samples)
    return np.array([count_frame_outcomes(estimate, reference) for estimate in estimates])
