"""The steps that turn a mapped model into a model of its new language, from transcripts alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from verifier import Model
from verifier.storage.sections import encode_json
from verifier_tools.adaptation.pipeline import AdaptationConfig, print_progress, require_enough_data
from verifier_tools.adaptation.report import AdaptationReport, HeldOutComparison
from verifier_tools.adaptation.rows import MIN_SPEAKERS, get_speaker, split_rows
from verifier_tools.adaptation.scoring import check_rows, fit_scoring, save_temporarily
from verifier_tools.adaptation.speech import align_speech
from verifier_tools.adaptation.trials import build_trials
from verifier_tools.augmentation.codecs import apply_random_codec
from verifier_tools.augmentation.examples import ExampleGenerator
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech_store import InMemorySpeech
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.training.common_words import build_common_words_section
from verifier_tools.training.durations import estimate_duration_tables
from verifier_tools.training.network.sections import train_network_section
from verifier_tools.training.network.train import Schedule

UPDATE_COUNT, PEAK_LEARNING_RATE = 300, 0.001


def adapt_to_language(
    start: Model, rows: Sequence[ManifestRow], config: AdaptationConfig
) -> tuple[Model, AdaptationReport]:
    """`start` is the result of `map_model`, and the report's baseline."""
    is_split_by_text = len({get_speaker(row) for row in rows if row.outcome}) < MIN_SPEAKERS
    if is_split_by_text:
        to_words = start.pronouncer.normaliser.to_words
        rows = [replace(row, speaker=" ".join(to_words(row.text or ""))) for row in rows]
    training, held_out = split_rows(rows)
    # The mapped model's confidence is too unreliable to select pseudo-labels.
    transcripts = [row.text for row in training if row.text]
    print_progress(f"Aligning {len(transcripts):,} rows; {len(held_out):,} others are held out")
    with save_temporarily(start) as path:
        trials = build_trials(held_out, [row.text for row in rows if row.text], path)
        speech = align_speech([row for row in training if row.text], path, config.job_count)
    before = check_rows(start, trials.rows, config.job_count)
    require_enough_data(speech, before)
    print_progress(f"Fine-tuning the network on {speech.seconds / 60:.1f} minutes of speech")
    coded = InMemorySpeech(list(map(apply_random_codec, speech.recordings)))
    examples = ExampleGenerator(coded, [], start.language.phones)
    schedule = Schedule(config.update_count or UPDATE_COUNT, PEAK_LEARNING_RATE)
    network = train_network_section(start.sections["network"], examples, schedule, None)
    model = start.replace_sections({"network": network})
    model = estimate_language_tables(model, speech.recordings, transcripts)
    print_progress(f"Fitting fusions and thresholds on {len(trials.rows):,} trials")
    model, after = fit_scoring(model, trials.rows, config.costs, config.job_count)
    comparison = HeldOutComparison.from_trials(before, after, config.costs)
    counts = speech.seconds, speech.transcribed_count, speech.pseudo_labelled_count
    return model, AdaptationReport(
        *counts, {}, trials.generated_count, comparison, is_split_by_text=is_split_by_text
    )


def estimate_language_tables(
    model: Model, speech: Sequence[Recording], texts: Iterable[str]
) -> Model:
    """Return `model` with the phone durations of `speech`, and `texts` as its common words."""
    tables = model.tables.to_fields() | estimate_duration_tables(speech, model.pronouncer)
    common_words = build_common_words_section(texts, model.pronouncer)
    return model.replace_sections({"tables": encode_json(tables), "common-words": common_words})
