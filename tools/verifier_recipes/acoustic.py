"""The training speech of the shipped acoustic models, and the fine-tuning of their networks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from verifier import Model
from verifier_recipes.kokoro import synthesise_speech
from verifier_recipes.stages import run_stage
from verifier_recipes.synthetic_text import TEXT_SOURCE
from verifier_tools.augmentation.codecs import apply_random_codec
from verifier_tools.augmentation.examples import ExampleGenerator
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech import read_recordings, read_speech_rows

ALIGNER_MODEL = "en"
# One row in this many is used. `speech/train` already has a part of Speech Commands.
SPEECH_STRIDES = {"common-voice": 1, "speechocean762": 1, "speech-commands": 2}
SPEECH_STRIDES |= {"crema-d": 2, "audio-mnist": 2}
# One core transcribes about 17 hours of speech per hour.
UNTRANSCRIBED_SET, UNTRANSCRIBED_STRIDE = "common-voice-untranscribed", 11
TRANSCRIPTION_MODEL = "openai/whisper-base"
# Sampling weights by speaker prefix: isolated words, letters and children are scarce.
SPEECH_WEIGHTS = {"cv": 1.2, "ls": 1.6, "so": 2.2, "sc": 3.5, "an4": 14.0, "crema": 1.0}
SPEECH_WEIGHTS |= {"mnist": 3.0, "flite": 4.0, "kokoro": 3.0}
KOKORO_UTTERANCE_COUNT = 1800
PRIOR_WEIGHT = 0.6


class FineTuningConfig(NamedTuple):
    update_count: int
    peak_learning_rate: float
    initial_network_weight: float


FINE_TUNING_CONFIGS = {
    "en": FineTuningConfig(7500, 0.001, 0.25),
    "en-lite": FineTuningConfig(7500, 0.002, 0),
}


def read_training_speech(
    aligned: Iterable[Recording], speech_directory: Path, work_directory: Path
) -> Iterator[Recording]:
    """Yield `aligned`, Kokoro's speech and the sets of `speech_directory`, weighted and coded."""
    language = Model.load(ALIGNER_MODEL).language
    strides = {speech_directory / name / "manifest.jsonl": n for name, n in SPEECH_STRIDES.items()}
    synthetic_manifest = synthesise_speech(
        speech_directory / "kokoro", TEXT_SOURCE, KOKORO_UTTERANCE_COUNT, work_directory / "kokoro"
    )
    transcribe = partial(_transcribe_speech, speech_directory / UNTRANSCRIBED_SET)
    run_stage(work_directory, "transcribed.jsonl", transcribe)
    strides |= {synthetic_manifest: 1, work_directory / "transcribed.jsonl": 1}
    sources = (
        read_recordings(
            [manifest], language, ALIGNER_MODEL, None, transform=apply_random_codec, stride=stride
        )
        for manifest, stride in strides.items()
    )
    for recording in chain(map(apply_random_codec, aligned), *sources):
        yield replace(recording, weight=SPEECH_WEIGHTS[recording.speaker.partition("-")[0]])


def _transcribe_speech(directory: Path) -> bytes:
    from verifier_recipes.transcription import Transcriber

    rows = islice(read_speech_rows(directory / "manifest.jsonl"), 0, None, UNTRANSCRIBED_STRIDE)
    return Transcriber(TRANSCRIPTION_MODEL).build_manifest(rows, "cv")


def fine_tune_network(model_name: str, examples: ExampleGenerator, checkpoint: Path) -> bytes:
    """Continue the training of the shipped model `model_name`."""
    from verifier_tools.training.network.sections import train_network_section
    from verifier_tools.training.network.train import Schedule

    start, config = Model.load(model_name).sections["network"], FINE_TUNING_CONFIGS[model_name]
    schedule = Schedule(config.update_count, config.peak_learning_rate, prior_weight=PRIOR_WEIGHT)
    initial_weight = config.initial_network_weight
    return train_network_section(start, examples, schedule, checkpoint, initial_weight)
