"""Refit a model's utterance fusions on few trials, regularised towards their current weights."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from verifier import Hypothesis, Model
from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.scoring.fusion import MAX_WEIGHT, WEIGHT_BITS, Fusion
from verifier.storage.sections import decode_json, encode_json
from verifier.units import Flags, Ints
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.runtime.verifier_cache import get_cached_verifier
from verifier_tools.tuning.calibration import (
    INTERCEPT_RANGE,
    PRIOR_DEVIATIONS,
    SLOPE_RANGE,
    fit_logistic_regression,
)

# The prior standard deviation of a cue's added weight, in nats per standard deviation of the cue.
CUE_WEIGHT_DEVIATION = 0.15
# A cue that hardly varies at the site is standardised by this fraction of its range instead.
MIN_DEVIATION_FRACTION = 0.1


class FusionTrial(NamedTuple):
    fusion_index: int  # into `FusionSet.list_fusions()`
    quantised_cues: Ints
    is_correct: bool


def measure_fusion_trials(model: Path, row: ManifestRow) -> list[FusionTrial]:
    """Measure `row` as it is and as text only, so that the fusions stay on one scale."""
    trials: dict[int, FusionTrial] = {}
    samples = row.read_samples()
    for hypothesis, grammar in (
        (row.hypothesis, row.grammar),
        (Hypothesis(row.hypothesis.text), None),
    ):
        verifier = get_cached_verifier(model, grammar)
        if result := verifier.run_check(samples, hypothesis).fusion_result:
            index = verifier.model.fusions.list_fusions().index(result.fusion)
            trial = FusionTrial(index, result.quantised_cues, row.outcome is Outcome.CORRECT)
            trials.setdefault(index, trial)
    return list(trials.values())


def refit_fusions(model: Model, trials: Iterable[FusionTrial]) -> Model:
    """A fusion with no trials is unchanged."""
    section = decode_json(model.sections["fusion"])
    sources = [section, *section["decoders"].values()]
    fusions = [section["word"], *(s[key] for s in sources for key in ("alone", "with_rivals"))]
    trials_by_fusion = defaultdict(list)
    for trial in trials:
        trials_by_fusion[trial.fusion_index].append(trial)
    for index, subset in trials_by_fusion.items():
        _, cues, is_correct = map(np.array, zip(*subset, strict=True))
        fusions[index] |= _refit_fusion(fusions[index], cues, is_correct)
    return model.replace_sections({"fusion": encode_json(section)})


def _refit_fusion(fields: Mapping[str, Any], cues: Ints, is_correct: Flags) -> dict[str, Any]:
    """Fit the score's slope and intercept, and a linear term per cue, by logistic regression."""
    fusion = Fusion(fields)
    means = cues.mean(axis=0)
    deviations = cues.std(axis=0).clip(MIN_DEVIATION_FRACTION * (fusion.highs - fusion.lows + 1))
    scores = fusion.compute_scores(cues) / SCORE_UNITS_PER_NAT
    design = np.c_[scores, np.ones(len(cues)), (cues - means) / deviations]
    prior_mean = np.r_[1.0, 0.0, np.zeros(len(means))]
    prior_deviations = np.r_[PRIOR_DEVIATIONS, np.full(len(means), CUE_WEIGHT_DEVIATION)]
    slope, intercept, *cue_weights = fit_logistic_regression(
        design, is_correct, prior_mean, prior_deviations, [SLOPE_RANGE, INTERCEPT_RANGE]
    )
    unit = SCORE_UNITS_PER_NAT << WEIGHT_BITS
    added_weights = np.rint(np.array(cue_weights) / deviations * unit)
    weights, biases = np.array(fields["weights"], float), np.array(fields["biases"], float)
    weights[:, -1] = (slope * weights[:, -1] + added_weights).clip(-MAX_WEIGHT, MAX_WEIGHT)
    biases[-1] = slope * biases[-1] + intercept * unit - added_weights @ means
    output = (slope * np.array(fields["output"])).clip(-MAX_WEIGHT, MAX_WEIGHT)
    changes = {"weights": weights, "biases": biases, "output": output}
    return {key: np.rint(values).astype(np.int64).tolist() for key, values in changes.items()}
