import json
from contextlib import ExitStack
from pathlib import Path

import click

from verifier_tools.cli.options import evaluation, inputs, outputs
from verifier_tools.cli.options.backend import backend_option


@click.command("eval")
@evaluation.manifests_argument
@inputs.grammar_option
@inputs.model_option
@backend_option
@inputs.pronunciations_option
@evaluation.skip_unlabelled_option
@click.option("--report", type=inputs.FILE_PATH, help="Write a self-contained HTML report.")
@click.option("--audio", is_flag=True, help="Embed the worst errors' audio in the report.")
@click.option("--ctm", type=inputs.FILE_PATH, help="Write word times and confidences as CTM.")
@click.option("--stm", type=inputs.FILE_PATH, help="Write the references as STM, for sclite.")
@outputs.force_option
@inputs.json_option
@inputs.jobs_option
def command(
    manifests: tuple[Path, ...],
    grammar: Path | None,
    model: str | None,
    pronunciations: Path | None,
    skip_unlabelled: bool,
    report: Path | None,
    audio: bool,
    ctm: Path | None,
    stm: Path | None,
    force: bool,
    as_json: bool,
    jobs: int | None,
) -> None:
    """Measure FAR, FRR, EER and calibration on labelled manifests.

    Each row needs an outcome or a transcript. Confidence intervals use a speaker-level bootstrap.
    If no row has a label, the error rates are estimated from the confidences.
    """
    from verifier_tools.dataset.labelled import has_labels, read_labelled_rows, read_valid_rows
    from verifier_tools.evaluation.nist import NistWriter
    from verifier_tools.evaluation.summary import EvaluationSummary
    from verifier_tools.evaluation.trials import TrialChecker, TrialObserver, run_trials
    from verifier_tools.evaluation.unlabelled import UnlabelledEvaluation, format_unlabelled_summary
    from verifier_tools.formats.input_files import list_input_files
    from verifier_tools.runtime.outputs import FileKind, open_text_output, validate_outputs
    from verifier_tools.runtime.verifier_cache import get_cached_verifier

    if audio and not report:
        raise click.UsageError("--audio requires --report")
    output_kinds = (report, FileKind.REPORT), (ctm, FileKind.CTM), (stm, FileKind.STM)
    validate_outputs(
        output_kinds, list_input_files(manifests, model, grammar, pronunciations), force
    )
    # This also validates --grammar and --pronunciations before the first row is read.
    model_identity = get_cached_verifier(model, grammar, pronunciations).model.identity
    observers: list[TrialObserver] = []
    if unlabelled := None if has_labels(manifests) else UnlabelledEvaluation():
        if report or stm:
            raise click.UsageError("--report and --stm require labels, but no row has one")
        observers.append(unlabelled.add_trial)
    if report:
        from verifier_tools.evaluation.report import HtmlReport

        html_report = HtmlReport(include_audio=audio)
        observers.append(html_report.add_trial)
    with ExitStack() as stack:
        if ctm or stm:
            ctm_file = stack.enter_context(open_text_output(ctm)) if ctm else None
            stm_file = stack.enter_context(open_text_output(stm)) if stm else None
            observers.append(NistWriter(ctm_file, stm_file).write)
        rows = read_labelled_rows(
            manifests, grammar, model, pronunciations, skip_unlabelled=skip_unlabelled
        )
        rows = read_valid_rows(manifests, grammar) if unlabelled else rows
        checker = TrialChecker(model, pronunciations, for_report=bool(report))
        trials = run_trials(rows, checker, jobs, observers, "valid" if unlabelled else "labelled")
    if unlabelled:
        fields = unlabelled.build_summary(model_identity, trials)
        click.echo(json.dumps(fields) if as_json else "\n".join(format_unlabelled_summary(fields)))
        return
    summary = EvaluationSummary.from_trials(model_identity, trials)
    if report:
        with open_text_output(report) as file:
            file.write(html_report.render(trials, summary, manifests))
    click.echo(json.dumps(summary.to_dict()) if as_json else "\n".join(summary.format_lines()))
