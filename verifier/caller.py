"""Separation of the caller's speech from loud non-speech, faint background speech and echo."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from verifier.acoustic.active_span import compute_posteriors
from verifier.acoustic.block_cache import BlockCache
from verifier.acoustic.interface import AcousticModel
from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.viterbi import ForcedAlignment
from verifier.errors import AudioError
from verifier.evidence import AlignedUtterance
from verifier.frontend.echo import compute_echo_fraction
from verifier.frontend.energy import NOISE_FRAME_FRACTION, estimate_snr
from verifier.frontend.features import Features, build_features, extract_features, validate_samples
from verifier.frontend.spectrum import estimate_speech_level
from verifier.frontend.tone_detection import find_in_band_frames, find_key_presses, find_tone_frames
from verifier.scoring.reasons import MIN_SNR_DECIBELS, detect_silence_or_tone, find_speech_frames
from verifier.text.language import Language
from verifier.units import FRAME_SAMPLES, MAX_PROMPT_SECONDS, SUBSAMPLING_FACTOR, Flags, Floats
from verifier.verdict import Reason

MAX_LEVEL_DECIBELS = 200
# Dev callers' turns fall this far below their earlier turns in 0.3% of cases.
ECHO_LEVEL_DECIBELS = 15.0
# In simulation, another talker reaches 0.4, and line echo at an SNR of 8 dB is typically 0.6.
MIN_ECHO_FRACTION = 0.45
# A loud event peaks above the first ratio to the level, and extends while it exceeds the second
# ratio to the level and the third to the noise floor.
EVENT_PEAK_RATIO, EVENT_LEVEL_RATIO, EVENT_NOISE_RATIO = 0.5, 0.003, 4.0
# The analysis window spreads an event over this many more frames on each side.
WINDOW_SPREAD_FRAMES = 3
# In output frames. After muting, less than the second is probably noise, so muting is undone.
MIN_SPEECH_FRAMES, MIN_REMAINING_SPEECH_FRAMES = 3, 6
# Speech is background below this ratio to the level (-13 dB), and this far from any louder frame.
BACKGROUND_RATIO, FOREGROUND_MARGIN_FRAMES = 0.05, 12
# Masking the background must raise the alignment's score by this many nats.
MIN_BACKGROUND_COST = 3.0
_NUMBER_TYPES = int, float, np.integer, np.floating


@dataclass(frozen=True, slots=True)
class EchoReference:
    """What a check knows about the call; either field may be None."""

    prompt: Floats | None = None
    caller_level: float | None = None  # dBFS

    @classmethod
    def from_arguments(cls, prompt: ArrayLike | None, caller_level: float | None) -> Self:
        if caller_level is not None and not (
            isinstance(caller_level, _NUMBER_TYPES) and abs(caller_level) <= MAX_LEVEL_DECIBELS
        ):
            raise AudioError(
                f"caller_level must be a number within ±{MAX_LEVEL_DECIBELS} dBFS, "
                f"not {caller_level!r:.40}"
            )
        try:
            samples = None if prompt is None else validate_samples(prompt, MAX_PROMPT_SECONDS)
        except AudioError as error:
            raise AudioError(f"prompt: {error}") from None
        return cls(samples, caller_level)

    def describe_echo(self, samples: ArrayLike, utterance: AlignedUtterance) -> str:
        """Return why the aligned words are echo; "" if they are the caller's."""
        if self.caller_level is not None:
            difference = self.caller_level - measure_speech_level(utterance)
            if difference > ECHO_LEVEL_DECIBELS:
                return f"the speech is {difference:.0f} dB below the caller's level"
        if self.prompt is not None:
            starts, ends = utterance.segmentation.starts, utterance.segmentation.ends
            span = validate_samples(samples)[starts[0] * FRAME_SAMPLES : ends[-1] * FRAME_SAMPLES]
            if (fraction := compute_echo_fraction(span, self.prompt)) > MIN_ECHO_FRACTION:
                return f"the prompt explains {fraction:.0%} of the speech energy"
        return ""


def measure_speech_level(utterance: AlignedUtterance) -> float:
    """Return the level of the aligned words, in dBFS to 0.01 dB."""
    starts, ends = utterance.segmentation.starts, utterance.segmentation.ends
    level = estimate_speech_level(utterance.features.energy[starts.item(0) : ends.item(-1)])
    return round(10 * math.log10(level), 2)


def analyse_audio(
    audio: Floats, acoustic_model: AcousticModel, skips_silence: bool, skip_speech_detection: bool
) -> tuple[Features, PhonePosteriors] | Reason:
    """Mute key presses and dominant non-speech, or return why the audio has no speech.

    The network's input is relative to the level, so after muting it must run again.
    """
    if isinstance(acoustic_model, BlockCache):
        features = extract_features(audio, acoustic_model.compute_power_spectrum)
    else:
        features = extract_features(audio)
    if skip_speech_detection:
        return features, compute_posteriors(acoustic_model, False, features)
    run_network = partial(compute_posteriors, acoustic_model, skips_silence)
    reason = detect_silence_or_tone(features)
    if reason is Reason.TONE:
        is_loud = features.energy > EVENT_PEAK_RATIO * features.speech_level
        is_event = find_tone_frames(features.power, features.energy)
        is_event |= is_loud & find_in_band_frames(features.power, features.energy)
        return _analyse_remainder(features, is_event, run_network) or reason
    if reason:
        return reason
    posteriors = run_network(features)
    is_speech = find_speech_frames(posteriors)
    is_event = _find_loud_events(features, is_speech)
    if remainder := _analyse_remainder(features, is_event, run_network):
        return remainder
    has_speech = np.count_nonzero(is_speech) >= MIN_SPEECH_FRAMES
    return (features, posteriors) if has_speech else Reason.NO_SPEECH


def _analyse_remainder(
    features: Features, is_event: Flags, run_network: Callable[[Features], PhonePosteriors]
) -> tuple[Features, PhonePosteriors] | None:
    """Mute the events. Return None if there are none, or if no speech remains."""
    if not np.count_nonzero(is_event):
        return None
    muted = _mute_frames(features, _dilate_flags(is_event, WINDOW_SPREAD_FRAMES))
    if detect_silence_or_tone(muted) or estimate_snr(muted.energy) < MIN_SNR_DECIBELS:
        return None
    posteriors = run_network(muted)
    has_speech = np.count_nonzero(find_speech_frames(posteriors)) >= MIN_REMAINING_SPEECH_FRAMES
    return (muted, posteriors) if has_speech else None


def _find_loud_events(features: Features, is_speech_output: Flags) -> Flags:
    """Return the key presses, and the non-speech events if they dominate the level."""
    is_event = find_key_presses(features.power, features.energy)
    is_speech = is_speech_output.repeat(SUBSAMPLING_FACTOR)
    energy = features.energy[: len(is_speech)] * np.float32(1 / features.speech_level)
    # A frame's weight in the level is its squared energy.
    if 2 * energy.dot(energy * is_speech) < energy.dot(energy):
        noise_floor = float(np.quantile(energy, NOISE_FRAME_FRACTION / 2))
        is_loud = ~is_speech & (energy > max(EVENT_LEVEL_RATIO, EVENT_NOISE_RATIO * noise_floor))
        run_ids = np.cumsum(~is_loud)
        peak_run_ids = run_ids[is_loud & (energy > EVENT_PEAK_RATIO)]
        is_event[: len(energy)] |= is_loud & np.isin(run_ids, peak_run_ids)
    return is_event


def _mute_frames(features: Features, is_muted: Flags) -> Features:
    """Replace frames with those of lowest energy, since silence would inflate the SNR."""
    count = max(1, round(np.count_nonzero(~is_muted) * NOISE_FRAME_FRACTION))
    noise_frames = np.sort(features.energy.argsort(kind="stable")[:count])
    power = features.power.copy()
    power[is_muted] = power[np.resize(noise_frames, np.count_nonzero(is_muted))]
    return build_features(power)


def mask_background(
    language: Language,
    features: Features,
    posteriors: PhonePosteriors,
    alignment: ForcedAlignment,
    align: Callable[[PhonePosteriors], ForcedAlignment | Reason],
) -> tuple[PhonePosteriors, ForcedAlignment]:
    """Replace faint speech with silence, unless the hypothesis fits as well without that."""
    if alignment.score > -MIN_BACKGROUND_COST:
        return posteriors, alignment
    is_loud = features.energy > BACKGROUND_RATIO * features.speech_level
    is_foreground = _dilate_flags(is_loud, FOREGROUND_MARGIN_FRAMES)[::SUBSAMPLING_FACTOR]
    is_background = ~is_foreground[: posteriors.frame_count]
    # Faint frames with no vowel may be the caller's fricative, as in "six" for "sick".
    if language.is_vowel[posteriors.frame_log_posteriors[:, is_background].argmax(0)].any():
        realigned = align(masked := posteriors.mask_frames(is_background))
        min_score = alignment.score + MIN_BACKGROUND_COST
        if not isinstance(realigned, Reason) and realigned.score > min_score:
            return masked, realigned
    return posteriors, alignment


def _dilate_flags(flags: Flags, radius: int) -> Flags:
    return np.convolve(flags, np.ones(2 * radius + 1, bool))[radius:-radius]
