import json
import sys
from pathlib import Path

import click

from verifier import Grammar, Model
from verifier_tools.cli.exit_codes import EXIT_NOT_ACCEPTED
from verifier_tools.cli.options import inputs
from verifier_tools.evaluation.grammar_report import describe_grammar, describe_parse

MAX_PRINTED_WORDS = 50
grammar_argument = click.argument("file", type=inputs.FILE_PATH)


@click.group("grammar")
def command() -> None:
    """Inspect a grammar: a file, or a built-in such as builtin:date."""


@command.command("show")
@grammar_argument
@inputs.model_option
@inputs.pronunciations_option
@inputs.json_option
def show_grammar(file: Path, model: str | None, pronunciations: Path | None, as_json: bool) -> None:
    """List the size, the guessed pronunciations and the most confusable pairs of entries."""
    report = describe_grammar(Grammar.load(file), Model.load(model), pronunciations)
    if as_json:
        return click.echo(json.dumps(report))
    size = (
        f"a graph of {report['arcs']:,} arcs"
        if report["arcs"]
        else f"{report['entries']:,} entries"
    )
    click.echo(f"size: {size}, {report['words']:,} distinct words")
    guessed = list(report["guessed"].items())
    click.echo(f"guessed pronunciations: {len(guessed):,}")
    for word, variants in guessed[:MAX_PRINTED_WORDS]:
        click.echo(f"  {word}  {' | '.join(variants)}")
    if guessed[MAX_PRINTED_WORDS:]:
        click.echo("  ... (--json lists all)")
    click.echo("most confusable pairs, by phone edit cost (0 for homophones):")
    for pair in report["confusable"]:
        click.echo(f"  {pair['cost']:3}  {pair['first']}  /  {pair['second']}")


@command.command("test")
@grammar_argument
@click.argument("text")
@inputs.model_option
@inputs.pronunciations_option
@inputs.json_option
def parse_text(
    file: Path, text: str, model: str | None, pronunciations: Path | None, as_json: bool
) -> None:
    """Print the parse and interpretation of TEXT. Exit with 1 if it is out of grammar."""
    report = describe_parse(Grammar.load(file), Model.load(model), pronunciations, text)
    if as_json:
        click.echo(json.dumps(report))
    elif report["in_grammar"]:
        click.echo(f"parse: {report['parse']}")
        click.echo(f"interpretation: {json.dumps(report['interpretation'], ensure_ascii=False)}")
    else:
        click.echo("out of grammar")
    if not report["in_grammar"]:
        sys.exit(EXIT_NOT_ACCEPTED)
