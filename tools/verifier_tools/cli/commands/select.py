from pathlib import Path

import click

from verifier_tools.cli.options import evaluation, inputs, outputs


@click.command("select")
@evaluation.manifests_argument
@click.option("-o", "--output", type=inputs.FILE_PATH, required=True, help="CSV sheet to write.")
@click.option(
    "--count", type=click.IntRange(1), default=200, show_default=True, help="Calls to select."
)
@inputs.grammar_option
@inputs.model_option
@inputs.pronunciations_option
@outputs.force_option
@inputs.jobs_option
def command(
    manifests: tuple[Path, ...],
    output: Path,
    count: int,
    grammar: Path | None,
    model: str | None,
    pronunciations: Path | None,
    force: bool,
    jobs: int | None,
) -> None:
    """Select the unlabelled calls that are most worth transcribing.

    Fill in the sheet's `text` column from the top, and pass it to `import --transcripts`. Its
    sampling weights let `eval` and `tune` correct for the selection.
    """
    import numpy as np

    from verifier.errors import VerifierError
    from verifier_tools.dataset.labelled import read_valid_rows
    from verifier_tools.evaluation.trials import CheckedTrial, TrialChecker, run_trials
    from verifier_tools.formats.input_files import list_input_files
    from verifier_tools.formats.sheet import SheetEntry, write_sheet
    from verifier_tools.runtime.outputs import FileKind, validate_outputs
    from verifier_tools.runtime.terminal import escape_unprintable
    from verifier_tools.tuning.sampling import sample_calls

    input_files = list_input_files(manifests, model, grammar, pronunciations)
    validate_outputs([(output, FileKind.SHEET)], input_files, force)
    entries: dict[str, SheetEntry] = {}

    def add_entry(trial: CheckedTrial) -> None:
        row = trial.row
        if row.id in entries:
            raise VerifierError(f"duplicate row id {row.id!r}: the sheet requires unique ids")
        if trial.words:  # as in the trial table
            entries[row.id] = SheetEntry(row.id, row.audio, row.offset, trial.duration)

    rows = (row for row in read_valid_rows(manifests, grammar) if not row.is_labelled)
    checker = TrialChecker(model, pronunciations, for_tuning=True)
    trials = run_trials(rows, checker, jobs, [add_entry], row_kind="unlabelled")
    indices, weights = sample_calls(trials["confidence"], count, np.random.default_rng(0))
    candidates = list(entries.values())
    write_sheet(output, zip(map(candidates.__getitem__, indices), weights.tolist(), strict=True))
    click.echo(escape_unprintable(f"Wrote {output}: {len(indices):,} of {len(trials):,} calls"))
