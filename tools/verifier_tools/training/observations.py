"""Per-row measurements for training, made with the stages of the check pipeline."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from verifier import Grammar, Hypothesis, Model, Reason, Verifier, VerifierError
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.cues import CUES, compute_cues
from verifier.cues.words import compute_word_cues
from verifier.evidence import AlignedUtterance, Evidence
from verifier.model import create_acoustic_model
from verifier.pipeline import align_utterance, collect_evidence, score_prosody
from verifier.prosody.tables import ProsodyTables
from verifier.scoring.fusion import Fusion
from verifier.scoring.rescoring import TERMS, CandidateList
from verifier.units import Flags, Floats, Ints
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.runtime.verifier_cache import get_cached_verifier
from verifier_tools.training.rescoring import RankingExample

FOLD_COUNT = 4
GRAMMAR_CACHE_SIZE = 32


@dataclass(frozen=True, slots=True)
class TrialLabel:
    outcome: Outcome
    fold: int
    context: str


@dataclass(frozen=True, slots=True)
class AlignmentObservation:
    """The result of the first pass, which uses only the duration tables."""

    label: TrialLabel
    density_rows: Ints
    recognised_phones: bytes
    hypothesis_phones: bytes
    word_cues: Floats
    word_labels: Flags | None  # True for each correct word; None if unknown


@dataclass(frozen=True, slots=True)
class CueObservation:
    label: TrialLabel
    cue_values: Floats  # in the order of CUES
    has_competitors: bool
    length_class: int
    anti_model: int
    decoder: str
    ranking: RankingExample | None
    # The starting model's score, and a hash of the speaker, for rows as they are.
    baseline: tuple[int, int] | None = None


def measure_alignment(
    model_path: Path, tables: ProsodyTables, row: ManifestRow
) -> AlignmentObservation | None:
    model = get_cached_verifier(model_path).model
    if not (utterance := _align_row(model, row, row.hypothesis)):
        return None
    return AlignmentObservation(
        _label_row(row),
        score_prosody(utterance, tables).density_rows.astype(np.int32),
        utterance.recognised_phones,
        utterance.segmentation.structure.phone_string,
        compute_word_cues(utterance),
        _label_words(model, utterance, row),
    )


def measure_cues(
    model_path: Path,
    baseline_model: str | None,
    fold_tables: Sequence[ProsodyTables],
    word_fusion: Fusion,
    row: ManifestRow,
) -> list[CueObservation]:
    """Measure `row` as it is and as text only, with tables estimated without its fold."""
    model, tables = get_cached_verifier(model_path).model, fold_tables[_label_row(row).fold]
    edit_costs = tables.edit_costs.astype(np.int64).tobytes()
    observations = []
    for hypothesis, path in (row.hypothesis, row.grammar), (Hypothesis(row.hypothesis.text), None):
        if not (utterance := _align_row(model, row, hypothesis)):
            break
        grammar = _compile_grammar(model, path, edit_costs)
        evidence = collect_evidence(utterance, model.pronouncer, grammar, tables, word_fusion)
        observations.append(_build_observation(model, evidence, row))
        is_text_only = not (evidence.decoder_segmentation or evidence.competitors)
        if is_text_only or create_acoustic_model(model).requires_phone_times:
            break
    if observations and baseline_model:
        verdict = get_cached_verifier(baseline_model, row.grammar).check(
            row.read_samples(), row.hypothesis
        )
        observations[0] = replace(observations[0], baseline=(verdict.score, _hash_speaker(row)))
    return observations


def measure_with_model(
    model: Model, rows: Iterable[ManifestRow]
) -> Iterator[tuple[ManifestRow, CueObservation, Ints]]:
    """Yield each row that a trained `model` scores, with its cues and its density rows."""
    get_verifier = cache(partial(Verifier, model))
    for row in rows:
        result = get_verifier(row.grammar).run_check(row.read_samples(), row.hypothesis)
        if evidence := result.evidence:
            yield row, _build_observation(model, evidence, row), evidence.prosody.density_rows


def _align_row(model: Model, row: ManifestRow, hypothesis: Hypothesis) -> AlignedUtterance | None:
    """Return None if the pipeline rejects the row before scoring."""
    acoustic_model = create_acoustic_model(model)
    try:
        result = align_utterance(
            row.read_samples(),
            hypothesis,
            model.pronouncer,
            acoustic_model,
            neighbour_scorer=model.neighbour_scorer,
            skips_silence=model.skips_silence,
        )
    except VerifierError as error:
        raise VerifierError(f"row {row.id}: {error}") from None
    return None if isinstance(result, Reason) else result


@lru_cache(GRAMMAR_CACHE_SIZE)
def _compile_grammar(model: Model, path: Path | None, edit_costs: bytes) -> CompiledGrammar:
    """`edit_costs` is an int64 matrix, passed as bytes because an array is not hashable."""
    costs = np.frombuffer(edit_costs, np.int64).reshape(len(model.language.phones), -1)
    return CompiledGrammar(Grammar.load(path) if path else None, model.pronouncer, costs)


def _build_observation(model: Model, evidence: Evidence, row: ManifestRow) -> CueObservation:
    ranking = None
    if evidence.competitors and row.text is not None:
        candidate_list, normaliser = CandidateList(evidence), model.pronouncer.normaliser
        terms = np.array([candidate_list.compute_scores({name: 1}) for name in TERMS]).T
        matches = [normaliser.has_same_words(c.text, row.text) for c in candidate_list.candidates]
        ranking = terms, [*matches, True].index(True)  # the null candidate is last
    return CueObservation(
        _label_row(row),
        np.array(compute_cues(evidence, list(CUES)), np.float32),
        bool(evidence.competitors),
        evidence.prosody_segmentation.structure.length_class,
        evidence.prosody.anti_model,
        evidence.hypothesis.decoder if evidence.hypothesis.confidence is not None else "",
        ranking,
    )


def _label_row(row: ManifestRow) -> TrialLabel:
    assert row.outcome
    return TrialLabel(row.outcome, _hash_speaker(row) % FOLD_COUNT, row.context or "")


def _hash_speaker(row: ManifestRow) -> int:
    return zlib.crc32((row.speaker or row.id).encode(errors="replace"))


def _label_words(model: Model, utterance: AlignedUtterance, row: ManifestRow) -> Flags | None:
    words = [pronunciation.word for pronunciation in utterance.alignment.pronunciations]
    is_correct = np.ones(len(words), bool)
    if row.outcome is Outcome.CORRECT:
        return is_correct
    if row.text is None:
        return ~is_correct if len(words) == 1 else None
    for edit in Levenshtein.editops(words, model.pronouncer.normaliser.to_words(row.text)):
        if edit.tag != "insert":
            is_correct[edit.src_pos] = False
    return is_correct
