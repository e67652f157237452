"""Bouwman's speech rate measures, with and without lexical stress, and duration limits."""

import math

import numpy as np

from verifier.alignment.segments import Segmentation
from verifier.cues.registry import register_cues
from verifier.evidence import Evidence
from verifier.prosody.durations import FRAME_MILLISECONDS, find_duration_outliers
from verifier.units import Ints

# SRC is undefined for one syllable. This is its mean over longer correct hypotheses on dev.
MONOSYLLABLE_SRC = 0.25


def compute_speech_rate_factors(segments: Segmentation, expected_milliseconds: Ints) -> list[float]:
    """Return each syllable's duration over the sum of its phones' mean durations (equation 1)."""
    starts = segments.structure.syllable_starts
    durations = np.add.reduceat(segments.ends - segments.starts, starts) * FRAME_MILLISECONDS
    factors: list[float] = (durations / np.add.reduceat(expected_milliseconds, starts)).tolist()
    return factors


def compute_speech_rate_confidence(factors: list[float]) -> float:
    """Return SRC, the sample standard deviation of `factors` (equation 2)."""
    if len(factors) == 1:
        return MONOSYLLABLE_SRC
    mean = sum(factors) / len(factors)
    return math.sqrt(sum([(factor - mean) ** 2 for factor in factors]) / (len(factors) - 1))


def compute_speech_rate_deviation(factors: list[float]) -> float:
    """Return SRD, the absolute difference between 1 and the mean of `factors` (equation 4)."""
    return abs(1 - sum(factors) / len(factors))


@register_cues("src", "srd", family="rate")
def compute_rate_cues(evidence: Evidence) -> tuple[float, float]:
    """Bouwman's SRC and SRD of the syllables' speech rate factors."""
    expected = evidence.tables.mean_duration[evidence.prosody_segmentation.structure.phones]
    factors = compute_speech_rate_factors(evidence.prosody_segmentation, expected)
    return compute_speech_rate_confidence(factors), compute_speech_rate_deviation(factors)


@register_cues("src_stress", "srd_stress", "slowness", family="rate")
def compute_stress_rate_cues(evidence: Evidence) -> tuple[float, float, float]:
    """SRC, SRD and the log mean speech rate factor, with stress-dependent mean durations."""
    structure = evidence.prosody_segmentation.structure
    expected = evidence.tables.mean_duration_by_stress[structure.stressed, structure.phones]
    factors = compute_speech_rate_factors(evidence.prosody_segmentation, expected)
    log_mean = math.log(sum(factors) / len(factors))
    return compute_speech_rate_confidence(factors), compute_speech_rate_deviation(factors), log_mean


@register_cues("syl", family="rate")
def count_syllables(evidence: Evidence) -> tuple[float]:
    """The number of syllables."""
    return (evidence.prosody_segmentation.structure.syllable_count,)


@register_cues("out_of_limits", family="rate")
def compute_outlier_fraction(evidence: Evidence) -> tuple[float]:
    """The fraction of phones whose duration is outside the limits for the speech rate."""
    return (float(find_duration_outliers(evidence.tables, evidence.prosody_segmentation).mean()),)
