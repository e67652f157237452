"""Measure how often a tuned FAR budget is met on held-out speakers, and the resulting FRR.

    python benchmarks/budget.py TRIALS [--model NAME] [--draws N] [--budget 0.05]

TRIALS must be speakers that the model was not fitted on. Each draw tunes on a random half of them,
as `verifier tune` does, and counts the errors on the other half. Draws with insufficient data are
excluded. Exits 1 if the budget is met significantly less often than --confidence.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from scipy import stats

from verifier import Model
from verifier.scoring.thresholds import Thresholds
from verifier.verdict import Decision
from verifier_tools.dataset.labelled import read_labelled_rows
from verifier_tools.evaluation.trials import TrialChecker, TrialTable, run_trials
from verifier_tools.tuning.budget import FarBudget
from verifier_tools.tuning.contexts import tune_contexts
from verifier_tools.tuning.settings import InsufficientDataError, TuningGoal, compute_margins

DECODERS = ("pocketsphinx", "wav2vec2")
SIGNIFICANCE = 0.01


def check_trials(directory: Path, decoder: str, model: str | None) -> TrialTable:
    rows = (
        row
        for manifest in sorted(directory.glob(f"*.{decoder}.jsonl"))
        for row in read_labelled_rows(
            [manifest], directory / f"{manifest.name.split('.')[0]}.gram", model
        )
    )
    return run_trials(rows, TrialChecker(model, for_tuning=True), None)


def run_draws(
    trials: TrialTable, budget: FarBudget, base_thresholds: Thresholds, draw_count: int
) -> np.ndarray:
    """Return the held-out FAR and FRR, with shape [tuned draws, 2]."""
    rng, speakers, error_rates = np.random.default_rng(0), trials.speaker_indices, []
    speaker_count = speakers.max() + 1
    for _ in range(draw_count):
        is_tuning = (rng.permutation(speaker_count) < speaker_count // 2)[speakers]
        try:
            tuning = tune_contexts(
                trials.select_rows(is_tuning),
                TuningGoal(budget=budget),
                base_thresholds,
                pooled=True,
            )
        except InsufficientDataError:
            continue
        held_out = trials.select_rows(~is_tuning)
        is_accepted = compute_margins(tuning.overall.settings, held_out) >= 0
        error_rates.append(
            (is_accepted[~held_out.is_correct].mean(), 1 - is_accepted[held_out.is_correct].mean())
        )
    return np.array(error_rates).reshape(-1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--budget", type=float, default=0.05)
    parser.add_argument("--confidence", type=float, default=0.95)
    options = parser.parse_args()
    budget, model = FarBudget(options.budget, options.confidence), Model.load(options.model)
    print(f"{model.identity}: {budget}; {options.draws} draws\n")
    print("| Decoder | Task | Trials | Draws tuned | Budget met | FAR | FRR | Untuned FAR, FRR |")
    print("|---" * 8 + "|")
    has_failed = False
    for decoder in DECODERS:
        all_trials = check_trials(options.trials, decoder, options.model)
        for task in ("all", *all_trials.contexts):
            trials = all_trials if task == "all" else all_trials.select_contexts([task])
            error_rates = run_draws(trials, budget, model.thresholds, options.draws)
            cells = ["", "", ""]
            if len(error_rates):
                pass_count = int(np.sum(error_rates[:, 0] <= budget.max_far))
                cells = [
                    f"{rate:.1%}"
                    for rate in (pass_count / len(error_rates), *error_rates.mean(axis=0))
                ]
                has_failed |= (
                    stats.binom.cdf(pass_count, len(error_rates), budget.confidence) < SIGNIFICANCE
                )
            is_accepted, is_correct = trials.has_decision(Decision.ACCEPT), trials.is_correct
            untuned = (
                f"{is_accepted[~is_correct].mean():.1%}, {1 - is_accepted[is_correct].mean():.1%}"
            )
            row = [decoder, task, f"{len(trials):,}", str(len(error_rates)), *cells, untuned]
            print("| " + " | ".join(row) + " |", flush=True)
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main()
