"""Jouvet's discrete prosodic densities, and their likelihood ratios against the anti-models."""

from functools import lru_cache

import numpy as np

from verifier.alignment.segments import PhoneticStructure, Segmentation
from verifier.frontend.energy import compute_relative_decibels
from verifier.frontend.features import Features
from verifier.frontend.pitch import estimate_pitch
from verifier.prosody.durations import normalise_durations
from verifier.prosody.tables import BIN_COUNT, CONTEXT_COUNTS, ProsodyTables
from verifier.text.language import Language
from verifier.units import SUBSAMPLING_FACTOR, Floats, Ints

BEFORE_OTHER, BEFORE_LENGTHENING, BEFORE_PAUSE = range(3)
# Histogram ranges in PROSODIC_FEATURES order: log normalised duration, dB relative to the
# highest-energy phone, voicing strength, vowel posterior, and octaves from the mean pitch.
_LOWS, _HIGHS = np.array([(-1.25, 1.25), (-36, 0.01), (0, 1), (0, 1), (-0.45, 0.35)]).T[:, :, None]
_SCALES = BIN_COUNT / (_HIGHS - _LOWS)
# Pitch bin 0 is reserved for phones with at most this fraction of voiced frames.
MIN_VOICED_FRACTION = 0.3
_FIRST_BINS = np.array([[0], [0], [0], [0], [1]])


@lru_cache(256)
def _compute_context_rows(language: Language, structure: PhoneticStructure) -> tuple[Ints, Ints]:
    """Return bin 0's row, [features, phones], and the duration row offset for a following pause."""
    phones = structure.phones
    is_voiced = np.concatenate([[False], language.is_voiced[phones], [False]])
    neighbours = 2 * is_voiced[:-2] + is_voiced[2:]
    in_last_syllable = np.arange(len(phones)) >= structure.syllable_starts[-1]
    successor = np.append(language.is_lengthening[phones[1:]] * BEFORE_LENGTHENING, BEFORE_PAUSE)
    duration = (structure.length_class * 2 + in_last_syllable) * 3 + successor
    accent = 2 * structure.stressed + in_last_syllable
    contexts = np.array([duration, neighbours, neighbours, neighbours, accent])
    counts = np.array(CONTEXT_COUNTS)[:, None]
    feature_offsets = (counts.cumsum(axis=0) - counts) * language.class_count
    rows = (feature_offsets + language.phone_class[phones] * counts + contexts) * BIN_COUNT
    return rows, (BEFORE_PAUSE - successor[:-1]) * BIN_COUNT


def select_density_rows(
    language: Language,
    tables: ProsodyTables,
    segmentation: Segmentation,
    features: Features,
    vowel_posteriors: Floats,
) -> Ints:
    """Return rows of `tables.density_ratios`, [features, phones]. Posteriors are per 20 ms."""
    structure, starts, ends = segmentation.structure, segmentation.starts, segmentation.ends
    start, end = starts.item(0), ends.item(-1)
    power, energy = features.power[start:end], features.energy[start:end]
    is_isolated_word = len(structure.pronunciations) == 1
    if is_isolated_word:
        # One word is a small part of its recording. Longer hypotheses share grouping's track.
        hertz, voicing = estimate_pitch(power, energy, features.speech_level)
    else:
        hertz, voicing = (track[start:end] for track in features.pitch_and_voicing)
    tracks = np.zeros((5, len(hertz) + 1), np.float32)
    tracks[0, 1:] = hertz > 0
    tracks[1, 1:] = compute_relative_decibels(energy, features.speech_level)
    tracks[2, 1:] = voicing
    tracks[3, 1:] = vowel_posteriors.take(np.arange(start, end) // SUBSAMPLING_FACTOR, mode="clip")
    np.log2(np.maximum(hertz, 1), out=tracks[4, 1:])
    cumulative = np.add.accumulate(tracks, axis=1)
    frame_counts = ends - starts
    values = (cumulative.take(ends - start, 1) - cumulative.take(starts - start, 1)) / frame_counts
    voiced_fractions = values[0].copy()
    values[4] /= voiced_fractions + 1e-9
    values[4] -= cumulative[4, -1] / (cumulative[0, -1] + 1e-9)
    values[1] -= max(values[1].tolist())
    values[0] = np.log(normalise_durations(tables, structure, frame_counts))
    scaled = (values - _LOWS) * _SCALES
    bins = np.minimum(np.maximum(scaled, _FIRST_BINS), BIN_COUNT - 1).astype(int)
    bins[4] *= voiced_fractions > MIN_VOICED_FRACTION
    rows, pause_offsets = _compute_context_rows(language, structure)
    if not is_isolated_word:
        bins[0, :-1] += pause_offsets * (starts[1:] > ends[:-1])
    return np.asarray(rows + bins)


def compute_likelihood_ratios(density_ratios: Ints, rows: Ints) -> list[list[int]]:
    """Return utterance log likelihood ratios in 1/256 nat, [features][anti-models].

    A feature's minimum over the anti-models is the logarithm of the paper's equation 3.
    """
    ratios: list[list[int]] = np.add.reduce(density_ratios.take(rows, 0), 1).tolist()
    return ratios


def select_anti_model(ratios: list[list[int]]) -> int:
    """Return the index in ANTI_MODELS of the most likely anti-model."""
    totals = [sum(column) for column in zip(*ratios, strict=True)]
    return totals.index(min(totals))
