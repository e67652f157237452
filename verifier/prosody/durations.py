"""Phone durations: speech-rate normalisation, and Jones and Woodland's duration limits."""

import numpy as np

from verifier.alignment.segments import PhoneticStructure, Segmentation
from verifier.prosody.tables import ProsodyTables
from verifier.units import FRAME_RATE, Doubles, Flags, Ints

FRAME_MILLISECONDS = 1000 // FRAME_RATE
ANY_RATE, FAST_RATE, SLOW_RATE = range(3)


def normalise_durations(
    tables: ProsodyTables, structure: PhoneticStructure, frame_counts: Ints
) -> Doubles:
    """Divide each phone's duration by its expected duration at the utterance's speech rate."""
    expected = tables.mean_duration_by_stress[structure.stressed, structure.phones]
    rate = sum(expected.tolist()) / sum(frame_counts.tolist())
    return np.asarray(frame_counts / expected * rate)


def classify_speech_rate(mean_duration: np.ndarray, phones: Ints, milliseconds: np.ndarray) -> int:
    return FAST_RATE if milliseconds.sum() < mean_duration[phones].sum() else SLOW_RATE


def find_duration_outliers(
    tables: ProsodyTables, segmentation: Segmentation, is_rate_adjusted: bool = True
) -> Flags:
    """Flag the phones whose durations are outside `tables.duration_limits`."""
    phones, rate = segmentation.structure.phones, ANY_RATE
    milliseconds = (segmentation.ends - segmentation.starts) * FRAME_MILLISECONDS
    if is_rate_adjusted:
        rate = classify_speech_rate(tables.mean_duration, phones, milliseconds)
    minimum, maximum = tables.duration_limits[rate].take(phones, 1)
    return np.asarray((milliseconds < minimum) | (milliseconds > maximum))
