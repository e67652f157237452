"""Adapt a model to the training calls, and print its error rates before and after, as Markdown.

python benchmarks/adaptation.py CORPUS
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from accuracy import check_rows, print_table
from verifier_recipes.trials import read_frozen_trials


def run_adapt(calls_directory: Path, model: str, output: Path) -> None:
    command = [sys.executable, "-m", "verifier_tools", "adapt", calls_directory / "calls.jsonl"]
    command += ["--grammar", calls_directory / "calls.gram", "--model", model, "-o", output]
    start_time = time.monotonic()
    subprocess.run(command, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{time.monotonic() - start_time:.0f} s elapsed, {usage.ru_utime + usage.ru_stime:.0f} s "
        f"of CPU time, {usage.ru_maxrss >> 10} MB in the largest process\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="en")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--adapted", type=Path, help="Keeps the model; reused if it exists.")
    arguments = parser.parse_args()
    field_rows = read_frozen_trials(arguments.corpus / "field" / arguments.split)
    call_rows = (row for row in field_rows if str(row.context).startswith("calls."))
    clean_rows = read_frozen_trials(arguments.corpus / "trials" / arguments.split)
    table, clean_results = {}, []
    with tempfile.TemporaryDirectory() as directory:
        adapted = arguments.adapted or Path(directory, "site.uvm")
        if not adapted.exists():
            run_adapt(arguments.corpus / "field" / "train", arguments.model, adapted)
        for name, group in groupby(chain(call_rows, clean_rows), lambda row: str(row.context)):
            rows = list(group)
            tasks = [check_rows(rows, model) for model in (arguments.model, str(adapted))]
            rates = [(task.eer, *task.compute_frr_and_far()) for task in tasks]
            table[name] = np.transpose(rates).ravel().tolist()
            if not name.startswith("calls."):
                clean_results.append(table[name])
    table["Clean trials, mean"] = np.mean(clean_results, axis=0).tolist()
    headings = [f"{rate} {when}" for rate in ("EER", "FRR", "FAR") for when in ("before", "after")]
    print_table(["Set", *headings], table, "%" * len(headings))


if __name__ == "__main__":
    main()
