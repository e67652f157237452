"""Evaluation without labels: decisions, and error rates estimated from the confidences."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from verifier.units import Doubles, Flags
from verifier.verdict import Decision, Reason
from verifier_tools.evaluation.summary import TableCell, TextTable, format_count
from verifier_tools.evaluation.trials import REASONS, CheckedTrial, TrialTable

MAX_CONFUSIONS = 5
# Column headings, by JSON key.
RATE_LABELS = {
    "accept_rate": "Accepted",
    "confirm_rate": "Confirmed",
    "estimated_error_rate": "Est. ASR errors",
    "estimated_frr": "Est. FRR",
    "estimated_far": "Est. FAR",
}


class UnlabelledEvaluation:
    def __init__(self) -> None:
        self._confusions: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)

    def add_trial(self, trial: CheckedTrial) -> None:
        if trial.verdict.reason is Reason.RIVAL_BETTER:
            hypothesis = " ".join(word.text for word in trial.words)
            self._confusions[trial.row.context or ""][hypothesis, trial.verdict.best] += 1

    def build_summary(self, model_identity: str, trials: TrialTable) -> dict[str, Any]:
        confusions = sum(self._confusions.values(), Counter[tuple[str, str]]())
        return {
            "model": model_identity,
            "labelled": False,
            "unanswered": trials.empty_hypothesis_count,
            **_summarise_trials(trials, confusions),
            "contexts": {
                name: _summarise_trials(trials.select_contexts([name]), self._confusions[name])
                for name in (sorted(trials.contexts) if len(trials.contexts) > 1 else ())
            },
        }


def estimate_error_rates(confidences: Doubles, is_accepted: Flags) -> dict[str, float | None]:
    """Return the expected rates if each hypothesis is correct with the probability given."""

    def compute_rate(has_event: Flags, weights: Doubles) -> float | None:
        return float(np.average(has_event, weights=weights)) if weights.any() else None

    return {
        "estimated_error_rate": float(1 - confidences.mean()),
        "estimated_frr": compute_rate(~is_accepted, confidences),
        "estimated_far": compute_rate(is_accepted, 1 - confidences),
    }


def _summarise_trials(trials: TrialTable, confusions: Counter[tuple[str, str]]) -> dict[str, Any]:
    reasons = Counter(str(REASONS[index]) for index in trials["reason"][~trials.is_accepted])
    return {
        "answers": len(trials),
        "accept_rate": float(trials.is_accepted.mean()),
        "confirm_rate": float(trials.has_decision(Decision.CONFIRM).mean()),
        **estimate_error_rates(trials["confidence"], trials.is_accepted),
        "reasons": dict(reasons.most_common()),
        "confusions": [
            {"hypothesis": hypothesis, "best": best, "count": count}
            for (hypothesis, best), count in confusions.most_common(MAX_CONFUSIONS)
        ],
    }


def format_unlabelled_summary(summary: dict[str, Any]) -> Iterator[str]:
    yield f"Model {summary['model']}"
    yield (
        "No row has a label. The estimates assume that the model's confidences are calibrated for "
        "these calls: `verifier select` picks calls to transcribe, to measure the rates."
    )
    if empty_count := summary["unanswered"]:
        yield f"Excluded: {format_count(empty_count, 'row')} with an empty hypothesis."
    contexts = [(name or "(none)", fields) for name, fields in summary["contexts"].items()]
    rate_rows, reason_rows, confusion_rows = [], [], []
    for name, fields in [("All", summary), *contexts]:
        rates = ("-" if fields[key] is None else f"{fields[key]:.1%}" for key in RATE_LABELS)
        rate_rows.append((name, list(map(TableCell, [f"{fields['answers']:,}", *rates]))))
    for name, fields in contexts or [("All", summary)]:
        for reason, count in fields["reasons"].items():
            reason_rows.append((f"{name}: {reason}", [TableCell(f"{count:,}")]))
        for pair in fields["confusions"]:
            label = f"{name}: {pair['hypothesis']} -> {pair['best']}"
            confusion_rows.append((label, [TableCell(f"{pair['count']:,}")]))
    for table in (
        TextTable("By context", ["Trials", *RATE_LABELS.values()], rate_rows),
        TextTable("Not accepted, by reason code", [], reason_rows),
        TextTable("Most confused entries: hypothesis -> best", [], confusion_rows),
    ):
        yield from ("", *table.format_lines()) if table.rows else ()
