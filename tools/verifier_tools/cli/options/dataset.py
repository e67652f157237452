"""Options shared by `import` and `decode`. Each parameter is a field of `ImportConfig`."""

from collections.abc import Callable
from pathlib import Path

import click

from verifier_tools.cli.options import inputs, outputs
from verifier_tools.cli.options.inputs import EXISTING_PATH, FILE_PATH


def _parse_named_grammars(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, Path]:
    grammars: dict[str, Path] = {}
    for value in values:
        name, _, path = value.partition("=")
        if not (name and path) or name in grammars:
            raise click.BadParameter(f"{value!r} is not NAME=FILE with a unique NAME")
        grammars[name] = Path(path)
    return grammars


_PARAMETERS = (
    click.argument("sources", metavar="RECORDINGS...", nargs=-1, required=True, type=EXISTING_PATH),
    click.option("-o", "--output", type=FILE_PATH, help="Manifest to write.  [default: stdout]"),
    outputs.force_option,
    click.option("--transcripts", type=FILE_PATH, help="Transcripts: CSV, TSV or Kaldi text."),
    click.option(
        "--blank",
        type=click.Choice(["noise", "unlabelled"]),
        default="unlabelled",
        show_default=True,
        help="The label of a blank transcript.",
    ),
    inputs.grammar_option,
    click.option(
        "--named-grammar",
        "named_grammars",
        multiple=True,
        callback=_parse_named_grammars,
        metavar="NAME=FILE",
        help="The grammar for recorded rows that have only this grammar_name. Repeatable.",
    ),
    inputs.channel_option,
    inputs.audio_format_option,
    inputs.context_option,
    inputs.model_option,
    inputs.pronunciations_option,
    inputs.jobs_option,
)


def add_dataset_options(function: Callable[..., None]) -> Callable[..., None]:
    for add_parameter in reversed(_PARAMETERS):
        add_parameter(function)
    return function
