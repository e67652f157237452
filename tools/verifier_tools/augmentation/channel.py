"""Random room, handset and channel effects."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.signal import fftconvolve

from verifier.frontend import spectrum
from verifier.units import Floats
from verifier_tools.augmentation.sampler import WeightedSampler
from verifier_tools.augmentation.tones import TONE_KINDS, generate_tone
from verifier_tools.augmentation.voices import generate_random_walk
from verifier_tools.dataset.recording import Recording

NOISY_RATE = 0.5
REVERB_RATE = 0.12
# Recorded noises are few, so many are resampled, reversed or filtered.
ALTERED_NOISE_RATE = 0.5
MODULATION_RATE, COLOUR_RATE, DRIFT_RATE = 0.4, 0.4, 0.3
# Mobile handsets and networks suppress noise, and mute the line between words.
SUPPRESSION_RATE, GATE_RATE, COMPRESSION_RATE = 0.2, 0.3, 0.2
TONE_BURST_RATE = 0.3
# A voice activity detector (VAD) decides once per frame, by the frame's level relative to speech.
VAD_FRAME_SAMPLES, VAD_THRESHOLD_DECIBELS = 160, (-30, -10)
VAD_MAX_DELAY_FRAMES, VAD_HANGOVER_FRAMES = 2, (3, 14)


class NoiseGenerator:
    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recorded = WeightedSampler((r.samples, len(r.samples) ** 0.7) for r in recordings)

    def sample_noise(self, length: int, rng: np.random.Generator) -> Floats:
        if not self._recorded:
            return _generate_lowpass_noise(length, rng)
        samples = self._recorded.sample(rng)
        is_altered = rng.random() < ALTERED_NOISE_RATE
        speed = np.exp(rng.uniform(-0.8, 0.5) if is_altered else rng.uniform(-0.22, 0.22))
        indices = rng.integers(len(samples)) + np.arange(int(length * speed) + 2)
        recorded = samples.take(indices, mode="wrap")
        noise = np.interp(np.arange(length) * speed, np.arange(len(indices)), recorded)
        if is_altered:
            kernel = rng.normal(size=8) * 0.7 ** np.arange(8)
            noise = np.convolve(noise[:: rng.choice([-1, 1])], kernel, "same")
        return np.asarray(noise, np.float32)

    def sample_non_speech(self, length: int, rng: np.random.Generator) -> Floats:
        """Return noise or a signalling tone."""
        kind, is_tone = str(rng.choice(TONE_KINDS)), rng.random() < 0.25
        audio = generate_tone(kind, length, rng) if is_tone else self.sample_noise(length, rng)
        floor = audio.std() * 10 ** rng.uniform(-3, -1)
        return np.asarray(audio + _generate_white_noise(length, rng) * floor, np.float32)

    def sample_burst(self, rng: np.random.Generator) -> Floats:
        """Return a key press, or the loudest part of a noise sample."""
        if rng.random() < TONE_BURST_RATE:
            return generate_tone("dtmf", int(rng.integers(600, 2400)), rng)
        noise = self.sample_noise(30_000, rng)
        start = int(np.abs(noise[2000:-6000]).argmax() + rng.integers(2000))
        return noise[start : start + rng.integers(1500, 6000)]

    def add_room_effects(self, audio: Floats, rng: np.random.Generator) -> Floats:
        """Add reverberation, clipping and noise to speech of about unit amplitude."""
        if rng.random() < REVERB_RATE:
            tail = _generate_white_noise(2000, rng)
            tail = tail * np.exp(-np.arange(2000) / rng.uniform(100, 500))
            tail *= rng.uniform(0.1, 0.8) / np.linalg.norm(tail)
            tail[0] = 1
            audio = fftconvolve(audio, tail.astype(np.float32))[: len(audio)]
        if rng.random() < 0.05:
            audio = np.clip(audio, -1.5, 1.5)
        if rng.random() < NOISY_RATE:
            generate = self.sample_noise if rng.random() < 0.65 else _generate_lowpass_noise
            noise = generate(len(audio), rng)
            audio = audio + noise * (10 ** (-rng.uniform(8, 36) / 20) / measure_amplitude(noise))
        if rng.random() < 0.85:
            noise = _generate_white_noise(len(audio), rng)
            audio = audio + noise * 10 ** (-rng.uniform(32, 65) / 20)
        return audio


def modulate_gain(audio: Floats, rng: np.random.Generator) -> Floats:
    """Apply a slowly varying gain, as from another speaker or a noise gate."""
    if rng.random() >= MODULATION_RATE:
        return audio
    walk = generate_random_walk(len(audio) // 40 + 1, rng.uniform(12, 40), rng)
    gains = np.exp(walk * rng.uniform(0.2, 0.7))
    return audio * gains.astype(np.float32).repeat(40)[: len(audio)]


def apply_silence_suppression(audio: Floats, rng: np.random.Generator) -> Floats:
    """Zero the frames that a VAD would not transmit, which include a word's weak or early start."""
    frames = np.pad(audio, (0, -len(audio) % VAD_FRAME_SAMPLES)).reshape(-1, VAD_FRAME_SAMPLES)
    energy = (frames * frames).mean(axis=1)
    threshold = 10 ** (rng.uniform(*VAD_THRESHOLD_DECIBELS) / 10)
    is_active = energy > threshold * spectrum.estimate_speech_level(energy)
    delay, hangover = rng.integers(VAD_MAX_DELAY_FRAMES + 1), rng.integers(*VAD_HANGOVER_FRAMES)
    response = np.arange(delay + hangover + 1) >= delay
    is_transmitted = np.convolve(is_active, response)[: len(frames)]
    return np.asarray((frames * is_transmitted[:, None]).ravel()[: len(audio)])


def sample_channel_response(warp: float, rng: np.random.Generator) -> Floats:
    """Return the power gain per bin: band limits, tilt and ripple, after a vocal-tract warp."""
    hertz = spectrum.BIN_HERTZ * warp + 1
    octaves = np.log2(hertz / 1000)
    decibels = rng.normal(0, 2) * octaves.clip(-2, 2)
    decibels += rng.normal(0, 2) * np.sin(octaves * rng.uniform(1, 5) + rng.uniform(0, 6.3))
    gain = 10 ** (decibels / 10)
    if rng.random() < 0.85:
        gain /= 1 + (rng.uniform(220, 360) / hertz) ** rng.uniform(4, 16)
        gain /= 1 + (hertz / rng.uniform(3200, 3600)) ** rng.uniform(20, 60)
    return np.asarray(gain, np.float32)


def apply_colouration(mel: Floats, rng: np.random.Generator) -> Floats:
    """Apply random handset resonances, fixed or time-varying, to mel power."""
    frames, bands = mel.shape
    if rng.random() < COLOUR_RATE:
        logs = generate_random_walk(bands, rng.uniform(2, 7), rng) * rng.uniform(0.3, 1.2)
        mel = mel * np.exp(logs, dtype=np.float32)
    if rng.random() < DRIFT_RATE:
        drift = generate_random_walk(frames, rng.uniform(8, 25), rng) * rng.uniform(0.3, 1)
        logs = np.outer(drift, generate_random_walk(bands, rng.uniform(4, 12), rng))
        mel = mel * np.exp(logs, dtype=np.float32)
    return mel


def simulate_handset_processing(mel: Floats, rng: np.random.Generator) -> Floats:
    """Apply random noise suppression, dynamic range compression and a noise gate to mel power."""
    energy = mel.sum(axis=1)
    level = spectrum.estimate_speech_level(energy)
    if rng.random() < SUPPRESSION_RATE:
        floor = level * 10 ** rng.uniform(-5.5, -3.7)
        mel = mel * (mel / (mel + np.float32(floor))) ** 2
    hangover = int(rng.integers(1, 14))
    envelope = maximum_filter1d(energy, hangover, origin=(hangover - 1) // 2)
    decibels = 10 * np.log10(envelope / level + 1e-7)
    gain_decibels = np.zeros_like(decibels)
    if rng.random() < COMPRESSION_RATE:
        gain_decibels -= rng.uniform(0.1, 0.5) * decibels.clip(-10, 10)
    if rng.random() < GATE_RATE:
        below_threshold = np.minimum(decibels - rng.uniform(-40, -16), 0)
        gain_decibels += np.maximum(below_threshold * rng.uniform(1, 6), rng.uniform(-60, -12))
    return np.asarray(mel * 10 ** (gain_decibels[:, None] / 10), np.float32)


def simulate_reception(mel: Floats, rng: np.random.Generator) -> Floats:
    """Return log-mel frames with companding noise, masked bands and packet-loss concealment."""
    energy = mel.sum(axis=1)
    companding_noise = 10 ** rng.uniform(-5.2, -3.6) / spectrum.MEL_BANDS
    mel = mel + energy[:, None] * np.float32(companding_noise)
    level = spectrum.estimate_speech_level(energy) * 10 ** rng.normal(0, 0.25)
    frames = spectrum.compute_log_mel(mel, level)
    for _ in range(rng.integers(0, 3)):
        band = rng.integers(spectrum.MEL_BANDS)
        frames[:, band : band + rng.integers(1, 5)] = frames.mean(axis=1, keepdims=True)
    for frame in rng.integers(len(frames), size=rng.integers(0, 4)):
        frames[frame : frame + rng.integers(1, 5)] = frames[frame]
    return frames


def measure_amplitude(audio: Floats) -> float:
    blocks = audio[: len(audio) // 240 * 240].reshape(-1, 240)
    return float(spectrum.estimate_speech_level((blocks * blocks).mean(axis=1)) ** 0.5)


def _generate_white_noise(length: int, rng: np.random.Generator) -> Floats:
    return (rng.random(length, np.float32) - 0.5) * 12**0.5


def _generate_lowpass_noise(length: int, rng: np.random.Generator) -> Floats:
    kernel = rng.uniform(0, 0.95) ** np.arange(16)
    return np.convolve(_generate_white_noise(length, rng), kernel.astype(np.float32), "same")
