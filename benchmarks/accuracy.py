"""Print a model's error rates on a directory of trials, with the baselines', as Markdown.

python benchmarks/accuracy.py TRIALS
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from verifier import Hypothesis, Verdict, track_pitch
from verifier_recipes.trials import get_task_name, read_frozen_trials
from verifier_tools.evaluation import metrics
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.runtime.verifier_cache import get_cached_verifier

DECODERS = {"pocketsphinx": "PocketSphinx", "wav2vec2": "wav2vec2"}


@dataclass
class TaskResults:
    rows: list[ManifestRow]
    verdicts: list[Verdict]

    def __post_init__(self) -> None:
        self.outcomes = np.array([row.outcome for row in self.rows])
        self.is_correct = self.outcomes == Outcome.CORRECT
        self.is_accepted = np.array([verdict.accepted for verdict in self.verdicts])
        self.confidence = np.array([verdict.confidence for verdict in self.verdicts])
        self.eer = metrics.compute_eer(self.confidence, self.is_correct)
        pairs = zip(self.rows, self.verdicts, strict=True)
        self.is_best_correct = np.array([verdict.best == row.text for row, verdict in pairs])
        self.is_in_grammar = self.is_correct | (self.outcomes == Outcome.SUBSTITUTION)

    def compute_frr_and_far(self) -> tuple[float, float]:
        frr = 1 - self.is_accepted[self.is_correct].mean()
        return frr, self.is_accepted[~self.is_correct].mean()

    def compute_min_eer(self, columns: list[list[float]]) -> float:
        """Favour a baseline by taking the best of its score `columns` on this set."""
        return min(metrics.compute_eer(column, self.is_correct) for column in np.transpose(columns))


def check_rows(rows: list[ManifestRow], model: str, text_only: bool = False) -> TaskResults:
    verifier = get_cached_verifier(model, None if text_only else rows[0].grammar)
    hypotheses = (Hypothesis(row.hypothesis.text) if text_only else row.hypothesis for row in rows)
    pairs = zip(rows, hypotheses, strict=True)
    return TaskResults(rows, [verifier.check(row.read_samples(), h) for row, h in pairs])


def compute_decoder_scores(hypothesis: Hypothesis) -> list[float]:
    words = [word.confidence for word in hypothesis.words] or [hypothesis.confidence]
    matches = [n.score for n in hypothesis.nbest if n.text == hypothesis.text]
    alternatives = [n.score for n in hypothesis.nbest if n.text != hypothesis.text]
    margin = matches[0] - max(alternatives) if matches and alternatives else 1e3 * bool(matches)
    return [hypothesis.confidence, min(words), np.mean(words), margin]


def print_table(header: list[str], rows: dict[str, list[float]], formats: str) -> None:
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for name, values in rows.items():
        cells = (
            f"{v:.1%}" if f == "%" else f"{v:.{f}f}" for v, f in zip(values, formats, strict=True)
        )
        print(f"| {name} | " + " | ".join(cell.replace("nan%", "") for cell in cells) + " |")


def compute_frr_by_pitch(tasks: list[TaskResults]) -> list[float]:
    """Return the FRR of each tertile of speakers, in order of increasing median pitch."""
    pitches, rejections = defaultdict(list), defaultdict(list)
    for task in tasks:
        for row, is_correct, verdict in zip(task.rows, task.is_correct, task.verdicts, strict=True):
            if is_correct and (hertz := track_pitch(row.read_samples())).any():
                pitches[row.speaker].append(np.median(hertz[hertz > 0]))
                rejections[row.speaker].append(not verdict.accepted)
    tertiles = np.array_split(sorted(pitches, key=lambda name: np.median(pitches[name])), 3)
    return [np.concatenate([rejections[name] for name in names]).mean() for names in tertiles]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", default="en")
    parser.add_argument("--lite", default="en-lite")
    arguments = parser.parse_args()
    baselines = json.loads((arguments.directory / "peers.json").read_text())
    eers, rates, notes = {}, {}, []
    for decoder, title in DECODERS.items():
        rows_by_task = defaultdict(list)
        for row in read_frozen_trials(arguments.directory, decoder):
            rows_by_task[f"{title}, {get_task_name(row)}"].append(row)
        tasks = {name: check_rows(rows, arguments.model) for name, rows in rows_by_task.items()}
        lite_tasks = {name: check_rows(rows, arguments.lite) for name, rows in rows_by_task.items()}
        for name, task in tasks.items():
            eers[name] = [
                task.compute_min_eer([compute_decoder_scores(row.hypothesis) for row in task.rows]),
                task.compute_min_eer(
                    [list(baselines[decoder][row.id].values()) for row in task.rows]
                ),
                task.eer,
                check_rows(task.rows, arguments.model, text_only=True).eer,
                lite_tasks[name].eer,
            ]
            rates[name] = compute_operating_point(task)
        eers[f"**{title}, mean**"] = np.mean([eers[name] for name in tasks], axis=0)
        rates[f"**{title}, mean**"] = np.mean([rates[name] for name in tasks], axis=0)
        lite_rates = [compute_operating_point(task) for task in lite_tasks.values()]
        rates[f"{title}, mean, `en-lite`"] = np.mean(lite_rates, axis=0)
        for label, model_tasks in ((title, tasks), (f"{title}, `en-lite`", lite_tasks)):
            noise = [
                a for t in model_tasks.values() for a in t.is_accepted[t.outcomes == Outcome.NOISE]
            ]
            notes += [f"{label}: {sum(noise)} of {len(noise)} noise tokens accepted."] * bool(noise)
        task = tasks[f"{title}, directory"]
        threshold = metrics.find_threshold_at_frr(task.confidence, task.is_correct, 0.05)
        rejection_rate = np.mean(task.confidence[~task.is_correct] < threshold)
        tertiles = ", ".join(f"{rate:.1%}" for rate in compute_frr_by_pitch(list(tasks.values())))
        notes.append(f"{title}: {rejection_rate:.1%} of `directory` errors rejected at 5% FRR.")
        notes.append(f"{title}: FRR by pitch tertile, low to high: {tertiles}.")
    header = ["EER", "Decoder", "wav2vec2", "`en`", "Text only", "`en-lite`"]
    print_table(header, eers, "%%%%%")
    header = ["", "FRR", "FAR", "NCE", "ECE", "ASR error", "`best` error", "Regressions"]
    print_table(header, rates, "%%22%%%")
    print("", *notes, sep="\n- ")


def compute_operating_point(task: TaskResults) -> list[float]:
    return [
        *task.compute_frr_and_far(),
        metrics.compute_nce(task.confidence, task.is_correct),
        metrics.compute_ece(task.confidence, task.is_correct),
        1 - task.is_correct[task.is_in_grammar].mean(),
        1 - task.is_best_correct[task.is_in_grammar].mean(),
        1 - task.is_best_correct[task.is_correct].mean(),
    ]


if __name__ == "__main__":
    main()
