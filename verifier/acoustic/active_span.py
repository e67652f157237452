"""Runs an acoustic model only between an utterance's leading and trailing silence."""

import numpy as np

from verifier.acoustic.interface import AcousticModel
from verifier.acoustic.posteriors import LOG_FLOOR, PhonePosteriors
from verifier.frontend.features import ROUNDED_LEVEL_SAMPLES, Features
from verifier.text.language import SILENCE
from verifier.units import FRAME_SAMPLES, SUBSAMPLING_FACTOR

# Longer audio is analysed whole, so that the blocks computed while it streams in stay valid.
MAX_TRIMMED_FRAMES = ROUNDED_LEVEL_SAMPLES // FRAME_SAMPLES
NOISE_QUANTILE = 0.2
# A frame is active above this ratio to the noise floor, clamped to these ratios to the level.
NOISE_RATIO, MIN_LEVEL_RATIO, MAX_LEVEL_RATIO = 3.0, 0.001, 0.1
# In output frames. They cover most weak fricatives and stop closures.
LEADING_MARGIN, TRAILING_MARGIN = 6, 8
# A trimmed edge with a lower log probability of silence may be inside a word.
MIN_EDGE_LOG_PROBABILITY = -0.7


def compute_posteriors(
    acoustic_model: AcousticModel, skips_silence: bool, features: Features
) -> PhonePosteriors:
    """Return posteriors for every output frame; those that are skipped are silence."""
    if not skips_silence or len(features.energy) > MAX_TRIMMED_FRAMES:
        return PhonePosteriors(*acoustic_model.compute_log_posteriors(features.log_mel))
    frame_count = len(features.energy) // SUBSAMPLING_FACTOR
    start, end = find_active_span(features)
    while True:
        # The extra frame is the context of the last output frame.
        log_mel = features.log_mel[start * SUBSAMPLING_FACTOR : end * SUBSAMPLING_FACTOR + 1]
        outputs = acoustic_model.compute_log_posteriors(log_mel)
        if start > 0 and outputs.item(0, SILENCE, 0) < MIN_EDGE_LOG_PROBABILITY:
            start = 0
        elif end < frame_count and outputs.item(0, SILENCE, -1) < MIN_EDGE_LOG_PROBABILITY:
            end = frame_count
        else:
            break
    padded = np.empty((*outputs.shape[:2], frame_count), np.float32)
    padded.fill(LOG_FLOOR)
    padded[:, SILENCE] = 0
    padded[:, :, start:end] = outputs
    return PhonePosteriors(*padded)


def find_active_span(features: Features) -> tuple[int, int]:
    """Return the first output frame that may be speech, and the one after the last."""
    energy, level = features.energy, features.speech_level
    frame_count = len(energy) // SUBSAMPLING_FACTOR
    noise_floor = np.sort(energy).item(int(NOISE_QUANTILE * len(energy)))
    ratio = min(max(NOISE_RATIO * noise_floor / level, MIN_LEVEL_RATIO), MAX_LEVEL_RATIO)
    active_frames = (energy > ratio * level).nonzero()[0]
    if not len(active_frames):
        return 0, frame_count
    start = active_frames.item(0) // SUBSAMPLING_FACTOR - LEADING_MARGIN
    end = active_frames.item(-1) // SUBSAMPLING_FACTOR + 1 + TRAILING_MARGIN
    return max(start, 0), min(end, frame_count)
