import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from verifier import Model
from verifier.model import DEFAULT_MODEL
from verifier.storage.sections import encode_json
from verifier.text import lexicon
from verifier_tools.cli.options.evaluation import skip_unlabelled_option
from verifier_tools.cli.options.inputs import FILE_PATH
from verifier_tools.cli.options.outputs import model_force_option
from verifier_tools.cli.options.tuning import costs_option
from verifier_tools.dataset.labelled import read_labelled_rows
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech import read_recordings
from verifier_tools.dataset.speech_store import SpeechStore
from verifier_tools.formats.input_files import list_input_files
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.runtime.outputs import FileKind, validate_outputs

if TYPE_CHECKING:
    from verifier_tools.training.pipeline import TrainingConfig

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("train")
@click.argument("manifests", nargs=-1, required=True, type=FILE)
@click.option("--output", "-o", required=True, type=FILE_PATH, help="The model file to write.")
@click.option("--name", help="The model name.  [default: the output's stem]")
@click.option("--model", help="Supplies the lexicon and acoustic model.  [default: en]")
@click.option("--grammar", type=FILE, help="For rows that specify no grammar.")
@click.option("--language", type=FILE, help="Start a new language from this JSON file.")
@click.option("--lexicon", "lexicon_file", type=FILE, help="A complete CMUdict-style lexicon.")
@click.option("--speech", multiple=True, type=FILE, help="A manifest of transcribed speech.")
@click.option("--noise", multiple=True, type=FILE, help="A manifest of noise for augmentation.")
@click.option("--lite", is_flag=True, help="Train codebooks, or with --network a small network.")
@click.option("--network", is_flag=True, help="Train a neural acoustic model (needs torch).")
@click.option("--updates", type=click.IntRange(1), help="Network updates.  [default: 88000]")
@click.option("--checkpoint", type=FILE_PATH, help="Network training resumes from this file.")
@click.option("--number-rules", type=FILE, help="Train number grouping, from --speech.")
@click.option("--fusion", type=click.Choice(["lda", "perceptron"]), help="[default: lower loss]")
@click.option("--cues", "cue_names", metavar="A,B", help="The candidates for cue selection.")
@click.option("--decoder", default="", help="Also train fusions on this decoder's scores.")
@costs_option
@skip_unlabelled_option
@model_force_option
@click.option("--jobs", type=click.IntRange(1), help="[default: every core]")
def command(
    manifests: tuple[Path, ...], output: Path, grammar: Path | None, **options: Any
) -> None:
    """Train tables, fusions, thresholds and optionally an acoustic model on MANIFESTS."""
    from verifier_tools.augmentation.codecs import apply_random_codec
    from verifier_tools.training import base_model, pipeline
    from verifier_tools.training.durations import estimate_duration_tables
    from verifier_tools.training.grouping import fit_grouping

    checkpoint = options["checkpoint"] or output.with_suffix(".checkpoint")
    input_paths = list_input_files(
        [*manifests, *options["speech"], *options["noise"]],
        options["model"],
        grammar,
        *(options[name] for name in ("language", "lexicon_file", "number_rules")),
    )
    outputs = [(output, FileKind.MODEL)] + [(checkpoint, FileKind.CHECKPOINT)] * options["network"]
    validate_outputs(outputs, input_paths, options["force"])
    base, source = _load_base_model(options["name"] or output.stem, options)
    source_name = (options["model"] or DEFAULT_MODEL) if source else None
    config = _build_config(options, source_name)
    trains_acoustic_model = source is None or options["lite"] or options["network"]
    splits_rows = trains_acoustic_model and not options["speech"]
    with tempfile.TemporaryDirectory() as directory:
        base_path = Path(directory, "words")
        base.save(base_path)

        def read_rows(is_acoustic: bool = False) -> Iterator[ManifestRow]:
            for row in read_labelled_rows(
                manifests, grammar, base_path, skip_unlabelled=options["skip_unlabelled"]
            ):
                if not splits_rows or base_model.is_acoustic_training_row(row) == is_acoustic:
                    yield _set_default_decoder(row, config.decoder)

        if splits_rows:
            calls = base_model.extract_aligned_speech(read_rows(is_acoustic=True), base)
            recordings: Iterator[Recording] = map(apply_random_codec, calls)
        else:
            transform = apply_random_codec if trains_acoustic_model else None
            recordings = read_recordings(
                options["speech"], base.language, source_name, config.job_count, transform
            )
        store = SpeechStore.write(Path(directory, "speech"), recordings)
        speech = store.read_shard(0)
        if source and not trains_acoustic_model:
            kind = "network" if source.has_network else "codebooks"
            sections = {kind: source.sections[kind]}
        else:
            noise = list(read_recordings(options["noise"], base.language))
            examples = base_model.create_example_generator(base, store, noise)
            if options["network"]:
                updates = options["updates"] or base_model.NETWORK_UPDATES
                network = base_model.train_network_section(
                    examples, options["lite"], updates, checkpoint
                )
                sections = {"network": network}
            else:
                sections = {"codebooks": base_model.train_codebook_section(examples)}
        if options["number_rules"]:
            rules = base_model.read_json(options["number_rules"], "number rules file")
            sections["grouping"] = encode_json(fit_grouping(speech, base.pronouncer, rules))
        if source and not speech:
            durations = source.tables.to_fields()
        else:
            durations = estimate_duration_tables(speech, base.pronouncer)
        model, comparison = pipeline.train_model(
            base.replace_sections(sections), durations, read_rows, config
        )
    if comparison:
        click.echo(comparison)
        comparison.require_no_regression(options["force"])
    model.save(output)
    fusions = model.fusions.default
    for key, title, fusion in (
        ("alone", "without competitors", fusions.alone),
        ("with_rivals", "with competitors", fusions.with_competitors),
    ):
        summary = model.about["fusions"][key]
        click.echo(
            f"{title}: {summary['kind']}, EER {summary['held_out_eer']:.1%} on "
            f"held-out speakers, from {', '.join(fusion.cue_names)}"
        )
    click.echo(f"wrote {model.identity} to {output}")


def _build_config(options: dict[str, Any], source_name: str | None) -> "TrainingConfig":
    from verifier_tools.training import pipeline

    config = pipeline.TrainingConfig(
        decoder=options["decoder"],
        costs=options["costs"],
        job_count=options["jobs"],
        baseline_model=source_name,
    )
    if options["fusion"]:
        config = replace(config, fusion_kinds=[options["fusion"]])
    if options["cue_names"]:
        names = dict.fromkeys(options["cue_names"].replace(",", " ").split())
        if names.keys() - pipeline.SELECTABLE_CUES or names.keys() <= pipeline.COMPETITOR_CUES:
            raise click.UsageError(
                f"--cues {options['cue_names']!r} must include a cue that needs no competitors, "
                f"and only these: {', '.join(pipeline.SELECTABLE_CUES)}"
            )
        config = replace(config, cue_names=list(names))
    return config


def _load_base_model(name: str, options: dict[str, Any]) -> tuple[Model, Model | None]:
    """Return a base model with only text sections, and the trained model it came from, if any."""
    from verifier_tools.training import base_model

    if options["language"]:
        if options["model"] or not options["lexicon_file"]:
            raise click.UsageError("--language requires --lexicon and excludes --model")
        return base_model.load_text_model(name, options["language"], options["lexicon_file"]), None
    source = Model.load(options["model"])
    sections = {n: s for n, s in source.sections.items() if n in base_model.TEXT_SECTIONS}
    base = base_model.create_base_model(name, sections)
    if options["lexicon_file"]:
        entries = lexicon.read_entries(options["lexicon_file"], base.language)
        base = base_model.add_lexicon(base, entries)
    return base, source if source.can_verify else None


def _set_default_decoder(row: ManifestRow, decoder: str) -> ManifestRow:
    """Attribute a hypothesis that names no decoder to `decoder`."""
    if decoder and not row.hypothesis.decoder:
        return replace(row, hypothesis=replace(row.hypothesis, decoder=decoder))
    return row
