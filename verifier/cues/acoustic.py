"""Cues for the acoustic fit of the forced alignment."""

import math

import numpy as np

from verifier.alignment.fit import (
    FRAME_COST,
    INSERTION_COST,
    MISMATCH_COST,
    ONSET_COST,
    PHONE_LOOP_COST,
)
from verifier.cues.registry import register_cues
from verifier.cues.words import LOG_OFFSET
from verifier.evidence import Evidence
from verifier.fixed_point import SCORE_UNITS_PER_NAT, compute_logistic
from verifier.frontend.spectrum import MIN_POWER
from verifier.text.language import SILENCE
from verifier.verdict import CONFIDENCE_SCALE


@register_cues("mismatch", "mismatch_per_phone", "worst_phone", family="acoustic")
def compute_mismatch(evidence: Evidence) -> list[float]:
    """The alignment's cost relative to phone-loop decoding, in log nats."""
    fit = evidence.fit
    total, maximum = fit.total_costs[MISMATCH_COST], fit.max_costs[MISMATCH_COST]
    return _to_logs(total + fit.extra_speech_cost, total / len(fit.phone_durations), maximum)


@register_cues("missing_phones", family="acoustic")
def compute_deletion_evidence(evidence: Evidence) -> tuple[float]:
    """The square root of the two highest phone mismatch costs; high if phones were not spoken."""
    costs = sorted(evidence.fit.phone_costs[MISMATCH_COST].tolist())
    return (math.sqrt(sum(costs[-2:]) + LOG_OFFSET),)


@register_cues("extra_speech", family="acoustic")
def compute_extra_speech(evidence: Evidence) -> list[float]:
    """The cost of speech before, between or after the words, in log nats."""
    return _to_logs(evidence.fit.extra_speech_cost)


@register_cues("onset", "worst_onset", "stray_onset", family="acoustic")
def compute_onset_costs(evidence: Evidence) -> list[float]:
    """The costs of missing phone onsets and of onsets inserted within phones, in log nats."""
    fit = evidence.fit
    mean_cost = fit.total_costs[ONSET_COST] / len(fit.phone_durations)
    return _to_logs(mean_cost, fit.max_costs[ONSET_COST], fit.max_costs[INSERTION_COST])


@register_cues("heard", "worst_heard", "doubt", family="acoustic")
def compute_frame_costs(evidence: Evidence) -> list[float]:
    """The frame costs of the aligned phones, and the phone-loop cost there, in log nats."""
    fit, phone_count = evidence.fit, len(evidence.fit.phone_durations)
    mean_cost, max_cost = fit.total_costs[FRAME_COST] / phone_count, fit.max_costs[FRAME_COST]
    return _to_logs(mean_cost, max_cost, fit.total_costs[PHONE_LOOP_COST] / phone_count)


@register_cues("phones", family="acoustic")
def count_phones(evidence: Evidence) -> list[float]:
    """The log of the number of phones."""
    return _to_logs(len(evidence.fit.phone_durations))


@register_cues("llr", "worst_llr", family="acoustic")
def compute_log_likelihood_ratio(evidence: Evidence) -> tuple[float, float]:
    """Bouwman's LLR in nats: phone against anti-phone, averaged over frames, then over phones."""
    path, frames = evidence.fit.path, np.arange(evidence.posteriors.frame_count)
    anti_phone = (evidence.language.anti_phones[path] * evidence.phone_probabilities.T).sum(axis=1)
    ratios = evidence.posteriors.frame_log_posteriors[path, frames]
    ratios = ratios - np.log(anti_phone + np.float32(1e-6))
    # Posterior odds divided by prior odds are a likelihood ratio.
    ratios -= evidence.tables.prior_odds[path] / SCORE_UNITS_PER_NAT
    phone_ratios = evidence.fit.compute_phone_means(ratios).tolist()
    return sum(phone_ratios) / len(phone_ratios), min(phone_ratios)


@register_cues("weakest_word", "word_risk", family="acoustic")
def summarise_word_scores(evidence: Evidence) -> tuple[float, float]:
    """The lowest word score, and the log of the expected number of incorrect words."""
    errors = sum([CONFIDENCE_SCALE - compute_logistic(score) for score in evidence.word_scores])
    return min(evidence.word_scores), errors.bit_length() + errors / (1 << errors.bit_length()) * 2


@register_cues("neighbour_margin", family="acoustic")
def sum_neighbour_margins(evidence: Evidence) -> tuple[float]:
    """The log odds against all near misses: a similar, dropped or doubled word; in asinh nats."""
    odds = sum([math.exp(-margin) for margin in evidence.neighbour_margins])
    return (math.asinh(-math.log(odds) / 2),)


@register_cues("speech_share", "phones_heard", family="acoustic")
def compute_speech_presence(evidence: Evidence) -> tuple[float, float]:
    """The words' mean speech probability, and the log ratio of recognised to aligned phones."""
    silence = evidence.phone_probabilities[SILENCE][evidence.fit.path != SILENCE].tolist()
    ratio = (len(evidence.recognised_phones) + 1) / (len(evidence.fit.phone_durations) + 1)
    return 1 - sum(silence) / len(silence), math.log(ratio)


@register_cues("energy_share", family="acoustic")
def compute_energy_fraction(evidence: Evidence) -> tuple[float]:
    """The fraction of the recording's energy within the span of the words."""
    energy, segmentation = evidence.features.energy, evidence.segmentation
    span_energy = np.add.reduce(energy[segmentation.starts.item(0) : segmentation.ends.item(-1)])
    return (float(span_energy) / (float(np.add.reduce(energy)) + MIN_POWER),)


@register_cues("snr", family="acoustic")
def get_snr(evidence: Evidence) -> tuple[float]:
    """The signal-to-noise ratio around the words, in decibels."""
    return (evidence.snr,)


def _to_logs(*values: float) -> list[float]:
    return [math.log(value + LOG_OFFSET) for value in values]
