"""Trials for held-out rows, with generated hypotheses if the decoder's are too few."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from verifier import Hypothesis, Verifier
from verifier.text.pronouncer import Pronouncer, to_phone_string
from verifier_tools.dataset.labels import classify_outcome
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.runtime.verifier_cache import get_cached_verifier

# With fewer correct or incorrect decoder hypotheses than this, hypotheses are generated.
MIN_DECODER_TRIALS_PER_CLASS = 30
NEIGHBOUR_COUNT = 3
MAX_CANDIDATES = 5000


class HeldOutTrials(NamedTuple):
    rows: list[ManifestRow]
    generated_count: int


def build_trials(
    held_out: Sequence[ManifestRow], transcripts: Sequence[str], model: Path
) -> HeldOutTrials:
    """Incorrect hypotheses are generated from the phrases and words of `transcripts`."""
    rows = [row for row in held_out if row.hypothesis.text]
    correct_count = sum(row.outcome is Outcome.CORRECT for row in rows)
    if min(correct_count, len(rows) - correct_count) >= MIN_DECODER_TRIALS_PER_CLASS:
        return HeldOutTrials(rows, 0)
    generated = list(_generate_trials(held_out, transcripts, model))
    return HeldOutTrials(rows + generated, len(generated))


class _NeighbourIndex:
    """Finds texts with a similar, but different, pronunciation."""

    def __init__(self, texts: Sequence[str], pronouncer: Pronouncer) -> None:
        self._pronouncer = pronouncer
        commonest = (text for text, _ in Counter(texts).most_common(MAX_CANDIDATES))
        self._variants = {text: v for text in commonest if (v := self._list_variants(text))}
        self._first_variants = {text: variants[0] for text, variants in self._variants.items()}

    def sample_neighbour(self, text: str, rng: np.random.Generator) -> str | None:
        if not (variants := self._list_variants(text)):
            return None
        matches = process.extract(
            variants[0],
            self._first_variants,
            scorer=Levenshtein.normalized_distance,
            limit=4 * NEIGHBOUR_COUNT,
        )
        neighbours = [key for *_, key in matches if set(variants).isdisjoint(self._variants[key])]
        return str(rng.choice(neighbours[:NEIGHBOUR_COUNT])) if neighbours else None

    def _list_variants(self, text: str) -> list[bytes]:
        return list(map(to_phone_string, self._pronouncer.pronounce_text(text)))


def _generate_trials(
    rows: Sequence[ManifestRow], transcripts: Sequence[str], model: Path
) -> Iterator[ManifestRow]:
    """Yield a correct and an incorrect trial for each transcribed row.

    The incorrect hypothesis is a similar phrase of the grammar, or else has one word replaced.
    """
    rng, default = np.random.default_rng(0), get_cached_verifier(model)
    tokenised = list(map(default.normalise_text, transcripts))
    word_index = _NeighbourIndex([w for words in tokenised for w in words], default.pronouncer)

    @cache
    def index_phrases(verifier: Verifier) -> _NeighbourIndex:
        phrases = [" ".join(words) for words in tokenised if verifier.grammar]
        accepted = set(filter(verifier.is_in_grammar, set(phrases)))
        return _NeighbourIndex([p for p in phrases if p in accepted], verifier.pronouncer)

    for row in rows:
        if not (row.text and (words := default.normalise_text(row.text))):
            continue
        verifier = get_cached_verifier(model, row.grammar)
        incorrect_text = index_phrases(verifier).sample_neighbour(row.text, rng)
        position = int(rng.integers(len(words)))
        if not incorrect_text and (word := word_index.sample_neighbour(words[position], rng)):
            incorrect_text = " ".join([*words[:position], word, *words[position + 1 :]])
        for text in filter(None, (row.text, incorrect_text)):
            if not verifier.has_same_words(text, row.hypothesis.text):
                yield replace(
                    row,
                    hypothesis=Hypothesis(text),
                    outcome=classify_outcome(row.text, text, verifier),
                    grammar=row.grammar if verifier.is_in_grammar(text) else None,
                )
