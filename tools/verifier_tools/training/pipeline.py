"""Train a model's tables, fusions and thresholds in two passes over labelled rows."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib.externals.loky import get_reusable_executor

from verifier import Model, VerifierError
from verifier.cues import CUES, list_cues
from verifier.cues.words import WORD_CUES
from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.prosody.tables import ProsodyTables
from verifier.scoring.fusion import Fusion
from verifier.scoring.rescoring import JONES_TERMS, TERMS
from verifier.scoring.thresholds import Thresholds, ThresholdSettings
from verifier.selftest import regenerate_selftest
from verifier.storage.sections import encode_json
from verifier.units import Doubles, Flags
from verifier_tools.evaluation.metrics import compute_eer
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.runtime.parallel import map_rows
from verifier_tools.training import classifiers, counts, observations
from verifier_tools.training.classifiers import MAX_TRIALS, TrainingSet, fit_fusion
from verifier_tools.training.observations import AlignmentObservation, CueObservation, TrialLabel
from verifier_tools.training.rescoring import fit_rescoring
from verifier_tools.training.selection import select_cues_forward, select_cues_stepwise
from verifier_tools.tuning.comparison import ModelComparison, compare_models
from verifier_tools.tuning.costs import ErrorCosts, fit_threshold_table

MIN_CLASS_SIZE = 20
# Few noise trials pass non-speech detection. Unweighted, they would not affect the fusion.
NOISE_WEIGHT = 8
CUE_SELECTORS = {"lda": select_cues_stepwise, "perceptron": select_cues_forward}
DECODER_CUES = list_cues("decoder")
COMPETITOR_CUES = set(list_cues("competition", "lexical"))
SELECTABLE_CUES = tuple(name for name in CUES if name not in DECODER_CUES)
# On dev, these do not justify their run time, or identify the task or decoder instead of errors.
OPT_IN_CUES = {"decoder_times", "out_of_limits", "llr", "worst_llr"}
OPT_IN_CUES.update(list_cues("phone_loop", "lexical"))
REQUIRED_CUES: tuple[str, ...] = ("snr", "duration", "pitch", "against_noise", "energy_share")
# These help the perceptron mainly by interaction, which the additive selection does not detect.
REQUIRED_CUES += ("phones", "margin_over_all")
RESCORING_TERMS = tuple(term for term in TERMS if term not in JONES_TERMS)
RowReader = Callable[[], Iterable[ManifestRow]]
SectionFields = dict[str, Any]


@dataclass(frozen=True)
class TrainingConfig:
    """The defaults are those of the shipped models."""

    fusion_kinds: Sequence[str] = tuple(CUE_SELECTORS)  # the lowest held-out loss is selected
    cue_names: Sequence[str] = tuple(name for name in SELECTABLE_CUES if name not in OPT_IN_CUES)
    decoder: str = ""  # gets additional fusions that use its scores
    costs: ErrorCosts = field(default_factory=ErrorCosts)
    job_count: int | None = None
    baseline_model: str | None = None  # the result is compared with this model


class TrainingResult(NamedTuple):
    model: Model
    comparison: ModelComparison | None


def train_model(
    base: Model, durations: SectionFields, read_rows: RowReader, config: TrainingConfig
) -> TrainingResult:
    """`base` supplies the language, the lexicon and the acoustic model."""
    tables, word_fusion, trials = _measure_rows(base, durations, read_rows, config)
    fusion, scores, summary = _fit_fusions(trials, config.fusion_kinds, config.cue_names)
    fusion |= {"word": word_fusion, "decoders": {}}
    if decoder := config.decoder:
        subset = [trial for trial in trials if trial.decoder == decoder]
        _require_both_classes([t.label for t in subset], f"rows with scores from '{decoder}'")
        fusion["decoders"][decoder], _, summary[decoder] = _fit_fusions(
            subset, config.fusion_kinds, [*config.cue_names, *DECODER_CUES]
        )
    labels = [trial.label for trial in trials]
    is_correct, weights = _is_correct(labels), _compute_weights(labels)
    threshold_table = fit_threshold_table(
        np.rint(scores * SCORE_UNITS_PER_NAT).astype(np.int64),
        is_correct,
        config.costs.lookup(label.outcome for label in labels) * weights,
        np.array([trial.length_class for trial in trials]),
        np.array([trial.anti_model for trial in trials]),
    )
    error_rate = float(1 - np.average(is_correct, weights=weights))
    sections = {
        "about": base.about | {"share_wrong": round(error_rate, 3), "fusions": summary},
        "tables": tables.to_fields(),
        "fusion": fusion,
        "thresholds": Thresholds(ThresholdSettings(threshold_table), {}).to_fields(),
    }
    encoded = {name: encode_json(fields) for name, fields in sections.items()}
    model = regenerate_selftest(base.replace_sections(encoded))
    return TrainingResult(model, _compare_with_baseline(trials, scores))


def retrain_model(model: Model, rows: Sequence[ManifestRow]) -> Model:
    """Train with the default configuration, keeping the acoustic model and duration tables."""
    return train_model(model, model.tables.to_fields(), lambda: rows, TrainingConfig()).model


def build_training_set(trials: Sequence[CueObservation]) -> TrainingSet:
    values, labels = np.array([t.cue_values for t in trials], float), [t.label for t in trials]
    training_set = _to_dataset(list(CUES), values, labels)
    factors = [NOISE_WEIGHT if label.outcome is Outcome.NOISE else 1 for label in labels]
    return replace(training_set, weights=training_set.weights * factors)


def _measure_rows(
    base: Model, durations: SectionFields, read_rows: RowReader, config: TrainingConfig
) -> tuple[ProsodyTables, SectionFields, list[CueObservation]]:
    """Return the tables and word fusion of all rows, and cues measured with held-out tables."""
    estimate_tables = partial(_estimate_tables, base, durations)
    with tempfile.TemporaryDirectory() as directory:
        base_path = Path(directory, "base.uvm")  # worker processes load it once
        base.save(base_path)
        first_pass = partial(observations.measure_alignment, base_path, estimate_tables([]))
        aligned = list(
            filter(None, map_rows(first_pass, read_rows(), "aligning", config.job_count))
        )
        _require_both_classes([trial.label for trial in aligned], "rows that can be scored")
        tables, word_fusion = estimate_tables(aligned), _fit_word_fusion(aligned)
        fold_tables = [
            estimate_tables([trial for trial in aligned if trial.label.fold != fold])
            for fold in range(observations.FOLD_COUNT)
        ]
        sampling_rate, rng = MAX_TRIALS / len(aligned), np.random.default_rng(0)
        del aligned
        rows = (row for row in read_rows() if rng.random() < sampling_rate)
        measure = partial(
            observations.measure_cues,
            base_path,
            config.baseline_model,
            fold_tables,
            Fusion(word_fusion),
        )
        trials = list(chain.from_iterable(map_rows(measure, rows, "measuring", config.job_count)))
    # Idle workers would hold their models and compiled grammars throughout the fitting.
    get_reusable_executor().shutdown()
    return tables, word_fusion, trials


def _compare_with_baseline(
    trials: Sequence[CueObservation], scores: Doubles
) -> ModelComparison | None:
    mask = np.array([trial.baseline is not None for trial in trials])
    if not mask.any():
        return None
    baseline_scores, speakers = np.array([trial.baseline for trial in trials if trial.baseline]).T
    is_correct = _is_correct([trial.label for trial in trials])[mask]
    return compare_models(baseline_scores, scores[mask], is_correct, speakers)


def _fit_fusions(
    trials: Sequence[CueObservation], kinds: Sequence[str], cue_names: Sequence[str]
) -> tuple[SectionFields, Doubles, SectionFields]:
    """Return the fields of `UtteranceFusions`, held-out scores in nats, and a summary."""
    training_set = build_training_set(trials).select_cues(cue_names)
    subset = training_set.select_cues([name for name in cue_names if name not in COMPETITOR_CUES])
    fusion, scores, summary = _select_fusion(subset, kinds)
    fields, summaries = {"alone": fusion}, {"alone": summary}
    mask = np.array([trial.has_competitors for trial in trials])
    if min(np.bincount(training_set.is_correct[mask], minlength=2)) >= MIN_CLASS_SIZE:
        fusion, scores[mask], summary = _select_fusion(training_set.select_rows(mask), kinds)
    fields["with_rivals"], summaries["with_rivals"] = fusion, summary
    terms = [t for t in RESCORING_TERMS if t != "decoder_score" or DECODER_CUES[0] in cue_names]
    rankings = [trial.ranking for trial in trials if trial.ranking][:MAX_TRIALS]
    return fields | {"rescoring": fit_rescoring(rankings, terms)}, scores, summaries


def _select_fusion(
    trials: TrainingSet, kinds: Sequence[str]
) -> tuple[SectionFields, Doubles, SectionFields]:
    """Return the fields, held-out scores and summary of the kind with the lowest held-out loss."""
    required = [name for name in REQUIRED_CUES if name in trials.cue_names]
    subsets, scores, losses = {}, {}, {}
    for kind in kinds:
        subsets[kind] = trials.select_cues(CUE_SELECTORS[kind](trials.subsample_rows(), required))
        scores[kind] = classifiers.cross_validate_fusion(subsets[kind], kind)
        losses[kind] = classifiers.compute_log_loss(scores[kind], trials)
    best = min(kinds, key=losses.__getitem__)
    summary = {
        "kind": best,
        "trials": len(trials.is_correct),
        "held_out_eer": round(compute_eer(scores[best], trials.is_correct), 4),
        "held_out_loss": {kind: round(loss, 4) for kind, loss in losses.items()},
    }
    return fit_fusion(subsets[best], best).to_fields(), scores[best], summary


def _estimate_tables(
    base: Model, durations: SectionFields, trials: Sequence[AlignmentObservation]
) -> ProsodyTables:
    language, rows = base.language, ((t.label.outcome, t.density_rows) for t in trials)
    correct = (trial for trial in trials if trial.label.outcome is Outcome.CORRECT)
    pairs = ((trial.recognised_phones, trial.hypothesis_phones) for trial in correct)
    ratios = counts.estimate_density_ratios(language, counts.count_density_bins(language, rows))
    fields = {"density_ratios": ratios, "edit_costs": counts.estimate_edit_costs(language, pairs)}
    return ProsodyTables.from_fields(durations | fields, language)


def _fit_word_fusion(trials: Sequence[AlignmentObservation]) -> SectionFields:
    labelled = [(trial, trial.word_labels) for trial in trials if trial.word_labels is not None]
    labels = [
        replace(trial.label, outcome=Outcome.CORRECT if is_correct else Outcome.INCORRECT)
        for trial, word_labels in labelled
        for is_correct in word_labels
    ]
    _require_both_classes(labels, "words with a transcript, or one-word hypotheses")
    values = np.concatenate([trial.word_cues for trial, _ in labelled]).astype(float)
    return fit_fusion(_to_dataset(WORD_CUES, values, labels), "perceptron").to_fields()


def _to_dataset(names: Sequence[str], values: Doubles, labels: list[TrialLabel]) -> TrainingSet:
    folds = np.array([label.fold for label in labels])
    return TrainingSet(names, values, _is_correct(labels), _compute_weights(labels), folds)


def _is_correct(labels: Sequence[TrialLabel]) -> Flags:
    return np.array([label.outcome is Outcome.CORRECT for label in labels], bool)


def _compute_weights(labels: Sequence[TrialLabel]) -> Doubles:
    """Weight each context by the square root of its size, so that no vocabulary dominates."""
    sizes = Counter(label.context for label in labels)
    weights = np.array([sizes[label.context] ** -0.5 for label in labels])
    return np.asarray(weights / weights.mean())


def _require_both_classes(labels: Sequence[TrialLabel], description: str) -> None:
    correct_count = int(_is_correct(labels).sum())
    if min(correct_count, len(labels) - correct_count) < MIN_CLASS_SIZE:
        raise VerifierError(
            f"training requires at least {MIN_CLASS_SIZE} correct and {MIN_CLASS_SIZE} incorrect "
            f"{description}; found {correct_count} and {len(labels) - correct_count}"
        )
