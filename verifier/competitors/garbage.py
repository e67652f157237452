"""The GARBAGE rule: speech at its positions is replaced by silence before scoring."""

from copy import copy

import numpy as np

from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.viterbi import ForcedAlignment, align_pronunciations, align_tokens
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.competitors.search import find_competitors
from verifier.hypothesis import Hypothesis
from verifier.text.language import SILENCE
from verifier.text.pronouncer import Pronouncer
from verifier.units import Flags

# The score of a frame of garbage, in nats relative to the phone loop. A word that matches the
# audio scores above it, and one that does not scores below it.
GARBAGE_FRAME_SCORE = np.float32(-0.4)


def mask_garbage(
    grammar: CompiledGrammar,
    pronouncer: Pronouncer,
    hypothesis: Hypothesis,
    posteriors: PhonePosteriors,
) -> PhonePosteriors:
    """Keep the frames of the hypothesis, and those of a competitor that explains more speech."""
    spotting = _build_spotting_posteriors(posteriors)
    tokens = [
        tuple([reading for reading in readings if all(map(pronouncer.pronounce_word, reading))])
        for readings in pronouncer.tokenise_text(hypothesis.text)
    ]
    alignment = align_tokens(spotting, tokens, pronouncer.pronounce_word) if all(tokens) else None
    if not alignment or not alignment.starts:
        return posteriors
    is_garbage = _find_garbage_frames(grammar, pronouncer, alignment, posteriors.frame_count)
    if not is_garbage.any():
        return posteriors
    recognised = posteriors.decode_phone_loop(alignment.starts[0], alignment.ends[-1])
    word_scores, match = [0] * len(alignment.pronunciations), grammar.match_phones(recognised)
    for best in find_competitors(
        grammar, pronouncer, hypothesis, spotting, alignment, word_scores, match
    )[:1]:
        if best.score > alignment.score and (
            other := align_pronunciations(spotting, best.pronunciations)
        ):
            is_garbage[other.starts[0] : other.ends[-1]] = False
    return posteriors.mask_frames(is_garbage)


def _build_spotting_posteriors(posteriors: PhonePosteriors) -> PhonePosteriors:
    """Return path scores in which a pause also matches speech, at GARBAGE_FRAME_SCORE."""
    spotting = copy(posteriors)
    spotting.cumulative_scores = posteriors.cumulative_scores.copy()
    spotting.entry_scores = posteriors.entry_scores.copy()
    frame_scores = np.maximum(posteriors.self_loop_scores[SILENCE], GARBAGE_FRAME_SCORE)
    spotting.cumulative_scores[SILENCE, 1:] = frame_scores.cumsum()
    spotting.entry_scores[SILENCE] = -spotting.cumulative_scores[SILENCE, :-1]
    return spotting


def _find_garbage_frames(
    grammar: CompiledGrammar, pronouncer: Pronouncer, alignment: ForcedAlignment, frame_count: int
) -> Flags:
    words = alignment.pronunciations
    parse = grammar.parse_text(" ".join([word.word for word in words]), pronouncer)
    first_phones = np.cumsum([0] + [len(word.phones) for word in words])
    gap_starts, gap_ends = [0, *alignment.ends], [*alignment.starts, frame_count]
    is_garbage = np.zeros(frame_count, bool)
    for index in parse.garbage_indices if parse else ():
        phone = first_phones[min(index, len(words))]
        is_garbage[gap_starts[phone] : gap_ends[phone]] = True
    return is_garbage
