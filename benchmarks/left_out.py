"""Print error rates at default settings on held-out tasks and words, as Markdown.

    python benchmarks/left_out.py CORPUS

Tables, word scores, fusion and thresholds are refitted on part of trials/dev, with the shipped
acoustic model, and tested on PocketSphinx's test hypotheses.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import zlib
from collections.abc import Sequence
from pathlib import Path

from accuracy import TaskResults, print_table
from verifier import Model, Verdict, Verifier
from verifier_recipes.trials import get_task_name, read_frozen_trials
from verifier_tools.evaluation import metrics
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.training import pipeline

FOLD_COUNT = 3


def compute_word_folds(*texts: str | None) -> set[int]:
    words = (word for text in texts for word in (text or "").split())
    return {zlib.crc32(word.encode()) % FOLD_COUNT for word in words}


def train_and_check(
    training_rows: Sequence[ManifestRow], rows: Sequence[ManifestRow]
) -> dict[str, Verdict]:
    model = pipeline.retrain_model(Model.load(), training_rows)
    verifiers = {grammar: Verifier(model, grammar) for grammar in {row.grammar for row in rows}}
    return {
        row.id: verifiers[row.grammar].check(row.read_samples(), row.hypothesis) for row in rows
    }


def check_held_out_words(
    dev: Sequence[ManifestRow], test: Sequence[ManifestRow]
) -> dict[str, Verdict]:
    """Check each hypothesis with a model whose training trials contain no word of its fold."""
    verdicts = {}
    for fold in range(FOLD_COUNT):
        training_rows = [
            row for row in dev if fold not in compute_word_folds(row.text, row.hypothesis.text)
        ]
        verdicts |= train_and_check(
            training_rows,
            [row for row in test if compute_word_folds(row.hypothesis.text) == {fold}],
        )
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    trials = parser.parse_args().corpus / "trials"
    dev = list(read_frozen_trials(trials / "dev"))
    test = list(read_frozen_trials(trials / "test", "pocketsphinx"))
    baseline_verdicts, word_verdicts, results = (
        train_and_check(dev, test),
        check_held_out_words(dev, test),
        {},
    )
    for name in sorted(set(map(get_task_name, test))):
        rows = [row for row in test if get_task_name(row) == name]
        task_verdicts = train_and_check([row for row in dev if get_task_name(row) != name], rows)
        for held_out, verdicts in {
            "nothing": baseline_verdicts,
            "words": word_verdicts,
            "task": task_verdicts,
        }.items():
            # A digit string has words from every fold.
            if all(row.id in verdicts for row in rows):
                task = TaskResults(rows, [verdicts[row.id] for row in rows])
                ece = metrics.compute_ece(task.confidence, task.is_correct)
                results[f"{name}, {held_out}"] = [task.eer, *task.compute_frr_and_far(), ece]
    print_table(["Task, held out", "EER", "FRR", "FAR", "ECE"], results, "%%%2")


if __name__ == "__main__":
    main()
