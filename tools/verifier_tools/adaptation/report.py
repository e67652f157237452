"""The comparison of an adapted model with the starting model, as JSON and as terminal text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from verifier import VerifierError
from verifier.text.lexicon import LexiconEntries
from verifier_tools.evaluation.summary import TableCell, TextTable
from verifier_tools.evaluation.trials import OUTCOMES, TrialTable
from verifier_tools.runtime.terminal import escape_unprintable
from verifier_tools.tuning.comparison import ModelComparison, compare_models
from verifier_tools.tuning.costs import ErrorCosts

METRIC_LABELS = {"eer": "EER", "frr": "FRR", "far": "FAR", "cost": "Cost-weighted error rate"}


class HeldOutComparison(NamedTuple):
    metrics: dict[str, ModelComparison]  # by the keys of METRIC_LABELS
    trial_count: int
    incorrect_count: int
    speaker_count: int

    @classmethod
    def from_trials(cls, before: TrialTable, after: TrialTable, costs: ErrorCosts) -> Self:
        """The tables have the same rows. A trial is accepted if its margin is at least 0."""
        is_correct, metrics = after.is_correct, {}
        for key, mask, error_costs in (
            ("eer", np.ones(len(after), bool), None),
            ("frr", is_correct, np.ones(len(after))),
            ("far", ~is_correct, np.ones(len(after))),
            ("cost", np.ones(len(after), bool), costs.lookup(OUTCOMES)[after["outcome"]]),
        ):
            column = "confidence" if error_costs is None else "margin"
            metrics[key] = compare_models(
                before[column][mask],
                after[column][mask],
                is_correct[mask],
                after["speaker"][mask],
                weights=after["weight"][mask],
                costs=None if error_costs is None else error_costs[mask],
                metric=METRIC_LABELS[key],
            )
        return cls(metrics, len(after), int((~is_correct).sum()), after.speaker_count)

    def require_no_regression(self, force: bool) -> None:
        """EER is noisy on few trials, so a slight increase is allowed if the cost decreases."""
        eer, cost = self.metrics["eer"], self.metrics["cost"]
        is_worse = eer.after >= eer.before and cost.after > cost.before
        if (is_worse or eer.is_clearly_worse or cost.is_clearly_worse) and not force:
            raise VerifierError(
                f"the result is worse than the starting model ({eer}; {cost}), and was not "
                "written: keep that model, correct or add transcripts, or pass --force"
            )


@dataclass(frozen=True)
class AdaptationReport:
    speech_seconds: float
    transcribed_count: int
    pseudo_labelled_count: int
    pronunciations: LexiconEntries
    generated_count: int  # held-out trials whose hypothesis is not the decoder's
    comparison: HeldOutComparison
    was_tuned: bool = False
    is_split_by_text: bool = False  # each held-out "speaker" is a distinct transcript

    @property
    def _held_out_unit(self) -> str:
        return "transcripts" if self.is_split_by_text else "speakers"

    def to_dict(self) -> dict[str, Any]:
        comparison = self.comparison
        return {
            "training": {
                "seconds": round(self.speech_seconds, 1),
                "transcribed": self.transcribed_count,
                "pseudo_labelled": self.pseudo_labelled_count,
            },
            "pronunciations": self.pronunciations,
            "held_out": {
                "trials": comparison.trial_count,
                "incorrect": comparison.incorrect_count,
                "generated": self.generated_count,
                self._held_out_unit: comparison.speaker_count,
                "before": {key: metric.before for key, metric in comparison.metrics.items()},
                "after": {key: metric.after for key, metric in comparison.metrics.items()},
            },
            "tuning_replaced": self.was_tuned,
        }

    def format_lines(self) -> Iterator[str]:
        comparison = self.comparison
        yield (
            f"Fine-tuned on {self.speech_seconds / 60:.1f} minutes: {self.transcribed_count:,} "
            f"transcribed rows and {self.pseudo_labelled_count:,} confident hypotheses."
        )
        for word, variants in self.pronunciations.items():
            yield escape_unprintable(f"New pronunciation of '{word}': {', '.join(variants)}")
        yield (
            f"Held out: {comparison.trial_count:,} trials from {comparison.speaker_count:,} "
            f"{self._held_out_unit}; {comparison.incorrect_count:,} are incorrect, and "
            f"{self.generated_count:,} have a generated hypothesis.\n"
        )
        rows = [
            (metric.metric, [TableCell(f"{metric.before:.1%}"), TableCell(f"{metric.after:.1%}")])
            for metric in comparison.metrics.values()
        ]
        title = f"On held-out {self._held_out_unit}"
        yield from TextTable(title, ["Before", "After"], rows).format_lines()
        if self.is_split_by_text:
            yield "\nThere are too few speakers to hold any out: expect more errors on callers."
        if self.was_tuned:
            yield "\nThe settings from `tune` are replaced: run it again, on other calls."
