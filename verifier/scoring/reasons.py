"""Reason codes for non-speech audio and for rejected hypotheses."""

import numpy as np

from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.fit import MISMATCH_COST
from verifier.evidence import Evidence
from verifier.frontend.features import Features
from verifier.frontend.tone_detection import is_tone
from verifier.text.language import SILENCE
from verifier.units import Flags
from verifier.verdict import Reason

# The power of a signal of about three least significant bits at 16 bits per sample.
MIN_SPEECH_LEVEL = 1e-8
MIN_SNR_DECIBELS = 8.0
EXTRA_SPEECH_NATS = 5.0
_LOG_HALF = np.float32(np.log(0.5))


def detect_silence_or_tone(features: Features) -> Reason | None:
    if features.speech_level < MIN_SPEECH_LEVEL:
        return Reason.NO_SPEECH
    return Reason.TONE if is_tone(features.power, features.energy) else None


def find_speech_frames(posteriors: PhonePosteriors) -> Flags:
    return np.asarray(posteriors.frame_log_posteriors[SILENCE] < _LOG_HALF)


def select_rejection_reason(evidence: Evidence, is_competitor_likely: bool) -> Reason:
    fit = evidence.fit
    if fit.extra_speech_cost > max(EXTRA_SPEECH_NATS, fit.total_costs[MISMATCH_COST]):
        return Reason.EXTRA_SPEECH
    if is_competitor_likely:
        return Reason.RIVAL_BETTER
    if evidence.snr < MIN_SNR_DECIBELS:
        return Reason.TOO_NOISY
    return Reason.WORDS_MISMATCH if evidence.recognised_phones else Reason.NO_SPEECH
