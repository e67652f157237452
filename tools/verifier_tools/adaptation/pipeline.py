"""The steps of site adaptation, in order."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from verifier import Model, VerifierError
from verifier.selftest import add_pronunciations
from verifier.storage.sections import encode_json
from verifier_tools.adaptation.pronunciations import learn_pronunciations
from verifier_tools.adaptation.report import AdaptationReport, HeldOutComparison
from verifier_tools.adaptation.rows import split_rows
from verifier_tools.adaptation.scoring import check_rows, fit_scoring, save_temporarily
from verifier_tools.adaptation.speech import AlignedSpeech, align_speech
from verifier_tools.adaptation.trials import build_trials
from verifier_tools.adaptation.word_counts import add_word_counts
from verifier_tools.augmentation.examples import ExampleGenerator
from verifier_tools.dataset.speech_store import InMemorySpeech
from verifier_tools.evaluation.trials import TrialTable
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.training.network.sections import train_network_section
from verifier_tools.training.network.train import Schedule
from verifier_tools.tuning.costs import ErrorCosts
from verifier_tools.tuning.settings import MIN_TRIALS_PER_CLASS

UPDATE_COUNT, PEAK_LEARNING_RATE, BATCH_SIZE = 200, 0.001, 24
# A site's small vocabulary makes the network forget other words. Averaging restores most of them.
INITIAL_NETWORK_WEIGHT = 0.65
MIN_SPEECH_SECONDS = 30


@dataclass(frozen=True)
class AdaptationConfig:
    name: str
    update_count: int | None = None
    costs: ErrorCosts = field(default_factory=ErrorCosts)
    job_count: int | None = None


def adapt_model(
    start: Model, rows: Sequence[ManifestRow], config: AdaptationConfig
) -> tuple[Model, AdaptationReport]:
    """Return the adapted model, even if the report shows that it is worse."""
    about = {key: value for key, value in start.about.items() if key != "tuned"}
    about |= {"name": config.name, "adapted": {"from": start.identity}}
    model = start.replace_sections({"about": encode_json(about)})
    training, held_out = split_rows(rows)
    print_progress(f"Scoring {len(training):,} training rows and {len(held_out):,} held-out rows")
    with save_temporarily(start) as path:
        trials = build_trials(held_out, [row.text for row in rows if row.text], path)
        pronunciations = learn_pronunciations(training, path, config.job_count)
    before = check_rows(start, trials.rows, config.job_count)
    # Without its new variant a word would be dropped from the alignment, or train incorrect phones.
    model = add_pronunciations(model, pronunciations) if pronunciations else model
    print_progress("Aligning the training rows")
    with save_temporarily(model) as path:
        speech = align_speech(training, path, config.job_count)
    require_enough_data(speech, before)
    print_progress(f"Fine-tuning the network on {speech.seconds / 60:.1f} minutes of speech")
    examples = ExampleGenerator(InMemorySpeech(speech.recordings), [], start.language.phones)
    schedule = Schedule(config.update_count or UPDATE_COUNT, PEAK_LEARNING_RATE, BATCH_SIZE)
    network = train_network_section(
        start.sections["network"], examples, schedule, None, INITIAL_NETWORK_WEIGHT
    )
    model = add_word_counts(model.replace_sections({"network": network}), training)
    print_progress(f"Fitting fusions and thresholds on {len(trials.rows):,} trials")
    model, after = fit_scoring(model, trials.rows, config.costs, config.job_count)
    return model, AdaptationReport(
        speech.seconds,
        speech.transcribed_count,
        speech.pseudo_labelled_count,
        pronunciations,
        trials.generated_count,
        HeldOutComparison.from_trials(before, after, config.costs),
        "tuned" in start.about,
    )


def print_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def require_enough_data(speech: AlignedSpeech, trials: TrialTable) -> None:
    if speech.seconds < MIN_SPEECH_SECONDS:
        raise VerifierError(
            f"adaptation requires {MIN_SPEECH_SECONDS} s of speech that matches its transcript, "
            f"but there is {speech.seconds:.0f} s: add rows, or check 'text' and the channel"
        )
    is_correct = trials.is_correct[trials.is_scored]
    counts = int(is_correct.sum()), int((~is_correct).sum())
    if min(counts) < MIN_TRIALS_PER_CLASS:
        raise VerifierError(
            f"adaptation requires {MIN_TRIALS_PER_CLASS} correct and {MIN_TRIALS_PER_CLASS} "
            f"incorrect scored trials of held-out speakers, but there are {counts[0]:,} and "
            f"{counts[1]:,}: add transcribed rows, of more speakers and phrases"
        )
