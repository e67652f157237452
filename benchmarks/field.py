"""Print a model's error rates on real calls, interference and minimal pairs, as Markdown.

python benchmarks/field.py FIELD_TRIALS
"""

import argparse
import json
from itertools import groupby
from pathlib import Path

from accuracy import check_rows, print_table
from verifier_recipes.trials import read_frozen_trials
from verifier_tools.evaluation.metrics import compute_ece


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", default="en")
    arguments = parser.parse_args()
    baselines, table = json.loads((arguments.directory / "peers.json").read_text()), {}
    for name, rows in groupby(read_frozen_trials(arguments.directory), lambda row: row.context):
        task, scores = check_rows(list(rows), arguments.model), baselines[name.split(".")[1]]
        table[name] = [
            task.compute_min_eer([list(scores[row.id].values()) for row in task.rows]),
            task.eer,
            *task.compute_frr_and_far(),
            compute_ece(task.confidence, task.is_correct),
        ]
    print_table(["Set", "Best baseline", "EER", "FRR", "FAR", "ECE"], table, "%%%%2")


if __name__ == "__main__":
    main()
