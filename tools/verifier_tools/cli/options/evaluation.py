"""Options shared by `eval` and `tune`."""

import click

from verifier_tools.cli.options.inputs import FILE_PATH

manifests_argument = click.argument("manifests", nargs=-1, required=True, type=FILE_PATH)
skip_unlabelled_option = click.option(
    "--skip-unlabelled", is_flag=True, help="Skip rows that have neither 'outcome' nor 'text'."
)
