"""Fit the fusions and thresholds of an adapted model, and cross-validate them by speaker."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from pathlib import Path

import numpy as np
from scipy.special import expit

from verifier import Model
from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.scoring.thresholds import Thresholds, ThresholdSettings
from verifier.selftest import replace_thresholds
from verifier.units import Flags
from verifier_tools.adaptation.fusion import measure_fusion_trials, refit_fusions
from verifier_tools.evaluation.trials import TrialChecker, TrialTable, run_trials
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.runtime.parallel import map_rows
from verifier_tools.tuning.calibration import calibrate_scores
from verifier_tools.tuning.costs import ErrorCosts
from verifier_tools.tuning.settings import FOLD_COUNT, TuningGoal, compute_margins, fit_settings


@contextmanager
def save_temporarily(model: Model) -> Iterator[Path]:
    """Yield a file from which worker processes load `model`."""
    with tempfile.TemporaryDirectory() as directory:
        model.save(path := Path(directory, "model.uvm"))
        yield path


def check_rows(model: Model, rows: Sequence[ManifestRow], job_count: int | None) -> TrialTable:
    with save_temporarily(model) as path:
        return run_trials(rows, TrialChecker(str(path), for_tuning=True), job_count)


def fit_scoring(
    model: Model, rows: Sequence[ManifestRow], costs: ErrorCosts, job_count: int | None
) -> tuple[Model, TrialTable]:
    """Return `model` refitted on all `rows`, and their trials with cross-validated results.

    The network must not have been trained on `rows`, or the fusions would overrate it.
    """
    with save_temporarily(model) as path:
        measure = partial(measure_fusion_trials, path)
        fusion_trials = list(map_rows(measure, rows, "measuring", job_count))
    # The refitted fusions are calibrated, so the prior calibration is the identity.
    prior, goal = ThresholdSettings(model.thresholds.default.table), TuningGoal(costs)

    def fit_subset(is_used: Flags) -> tuple[Model, ThresholdSettings, TrialTable]:
        """`is_used` has one element per row."""
        refitted = refit_fusions(model, chain.from_iterable(compress(fusion_trials, is_used)))
        trials = check_rows(refitted, rows, job_count)
        subset = trials.select_rows(is_used[trials["index"]])
        return refitted, fit_settings(subset, goal, prior, min_class_size=0), trials

    refitted, settings, trials = fit_subset(np.ones(len(rows), bool))
    records, folds = trials.records.copy(), np.full(len(rows), -1)
    folds[trials["index"]] = trials.speaker_indices % FOLD_COUNT
    for fold in np.unique(folds[trials["index"]]):
        _, fold_settings, fold_trials = fit_subset(folds != fold)
        in_fold = folds[trials["index"]] == fold
        records["margin"][in_fold] = compute_margins(fold_settings, fold_trials)[in_fold]
        scores = calibrate_scores(fold_settings, fold_trials["raw_score"]) / SCORE_UNITS_PER_NAT
        records["confidence"][in_fold] = (expit(scores) * fold_trials.is_scored)[in_fold]
    # Settings that were tuned for another network are invalid, but requests still name them.
    thresholds = Thresholds(settings, dict.fromkeys(model.contexts, settings))
    return replace_thresholds(refitted, thresholds), replace(trials, records=records)
