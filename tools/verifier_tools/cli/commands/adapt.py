import json
from pathlib import Path

import click

from verifier import Model, VerifierError
from verifier.model import MAX_NAME_CHARACTERS
from verifier_tools.cli.options import evaluation, inputs, outputs
from verifier_tools.cli.options.tuning import costs_option
from verifier_tools.formats.input_files import list_input_files
from verifier_tools.runtime.outputs import FileKind, validate_outputs
from verifier_tools.runtime.terminal import escape_unprintable
from verifier_tools.tuning.costs import ErrorCosts

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("adapt")
@evaluation.manifests_argument
@click.option("-o", "--output", type=inputs.FILE_PATH, required=True, help="The adapted model.")
@outputs.model_name_option
@inputs.model_option
@inputs.grammar_option
@click.option("--language", type=FILE, help="Start a new language from this JSON file.")
@click.option("--lexicon", type=FILE, help="A CMUdict-style lexicon for --language.")
@click.option(
    "--updates",
    "update_count",
    type=click.IntRange(1),
    help="Network updates.  [default: 200, or 300 with --language]",
)
@costs_option
@outputs.model_force_option
@inputs.json_option
@inputs.jobs_option
def command(
    manifests: tuple[Path, ...],
    output: Path,
    name: str | None,
    model: str | None,
    grammar: Path | None,
    language: Path | None,
    lexicon: Path | None,
    update_count: int | None,
    costs: ErrorCosts,
    force: bool,
    as_json: bool,
    jobs: int | None,
) -> None:
    """Adapt a model's network, pronunciations, fusions and thresholds to a site's calls.

    A row needs a transcript or a hypothesis, and no times. If the result is worse than the starting
    model on held-out speakers, the command writes nothing and exits 2.

    With --language, the manifests are transcribed speech of a language that has no model yet.
    """
    if lexicon and not language:
        raise click.UsageError("--lexicon requires --language")
    input_paths = list_input_files(manifests, model, grammar, language, lexicon)
    validate_outputs([(output, FileKind.MODEL)], input_paths, force)
    start = Model.load(model)
    if not (start.can_verify and start.has_network):
        raise VerifierError(
            f"model {start.identity} has no neural acoustic model to adapt: pass --model en, "
            "or use `verifier tune` or `verifier train`"
        )
    from verifier_tools.adaptation.language import adapt_to_language
    from verifier_tools.adaptation.pipeline import AdaptationConfig, adapt_model
    from verifier_tools.adaptation.rows import read_rows
    from verifier_tools.adaptation.scoring import save_temporarily
    from verifier_tools.training.base_model import load_text_model
    from verifier_tools.training.phone_mapping import map_model

    config = AdaptationConfig(name or output.stem[:MAX_NAME_CHARACTERS], update_count, costs, jobs)
    if language:
        mapped = map_model(start, load_text_model(config.name, language, lexicon))
        with save_temporarily(mapped) as path:
            rows = list(read_rows(manifests, grammar, path))
        adapted, report = adapt_to_language(mapped, rows, config)
    else:
        adapted, report = adapt_model(start, list(read_rows(manifests, grammar, model)), config)
    if not as_json:
        click.echo("\n".join(report.format_lines()))
    report.comparison.require_no_regression(force)
    adapted.save(output)
    if as_json:
        click.echo(
            json.dumps({"model": adapted.identity, "from": start.identity} | report.to_dict())
        )
    else:
        click.echo("\n" + escape_unprintable(f"Wrote {output}: {adapted.identity}, unsigned"))
