"""The `--backend` option. It sets an environment variable, so that worker processes inherit it."""

import os

import click

from verifier.acoustic.backends import BACKEND_VARIABLE, BACKENDS, select_backend


def _export_backend(ctx: click.Context, param: click.Parameter, backend: str | None) -> None:
    # A missing back end must stop the command, and not be mistaken for a corrupt model.
    select_backend(backend)
    if backend:
        os.environ[BACKEND_VARIABLE] = backend


backend_option = click.option(
    "--backend",
    type=click.Choice(list(BACKENDS)),
    callback=_export_backend,
    expose_value=False,
    help="Runs the acoustic model.  [default: onnxruntime if installed]",
)
