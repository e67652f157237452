from functools import partial
from typing import Any

import click

from verifier_tools.cli.exit_codes import EXIT_ERROR
from verifier_tools.cli.options.dataset import add_dataset_options
from verifier_tools.dataset.pipeline import ImportConfig, build_manifest
from verifier_tools.dataset.recordings import is_manifest
from verifier_tools.runtime.verifier_cache import get_cached_verifier


@click.command("decode")
@add_dataset_options
def command(**options: Any) -> None:
    """Decode recordings with PocketSphinx, and write a manifest with phones and N-best.

    RECORDINGS are audio files or directories, Kaldi data directories or manifests. A recording
    over 60 s is segmented at pauses. An unreadable one is reported and skipped, with exit code 2.
    """
    from verifier_tools.dataset.decoding import decode_recording, get_cached_decoder

    config = ImportConfig(**options)
    if config.grammar:  # Report a grammar error once, not for every row.
        get_cached_decoder(get_cached_verifier(config.model, config.grammar, config.pronunciations))
    elif not (config.transcripts or all(map(is_manifest, config.sources))):
        raise click.UsageError("decoding requires --grammar")
    if not build_manifest(config, partial(decode_recording, config.model, config.pronunciations)):
        raise click.exceptions.Exit(EXIT_ERROR)
