"""Learn a pronunciation variant for each word that a model often rejects although it was said."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from verifier import Verifier
from verifier.hypothesis import MAX_WORD_PHONES
from verifier.text.language import Language
from verifier.text.letter_to_sound import PRIMARY_STRESS
from verifier.text.lexicon import LexiconEntries
from verifier.text.pronouncer import Pronunciation
from verifier_tools.adaptation.rows import add_row_id_to_errors, get_speaker
from verifier_tools.adaptation.word_counts import MIN_WORD_SPEAKERS, read_word_counts
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.runtime.parallel import map_rows
from verifier_tools.runtime.verifier_cache import get_cached_verifier

MIN_REJECTION_RATE = 0.3
# A variant must get at least this fraction of the word's rejected occurrences accepted.
MIN_RECOVERY_RATE = 0.5
# Of the occurrences of other words that sound most like a variant, it may accept this fraction.
MAX_ADDED_ACCEPTANCE_RATE = 0.05
MIN_VARIANT_PHONES = 2
# The normalised edit distance within which a recognised phone string resembles a variant.
MAX_VARIANT_DISTANCE = 0.35
# These limit the run time to about a minute.
MAX_ROWS, MAX_WORDS, MAX_CANDIDATES, MAX_OCCURRENCES = 10_000, 50, 5, 30


@dataclass(frozen=True, slots=True)
class _Occurrence:
    row: ManifestRow
    words: tuple[str, ...]
    position: int
    recognised_phones: bytes  # from phone-loop decoding, with the pauses beside the word
    is_accepted: bool

    @property
    def word(self) -> str:
        return self.words[self.position]


def learn_pronunciations(
    rows: Sequence[ManifestRow], model: Path, job_count: int | None
) -> LexiconEntries:
    """Return the current variants of each such word, followed by the new one."""
    transcribed = [row for row in rows if row.text][:MAX_ROWS]
    results = map_rows(partial(_list_occurrences, model), transcribed, "scoring words", job_count)
    occurrences = [occurrence for result in results for occurrence in result]
    by_word = defaultdict(list)
    for occurrence in occurrences:
        by_word[occurrence.word].append(occurrence)
    rejections = {
        word: rejected
        for word, group in by_word.items()
        if len(rejected := [o for o in group if not o.is_accepted])
        >= MIN_REJECTION_RATE * len(group)
        and _count_speakers(rejected) >= MIN_WORD_SPEAKERS
    }
    verifier = get_cached_verifier(model)
    # A homophone of another word would make the two indistinguishable.
    reserved = _list_site_pronunciations(transcribed, model) | set(read_word_counts(verifier.model))
    entries: LexiconEntries = {}
    for word in sorted(rejections, key=lambda word: -len(rejections[word]))[:MAX_WORDS]:
        others = [occurrence for occurrence in occurrences if occurrence.word != word]
        if variants := _learn_variant(verifier, rejections[word], others, reserved):
            entries[word] = variants
    return entries


def _list_occurrences(model: Path, row: ManifestRow) -> list[_Occurrence]:
    with add_row_id_to_errors(row):
        evidence = get_cached_verifier(model).run_check(row.read_samples(), row.text or "").evidence
    if not evidence:
        return []
    alignment, structure = evidence.alignment, evidence.segmentation.structure
    words = tuple(pronunciation.word for pronunciation in alignment.pronunciations)
    gap_starts, gap_ends = [0, *alignment.ends], [*alignment.starts, None]
    phone_strings = (
        evidence.posteriors.decode_phone_loop(gap_starts[first], gap_ends[last])
        for first, last in zip(structure.word_starts, structure.word_ends, strict=True)
    )
    return [
        _Occurrence(row, words, position, phones, evidence.word_scores[position] >= 0)
        for position, phones in enumerate(phone_strings)
    ]


def _list_site_pronunciations(rows: Sequence[ManifestRow], model: Path) -> set[bytes]:
    verifier = get_cached_verifier(model)
    texts = {text for row in rows for text in (row.text or "", row.hypothesis.text)}
    for path in {row.grammar for row in rows}:
        if grammar := get_cached_verifier(model, path).grammar:
            texts.update(grammar.words)
    words = {word for text in texts for word in verifier.normalise_text(text)}
    return {v.phones for word in words for v in verifier.pronouncer.pronounce_word(word)}


def _learn_variant(
    verifier: Verifier,
    rejected: Sequence[_Occurrence],
    others: Sequence[_Occurrence],
    reserved: Container[bytes],
) -> list[str] | None:
    word, language = rejected[0].word, verifier.model.language
    current = verifier.pronouncer.pronounce_word(word)
    rejected = rejected[:: len(rejected) // MAX_OCCURRENCES + 1]
    best_variants, min_count = None, MIN_RECOVERY_RATE * len(rejected)
    for phones in _list_candidates(rejected, reserved):
        variant = (
            _copy_stress(current[0], phones, language) if current else Pronunciation(word, phones)
        )
        variants = [_format_phones(v, language) for v in (*current, variant)]
        extended = Verifier(verifier.model, pronunciations={word: variants})
        recovered = _select_accepted(extended, word, rejected)
        if len(recovered) < min_count or _count_speakers(recovered) < MIN_WORD_SPEAKERS:
            continue
        similar = _select_similar(phones, others)
        before, after = (len(_select_accepted(v, word, similar)) for v in (verifier, extended))
        if after - before <= MAX_ADDED_ACCEPTANCE_RATE * len(similar):
            best_variants, min_count = variants, len(recovered) + 1
    return best_variants


def _list_candidates(rejected: Sequence[_Occurrence], reserved: Container[bytes]) -> list[bytes]:
    """Return the recognised strings that most occurrences resemble, the most central first."""
    strings = [occurrence.recognised_phones for occurrence in rejected]
    distances = process.cdist(strings, strings, scorer=Levenshtein.normalized_distance)
    is_typical = (distances <= MAX_VARIANT_DISTANCE).mean(axis=1) >= MIN_RECOVERY_RATE
    ranked = (strings[i] for i in distances.sum(axis=1).argsort(kind="stable") if is_typical[i])
    valid = (s for s in ranked if MIN_VARIANT_PHONES <= len(s) <= MAX_WORD_PHONES)
    return [phones for phones in dict.fromkeys(valid) if phones not in reserved][:MAX_CANDIDATES]


def _select_accepted(
    verifier: Verifier, word: str, occurrences: Iterable[_Occurrence]
) -> list[_Occurrence]:
    """Return the occurrences at whose position `word` has a non-negative score."""
    accepted = []
    for occurrence in occurrences:
        words = list(occurrence.words)
        words[occurrence.position] = word
        evidence = verifier.run_check(occurrence.row.read_samples(), " ".join(words)).evidence
        scores = evidence.word_scores if evidence else []
        if len(scores) == len(words) and scores[occurrence.position] >= 0:
            accepted.append(occurrence)
    return accepted


def _select_similar(phones: bytes, occurrences: Sequence[_Occurrence]) -> list[_Occurrence]:
    strings = [occurrence.recognised_phones for occurrence in occurrences]
    scorer = Levenshtein.normalized_distance
    matches = process.extract(phones, strings, scorer=scorer, limit=MAX_OCCURRENCES)
    return [occurrences[index] for *_, index in matches]


def _count_speakers(occurrences: Iterable[_Occurrence]) -> int:
    return len({get_speaker(occurrence.row) for occurrence in occurrences})


def _copy_stress(source: Pronunciation, phones: bytes, language: Language) -> Pronunciation:
    """Stress the syllable of `phones` that `source` stresses, or else the last."""
    vowels = np.flatnonzero(language.is_vowel[list(phones)]).tolist()
    syllables = (int(language.is_vowel[list(source.phones[:i])].sum()) for i in source.stressed)
    stressed = tuple(vowels[min(index, len(vowels) - 1)] for index in syllables if vowels)
    return Pronunciation(source.word, phones, stressed)


def _format_phones(pronunciation: Pronunciation, language: Language) -> str:
    return " ".join(
        language.phones[phone] + PRIMARY_STRESS * (index in pronunciation.stressed)
        for index, phone in enumerate(pronunciation.phones)
    )
