"""A tuning result as a model, as JSON and as terminal text."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from verifier import Model
from verifier.selftest import replace_thresholds
from verifier.storage.sections import encode_json
from verifier.units import Flags
from verifier.verdict import Decision
from verifier_tools.evaluation.summary import TableCell, TextTable, format_count
from verifier_tools.evaluation.trials import TrialTable
from verifier_tools.runtime.terminal import escape_unprintable
from verifier_tools.tuning.comparison import ModelComparison
from verifier_tools.tuning.contexts import ContextGroup, TuningResult
from verifier_tools.tuning.settings import TuningGoal, compute_margins

# Column headings, by JSON key.
COUNT_LABELS = {"answers": "Trials", "wrong": "Incorrect", "speakers": "Speakers"}
RATE_LABELS = {"false_rejection": "FRR", "wrong_accepted": "FAR"}
CONFIRM_RATE_LABELS = {"right_rejected": "Correct rejected", "confirmed": "Confirmation rate"}
MAX_LISTED_CONTEXTS = 3
FRR_WARNING_THRESHOLD = 0.25


def build_tuned_model(
    base: Model, result: TuningResult, goal: TuningGoal, name: str | None
) -> Model:
    trials = result.overall.trials
    about = base.about | {
        "name": name or base.name,
        "share_wrong": round(float(np.average(~trials.is_correct, weights=trials["weight"])), 3),
        "tuned": {"from": base.identity, "answers": len(trials), **goal.to_dict()},
    }
    model = base.replace_sections({"about": encode_json(about)})
    return replace_thresholds(model, result.apply_to(base.thresholds))


def summarise_tuning(
    result: TuningResult,
    goal: TuningGoal,
    base: Model,
    tuned: Model,
    comparison: ModelComparison | None,
) -> dict[str, Any]:
    tuned_contexts = {name for group in result.active_groups for name in group.contexts}
    return {
        "model": tuned.identity,
        "from": base.identity,
        "goal": goal.to_dict(),
        "groups": [_summarise_group(group) for group in result.active_groups],
        "pooled": result.pooling_reasons,
        "kept": sorted(set(base.contexts) - tuned_contexts),
        "held_out": comparison and asdict(comparison),
    }


def format_tuning_summary(summary: dict[str, Any], goal: TuningGoal) -> Iterator[str]:
    costs = ", ".join(f"{kind} {cost:g}" for kind, cost in goal.costs.to_dict().items())
    yield f"Goal: {goal.budget or f'minimum cost ({costs})'}\n"
    rate_labels = RATE_LABELS | (CONFIRM_RATE_LABELS if goal.max_reject_rate else {})
    rows = []
    for group in summary["groups"]:
        before, after = group["before"], group["after"]
        cells = [f"{group[key]:,}" for key in COUNT_LABELS]
        cells += [f"{before[key]:5.1%} -> {after[key]:5.1%}" for key in rate_labels]
        rows.append((_format_contexts(group["contexts"]), list(map(TableCell, cells))))
    headings = [*COUNT_LABELS.values(), *rate_labels.values()]
    yield from TextTable("On the tuning data, before -> after", headings, rows).format_lines()
    yield ""
    if summary["held_out"]:
        yield f"{ModelComparison(**summary['held_out'])}."
    else:
        yield "There are too few trials to compare with the starting model on held-out speakers."
    for name, reason in summary["pooled"].items():
        yield escape_unprintable(f"Context {_format_contexts([name])} is pooled: {reason}.")
    if summary["kept"]:
        yield escape_unprintable(f"Unchanged contexts: {', '.join(summary['kept'])}.")
    for group in summary["groups"]:
        if goal.budget and (frr := group["after"]["false_rejection"]) > FRR_WARNING_THRESHOLD:
            yield escape_unprintable(
                f"Warning: FRR is {frr:.0%} for {_format_contexts(group['contexts'])}. A larger "
                "--budget or more speakers would reduce it. `verifier eval --report` lists the "
                "highest-scoring incorrect trials, which may be mislabelled."
            )


def _summarise_group(group: ContextGroup) -> dict[str, Any]:
    trials, settings = group.trials, group.settings
    margins, is_correct = compute_margins(settings, trials), trials.is_correct
    is_rejected = trials.has_decision(Decision.REJECT)
    return {
        "contexts": list(group.contexts),
        "answers": len(trials),
        "wrong": int((~is_correct).sum()),
        "speakers": trials.speaker_count,
        "before": _compute_rates(trials, trials.is_accepted, is_rejected),
        "after": _compute_rates(trials, margins >= 0, margins < -settings.confirm_band),
        "settings": settings.to_fields(),
    }


def _compute_rates(trials: TrialTable, is_accepted: Flags, is_rejected: Flags) -> dict[str, float]:
    weights, is_correct = trials["weight"], trials.is_correct
    return {
        "false_rejection": float(np.average(~is_accepted, weights=weights * is_correct)),
        "wrong_accepted": float(np.average(is_accepted, weights=weights * ~is_correct)),
        "right_rejected": float(np.average(is_rejected, weights=weights * is_correct)),
        "confirmed": float(np.average(~is_accepted & ~is_rejected, weights=weights)),
    }


def _format_contexts(contexts: list[str]) -> str:
    label = " + ".join(name or "(default)" for name in contexts[:MAX_LISTED_CONTEXTS])
    omitted_count = len(contexts) - MAX_LISTED_CONTEXTS
    return f"{label} + {format_count(omitted_count, 'other')}" if omitted_count > 0 else label
