"""Estimate phone duration statistics and priors from aligned speech."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from verifier.alignment.segments import PhoneticStructure
from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.prosody.durations import ANY_RATE, FAST_RATE, SLOW_RATE, classify_speech_rate
from verifier.text.pronouncer import Pronouncer, Pronunciation
from verifier.units import SAMPLE_RATE
from verifier_tools.dataset.recording import Recording

# The limits exclude outliers, which are mostly alignment errors.
LIMIT_PERCENTILES = (1, 99)
MIN_TOKENS = 20


def estimate_duration_tables(speech: Iterable[Recording], pronouncer: Pronouncer) -> dict[str, Any]:
    language = pronouncer.language
    utterances = [_measure_phones(r, pronouncer) for r in speech if r.words]
    phones, stressed, durations_ms = np.concatenate(utterances, axis=1)

    def estimate_stats(mask: np.ndarray, statistic: Any, fallback: Any) -> np.ndarray:
        """Return `statistic` per phone, or `fallback` for a phone with too few tokens."""
        tokens = enumerate(durations_ms[mask & (phones == phone)] for phone in range(count))
        estimates = [statistic(t) if len(t) >= MIN_TOKENS else fallback[p] for p, t in tokens]
        return np.rint(estimates).astype(int).clip(1, 60_000)

    compute_limits = partial(np.percentile, q=LIMIT_PERCENTILES)
    all_tokens, count = np.ones(len(phones), bool), len(language.phones)
    mean = estimate_stats(all_tokens, np.mean, [durations_ms.mean()] * count)
    utterance_rates = [classify_speech_rate(mean, u[0], u[2]) for u in utterances]
    rates = np.repeat(utterance_rates, [u.shape[1] for u in utterances])
    limits = estimate_stats(all_tokens, compute_limits, [compute_limits(durations_ms)] * count)
    bounds = {r: estimate_stats(rates == r, compute_limits, limits) for r in (FAST_RATE, SLOW_RATE)}
    bounds[ANY_RATE] = limits
    totals = np.bincount(phones, durations_ms, count) + mean
    totals[0] = totals.sum() / 2  # silence is about a third of the acoustic model's input
    log_odds = np.log(totals / (language.anti_phones @ totals))
    return {
        "mean_duration": mean,
        "mean_duration_by_stress": [estimate_stats(stressed == s, np.mean, mean) for s in (0, 1)],
        "duration_limits": [bounds[rate].T for rate in sorted(bounds)],
        "prior_odds": (log_odds * SCORE_UNITS_PER_NAT).astype(int),
    }


def _measure_phones(recording: Recording, pronouncer: Pronouncer) -> np.ndarray:
    """Return [phone, stress, milliseconds] rows. Stress comes from a matching lexicon entry."""
    pronunciations = []
    for word in recording.words:
        phones = pronouncer.language.parse_phones(word.phones)[0]
        matching = (v for v in pronouncer.pronounce_word(word.text) if v.phones == phones)
        pronunciations.append(next(matching, Pronunciation(word.text, phones)))
    structure = PhoneticStructure(pronouncer.language, tuple(pronunciations))
    samples = np.concatenate([np.diff(word.boundaries) for word in recording.words])
    return np.array([structure.phones, structure.stressed, samples * 1000 // SAMPLE_RATE])
