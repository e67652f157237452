"""An evaluation's metrics as JSON, and as tables for the terminal and the HTML report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tqdm import tqdm

from verifier_tools.evaluation import estimates
from verifier_tools.evaluation.estimates import COVERAGE, MIN_SPEAKER_COUNT, EvaluationMetrics
from verifier_tools.evaluation.trials import TrialTable
from verifier_tools.runtime.terminal import escape_unprintable

# Display labels, by JSON key.
ERROR_LABELS = {
    "wrong": "All errors",
    "substitution": "Substitutions",
    "oov": "Out of vocabulary",
    "noise": "Noise",
}
DECISION_LABELS = {
    "false_rejection": "False rejection rate (FRR)",
    "right_confirmed": "Confirmation rate, correct",
    **{f"{kind}_accepted": f"FAR, {label.lower()}" for kind, label in ERROR_LABELS.items()},
    "wrong_accepted": "False acceptance rate (FAR)",
    "wrong_confirmed": "Confirmation rate, incorrect",
    "cer": "Confidence error rate (CER)",
    "cer_accepting_all": "CER without the verifier",
}
CONFIDENCE_LABELS = {
    "eer": "Equal error rate (EER)",
    "decoder_eer": "EER of the decoder's confidence",
    "word_eer": "Word-level EER in sentences",
    "nce": "Normalised cross entropy (NCE)",
    "word_nce": "Word-level NCE, as in sclite",
    "ece": "Expected calibration error (ECE)",
}
CONTEXT_LABELS = {"eer": "EER", "false_rejection": "FRR", "wrong_accepted": "FAR", "nce": "NCE"}
NON_PERCENT_KEYS = ("nce", "word_nce", "ece")


class TableCell(NamedTuple):
    value: str
    interval: str = ""


class TextTable(NamedTuple):
    title: str
    headings: Sequence[str]
    rows: Sequence[tuple[str, Sequence[TableCell]]]

    def format_lines(self) -> Iterator[str]:
        yield self.title
        columns = [[escape_unprintable(label) for label, _ in self.rows]]
        for cells in zip(*(cells for _, cells in self.rows), strict=True):
            width = max(len(cell.value) for cell in cells)
            columns.append([v.rjust(width) + (f" ({span})" if span else "") for v, span in cells])
        if self.headings:
            for heading, column in zip(["", *self.headings], columns, strict=True):
                column.insert(0, heading)
        widths = [max(map(len, column)) for column in columns]
        for line in zip(*columns, strict=True):
            yield "  " + "  ".join(map(str.ljust, line, widths)).rstrip()


@dataclass(frozen=True)
class EvaluationSummary:
    model_identity: str
    empty_hypothesis_count: int
    overall: EvaluationMetrics
    contexts: dict[str, EvaluationMetrics]

    @classmethod
    def from_trials(cls, model_identity: str, trials: TrialTable) -> Self:
        names = sorted(trials.contexts) if len(trials.contexts) > 1 else []
        progress = tqdm(names, "contexts", leave=False, disable=None, delay=1)
        subsets = ((name, trials.select_contexts([name])) for name in progress)
        contexts = {name: estimates.estimate_metrics(subset) for name, subset in subsets}
        overall = estimates.estimate_metrics(trials)
        return cls(model_identity, trials.empty_hypothesis_count, overall, contexts)

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.model_identity,
            "coverage": COVERAGE,
            "unanswered": self.empty_hypothesis_count,
            **self.overall.to_dict(),
            "contexts": {name: metrics.to_dict() for name, metrics in self.contexts.items()},
        }

    def format_notes(self) -> Iterator[str]:
        overall = self.overall
        outcomes = ", ".join(f"{count:,} {name}" for name, count in overall.outcome_counts.items())
        speakers = format_count(overall.speaker_count, "speaker")
        yield f"{format_count(overall.trial_count, 'trial')} from {speakers}: {outcomes}."
        if empty_count := self.empty_hypothesis_count:
            yield f"Excluded: {format_count(empty_count, 'row')} with an empty hypothesis."
        if overall.speaker_count >= MIN_SPEAKER_COUNT:
            yield f"Confidence intervals are {COVERAGE:.0%}, from a speaker-level bootstrap."
        else:
            yield (
                f"Confidence intervals require {MIN_SPEAKER_COUNT} speakers. Rows without "
                "'speaker' count as one speaker per recording."
            )

    def build_tables(self) -> dict[str, TextTable]:
        """Return the non-empty tables, by HTML element id."""
        overall = self.overall
        reasons = sorted(overall.false_rejection_reasons.items(), key=lambda item: -item[1])
        reason_rows = [(reason, [TableCell(f"{count:,}")]) for reason, count in reasons]
        tables = {
            "thresholds": _tabulate_metrics("At the model's thresholds", overall, DECISION_LABELS),
            "confidences": _tabulate_metrics("Confidence scores", overall, CONFIDENCE_LABELS),
            "trade": _tabulate_far_at_frr(overall),
            "reasons": TextTable("False rejections by reason code", [], reason_rows),
            "contexts": _tabulate_contexts(self.contexts),
        }
        return {name: table for name, table in tables.items() if table.rows}

    def format_lines(self) -> Iterator[str]:
        yield f"Model {self.model_identity}"
        yield from self.format_notes()
        for table in self.build_tables().values():
            yield ""
            yield from table.format_lines()


def format_metric(metrics: EvaluationMetrics, key: str) -> TableCell:
    if (estimate := metrics.estimates.get(key)) is None:
        return TableCell("-")
    scale, digits, unit = (1, 3, "") if key in NON_PERCENT_KEYS else (100, 1, "%")
    bounds = (bound for bound in (estimate.low, estimate.high) if bound is not None)
    interval = " to ".join(f"{bound * scale:.{digits}f}" for bound in bounds)
    return TableCell(f"{estimate.value * scale:.{digits}f}{unit}", interval)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def _tabulate_metrics(title: str, metrics: EvaluationMetrics, labels: dict[str, str]) -> TextTable:
    keys = [key for key in labels if key in metrics.estimates]
    return TextTable(title, [], [(labels[key], [format_metric(metrics, key)]) for key in keys])


def _tabulate_contexts(contexts: dict[str, EvaluationMetrics]) -> TextTable:
    rows = []
    for name, metrics in contexts.items():
        cells = [format_metric(metrics, key) for key in CONTEXT_LABELS]
        rows.append((name or "(none)", [TableCell(f"{metrics.trial_count:,}"), *cells]))
    return TextTable("By context", ["Trials", *CONTEXT_LABELS.values()], rows)


def _tabulate_far_at_frr(metrics: EvaluationMetrics) -> TextTable:
    kinds = [kind for kind in ERROR_LABELS if f"{kind}_accepted" in metrics.estimates]
    rows = [
        (f"{frr:2}%", [format_metric(metrics, f"{kind}_accepted_at_{frr}") for kind in kinds])
        for frr in estimates.FRR_PERCENTS
        if f"wrong_accepted_at_{frr}" in metrics.estimates
    ]
    return TextTable("FAR at fixed FRR", [ERROR_LABELS[kind] for kind in kinds], rows)
