from typing import Any

import click

from verifier_tools.cli.exit_codes import EXIT_ERROR
from verifier_tools.cli.options.dataset import add_dataset_options
from verifier_tools.cli.options.inputs import EXISTING_PATH, decoder_option
from verifier_tools.dataset.pipeline import ImportConfig, build_manifest


@click.command("import")
@add_dataset_options
@click.option(
    "--hypotheses",
    type=EXISTING_PATH,
    help="Decoder output: a directory with one file per recording, or one CTM or Kaldi text "
    "file.  [default: files beside the recordings]",
)
@decoder_option
def command(**options: Any) -> None:
    """Build a manifest from recordings, decoder output and transcripts.

    RECORDINGS are audio files or directories, Kaldi data directories or manifests. An unreadable
    recording is reported and skipped, with exit code 2.
    """
    if not build_manifest(ImportConfig(**options)):
        raise click.exceptions.Exit(EXIT_ERROR)
