"""Speaker perturbation: vocal-tract length, accent, pitch and speech rate."""

import numpy as np
from scipy.fft import dct

from verifier.frontend import spectrum
from verifier.units import FRAME_SAMPLES, Doubles, Floats, Ints

# Skewed upwards, because training speech has few children.
WARPS = np.geomspace(0.88, 1.24, 32)
MODAL_WARP_INDEX = 11
# Strong augmentation only.
HIGH_RATE, ACCENT_RATE, NEW_PITCH_RATE, UNEVEN_RATE = 0.1, 0.6, 0.5, 0.7
# An accent shifts the formants near each frequency independently.
ACCENT_HERTZ, ACCENT_SPREAD = (300, 700, 1400, 2300, 3400), 0.045
ACCENTS, PITCHES = 12, 96
PITCH_RATIOS = (0.64, 1.8)
# Cepstral coefficients of the spectral envelope, and the width of the lifter's taper.
ENVELOPE_TERMS, ENVELOPE_FADE = 21, 6


class VoicePerturber:
    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        self._filters = [spectrum.build_mel_filters(warp) for warp in WARPS]
        self._accented = [[_build_accent_filters(w, rng) for _ in range(ACCENTS)] for w in WARPS]
        ratios = np.geomspace(*PITCH_RATIOS, PITCHES)
        depths, contrasts = rng.uniform(0.6, 1.3, PITCHES), rng.lognormal(0, 0.18, PITCHES)
        self._pitches = list(map(build_pitch_transform, ratios, depths, contrasts))

    def sample_vocal_tract(self, is_strong: bool, rng: np.random.Generator) -> tuple[float, Floats]:
        """Return a formant scaling factor, and the mel filters that apply it."""
        warp = round(rng.triangular(0, MODAL_WARP_INDEX, len(WARPS) - 1))
        if is_strong and rng.random() < HIGH_RATE:
            warp = int(rng.integers(len(WARPS) * 2 // 3, len(WARPS)))
        if is_strong and rng.random() < ACCENT_RATE:
            return WARPS[warp], self._accented[warp][rng.integers(ACCENTS)]
        return WARPS[warp], self._filters[warp]

    def perturb_pitch(self, power: Floats, rng: np.random.Generator) -> Floats:
        if rng.random() >= NEW_PITCH_RATE:
            return power
        energy = power.sum(axis=1, keepdims=True)
        logs = np.log(power + (energy * np.float32(1e-6) + np.float32(1e-12)))
        changed: Floats = np.exp(logs @ self._pitches[rng.integers(PITCHES)])
        changed *= energy / changed.sum(axis=1, keepdims=True)
        return changed


def build_pitch_transform(ratio: float, depth: float, contrast: float) -> Floats:
    """Return a log-spectrum transform, [bins, bins], that moves harmonics but not formants.

    `depth` scales the amplitude of the harmonics, and `contrast` that of the formants.
    """
    bins = np.arange(len(spectrum.BIN_HERTZ))
    basis = dct(np.eye(len(bins)), norm="ortho")
    envelope = np.clip((ENVELOPE_TERMS - bins) / ENVELOPE_FADE, 0, 1)
    # The first few terms are level and tilt.
    sharpened = envelope * (1 + (contrast - 1) * np.clip((bins - 2) / 3, 0, 1))
    sources = bins[-1] - np.abs(bins[-1] - bins / ratio)
    stretch = np.maximum(0, 1 - np.abs(bins[:, None] - sources))
    harmonics = (basis * (1 - envelope)) @ basis.T @ stretch
    return np.asarray((basis * sharpened) @ basis.T + depth * harmonics, np.float32)


def sample_frame_centres(frames: int, is_strong: bool, rng: np.random.Generator) -> Ints:
    """Return `frames` + 1 centres in samples. Varying the hop changes only the speech rate."""
    log_hops = np.full(frames, rng.uniform(-0.5 if is_strong else -0.36, 0.2))
    if is_strong and rng.random() < UNEVEN_RATE:
        log_hops += generate_random_walk(frames, rng.uniform(5, 14), rng) * rng.uniform(0.1, 0.4)
    hops = (FRAME_SAMPLES * np.exp(log_hops)).clip(30, 150)
    return np.append(0, hops.cumsum()).astype(np.int64)


def generate_random_walk(count: int, spacing: float, rng: np.random.Generator) -> Doubles:
    """Interpolate linearly between standard normal values `spacing` apart."""
    knots = rng.normal(size=int(count / spacing) + 3)
    positions = np.arange(count) / spacing + rng.random()
    return np.asarray(np.interp(positions, np.arange(len(knots)), knots))


def _build_accent_filters(warp: float, rng: np.random.Generator) -> Floats:
    shifts = rng.normal(0, ACCENT_SPREAD, len(ACCENT_HERTZ))
    log_warps = np.interp(spectrum.BIN_HERTZ, ACCENT_HERTZ, shifts)
    return spectrum.build_mel_filters(warp * np.exp(log_warps))
