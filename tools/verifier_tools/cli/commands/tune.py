import json
from pathlib import Path

import click

from verifier_tools.cli.options import evaluation, inputs, outputs
from verifier_tools.cli.options.backend import backend_option
from verifier_tools.cli.options.tuning import costs_option, parse_rate
from verifier_tools.tuning.costs import ErrorCosts

MIN_BUDGET = 1e-5


@click.command("tune")
@evaluation.manifests_argument
@click.option("-o", "--output", "--out", type=inputs.FILE_PATH, required=True, help="Tuned model.")
@click.option("--budget", callback=parse_rate, metavar="RATE", help="Maximum FAR, such as 1%.")
@click.option(
    "--confidence",
    callback=parse_rate,
    metavar="RATE",
    help="Confidence level of --budget.  [default: 95%]",
)
@costs_option
@click.option(
    "--reject-at-most",
    "max_reject_rate",
    callback=parse_rate,
    metavar="RATE",
    help="Set a confirm band that limits rejections of correct hypotheses to this rate.",
)
@click.option("--pooled", is_flag=True, help="Use the same settings for all contexts.")
@click.option(
    "--name",
    callback=outputs.validate_model_name,
    help="Name of the tuned model.  [default: unchanged]",
)
@inputs.grammar_option
@inputs.model_option
@backend_option
@inputs.pronunciations_option
@evaluation.skip_unlabelled_option
@outputs.model_force_option
@inputs.json_option
@inputs.jobs_option
def command(
    manifests: tuple[Path, ...],
    output: Path,
    budget: float | None,
    confidence: float | None,
    costs: ErrorCosts,
    max_reject_rate: float | None,
    pooled: bool,
    name: str | None,
    grammar: Path | None,
    model: str | None,
    pronunciations: Path | None,
    skip_unlabelled: bool,
    force: bool,
    as_json: bool,
    jobs: int | None,
) -> None:
    """Recalibrate a model and set its thresholds from labelled manifests.

    The thresholds meet a false acceptance rate (FAR) --budget on unseen speakers, or else minimise
    --cost. Each context is tuned separately. With too few trials, the command reports how many
    more it requires, writes nothing and exits 2. It does the same if the result is clearly worse
    than the starting model on held-out speakers.
    """
    from verifier.selftest import add_pronunciations
    from verifier_tools.dataset.labelled import read_labelled_rows
    from verifier_tools.evaluation.trials import TrialChecker, run_trials
    from verifier_tools.formats.input_files import list_input_files
    from verifier_tools.runtime.outputs import FileKind, validate_outputs
    from verifier_tools.runtime.terminal import escape_unprintable
    from verifier_tools.runtime.verifier_cache import get_cached_verifier
    from verifier_tools.tuning import summary
    from verifier_tools.tuning.budget import FarBudget
    from verifier_tools.tuning.contexts import tune_contexts
    from verifier_tools.tuning.settings import TuningGoal
    from verifier_tools.tuning.validation import validate_tuning

    if confidence and not budget:
        raise click.UsageError("--confidence requires --budget")
    if confidence and confidence < 0.5:
        raise click.UsageError(f"--confidence must be at least 50%, not {100 * confidence:g}%")
    if budget and budget < MIN_BUDGET:
        raise click.UsageError(f"--budget must be at least {MIN_BUDGET:.3%}, not {100 * budget:g}%")
    input_files = list_input_files(manifests, model, grammar, pronunciations)
    validate_outputs([(output, FileKind.MODEL)], input_files, force)
    base = get_cached_verifier(model, grammar, pronunciations).model
    far_budget = FarBudget(budget, confidence or FarBudget.confidence) if budget else None
    goal = TuningGoal(costs, far_budget, max_reject_rate)
    rows = read_labelled_rows(
        manifests, grammar, model, pronunciations, skip_unlabelled=skip_unlabelled
    )
    trials = run_trials(rows, TrialChecker(model, pronunciations, for_tuning=True), jobs)
    result = tune_contexts(trials, goal, base.thresholds, pooled)
    if comparison := validate_tuning(result, goal, base.thresholds.default):
        comparison.require_no_regression(force)
    tuned = summary.build_tuned_model(base, result, goal, name)
    if pronunciations:  # The thresholds were fitted with them.
        tuned = add_pronunciations(tuned, pronunciations)
    tuned.save(output)
    fields = summary.summarise_tuning(result, goal, base, tuned, comparison)
    if as_json:
        click.echo(json.dumps(fields))
    else:
        click.echo("\n".join(summary.format_tuning_summary(fields, goal)))
        click.echo(escape_unprintable(f"Wrote {output}: {tuned.identity}, unsigned"))
