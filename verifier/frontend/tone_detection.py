"""Detection of DTMF and call-progress tones."""

import numpy as np

from verifier.frontend.spectrum import BIN_HERTZ
from verifier.units import Flags, Floats

DTMF_ROWS = (697, 770, 852, 941)
DTMF_COLUMNS = (1209, 1336, 1477, 1633)
# Dial, ringback, busy and fax tones of ITU-T E.180 and T.30, and the special information tone.
CALL_PROGRESS_TONES = (
    (350, 440), (400, 450), (425,), (440, 480), (480, 620),
    (950,), (1100,), (1400,), (1800,), (2100,),
)  # fmt: skip
HALF_WIDTH_HERTZ = 40
MIN_IN_BAND_FRACTION = 0.9
# A dominant speech harmonic can coincide with a tone frequency, but is less stationary than this.
MIN_SPECTRAL_SIMILARITY = 0.9992
LAG_FRAMES = 10
MIN_DTMF_COMPONENT_FRACTION = 0.12
MIN_TONAL_ENERGY_FRACTION = 0.6


def _build_band_masks(*groups: tuple[int, ...]) -> Floats:
    masks = [(abs(BIN_HERTZ[:, None] - group) <= HALF_WIDTH_HERTZ).any(axis=1) for group in groups]
    return np.array(masks, np.float32).T.copy()


_ANY_TONE = _build_band_masks(sum(CALL_PROGRESS_TONES, DTMF_ROWS + DTMF_COLUMNS))[:, 0]
_DTMF_BANDS = _build_band_masks(*((hertz,) for hertz in DTMF_ROWS + DTMF_COLUMNS)).T
_ANY_DTMF = _DTMF_BANDS.max(axis=0)
_CALL_PROGRESS_BANDS = _build_band_masks(*CALL_PROGRESS_TONES)
# ITU-T Q.24 accepts a key press of 40 ms.
_MIN_KEY_PRESS = np.ones(4, np.intp)


def is_tone(power: Floats, energy: Floats) -> bool:
    """Return whether DTMF or a stationary call-progress tone dominates the signal energy."""
    total_energy = float(np.add.reduce(energy))
    if np.add.reduce(power.dot(_ANY_TONE)) <= MIN_IN_BAND_FRACTION * total_energy:
        return False
    tonal_energy = energy[find_tone_frames(power, energy)].sum()
    return bool(tonal_energy > MIN_TONAL_ENERGY_FRACTION * total_energy)


def find_tone_frames(power: Floats, energy: Floats) -> Flags:
    """Return whether each frame is DTMF or a stationary call-progress tone."""
    spectra = power / (np.linalg.norm(power, axis=1, keepdims=True) + np.float32(1e-20))
    # Two close tones beat, so their spectrum repeats only at a multiple of the beat period.
    repeats = (spectra[LAG_FRAMES:] * spectra[:-LAG_FRAMES]).sum(axis=1) > MIN_SPECTRAL_SIMILARITY
    is_stationary = np.zeros(len(power), bool)
    is_stationary[LAG_FRAMES:] = repeats
    is_stationary[:-LAG_FRAMES] |= repeats
    is_in_band = (power @ _CALL_PROGRESS_BANDS).max(axis=1) > MIN_IN_BAND_FRACTION * energy
    return np.asarray(_find_dtmf_frames(power, energy) | is_stationary & is_in_band)


def find_in_band_frames(power: Floats, energy: Floats) -> Flags:
    """Return the frames at tone frequencies, including bursts too short to be stationary."""
    return np.asarray(power.dot(_ANY_TONE) > MIN_IN_BAND_FRACTION * energy)


def find_key_presses(power: Floats, energy: Floats) -> Flags:
    """Return the DTMF frames, except in runs so short that they may be a vowel's harmonics."""
    # This necessary condition costs a third of the full test, and speech seldom meets it.
    is_in_band = power.dot(_ANY_DTMF) > MIN_IN_BAND_FRACTION * energy
    if np.count_nonzero(is_in_band) < len(_MIN_KEY_PRESS):
        return np.zeros(len(energy), bool)
    is_dtmf = _find_dtmf_frames(power, energy)
    is_run_start = np.convolve(is_dtmf, _MIN_KEY_PRESS, "valid") == len(_MIN_KEY_PRESS)
    return np.convolve(is_run_start, _MIN_KEY_PRESS) > 0


def _find_dtmf_frames(power: Floats, energy: Floats) -> Flags:
    row, column = np.maximum.reduce(_DTMF_BANDS.dot(power.T).reshape(2, len(DTMF_ROWS), -1), 1)
    is_dtmf: Flags = row + column > MIN_IN_BAND_FRACTION * energy
    is_dtmf &= np.minimum(row, column) > MIN_DTMF_COMPONENT_FRACTION * energy
    return is_dtmf
