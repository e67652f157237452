"""Options shared by the commands that read input files."""

from pathlib import Path

import click

from verifier.errors import VerifierError
from verifier_tools.formats.audio import parse_channel
from verifier_tools.formats.headerless import SUBTYPE_BY_ENCODING, parse_audio_format

FILE_PATH = click.Path(path_type=Path, dir_okay=False)
EXISTING_PATH = click.Path(path_type=Path, exists=True)


def _convert_channel(ctx: click.Context, param: click.Parameter, name: str | None) -> int | None:
    try:
        return None if name is None else parse_channel(name)
    except VerifierError as error:
        raise click.BadParameter(str(error)) from None


def _validate_format(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    try:
        return text if text and parse_audio_format(text) else None
    except VerifierError as error:
        raise click.BadParameter(str(error)) from None


audio_format_option = click.option(
    "--audio-format",
    callback=_validate_format,
    metavar="ENCODING[:RATE]",
    help=f"Format of headerless audio: {', '.join(SUBTYPE_BY_ENCODING)}.  [default: by file name]",
)
channel_option = click.option(
    "--channel",
    callback=_convert_channel,
    metavar="N",
    help="The caller's channel in a stereo recording: 1 or left, 2 or right.",
)
language_option = click.option(
    "--language", metavar="TAG", help="The language, such as es-MX. A loaded model must have it."
)
context_option = click.option("--context", metavar="NAME", help="The name of the IVR prompt.")
decoder_option = click.option(
    "--decoder", metavar="NAME", help="The decoder's name, for formats that do not record it."
)
grammar_option = click.option(
    "--grammar",
    type=FILE_PATH,
    help="SRGS, JSGF, a word list or builtin:NAME. A row's grammar takes precedence.",
)
jobs_option = click.option(
    "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Processes.  [default: all cores]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
model_option = click.option("--model", metavar="FILE", help="Model file or name.  [default: en]")
pronunciations_option = click.option(
    "--pronunciations", type=FILE_PATH, help="Additional pronunciations, in CMUdict format."
)
