"""Checks labelled rows, and keeps one fixed-size record per trial."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier import Verdict, Verifier, VerifierError
from verifier.alignment.segments import get_phonetic_structure
from verifier.frontend.energy import estimate_snr
from verifier.frontend.features import Features, extract_features, validate_samples
from verifier.pipeline import CheckResult
from verifier.units import FRAME_RATE, SAMPLE_RATE, Doubles, Flags, Ints, Seconds
from verifier.verdict import Decision, Reason
from verifier_tools.evaluation.attribution import compute_contributions
from verifier_tools.evaluation.metrics import compute_cross_entropy
from verifier_tools.evaluation.word_alignment import mark_correct_words
from verifier_tools.formats.audio import Pcm
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.runtime.parallel import map_rows
from verifier_tools.runtime.terminal import escape_unprintable
from verifier_tools.runtime.verifier_cache import get_cached_verifier

OUTCOMES, DECISIONS, REASONS = tuple(Outcome), tuple(Decision), tuple(Reason)
ERROR_TYPES = (Outcome.SUBSTITUTION, Outcome.OOV, Outcome.NOISE)
# A larger count usually means that the context column contains call ids.
MAX_CONTEXTS = 1000
# Contributions are averaged over many utterances, so each needs few permutations.
PERMUTATION_COUNT = 8
UNKNOWN = -1

# Each column's dtype and default value.
COLUMNS = {
    "index": ("i8", UNKNOWN),  # position before any selection of rows
    "outcome": ("i1", UNKNOWN),  # index into OUTCOMES
    "decision": ("i1", UNKNOWN),  # index into DECISIONS
    "reason": ("i1", UNKNOWN),  # index into REASONS
    "speaker": ("i4", UNKNOWN),
    "context": ("i4", UNKNOWN),  # index into TrialTable.contexts
    "weight": ("f8", 1),  # the number of calls that the trial represents
    "confidence": ("f8", np.nan),
    "decoder_confidence": ("f8", np.nan),
    "margin": ("f8", -np.inf),  # score minus threshold
    "raw_score": ("i8", 0),
    "length_class": ("i8", UNKNOWN),
    "anti_model": ("i8", UNKNOWN),
    "snr": ("f8", np.nan),
    "pitch": ("f8", np.nan),
    "word_count": ("f8", 0),  # 0 for rows without a transcript
    "correct_word_count": ("f8", 0),
    "word_loss": ("f8", 0),  # nats
}
RECORD_DTYPE = np.dtype([(name, dtype) for name, (dtype, _) in COLUMNS.items()])
WORD_DTYPE = np.dtype([("trial", "i8"), ("confidence", "f8"), ("is_correct", "?")])


class TimedWord(NamedTuple):
    text: str
    start: Seconds
    end: Seconds
    confidence: float


@dataclass(frozen=True, slots=True)
class CheckedTrial:
    row: ManifestRow
    verdict: Verdict
    duration: Seconds
    words: list[TimedWord]
    reference: list[str] | None
    word_labels: list[bool]  # whether each word is correct; empty without a reference
    measurements: dict[str, float]  # by column name
    cue_contributions: dict[str, float]


TrialObserver = Callable[[CheckedTrial], None]


@dataclass(frozen=True)
class TrialTable:
    """One record of COLUMNS for each row whose hypothesis is not empty."""

    records: NDArray[np.void]
    contexts: Sequence[str] = ("",)
    decoders: frozenset[str] = frozenset()  # of the hypotheses that have a confidence
    empty_hypothesis_count: int = 0
    # The words of transcribed multi-word hypotheses. "trial" refers to the column "index".
    words: NDArray[np.void] = field(default_factory=lambda: np.empty(0, WORD_DTYPE))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.records[column]

    def select_rows(self, mask: Flags) -> "TrialTable":
        return TrialTable(self.records[mask], self.contexts, self.decoders, words=self.words)

    def select_contexts(self, names: Iterable[str]) -> "TrialTable":
        return self.select_rows(np.isin(self["context"], list(map(self.contexts.index, names))))

    def select_words(self) -> tuple[NDArray[np.void], Ints]:
        """Return the records of this table's words, and the position of each one's trial."""
        words, order = (
            self.words[np.isin(self.words["trial"], self["index"])],
            self["index"].argsort(),
        )
        return words, order[self["index"].searchsorted(words["trial"], sorter=order)]

    def has_outcome(self, outcome: Outcome) -> Flags:
        return np.asarray(self["outcome"] == OUTCOMES.index(outcome))

    def has_decision(self, decision: Decision) -> Flags:
        return np.asarray(self["decision"] == DECISIONS.index(decision))

    @property
    def is_correct(self) -> Flags:
        return self.has_outcome(Outcome.CORRECT)

    @property
    def is_accepted(self) -> Flags:
        return self.has_decision(Decision.ACCEPT)

    @property
    def is_scored(self) -> Flags:
        """False for early rejections, such as silence and tones, which no threshold affects."""
        return np.asarray(np.isfinite(self["margin"]))

    @property
    def has_both_classes(self) -> bool:
        return bool(0 < self.is_correct.sum() < len(self))

    @property
    def speaker_indices(self) -> Ints:
        """Consecutive from 0."""
        return np.unique(self["speaker"], return_inverse=True)[1]

    @property
    def speaker_count(self) -> int:
        return len(np.unique(self["speaker"]))

    @property
    def decoder_confidences(self) -> Doubles | None:
        """None unless one decoder supplied all of them: decoders' scales are not comparable."""
        values = self["decoder_confidence"]
        return values if len(self.decoders) == 1 and not np.isnan(values).any() else None


@dataclass(frozen=True)
class TrialChecker:
    """A picklable function from a manifest row to its CheckedTrial."""

    model: str | None = None
    pronunciations: Path | None = None
    for_tuning: bool = False  # allows contexts that the model does not define
    for_report: bool = False  # adds the SNR, pitch and cue contributions

    def __call__(self, row: ManifestRow) -> CheckedTrial:
        try:
            return self._check_row(row)
        except VerifierError as error:
            raise VerifierError(escape_unprintable(f"row {row.id}: {error}")) from None

    def _check_row(self, row: ManifestRow) -> CheckedTrial:
        verifier = get_cached_verifier(self.model, row.grammar, self.pronunciations)
        is_new_context = self.for_tuning and row.context not in verifier.model.contexts
        row.validate_language(verifier.model.language.name)
        context = None if is_new_context else row.resolve_context(verifier.model.contexts)
        samples = row.read_samples()
        result = verifier.run_check(
            samples,
            row.hypothesis,
            context,
            prompt=row.read_prompt(),
            caller_level=row.caller_level,
        )
        verdict, evidence, fusion_result = result.verdict, result.evidence, result.fusion_result
        measurements: dict[str, float] = {}
        contributions: dict[str, float] = {}
        if evidence and fusion_result:
            measurements = {
                "margin": verdict.score - verdict.threshold,
                "raw_score": fusion_result.raw_score,
                "length_class": evidence.prosody_segmentation.structure.length_class,
                "anti_model": evidence.prosody.anti_model,
            }
            if self.for_report:
                fusion, quantised_cues = fusion_result.fusion, fusion_result.quantised_cues
                scores = compute_contributions(fusion, quantised_cues, PERMUTATION_COUNT)
                contributions = dict(zip(fusion.cue_names, scores.tolist(), strict=True))
                measurements["snr"] = evidence.snr
                measurements["pitch"] = _compute_median_pitch(evidence.features)
        elif self.for_report and len(samples):
            measurements = _measure_unscored(verifier, row, samples)
        duration = len(samples) / SAMPLE_RATE
        words, reference = extract_timed_words(result, duration), None
        is_correct = np.zeros(0, bool)
        if row.text is not None:
            reference = texts = [word.text for word in words]
            if row.outcome is not Outcome.CORRECT:  # otherwise keep its reading: 25 as "two five"
                reference = verifier.normalise_text(row.text)
            is_correct = mark_correct_words(texts, reference)
            measurements |= {
                "word_count": len(words),
                "correct_word_count": is_correct.sum(),
                "word_loss": compute_cross_entropy([w.confidence for w in words], is_correct).sum(),
            }
        return CheckedTrial(
            row,
            verdict,
            duration,
            words,
            reference,
            is_correct.tolist(),
            measurements,
            contributions,
        )


def extract_timed_words(result: CheckResult, duration: Seconds) -> list[TimedWord]:
    """Use the forced alignment's times; after an early rejection, divide `duration` evenly."""
    words = result.verdict.words
    if result.evidence:
        segmentation = result.evidence.segmentation
        starts = segmentation.starts[segmentation.structure.word_starts] / FRAME_RATE
        ends = segmentation.ends[segmentation.structure.word_ends - 1] / FRAME_RATE
    else:
        boundaries = np.arange(len(words) + 1, dtype=np.float64) * (duration / max(1, len(words)))
        starts, ends = boundaries[:-1], boundaries[1:]
    return [
        TimedWord(word.text, start, end, word.confidence)
        for word, start, end in zip(words, starts.tolist(), ends.tolist(), strict=True)
    ]


def _compute_median_pitch(features: Features) -> float:
    hertz = features.pitch_and_voicing[0]
    return float(np.median(hertz[hertz > 0])) if hertz.any() else np.nan


def _measure_unscored(verifier: Verifier, row: ManifestRow, samples: Pcm) -> dict[str, float]:
    features = extract_features(validate_samples(samples))
    measurements = {"snr": estimate_snr(features.energy), "pitch": _compute_median_pitch(features)}
    if sequences := verifier.pronouncer.pronounce_text(row.hypothesis.text):
        structure = get_phonetic_structure(verifier.model.language, sequences[0])
        measurements["length_class"] = structure.length_class
    return measurements


def run_trials(
    rows: Iterable[ManifestRow],
    checker: TrialChecker,
    job_count: int | None,
    observers: Sequence[TrialObserver] = (),
    row_kind: str = "labelled",
) -> TrialTable:
    """Check `rows` in parallel. Each observer receives every trial, in row order."""
    model = get_cached_verifier(checker.model, None, checker.pronunciations).model
    if not model.can_verify:
        raise VerifierError(f"model {model.identity} only groups numbers: it produces no scores")
    speakers: dict[str, int] = {}
    contexts: dict[str, int] = {}
    decoders: set[str] = set()
    empty_hypothesis_count = 0
    word_records = bytearray()

    def generate_records() -> Iterator[tuple[float, ...]]:
        nonlocal empty_hypothesis_count
        for index, trial in enumerate(map_rows(checker, rows, "checking", job_count)):
            for observer in observers:
                observer(trial)
            if not trial.words:
                empty_hypothesis_count += 1
                continue
            row, verdict = trial.row, trial.verdict
            if len(trial.word_labels) > 1:
                pairs = zip(trial.words, trial.word_labels, strict=True)
                word_fields = [(index, word.confidence, label) for word, label in pairs]
                word_records.extend(np.array(word_fields, WORD_DTYPE).tobytes())
            values = trial.measurements | {
                "index": index,
                "outcome": OUTCOMES.index(row.outcome) if row.outcome else UNKNOWN,
                "weight": row.weight or 1,
                "decision": DECISIONS.index(verdict.decision),
                "reason": REASONS.index(verdict.reason),
                "speaker": speakers.setdefault(row.speaker or str(row.audio), len(speakers)),
                "context": contexts.setdefault(row.context or "", len(contexts)),
                "confidence": verdict.confidence,
            }
            if len(contexts) > MAX_CONTEXTS:
                raise VerifierError(f"'context' (the prompt name) has over {MAX_CONTEXTS:,} values")
            if row.hypothesis.confidence is not None:
                decoders.add(row.hypothesis.decoder)
                values["decoder_confidence"] = row.hypothesis.confidence
            yield tuple(values.get(name, default) for name, (_, default) in COLUMNS.items())

    records = np.fromiter(generate_records(), RECORD_DTYPE)
    if not len(records):
        raise VerifierError(f"the manifests contain no {row_kind} row with a non-empty hypothesis")
    words = np.frombuffer(word_records, WORD_DTYPE)
    return TrialTable(records, list(contexts), frozenset(decoders), empty_hypothesis_count, words)
