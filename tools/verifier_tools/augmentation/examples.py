"""Acoustic-model training examples: speech segments with voice and channel augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from verifier.frontend import spectrum
from verifier.units import SUBSAMPLING_FACTOR, Floats, Ints
from verifier_tools.augmentation import channel
from verifier_tools.augmentation.segments import SegmentSampler, sample_pause
from verifier_tools.augmentation.voices import VoicePerturber, sample_frame_centres
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech_store import SpeechStore

EXAMPLE_OUTPUT_FRAMES = 128
EXAMPLE_FRAMES = EXAMPLE_OUTPUT_FRAMES * SUBSAMPLING_FACTOR
NOISE_ONLY_RATE = 0.03
# Strong augmentation only: noise bursts and key presses at speech level.
BURST_RATE = 0.06
# Prompt echo or another talker, this far below the caller, is labelled as silence.
BACKGROUND_RATE, BACKGROUND_DECIBELS = 0.2, (16, 38)
SILENCE_SUPPRESSION_RATE = 0.3
# Background speech and silence suppression need long pauses to have an effect.
MAX_PAUSE_SAMPLES, MAX_LONG_PAUSE_SAMPLES = 2400, 8000
# The audio starts this far into the first word, which keeps all its phones in the transcript.
LATE_START_RATE, MAX_LATE_START_SAMPLES = 0.15, 900


@dataclass(frozen=True)
class Example:
    log_mel: Floats  # [EXAMPLE_FRAMES, bands]
    frame_labels: Ints  # [EXAMPLE_OUTPUT_FRAMES]; 0 is silence
    phones: list[int]  # the transcript, with its silences


class ExampleGenerator:
    def __init__(
        self, speech: SpeechStore, noise: Sequence[Recording], phones: Sequence[str]
    ) -> None:
        self.speech, self.phone_count = speech, len(phones)
        self._phone_ids = {phone: index for index, phone in enumerate(phones)}
        self._voices, self._noises = VoicePerturber(), channel.NoiseGenerator(noise)
        self._load_shard = lru_cache(1)(lambda index: SegmentSampler(speech.read_shard(index)))

    def sample(
        self, shard_index: int, rng: np.random.Generator, is_strong: bool = False
    ) -> Example:
        """`shard_index` wraps around, and changing it loads a shard. `is_strong` adds variation."""
        centres = sample_frame_centres(EXAMPLE_FRAMES, is_strong, rng)
        if rng.random() < NOISE_ONLY_RATE:
            audio, onsets = self._noises.sample_non_speech(int(centres[-1]), rng), [(0, 0)]
        else:
            segments = self._load_shard(shard_index % self.speech.shard_count)
            audio, onsets = self._mix_speech(segments, int(centres[-1]), is_strong, rng)
        power = spectrum.compute_power_spectrum(audio, centres[:-1])
        if is_strong:
            power = self._voices.perturb_pitch(power, rng)
        warp, filters = self._voices.sample_vocal_tract(is_strong, rng)
        mel = power @ (filters * channel.sample_channel_response(warp, rng)[:, None])
        if is_strong:
            mel = channel.apply_colouration(mel, rng)
        log_mel = channel.simulate_reception(channel.simulate_handset_processing(mel, rng), rng)
        return Example(log_mel, *_build_labels(onsets, centres[1::SUBSAMPLING_FACTOR]))

    def _mix_speech(
        self, segments: SegmentSampler, length: int, is_strong: bool, rng: np.random.Generator
    ) -> tuple[Floats, list[tuple[int, int]]]:
        """Return audio, and the (start sample, phone) of each of the caller's phones."""
        has_background = rng.random() < BACKGROUND_RATE
        is_suppressed = rng.random() < SILENCE_SUPPRESSION_RATE
        max_pause = MAX_LONG_PAUSE_SAMPLES if has_background or is_suppressed else MAX_PAUSE_SAMPLES
        audio, onsets = self._concatenate_speech(
            segments, length + MAX_LATE_START_SAMPLES, max_pause, is_strong, rng
        )
        start = 0
        if len(onsets) > 1 and rng.random() < LATE_START_RATE:
            # At most the first phone is lost, and half of the second.
            (first, _), (second, _), (third, _) = [*onsets[1:4], onsets[-1]][:3]
            start = min(first + int(rng.integers(MAX_LATE_START_SAMPLES)), (second + third) // 2)
        audio = np.pad(audio[start:], (0, start))[:length]
        onsets = [(max(0, at - start), phone) for at, phone in onsets if at - start < length]
        if is_strong:
            audio = channel.modulate_gain(audio, rng)
        if has_background:
            background = segments.sample_continuous_speech(length, rng)
            gain = 10 ** (-rng.uniform(*BACKGROUND_DECIBELS) / 20)
            audio += background * (gain / channel.measure_amplitude(background))
        audio = self._noises.add_room_effects(audio, rng)
        return channel.apply_silence_suppression(audio, rng) if is_suppressed else audio, onsets

    def _concatenate_speech(
        self,
        segments: SegmentSampler,
        length: int,
        max_pause: int,
        is_strong: bool,
        rng: np.random.Generator,
    ) -> tuple[Floats, list[tuple[int, int]]]:
        audio, onsets = np.zeros(length, np.float32), [(0, 0)]
        offset, failures = sample_pause(max_pause, rng), 0
        # An example with no speech is normalised to its background, so one segment must fit.
        while failures < (2 if len(onsets) > 1 else 20):
            if is_strong and rng.random() < BURST_RATE and length - offset > 6000:
                burst = self._noises.sample_burst(rng)[: length - offset]
                audio[offset : offset + len(burst)] = _normalise_level(burst, rng)
                offset += len(burst) + int(rng.integers(400, 2400))
            elif segment := segments.sample(length - offset, is_strong, rng):
                samples = _normalise_level(segment.samples, rng)
                audio[offset : offset + len(samples)] = samples
                for word in segment.words:
                    ids = [self._phone_ids[phone] for phone in word.phones] + [0]
                    onsets += [(offset + at, p) for at, p in zip(word.boundaries, ids, strict=True)]
                offset += len(samples) + sample_pause(max_pause, rng)
            else:
                failures += 1
        return audio, onsets


def _build_labels(onsets: list[tuple[int, int]], centres: Ints) -> tuple[Ints, list[int]]:
    starts, phones = np.array(onsets).T
    indices = np.searchsorted(np.maximum.accumulate(starts), centres, "right") - 1
    has_frames = np.bincount(indices, minlength=len(phones)) > 0
    transcript: list[int] = []
    for phone in phones[has_frames | (phones > 0)].tolist():
        if phone or transcript[-1:] != [0]:
            transcript.append(phone)
    return phones[indices], transcript


def _normalise_level(samples: Floats, rng: np.random.Generator) -> Floats:
    """Scale to about unit amplitude, and fade in and out."""
    samples = samples * (10 ** rng.normal(0, 0.12) / channel.measure_amplitude(samples))
    ramp_length = rng.integers(2, 100)
    ramp = np.arange(ramp_length, dtype=np.float32) / np.float32(ramp_length)
    samples[:ramp_length] *= ramp
    samples[-ramp_length:] *= ramp[::-1]
    return samples
