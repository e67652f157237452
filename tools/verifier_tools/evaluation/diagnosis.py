"""Probable causes of a rejection, one sentence each, for `explain`."""

from collections.abc import Iterator

import numpy as np

from verifier import Reason, Verifier
from verifier.caller import BACKGROUND_RATIO
from verifier.evidence import Evidence
from verifier.frontend.echo import compute_echo_fraction
from verifier.frontend.features import validate_samples
from verifier.frontend.spectrum import estimate_speech_level
from verifier.pipeline import CheckResult
from verifier.scoring.reasons import EXTRA_SPEECH_NATS, find_speech_frames
from verifier.text.language import SILENCE
from verifier.units import (
    FRAME_RATE,
    FRAME_SAMPLES,
    MAX_SECONDS,
    SAMPLE_RATE,
    SUBSAMPLING_FACTOR,
    Flags,
)
from verifier_tools.formats.audio import Pcm, resample_pcm

# Ratios of a recording's true sample rate to its declared one, such as 16 kHz read as 8 kHz.
RATE_RATIOS = (2, 1 / 2, 6, 1 / 6, 5.5125, 1 / 5.5125, 3, 1 / 3, 4, 1 / 4)
MIN_RESAMPLED_CONFIDENCE = 0.8
MIN_EXTRA_ECHO_FRACTION = 0.3
# A word that starts within these frames, at this ratio to the level (-20 dB), has lost its onset.
CLIPPED_START_FRAMES, CLIPPED_START_RATIO = 4, 0.01


def diagnose_rejection(
    verifier: Verifier, samples: Pcm, text: str, prompt: Pcm | None, result: CheckResult
) -> list[str]:
    """Return [] if the hypothesis is accepted, or if no cause is found."""
    verdict, evidence = result.verdict, result.evidence
    if verdict.accepted:
        return []
    if verdict.reason is Reason.ECHO:
        return [f"The words are probably the prompt's echo: {verdict.detail}."]
    if cause := _diagnose_sample_rate(verifier, samples, text):
        return [cause]
    if not evidence:
        return []
    return [
        *_diagnose_other_speech(evidence, samples, prompt),
        *_diagnose_clipped_start(evidence),
        *_diagnose_guessed_words(evidence),
    ]


def _diagnose_sample_rate(verifier: Verifier, samples: Pcm, text: str) -> str:
    for ratio in RATE_RATIOS:
        if 0 < len(samples) / ratio < MAX_SECONDS * SAMPLE_RATE - 1:
            verdict = verifier.check(resample_pcm(samples, round(SAMPLE_RATE * ratio)), text)
            if verdict.accepted and verdict.confidence >= MIN_RESAMPLED_CONFIDENCE:
                return (
                    "The sample rate is probably wrong: the words match if the true rate is "
                    f"{ratio:.3g} times the declared one."
                )
    return ""


def _diagnose_other_speech(evidence: Evidence, samples: Pcm, prompt: Pcm | None) -> Iterator[str]:
    if evidence.fit.extra_speech_cost < EXTRA_SPEECH_NATS:
        return
    is_aligned = evidence.fit.path != SILENCE
    is_extra = (find_speech_frames(evidence.posteriors) & ~is_aligned).repeat(SUBSAMPLING_FACTOR)
    is_word, features = is_aligned.repeat(SUBSAMPLING_FACTOR), evidence.features
    word_level = estimate_speech_level(features.energy[: len(is_word)][is_word])
    if word_level < BACKGROUND_RATIO * features.speech_level:
        yield "The words are only in faint speech, such as prompt echo or a second talker."
    elif prompt is not None and _is_echo(samples, is_extra, prompt):
        yield "The prompt's echo is audible beside the words, and too loud to be ignored."
    elif evidence.fit.extra_speech_cost > -evidence.alignment.score / 2:
        seconds = np.argmax(features.energy[: len(is_extra)] * is_extra) / FRAME_RATE
        yield (
            f"There is other speech at {seconds:.1f} s: a second talker, or words of the caller "
            "that the hypothesis lacks."
        )


def _is_echo(samples: Pcm, is_selected: Flags, prompt: Pcm) -> bool:
    mask = is_selected.repeat(FRAME_SAMPLES)[: len(samples)]
    selected = validate_samples(samples)[: len(mask)] * mask
    return compute_echo_fraction(selected, prompt.astype(np.float32)) > MIN_EXTRA_ECHO_FRACTION


def _diagnose_clipped_start(evidence: Evidence) -> Iterator[str]:
    features = evidence.features
    if (
        evidence.segmentation.starts[0] < CLIPPED_START_FRAMES
        and features.energy[1] > CLIPPED_START_RATIO * features.speech_level
    ):
        yield "The start is clipped: the audio begins in mid-speech, so send more audio before it."


def _diagnose_guessed_words(evidence: Evidence) -> Iterator[str]:
    for word, score in zip(evidence.alignment.pronunciations, evidence.word_scores, strict=True):
        if word.is_guessed and (score < 0 or score == min(evidence.word_scores)):
            phones = " ".join(evidence.language.phones[phone] for phone in word.phones)
            yield (
                f'The pronunciation of "{word.word}" is guessed as {phones}: if that is wrong, '
                "add it with --pronunciations."
            )
