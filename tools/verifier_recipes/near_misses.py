"""Trials whose hypothesis is a near miss of the reference.

Decoders often make these errors ("seventeen" for "seven", a doubled digit), but random grammars
rarely allow them.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np

from verifier import Alternative, Hypothesis
from verifier.text.pronouncer import Pronouncer
from verifier_tools.formats.manifest import ManifestRow, Outcome

MAX_EXTRA_PHONES = 4
SHORTER_RATE, SHARED_SUFFIX_RATE, DOUBLED_RATE = 0.3, 0.3, 0.7
NBEST_SIZE = 8
MAX_PHRASE_WORDS = 12
OVERLAP_CONTEXT, PHRASE_CONTEXT = "overlaps", "near-misses"


class NearMissGenerator:
    def __init__(self, words: Iterable[str], pronouncer: Pronouncer) -> None:
        self._pronouncer = pronouncer
        self._lexicon = {pronouncer.pronounce_word(w)[0].phones: w for w in words if w.isalpha()}
        self._words = sorted(self._lexicon.values())
        self._sorted = {step: sorted(p[::step] for p in self._lexicon) for step in (1, -1)}

    def generate_word_rows(self, trials: Iterable[ManifestRow]) -> Iterator[ManifestRow]:
        """Yield a correct and an overlapping hypothesis for each correct one-word trial."""
        rng = np.random.default_rng(0)
        for row in trials:
            reference = row.hypothesis.text
            is_usable = row.outcome is Outcome.CORRECT and reference.isalpha()
            if is_usable and (other := self._sample_overlap(reference, rng)):
                indices = rng.integers(len(self._words), size=NBEST_SIZE)
                nbest = tuple(Alternative(self._words[index]) for index in indices)
                template = replace(row, grammar=None, context=OVERLAP_CONTEXT)
                for text, outcome in ((reference, Outcome.CORRECT), (other, Outcome.OOV)):
                    hypothesis = Hypothesis(text, nbest=nbest)
                    yield replace(template, hypothesis=hypothesis, outcome=outcome)

    def generate_phrase_rows(self, trials: Iterable[ManifestRow]) -> Iterator[ManifestRow]:
        """Yield each correct phrase, and versions with one word doubled, dropped or replaced."""
        rng = np.random.default_rng(0)
        for row in trials:
            words = row.hypothesis.text.split()
            if row.outcome is not Outcome.CORRECT or not 1 < len(words) <= MAX_PHRASE_WORDS:
                continue
            template = replace(row, grammar=None, context=PHRASE_CONTEXT)
            yield replace(template, hypothesis=Hypothesis(row.hypothesis.text))
            index = int(rng.integers(len(words)))
            word = words[index]
            sample = self._sample_overlap if rng.random() < 0.5 else self._sample_minimal_pair
            replacements = [[word, word] if rng.random() < DOUBLED_RATE else []]
            replacements += [[other]] if (other := sample(word, rng)) else []
            for replacement in replacements:
                text = " ".join([*words[:index], *replacement, *words[index + 1 :]])
                yield replace(template, hypothesis=Hypothesis(text), outcome=Outcome.SUBSTITUTION)

    def _sample_minimal_pair(self, reference: str, rng: np.random.Generator) -> str | None:
        """Return a word that differs from `reference` in one consonant."""
        phones = self._pronouncer.pronounce_word(reference)[0].phones
        is_vowel = self._pronouncer.language.is_vowel
        consonants = [phone for phone in range(1, len(is_vowel)) if not is_vowel[phone]]
        strings = (
            phones[:index] + bytes([consonant]) + phones[index + 1 :]
            for index, phone in enumerate(phones)
            if not is_vowel[phone]
            for consonant in consonants
        )
        return self._sample_word(strings, reference, rng)

    def _sample_overlap(self, reference: str, rng: np.random.Generator) -> str | None:
        step = -1 if rng.random() < SHARED_SUFFIX_RATE else 1
        prefix, strings = (
            self._pronouncer.pronounce_word(reference)[0].phones[::step],
            self._sorted[step],
        )
        if rng.random() < SHORTER_RATE:
            matches = [prefix[:length] for length in range(2, len(prefix))]
        else:
            successors = islice(strings, bisect_left(strings, prefix), None)
            matches = list(takewhile(lambda phones: phones.startswith(prefix), successors))
        similar = (p for p in matches if 0 < abs(len(p) - len(prefix)) <= MAX_EXTRA_PHONES)
        return self._sample_word((phones[::step] for phones in similar), reference, rng)

    def _sample_word(
        self, strings: Iterable[bytes], reference: str, rng: np.random.Generator
    ) -> str | None:
        """Return a word pronounced as one of `strings`, and never as `reference` is."""
        homophones = [variant.phones for variant in self._pronouncer.pronounce_word(reference)]
        words = [
            word
            for word in filter(None, map(self._lexicon.get, strings))
            if not any(v.phones in homophones for v in self._pronouncer.pronounce_word(word))
        ]
        return words[rng.integers(len(words))] if words else None
