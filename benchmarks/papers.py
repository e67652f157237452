"""Print the papers' comparisons as Markdown: fitted on trials/dev, and measured on trials/test.

python benchmarks/papers.py CORPUS > docs/papers.md
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from verifier import Model
from verifier.cues import list_cues
from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.prosody import densities as prosody
from verifier.prosody.tables import PROSODIC_FEATURES
from verifier.scoring.fusion import Fusion
from verifier.scoring.rescoring import JONES_TERMS, TERMS
from verifier_recipes.trials import get_task_name, read_frozen_trials
from verifier_tools.evaluation import metrics
from verifier_tools.formats.manifest import Outcome
from verifier_tools.training import counts, pipeline
from verifier_tools.training.classifiers import fit_fusion
from verifier_tools.training.observations import measure_with_model
from verifier_tools.training.rescoring import fit_rescoring
from verifier_tools.training.selection import select_cues_forward, select_cues_stepwise

MODEL = Model.load()
TASKS = ("menu", "digits", "directory", "numbers")
ERRORS = (Outcome.SUBSTITUTION, Outcome.OOV, Outcome.NOISE)


class TrialSplit:
    """PocketSphinx's hypotheses, except those rejected before scoring."""

    def __init__(self, directory: Path) -> None:
        results = measure_with_model(MODEL, read_frozen_trials(directory, "pocketsphinx"))
        self.rows, self.observations, self.density_rows = zip(*results, strict=True)
        self.trials = pipeline.build_training_set(self.observations)
        self.is_correct = self.trials.is_correct
        self.outcomes = np.array([row.outcome for row in self.rows])
        self.tasks = np.array([get_task_name(row) for row in self.rows])
        self.lengths = np.array([observation.length_class for observation in self.observations])

    def compute_ratios(self, table: np.ndarray) -> np.ndarray:
        """Return likelihood ratios with shape [trials, features, anti-models]."""
        return np.array(
            [prosody.compute_likelihood_ratios(table, rows) for rows in self.density_rows]
        )

    def compute_mean_eer(self, scores: np.ndarray) -> float:
        masks = [self.tasks == task for task in TASKS]
        return float(np.mean([metrics.compute_eer(scores[m], self.is_correct[m]) for m in masks]))


@dataclass
class PaperComparisons:
    dev: TrialSplit
    test: TrialSplit

    def fit_and_score(
        self, names: Sequence[str], kind: str, training_mask: np.ndarray | None = None
    ) -> np.ndarray:
        trials = self.dev.trials.select_cues(names)
        fitted = fit_fusion(
            trials if training_mask is None else trials.select_rows(training_mask), kind
        )
        return fitted.compute_scores(self.test.trials.select_cues(names).values)

    @cached_property
    def bin_counts(self) -> np.ndarray:
        pairs = zip(map(Outcome, self.dev.outcomes), self.dev.density_rows, strict=True)
        return counts.count_density_bins(MODEL.language, pairs)

    def compare_densities(self) -> None:
        separate = counts.estimate_density_ratios(MODEL.language, self.bin_counts)
        pooled = np.vstack([self.bin_counts[:1], *[self.bin_counts[1:].sum(axis=0)] * 3])
        shared = counts.estimate_density_ratios(MODEL.language, pooled)
        all_features = list(range(len(PROSODIC_FEATURES)))
        cases = [
            ("All features, one threshold", separate, all_features, "none"),
            ("All features, a threshold per length", separate, all_features, "length"),
            ("All features, per length and winning anti-model", separate, all_features, "both"),
            ("All features, per length, one anti-model", shared, all_features, "length"),
            *(
                (f"{name.capitalize()} alone", separate, [i], "length")
                for i, name in enumerate(PROSODIC_FEATURES)
            ),
        ]
        rows = []
        for name, table, features, classes in cases:
            results = []
            for split in (self.dev, self.test):
                summed_ratios = split.compute_ratios(table)[:, features].sum(axis=1)
                cells = 3 * split.lengths * (classes != "none")
                cells += summed_ratios.argmin(axis=1) * (classes == "both")
                results.append((summed_ratios.min(axis=1), cells))
            (dev_scores, dev_cells), (scores, cells) = results
            thresholds = [
                find_eer_threshold(dev_scores, self.dev.is_correct, dev_cells, cell)
                for cell in range(9)
            ]
            margins = scores - np.take(thresholds, cells)
            threshold = metrics.find_threshold_at_frr(margins, self.test.is_correct, 0.1)
            accepted = [
                np.mean(margins[self.test.outcomes == kind] >= threshold) for kind in ERRORS
            ]
            rows.append([name, metrics.compute_eer(margins, self.test.is_correct), *accepted])
        print_section(
            "Jouvet: densities, anti-models and thresholds",
            "Equation 3's likelihood ratio on the decoder's phones, without fusion. Each class "
            "has its dev EER threshold, plus a common offset. The last columns are false "
            "acceptance rates (FAR) at a false rejection rate (FRR) of 10%.",
            ["", "EER", "Substitutions", "Out of vocabulary", "Noise"],
            rows,
        )

    def compare_prosodic_cues(self) -> None:
        combinations = [["llr"], ["llr", "src"], ["llr", "syl"], ["llr", "src", "syl"]]
        combinations.append(["llr", "src", "syl", "srd", "snr"])
        rows = []
        for names in combinations:
            stressed = [f"{name}_stress" if name.startswith("sr") else name for name in names]
            rates = [
                metrics.compute_confidence_error_rate(
                    self.fit_and_score(cue_names, "lda") >= 0, self.test.is_correct
                )
                for cue_names in (names, stressed)
            ]
            rows.append(["+".join(names).upper(), *rates])
        selected_cues = select_cues_stepwise(self.dev.trials.select_cues(stressed))
        print_section(
            "Bouwman: table 3",
            "Confidence error rate of linear discriminant analysis (LDA); accepting everything "
            f"gives {1 - self.test.is_correct.mean():.1%}. Stress changes only the duration "
            f"statistics. Stepwise LDA selects {', '.join(f'`{name}`' for name in selected_cues)}.",
            *transpose_table(["", "No stress", "Stress"], rows),
        )

    def compare_lexical_cues(self) -> None:
        training_mask, is_tested = self.dev.tasks == "directory", self.test.tasks == "directory"
        lexical, is_correct = list_cues("phone_loop", "lexical"), self.test.is_correct[is_tested]
        selected = select_cues_forward(
            self.dev.trials.select_cues(lexical).select_rows(training_mask)
        )[:8]
        singles = ["free_score_per_frame", "first_cost", "cost_per_symbol", "frames"]
        singles += ["cost_mean_1", "cost_spread_0.1", "cost_spread_1", "cost_spread_50"]
        cases = [(f"`{name}`", [name], "lda") for name in singles]
        cases += [(f"Forward selection, {kind}", selected, kind) for kind in pipeline.CUE_SELECTORS]
        results = [
            (name, self.fit_and_score(names, kind, training_mask)) for name, names, kind in cases
        ]
        rows = []
        for name, scores in (*results, ("The shipped fusion", self.score_shipped_fusion())):
            thresholds = [
                metrics.find_threshold_at_frr(scores[is_tested], is_correct, frr)
                for frr in (0.05, 0.025)
            ]
            rejected = [
                np.mean(scores[is_tested][~is_correct] < threshold) for threshold in thresholds
            ]
            rows.append([name, metrics.compute_eer(scores[is_tested], is_correct), *rejected])
        print_section(
            "Macías: lexical confidence",
            "On `directory`. These cues describe the preselection list, not the hypothesis. "
            f"Forward selection takes {', '.join(f'`{name}`' for name in selected)}. The last "
            "columns are the errors rejected at each FRR.",
            ["", "EER", "At 5%", "At 2.5%"],
            rows,
        )

    def compare_rescoring_terms(self) -> None:
        base = [term for term in TERMS if term not in (*JONES_TERMS, "decoder_score")]
        extras = [term for term in TERMS if term not in base]
        cases = [("Phone evidence", base)] + [(f"+`{term}`", [*base, term]) for term in extras]
        rankings = [item.ranking for item in self.dev.observations if item.ranking]
        test_rankings = [item.ranking for item in self.test.observations]
        is_in_grammar = np.isin(self.test.outcomes, [Outcome.CORRECT, Outcome.SUBSTITUTION])
        rows = [["Decoder", *self.average_by_task(~self.test.is_correct, is_in_grammar)]]
        for name, terms in (*cases, ("All", TERMS)):
            weights = np.array(list(fit_rescoring(rankings, terms).values()))
            is_error = [
                (ranking[0][:-1] @ weights).argmax() != ranking[1] if ranking else not is_correct
                for ranking, is_correct in zip(test_rankings, self.test.is_correct, strict=True)
            ]
            rows.append([name, *self.average_by_task(np.array(is_error), is_in_grammar)])
        print_section(
            "Jones and Woodland: rescoring",
            "In-grammar error rate after ranking the hypothesis and its competitors. `nuclei`, "
            "`merged_nuclei` and `words_without_nucleus` are the paper's three matches.",
            *transpose_table(["", *TASKS], rows),
        )

    def compare_arithmetic(self) -> None:
        names = MODEL.fusions.default.with_competitors.cue_names
        values, rows = self.test.trials.select_cues(names).values, []
        for kind in pipeline.CUE_SELECTORS:
            fitted = fit_fusion(self.dev.trials.select_cues(names), kind)
            integer = Fusion(fitted.to_fields())
            integer_scores = integer.compute_scores(integer.quantise_cues(values))
            score_pair = fitted.compute_scores(values), integer_scores
            eers = (f"{self.test.compute_mean_eer(scores):.2%}" for scores in score_pair)
            rows.append(f"{kind} {' and '.join(eers)}")
        print("\nMean EER of the shipped cues, refitted on dev, in floating point and in integers:")
        print(f"{'; '.join(rows)}.")

    def score_shipped_fusion(self) -> np.ndarray:
        fusion = MODEL.fusions.default.with_competitors
        values = self.test.trials.select_cues(fusion.cue_names).values
        return fusion.compute_scores(fusion.quantise_cues(values)) / SCORE_UNITS_PER_NAT

    def average_by_task(self, values: np.ndarray, mask: np.ndarray) -> list[float]:
        return [values[mask & (self.test.tasks == task)].mean() for task in TASKS]


def find_eer_threshold(
    scores: np.ndarray, is_correct: np.ndarray, cells: np.ndarray, cell: int
) -> float:
    """Return the EER threshold of `cell`, backing off to its length class and then all data."""
    for selected in (cells == cell, cells // 3 == cell // 3, cells >= 0):
        if np.bincount(is_correct[selected], minlength=2).min() >= 20:
            break
    thresholds, rejected, accepted = metrics.compute_det_curve(
        scores[selected], is_correct[selected]
    )
    return float(thresholds[np.abs(rejected - accepted).argmin()])


def transpose_table(header: list[str], rows: list[list]) -> tuple[Sequence, list[tuple]]:
    columns_header, *transposed_rows = zip(header, *rows, strict=True)
    return columns_header, transposed_rows


def print_section(
    title: str, text: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    print(f"\n## {title}\n\n{textwrap.fill(text, 120)}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(c if isinstance(c, str) else f"{c:.1%}" for c in row) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    trials = parser.parse_args().corpus / "trials"
    study = PaperComparisons(TrialSplit(trials / "dev"), TrialSplit(trials / "test"))
    introduction = (
        "`python benchmarks/papers.py CORPUS` writes this page. It fits on dev, and tests on the "
        f"{len(study.test.rows):,} PocketSphinx hypotheses that `{MODEL.identity}` scores: real "
        "voices through a simulated channel. Equal error rate (EER) differences under one point "
        "are noise. [architecture.md](architecture.md) cites the papers; "
        "[grouping.md](grouping.md) covers López."
    )
    print(f"# The papers' comparisons\n\n{textwrap.fill(introduction, 120)}")
    study.compare_densities()
    study.compare_prosodic_cues()
    study.compare_lexical_cues()
    study.compare_rescoring_terms()
    study.compare_arithmetic()


if __name__ == "__main__":
    main()
