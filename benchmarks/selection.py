"""Compare tuning on the calls that `verifier select` picks with tuning on a random sample.

    python benchmarks/selection.py TRIALS [--model NAME] [--draws N] [--count 200] [--budget 0.05]

Incorrect trials are first subsampled to --error-rate, since live traffic has fewer than TRIALS.
Each draw labels calls from a random half of the speakers, tunes to the budget, and counts the
errors on the other half. Draws with insufficient data are excluded from the rates.
"""

import argparse
from pathlib import Path

import numpy as np

from budget import check_trials
from verifier import Model
from verifier.scoring.thresholds import ThresholdSettings
from verifier_tools.evaluation.trials import TrialTable
from verifier_tools.tuning.budget import FarBudget
from verifier_tools.tuning.sampling import sample_calls
from verifier_tools.tuning.settings import (
    InsufficientDataError,
    TuningGoal,
    compute_margins,
    fit_settings,
)


def run_draws(
    trials: TrialTable,
    goal: TuningGoal,
    prior: ThresholdSettings,
    label_count: int,
    is_selected: bool,
    draw_count: int,
) -> np.ndarray:
    """Return the held-out FAR and FRR, with shape [tuned draws, 2]."""
    error_rates, speaker_count = [], trials.speaker_count
    for rng in map(np.random.default_rng, range(draw_count)):
        in_pool = (rng.permutation(speaker_count) < speaker_count // 2)[trials.speaker_indices]
        pool, held_out = trials.select_rows(in_pool), trials.select_rows(~in_pool)
        indices, weights = rng.permutation(len(pool))[:label_count], 1
        if is_selected:
            indices, weights = sample_calls(pool["confidence"], label_count, rng)
        labelled = pool.select_rows(indices)
        labelled.records["weight"] = weights
        try:
            is_accepted = compute_margins(fit_settings(labelled, goal, prior), held_out) >= 0
        except InsufficientDataError:
            continue
        is_correct = held_out.is_correct
        error_rates.append((is_accepted[~is_correct].mean(), 1 - is_accepted[is_correct].mean()))
    return np.array(error_rates).reshape(-1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--budget", type=float, default=0.05)
    parser.add_argument("--error-rate", type=float, default=0.2)
    options = parser.parse_args()
    goal, model = TuningGoal(budget=FarBudget(options.budget)), Model.load(options.model)
    prior = ThresholdSettings(model.thresholds.default.table)
    trials = check_trials(options.trials, "pocketsphinx", options.model)
    error_count = options.error_rate / (1 - options.error_rate) * trials.is_correct.sum()
    is_sampled = (
        np.random.default_rng(0).random(len(trials)) < error_count / (~trials.is_correct).sum()
    )
    trials = trials.select_rows(trials.is_correct | is_sampled)
    print(f"{model.identity}: {goal.budget}; {len(trials):,} trials, {options.draws} draws\n")
    print("| Sample | Labels | Draws tuned | Budget met | FAR | FRR |\n" + "|---" * 6 + "|")
    for name, multiple in ("select", 1), ("random", 1), ("random", 2):
        count = options.count * multiple
        rates = run_draws(trials, goal, prior, count, name == "select", options.draws)
        cells = ["", "", ""]
        if len(rates):
            means = np.mean(rates[:, 0] <= options.budget), *rates.mean(axis=0)
            cells = [f"{rate:.1%}" for rate in means]
        print(f"| {name} | {count} | {len(rates)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
