"""Options shared by the commands that write files."""

import click

from verifier.model import MAX_NAME_CHARACTERS


def validate_model_name(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    if name is not None and not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
        raise click.UsageError(f"--name must have 1 to {MAX_NAME_CHARACTERS} printable characters")
    return name


model_name_option = click.option(
    "--name", callback=validate_model_name, help="The model name.  [default: the output's stem]"
)
force_option = click.option(
    "--force", is_flag=True, help="Replace an output of another kind, or one with labels."
)
model_force_option = click.option(
    "--force", is_flag=True, help="Write a worse model, or replace a file that is not a model."
)
