"""Fits settings for each context. Contexts with too few trials are pooled."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from verifier.errors import VerifierError
from verifier.scoring.thresholds import Thresholds, ThresholdSettings
from verifier_tools.evaluation.metrics import compute_eer
from verifier_tools.evaluation.trials import TrialTable
from verifier_tools.tuning.settings import InsufficientDataError, TuningGoal, fit_settings

DEFAULT_CONTEXT = ""


@dataclass(frozen=True)
class ContextGroup:
    """Contexts that share settings. A budget applies to their pooled trials."""

    contexts: list[str]
    trials: TrialTable
    settings: ThresholdSettings


@dataclass(frozen=True)
class TuningResult:
    overall: ContextGroup  # fitted on all trials; the default unless a group has DEFAULT_CONTEXT
    groups: Sequence[ContextGroup] = ()
    pooling_reasons: dict[str, str] = field(default_factory=dict)  # by context

    @property
    def active_groups(self) -> list[ContextGroup]:
        has_default = any(DEFAULT_CONTEXT in group.contexts for group in self.groups)
        return [*self.groups] if has_default else [self.overall, *self.groups]

    def apply_to(self, base_thresholds: Thresholds) -> Thresholds:
        """Contexts that do not occur in the trials keep their settings."""
        tuned = {name: group.settings for group in self.active_groups for name in group.contexts}
        return Thresholds(tuned.pop(DEFAULT_CONTEXT), {**base_thresholds.contexts, **tuned})


def tune_contexts(
    trials: TrialTable, goal: TuningGoal, base_thresholds: Thresholds, pooled: bool = False
) -> TuningResult:
    settings = fit_settings(trials, goal, ThresholdSettings(base_thresholds.default.table))
    scored = trials.select_rows(trials.is_scored)
    if (eer := compute_eer(scored["raw_score"], scored.is_correct)) >= 0.5:
        raise VerifierError(
            f"EER is {eer:.0%}, no better than random: check the labels, the model's language "
            "and the channel"
        )
    sizes = dict(zip(trials.contexts, np.bincount(trials["context"]).tolist(), strict=False))
    names = sorted((name for name in sizes if sizes[name]), key=sizes.__getitem__, reverse=True)
    if pooled or len(names) == 1:
        # A model with contexts would reject an unlisted name, or use its previous settings.
        listed_names = [name for name in names if name and (base_thresholds.contexts or not pooled)]
        return TuningResult(ContextGroup([DEFAULT_CONTEXT, *listed_names], trials, settings))

    def fit_group(contexts: Sequence[str]) -> ContextGroup:
        subset = trials.select_contexts(contexts)
        return ContextGroup(sorted(contexts), subset, fit_settings(subset, goal, settings))

    groups, pooling_reasons = [], {}
    for name in names:
        try:
            groups.append(fit_group([name]))
        except InsufficientDataError as error:
            pooling_reasons[name] = str(error)
    # Sparse contexts do not use the default: other contexts' lower FAR could mask theirs.
    sparse_names = list(pooling_reasons)
    while sparse_names and groups:
        try:
            groups, sparse_names = [*groups, fit_group(sparse_names)], []
        except InsufficientDataError:
            sparse_names += groups.pop().contexts
    overall = ContextGroup(sorted({DEFAULT_CONTEXT, *sparse_names}), trials, settings)
    return TuningResult(overall, sorted(groups, key=lambda group: group.contexts), pooling_reasons)
