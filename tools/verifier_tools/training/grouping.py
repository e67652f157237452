"""Train the boundary classifier of number grouping from aligned speech.

Labels are automatic: a telephone number is assumed to follow its conventional grouping, and a
long pause in a sentence to mark a phrase boundary.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from verifier import VerifierError
from verifier.alignment.segments import PhoneticStructure, Segmentation
from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.frontend.features import extract_features, validate_samples
from verifier.grouping import boundaries
from verifier.grouping.grouper import Grouper
from verifier.grouping.numbers import NumberParser
from verifier.grouping.syllables import syllabify_segmentation
from verifier.storage.sections import parse_integers
from verifier.text.pronouncer import Pronouncer, Pronunciation
from verifier.units import FRAME_SAMPLES, MAX_WORDS, SAMPLE_RATE, Doubles, Flags
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.training.classifiers import TrainingSet, fit_fusion
from verifier_tools.training.durations import estimate_duration_tables

DEFAULT_BOUNDARY_CUES = ("pitch_before", "pitch_after", "delay", "energy")
PHRASE_PAUSE_SAMPLES = 15 * FRAME_SAMPLES
# Excerpts have the length of numbers, so that pitch and speech rate are normalised alike.
EXCERPT_WORDS = (4, 10)
MAX_SENTENCES = 2000
# Total weight, relative to the telephone numbers. Pause-based labels mostly predict pauses.
SENTENCE_WEIGHT = 0.15
MIN_BOUNDARIES = 20
# Selected on dev speakers. Between the two thresholds, the decoder's words are kept.
THRESHOLD_NATS = {"one_up_to": -2.25, "two_from": -0.5}
STEADY_PERCENTILE = 90


class LabelledPhrase(NamedTuple):
    """Consecutive words, and whether a boundary follows each but the last (None if ambiguous)."""

    recording: Recording
    words: Sequence[SpokenWord]
    labels: Sequence[bool | None]


def load_language_data(name: str) -> dict[str, Any]:
    """Read NAME.json, such as "en-numbers", from `verifier_models/languages`."""
    file = resources.files("verifier_models") / "languages" / f"{name}.json"
    fields: dict[str, Any] = json.loads(file.read_text(encoding="utf-8"))
    return fields


def fit_grouping(
    speech: Sequence[Recording], pronouncer: Pronouncer, rules: dict[str, Any]
) -> dict[str, Any]:
    """Return the fields of a model's `grouping` section."""
    with _translate_rule_errors():
        NumberParser(rules)
        for sizes in rules.get("conventional_groups", ()):
            parse_integers(sizes, [len(sizes)], MAX_WORDS)
    trials, durations_ms = build_boundary_trials(speech, pronouncer, rules)
    fields = fit_grouping_fields(trials, durations_ms, rules, DEFAULT_BOUNDARY_CUES)
    with _translate_rule_errors():
        Grouper(fields, pronouncer)
    return fields


def build_boundary_trials(
    speech: Sequence[Recording], pronouncer: Pronouncer, rules: Mapping[str, Any]
) -> tuple[TrainingSet, list[int]]:
    """Return all cues at the labelled word boundaries, and the mean phone durations used (ms)."""
    numbers = [
        LabelledPhrase(recording, recording.words, conventional)
        for recording in speech
        if (conventional := find_conventional_boundaries([w.text for w in recording.words], rules))
    ]
    sentences = list(_label_sentence_excerpts(speech))
    _require_boundaries(sum(phrase.labels.count(True) for phrase in numbers + sentences))
    sources = [phrase.recording for phrase in numbers + sentences]
    durations_ms = estimate_duration_tables(sources, pronouncer)["mean_duration"].tolist()
    parts = []
    for source, weight in ((numbers, 1.0), (sentences, SENTENCE_WEIGHT)):
        if source:
            measured = [_measure_cues(phrase, pronouncer, durations_ms) for phrase in source]
            values, labels = map(np.concatenate, zip(*measured, strict=True))
            parts.append((values, labels, np.full(len(labels), weight) / len(labels)))
    values, labels, weights = map(np.concatenate, zip(*parts, strict=True))
    _require_boundaries(min(labels.sum(), (~labels).sum()))
    weights, folds = weights / weights.mean(), np.zeros(len(labels))
    return TrainingSet(boundaries.BOUNDARY_CUES, values, labels, weights, folds), durations_ms


def fit_grouping_fields(
    trials: TrainingSet, durations_ms: list[int], rules: Mapping[str, Any], cues: Sequence[str]
) -> dict[str, Any]:
    classifier = fit_fusion(trials.select_cues(cues), "lda").to_fields()
    jumps = trials.select_cues(["pitch_jump"]).values[~trials.is_correct]
    return {name: round(nats * SCORE_UNITS_PER_NAT) for name, nats in THRESHOLD_NATS.items()} | {
        "steady_jump": round(np.percentile(jumps, STEADY_PERCENTILE) * boundaries.PITCH_JUMP_SCALE),
        "classifier": {name: np.asarray(value).tolist() for name, value in classifier.items()},
        "phone_milliseconds": durations_ms,
        "rules": dict(rules),
    }


def find_conventional_boundaries(words: Sequence[str], rules: Mapping[str, Any]) -> list[bool]:
    """Return a label after each word but the last, or [] unless `words` is a telephone number."""
    if all(rules["values"].get(word) in range(10) for word in words):
        for sizes in rules.get("conventional_groups", ()):
            if sum(sizes) == len(words):
                return [count in accumulate(sizes) for count in range(1, len(words))]
    return []


def _label_sentence_excerpts(speech: Sequence[Recording]) -> Iterator[LabelledPhrase]:
    rng, (min_words, max_words) = np.random.default_rng(0), EXCERPT_WORDS
    sentences = [recording for recording in speech if len(recording.words) > max_words]
    for index in rng.permutation(len(sentences))[:MAX_SENTENCES]:
        count = rng.integers(min_words, max_words + 1)
        first = rng.integers(len(sentences[index].words) - count + 1)
        words = sentences[index].words[first : first + count]
        pauses = [after.boundaries[0] - before.boundaries[-1] for before, after in pairwise(words)]
        ends = [None if 0 < pause < PHRASE_PAUSE_SAMPLES else pause > 0 for pause in pauses]
        yield LabelledPhrase(sentences[index], words, ends)


def _measure_cues(
    phrase: LabelledPhrase, pronouncer: Pronouncer, durations_ms: Sequence[int]
) -> tuple[Doubles, Flags]:
    language, words = pronouncer.language, phrase.words
    start = max(0, words[0].boundaries[0] - SAMPLE_RATE // 10)
    samples = phrase.recording.samples[start : words[-1].boundaries[-1] + SAMPLE_RATE // 10]
    features = extract_features(validate_samples(samples))
    pronunciations = (Pronunciation(w.text, language.parse_phones(w.phones)[0]) for w in words)
    structure = PhoneticStructure(language, tuple(pronunciations))
    spans = np.array([pair for word in words for pair in pairwise(word.boundaries)])
    starts, ends = np.minimum((spans.T - start) // FRAME_SAMPLES, len(features.energy))
    tokens = syllabify_segmentation(Segmentation(structure, starts, ends))
    values, is_reliable = boundaries.compute_boundary_cues(
        tokens, features, durations_ms, pronouncer.language.length_exponent
    )
    indices = boundaries.find_word_boundaries(tokens)
    mask = is_reliable[indices] & np.array([label is not None for label in phrase.labels])
    return values[indices][mask], np.array(phrase.labels, bool)[mask]


@contextmanager
def _translate_rule_errors() -> Iterator[None]:
    try:
        yield
    except KeyError as missing:
        raise VerifierError(f"the number rules lack {missing}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise VerifierError(f"the number rules are not valid: {error}") from None


def _require_boundaries(count: int) -> None:
    if count < MIN_BOUNDARIES:
        raise VerifierError(
            f"number grouping requires at least {MIN_BOUNDARIES} word pairs with a boundary and "
            f"as many without, in voiced telephone numbers or long sentences; found {count}"
        )
