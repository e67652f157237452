import json
from pathlib import Path

import click

from verifier import Verifier
from verifier.storage.atomic import write_atomically
from verifier_tools.cli.options.inputs import FILE_PATH, json_option
from verifier_tools.cli.options.outputs import force_option
from verifier_tools.cli.options.utterance import UtteranceArguments, utterance_options
from verifier_tools.formats.manifest import find_row

IMAGE_FORMATS = ("png", "svg", "pdf")


@click.command("explain")
@utterance_options
@click.option("--id", "row_id", metavar="ID", help="The row of --manifest to explain.")
@click.option("--picture", "-o", type=FILE_PATH, help="Also write a PNG, SVG or PDF plot.")
@force_option
@json_option
def command(
    arguments: UtteranceArguments,
    row_id: str | None,
    picture: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Show the probable cause of a rejection, and each cue's contribution to the score.

    Pass AUDIO with --text or --hypothesis, or --manifest with --id. The exit status is 0 for any
    verdict; use `verifier check` to branch on the decision.
    """
    from verifier_tools.evaluation.explanation import explain_verdict
    from verifier_tools.runtime.outputs import FileKind, validate_outputs

    manifest = arguments.manifest
    if (manifest is None) != (row_id is None):
        raise click.UsageError("--manifest and --id must be used together")
    image_format = picture.suffix.lower().removeprefix(".") if picture else ""
    if picture and image_format not in IMAGE_FORMATS:
        raise click.UsageError(f"--picture {picture} must end in one of {', '.join(IMAGE_FORMATS)}")
    validate_outputs([(picture, FileKind.PICTURE)], arguments.list_input_files(), force)
    manifest_row = find_row(manifest, row_id) if manifest and row_id is not None else None
    row, samples = arguments.load_utterance(manifest_row)
    verifier = Verifier(arguments.model, row.grammar, arguments.pronunciations)
    row.validate_language(verifier.model.language.name)
    context = row.resolve_context(verifier.model.contexts)
    explanation = explain_verdict(
        verifier, samples, row.hypothesis, context, row.read_prompt(), row.caller_level
    )
    if picture:
        from verifier_tools.evaluation.picture import render_picture

        write_atomically(
            picture, render_picture(explanation, samples, image_format), is_private=True
        )
    if as_json:
        click.echo(json.dumps({"id": row.id} | explanation.to_dict()))
    else:
        click.echo("\n".join(explanation.format_lines()))
