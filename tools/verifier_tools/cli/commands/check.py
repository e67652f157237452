import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import click

from verifier import Verdict, VerifierError
from verifier_tools.cli.exit_codes import EXIT_ERROR, EXIT_NOT_ACCEPTED
from verifier_tools.cli.options.inputs import jobs_option, json_option
from verifier_tools.cli.options.utterance import UtteranceArguments, utterance_options
from verifier_tools.formats import verdict_text
from verifier_tools.formats.audio import Pcm
from verifier_tools.formats.manifest import InvalidRow, ManifestRow, read_manifest
from verifier_tools.runtime.parallel import map_rows
from verifier_tools.runtime.terminal import escape_unprintable
from verifier_tools.runtime.verifier_cache import get_cached_verifier

Checker = Callable[[ManifestRow, Pcm], Verdict]


@click.command("check")
@utterance_options
@click.option("--gateway", metavar="ADDRESS", help="Use a running daemon, not a local model.")
@json_option
@jobs_option
def command(
    arguments: UtteranceArguments, gateway: str | None, as_json: bool, jobs: int | None
) -> None:
    """Verify a decoder's hypothesis against the audio.

    With AUDIO and --text or --hypothesis, the exit code is 0 on accept, 1 on any other verdict and
    2 on an error. With --manifest, it is 0 if every row has a verdict, and 2 otherwise. A row's
    grammar, context, language, channel and prompt take precedence over the options.
    """
    if gateway and (arguments.model or arguments.pronunciations or arguments.prompt):
        raise click.UsageError(
            "--gateway cannot be combined with --model or --pronunciations, or with --prompt"
        )
    with ExitStack() as stack:
        checker: Checker = partial(_check_locally, arguments)
        if gateway:
            from verifier_tools.cli.gateway_checker import GatewayChecker

            checker, jobs = stack.enter_context(GatewayChecker(gateway, arguments.grammar)), 1
        elif arguments.manifest:  # Report a load error once, not for every row.
            get_cached_verifier(arguments.model, arguments.grammar, arguments.pronunciations)
        if arguments.manifest:
            raise click.exceptions.Exit(_check_manifest(checker, arguments, as_json, jobs))
        row, samples = arguments.load_utterance()
        verdict = checker(row, samples)
    if as_json:
        click.echo(verdict_text.format_verdict_json(row.id, verdict))
    else:
        click.echo(verdict_text.format_verdict(verdict, row.hypothesis))
    raise click.exceptions.Exit(0 if verdict.accepted else EXIT_NOT_ACCEPTED)


def _check_locally(arguments: UtteranceArguments, row: ManifestRow, samples: Pcm) -> Verdict:
    verifier = get_cached_verifier(arguments.model, row.grammar, arguments.pronunciations)
    context = row.resolve_context(verifier.model.contexts)
    return verifier.check(
        samples,
        row.hypothesis,
        context,
        prompt=row.read_prompt(),
        caller_level=row.caller_level,
        language=row.language,
    )


def _check_manifest(
    checker: Checker, arguments: UtteranceArguments, as_json: bool, jobs: int | None
) -> int:
    """Print one line per row, and return the exit code."""
    assert arguments.manifest
    row_count = error_count = 0
    # On a terminal, a progress bar would be interleaved with the output lines.
    description = None if sys.stdout.isatty() else "checking"
    check = partial(_check_row, checker, arguments, as_json)
    for has_verdict, line in map_rows(check, read_manifest(arguments.manifest), description, jobs):
        click.echo(line)
        row_count += 1
        error_count += not has_verdict
    if not row_count:
        click.echo(f"{arguments.manifest} has no rows", err=True)
    if error_count:
        click.echo(f"Error: {error_count:,} of {row_count:,} rows could not be checked", err=True)
    return EXIT_ERROR if error_count else 0


def _check_row(
    checker: Checker, arguments: UtteranceArguments, as_json: bool, row: ManifestRow | InvalidRow
) -> tuple[bool, str]:
    """Return whether `row` produced a verdict, and its output line."""
    try:
        if isinstance(row, InvalidRow):
            raise VerifierError(row.error)
        verdict = checker(*arguments.load_utterance(row))
    except VerifierError as error:
        if as_json:
            return False, json.dumps({"id": row.id, "error": str(error)})
        return False, escape_unprintable(f"{row.id}  error    {error}")
    if as_json:
        return True, verdict_text.format_verdict_json(row.id, verdict)
    line = verdict_text.format_verdict_line(verdict, row.hypothesis)
    return True, escape_unprintable(f"{row.id}  {line}")
