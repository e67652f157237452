"""Number grouping, after López et al.: prosodic groups of a spoken number, and their digits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice, pairwise
from typing import Any, NamedTuple

from verifier.alignment.segments import to_segmentation
from verifier.alignment.viterbi import align_pronunciations
from verifier.evidence import Evidence
from verifier.fixed_point import compute_logistic
from verifier.frontend.features import Features
from verifier.grouping.boundaries import UNDETERMINED, BoundaryClassifier
from verifier.grouping.corrections import CorrectionRules, NumberWord
from verifier.grouping.numbers import NumberParser
from verifier.grouping.syllables import (
    SyllableSequence,
    repair_word_ends,
    syllabify_segmentation,
    syllabify_timed_words,
)
from verifier.grouping.written import BREAK, WrittenBoundaries, is_other_value, set_boundary
from verifier.hypothesis import Hypothesis
from verifier.text.pronouncer import Pronouncer
from verifier.verdict import CONFIDENCE_SCALE, MAX_RANKED, ScoredText, Verdict

MAX_DOUBTFUL_BOUNDARIES = 4
MIN_CONNECTOR_FRAMES = 8
GrammarFilter = Callable[[str], bool]  # whether a text, such as "2 0 5", is in the grammar


class NumberReading(NamedTuple):
    groups: list[list[str]]
    digits: list[str]  # per group


class Grouper:
    """Sets `groups`, `digits` and `number`, and may correct `best`, but never the decision."""

    def __init__(self, fields: Mapping[str, Any], pronouncer: Pronouncer) -> None:
        self._pronouncer, self._language = pronouncer, pronouncer.language
        self._classifier = BoundaryClassifier(fields, self._language)
        self._parser = NumberParser(fields["rules"])
        self._corrections = CorrectionRules(fields["rules"], self._count_syllables)
        if unknown := self._corrections.vocabulary - self._parser.vocabulary:
            raise ValueError(f"'{min(unknown)}' in 'corrections' is not a number word")
        numerals = self._language.numerals
        self._vocabulary = {*self._parser.vocabulary, *self._language.fillers, *numerals.repeats}
        self._written = WrittenBoundaries(pronouncer.normaliser, numerals, self._parser)

    def group_from_evidence(
        self, verdict: Verdict, evidence: Evidence, is_in_grammar: GrammarFilter
    ) -> Verdict:
        """Group `verdict.best` on its forced alignment."""
        best, sequence = verdict.best, evidence.alignment.pronunciations
        is_competitor = best != evidence.hypothesis.text
        if is_competitor:
            sequence = next(c.pronunciations for c in evidence.competitors if c.text == best)
        for pronunciation in sequence:
            if pronunciation.word not in self._vocabulary:
                return self._group_numeral(verdict, [item.word for item in sequence])
        if is_other_value(best):
            return verdict
        indices = [i for i, item in enumerate(sequence) if item.word not in self._language.fillers]
        texts = tuple([sequence[index].word for index in indices])
        if len(texts) < 2:
            digits = self._parser.to_digits(texts)
            return (
                replace(verdict, groups=texts, digits=digits, number=digits) if digits else verdict
            )
        segmentation = evidence.segmentation
        if is_competitor:
            if not (alignment := align_pronunciations(evidence.posteriors, sequence)):
                return self._group_words(verdict, self._to_untimed_words(texts), is_in_grammar)
            segmentation = to_segmentation(self._language, alignment)
        all_tokens = syllabify_segmentation(segmentation)
        if self._corrections.vocabulary:
            all_tokens = repair_word_ends(all_tokens, evidence.features)
        tokens = [all_tokens[index] for index in indices]
        boundaries = iter(self._classifier.classify_boundaries(tokens, evidence.features))
        pairs = zip(texts, tokens, strict=True)
        words = [NumberWord(text, list(islice(boundaries, len(token)))) for text, token in pairs]
        if self._corrections.vocabulary:
            self._protect_connectors(words, tokens)
        return self._group_words(verdict, words, is_in_grammar)

    def group_from_times(
        self,
        verdict: Verdict,
        hypothesis: Hypothesis,
        features: Features,
        is_in_grammar: GrammarFilter,
    ) -> Verdict:
        """Group on the decoder's word or syllable times, or on the text if there are none."""
        texts = self._pronouncer.normaliser.to_words(hypothesis.text)
        if not all(t in self._vocabulary and self._pronouncer.pronounce_word(t) for t in texts):
            return verdict
        words = self._to_untimed_words(texts)
        if tokens := syllabify_timed_words(self._pronouncer, hypothesis, features):
            boundaries = iter(self._classifier.classify_boundaries(tokens, features))
            words = [NumberWord(w.word, list(islice(boundaries, len(w.boundaries)))) for w in words]
        return self._group_words(verdict, words, is_in_grammar)

    def _protect_connectors(
        self, words: list[NumberWord], tokens: Sequence[SyllableSequence]
    ) -> None:
        """Clear the breaks beside a clearly spoken connector, so that no correction removes it."""
        for index, token in enumerate(tokens[:-1]):
            is_spoken = token[-1].end - token[0].start >= MIN_CONNECTOR_FRAMES
            if is_spoken and self._parser.is_connector(words[index].word):
                for position in (index, index + 1):
                    words[position] = set_boundary(words[position], UNDETERMINED)

    def _group_numeral(self, verdict: Verdict, words: Sequence[str]) -> Verdict:
        """An integer has its written digits even if its words do not parse, as "a hundred"."""
        digits = self._language.numerals.parse_integer(
            verdict.best.strip().strip("¿¡").rstrip(".?!")
        )
        if not digits:
            return verdict
        return replace(verdict, groups=(" ".join(words),), digits=digits, number=digits)

    def _group_words(
        self, verdict: Verdict, words: list[NumberWord], is_in_grammar: GrammarFilter
    ) -> Verdict:
        is_numeric = not any(map(str.isalpha, verdict.best))
        marked = self._written.mark_boundaries(verdict.best, words)
        corrected_words, correction_score = self._corrections.apply(marked)
        readings = self._list_readings(corrected_words, is_numeric)
        if not readings:
            return verdict
        if len(readings) > 1:
            allowed = [r for r in readings if is_in_grammar(" ".join("".join(r.digits)))]
            readings = allowed or readings
        groups, digits = readings[0]
        grouped = replace(
            verdict,
            groups=tuple(map(" ".join, groups)),
            digits="-".join(digits),
            number="".join(digits) if len(readings) == 1 else "",
        )
        if [text for group in groups for text in group] != [item.word for item in marked]:
            best = " ".join(digits if is_numeric else grouped.groups)
            corrected = promote_correction(grouped, best, compute_logistic(correction_score))
            if not corrected:
                untimed_words = self._to_untimed_words([item.word for item in words])
                if words == untimed_words:
                    return verdict
                return self._group_words(verdict, untimed_words, is_in_grammar)
            grouped = corrected
        elif is_numeric and "".join(digits) != "".join(filter(str.isdigit, verdict.best)):
            grouped = promote_correction(grouped, " ".join(digits), CONFIDENCE_SCALE) or grouped
        return add_reading(grouped, " ".join(readings[1].digits)) if readings[1:] else grouped

    def _list_readings(self, words: list[NumberWord], is_numeric: bool) -> list[NumberReading]:
        """Return the plausible readings with distinct digits; prosody favours the first."""
        starts_group, doubtful_indices = self._find_group_starts(words, is_numeric)
        indices = doubtful_indices[:MAX_DOUBTFUL_BOUNDARIES]
        readings: dict[str, NumberReading] = {}
        for count in range(len(indices) + 1):
            for inverted in combinations(indices, count):
                starts = [i for i, flag in enumerate(starts_group) if flag != (i in inverted)]
                groups = [
                    [*(item.word for item in words[a : b - 1]), self._to_final_form(words[b - 1])]
                    for a, b in pairwise([*starts, len(words)])
                ]
                if groups and all(digits := list(map(self._parser.to_digits, groups))):
                    readings.setdefault("".join(digits), NumberReading(groups, digits))
        return list(readings.values())

    def _find_group_starts(
        self, words: Sequence[NumberWord], is_numeric: bool
    ) -> tuple[list[bool], list[int]]:
        """Return whether each word starts a group, and the indices where either is plausible."""
        positions: list[int] = []
        edges = [index for index, item in enumerate(words) if item.is_separated]
        for start, end in pairwise([0, *edges, len(words)]):
            numbers = self._parser.split_numbers([item.word for item in words[start:end]])
            positions += [position for number in numbers for position in range(len(number))]
        if len(positions) != len(words):
            return [], []
        is_sequence = positions.count(0) > 1
        starts_group, doubtful_indices = [], []
        for index, (item, position) in enumerate(zip(words, positions, strict=True)):
            boundary, is_implied = item.boundaries[0], item.has_implied_break
            if position == 0:
                is_start = not index or is_implied or bool(boundary.is_break)
            elif item.is_corrected:
                is_start = is_implied
            elif self._parser.can_split(self._to_final_form(words[index - 1]), item.word):
                is_start = is_implied if boundary.is_break is None else boundary.is_break
                if is_numeric:
                    # Prosody contradicts the decoder's digits.
                    is_doubtful = is_start and boundary is not BREAK
                else:
                    # Callers do not pause in "one eight hundred five five five".
                    is_after_scale = is_sequence and self._parser.is_scale(words[index - 1].word)
                    is_doubtful = self._classifier.is_doubtful(boundary) or (
                        is_after_scale and not is_start
                    )
                doubtful_indices += [index] * is_doubtful
            else:
                is_start = False
            starts_group.append(is_start)
        return starts_group, doubtful_indices

    def _to_final_form(self, item: NumberWord) -> str:
        word = item.word
        return self._corrections.final_forms.get(word, word) if item.is_corrected else word

    def _to_untimed_words(self, texts: Sequence[str]) -> list[NumberWord]:
        return [NumberWord(text, [UNDETERMINED] * self._count_syllables(text)) for text in texts]

    def _count_syllables(self, word: str) -> int:
        if not (variants := self._pronouncer.pronounce_word(word)):
            raise ValueError(f"number word '{word}' has no pronunciation")
        return len(self._language.find_syllable_starts(variants[0].phones))


def promote_correction(verdict: Verdict, text: str, fraction: int) -> Verdict | None:
    """Move `fraction` (in 1/65,536) of `best`'s confidence to `text`; None unless it is top-1."""
    if not verdict.ranked:
        return replace(verdict, best=text)
    confidences = {item.text: round(item.confidence * CONFIDENCE_SCALE) for item in verdict.ranked}
    transferred = confidences[verdict.best] * fraction // CONFIDENCE_SCALE
    confidences[verdict.best] -= transferred
    if fraction == CONFIDENCE_SCALE:
        del confidences[verdict.best]
    confidences = {text: confidences.pop(text, 0) + transferred} | confidences
    order = sorted(confidences, key=lambda key: -confidences[key])[:MAX_RANKED]
    if order[0] != text:
        return None
    ranked = tuple([ScoredText(key, confidences[key] / CONFIDENCE_SCALE) for key in order])
    return replace(verdict, best=text, best_confidence=ranked[0].confidence, ranked=ranked)


def add_reading(verdict: Verdict, text: str) -> Verdict:
    """Rank `text` with up to half of `best`'s confidence, such that `best` stays first."""
    ranked = verdict.ranked or (ScoredText(verdict.best, 0.0),)
    confidences = {item.text: round(item.confidence * CONFIDENCE_SCALE) for item in ranked}
    runner_up = max([value for key, value in confidences.items() if key != verdict.best], default=0)
    transferred = (confidences[verdict.best] - runner_up) // 2
    confidences[verdict.best] -= transferred
    confidences[text] = confidences.get(text, 0) + transferred
    others = [key for key in confidences if key != text][: MAX_RANKED - 1]
    order = sorted([*others, text], key=lambda key: -confidences[key])
    ranked = tuple([ScoredText(key, confidences[key] / CONFIDENCE_SCALE) for key in order])
    return replace(verdict, best_confidence=ranked[0].confidence, ranked=ranked)
