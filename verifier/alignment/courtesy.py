"""Optional courtesy phrases, such as "please", before and after the hypothesis."""

import numpy as np

from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.viterbi import ForcedAlignment, align_pronunciations, align_tokens
from verifier.text.numerals import TokenReadings
from verifier.text.pronouncer import Pronouncer, PronunciationSequence

# An alignment within this many nats of phone-loop decoding has no missing or extra phrase.
MIN_SEARCH_COST = 5.0
# The fraction of a phrase's phones that phone-loop decoding must find at an edge of the utterance.
MIN_RECOGNISED_FRACTION = 0.5
# Chosen on dev calls, where it makes no hypothesis that lacks another word acceptable.
MAX_COST_PER_PHONE = 3.0


def apply_courtesy(
    tokens: list[TokenReadings],
    pronouncer: Pronouncer,
    posteriors: PhonePosteriors,
    alignment: ForcedAlignment,
) -> tuple[PhonePosteriors, ForcedAlignment]:
    """Mask a spoken phrase that `tokens` lack as silence, or omit one of theirs that is not spoken.

    Competitors are then scored on the same frames as the hypothesis.
    """
    if alignment.score > -MIN_SEARCH_COST:
        return posteriors, alignment
    core = pronouncer.normaliser.strip_courtesy(tokens)
    if core is not tokens:
        shorter = align_tokens(posteriors, core, pronouncer.pronounce_word)
        if shorter and shorter.score > alignment.score + MIN_SEARCH_COST:
            return posteriors, shorter
        return posteriors, alignment
    leading, trailing = _select_phrases(pronouncer, posteriors.decode_phone_loop(), alignment)
    if not (leading or trailing):
        return posteriors, alignment
    extended_tokens = [((), *leading), *tokens, ((), *trailing)]
    extended = align_tokens(posteriors, extended_tokens, pronouncer.pronounce_word)
    if not extended or extended.score < alignment.score + MIN_SEARCH_COST:
        return posteriors, alignment
    is_masked = np.zeros(posteriors.frame_count, bool)
    words = extended.pronunciations
    for phrase in leading:
        if tuple([word.word for word in words[: len(phrase)]]) == phrase:
            end = extended.ends[_count_phones(words[: len(phrase)]) - 1]
            is_masked[:end] |= _is_match(posteriors, slice(end), words[: len(phrase)])
    for phrase in trailing:
        if tuple([word.word for word in words[-len(phrase) :]]) == phrase:
            start = extended.starts[-_count_phones(words[-len(phrase) :])]
            is_masked[start:] |= _is_match(posteriors, slice(start, None), words[-len(phrase) :])
    masked = posteriors.mask_frames(is_masked)
    realigned = align_tokens(masked, tokens, pronouncer.pronounce_word) if is_masked.any() else None
    return (masked, realigned) if realigned else (posteriors, alignment)


def _select_phrases(
    pronouncer: Pronouncer, recognised: bytes, alignment: ForcedAlignment
) -> tuple[TokenReadings, TokenReadings]:
    """Return the phrases that resemble the start of `recognised`, and its end."""
    leading, trailing = [], []
    for phrase, phones in pronouncer.courtesy_phones.items():
        minimum = MIN_RECOGNISED_FRACTION * len(phones)
        if len(recognised) - len(alignment.starts) >= minimum - 1:
            if sum([phone in recognised[: len(phones)] for phone in phones]) >= minimum:
                leading.append(phrase)
            if sum([phone in recognised[-len(phones) :] for phone in phones]) >= minimum:
                trailing.append(phrase)
    return tuple(leading), tuple(trailing)


def _is_match(posteriors: PhonePosteriors, frames: slice, words: PronunciationSequence) -> bool:
    onsets = posteriors.onset_log_posteriors[:, frames] if posteriors.has_onsets else None
    cropped = PhonePosteriors(posteriors.frame_log_posteriors[:, frames], onsets)
    alignment = align_pronunciations(cropped, words)
    return bool(alignment and -alignment.score <= MAX_COST_PER_PHONE * _count_phones(words))


def _count_phones(words: PronunciationSequence) -> int:
    return sum([len(word.phones) for word in words])
