"""The training speech of `es`, and the fine-tuning of its network from `en`'s."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from verifier import Model
from verifier.text.language import Language
from verifier_recipes.es.relabelling import ENGLISH_ONLY_PHONES
from verifier_tools.augmentation.codecs import apply_random_codec
from verifier_tools.augmentation.examples import Example, ExampleGenerator
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech_store import InMemorySpeech
from verifier_tools.training.grouping import load_language_data
from verifier_tools.training.network.outputs import mix_outputs
from verifier_tools.training.network.sections import average_network_sections, train_network_section
from verifier_tools.training.network.train import Schedule
from verifier_tools.training.phone_mapping import build_phone_weights

# The relative number of examples from each set.
SET_WEIGHTS = {"asterisk": 3, "common-voice": 3, "freeswitch": 1, "kokoro": 3, "english": 6}
# These speakers have no "th", which an aligner sometimes selects in error.
SESEO_SETS = ("asterisk", "freeswitch")
PEAK_LEARNING_RATE = 0.001
ALIGNER_UPDATE_COUNT, SPANISH_UPDATE_COUNT, MIXED_UPDATE_COUNT = 150, 900, 600
# Each copy of a Spanish recording passes through a codec that is drawn independently.
COPY_COUNT = 3

SpeechSets = Mapping[str, Sequence[Recording]]


class ExampleMixture:
    """Draws each example from one set, so that a small set keeps its weight."""

    def __init__(
        self,
        speech: SpeechSets,
        noise: Sequence[Recording],
        phones: Sequence[str],
    ) -> None:
        self.phone_count = len(phones)
        self._generators = [
            ExampleGenerator(InMemorySpeech(_prepare_recordings(name, recordings)), noise, phones)
            for name, recordings in speech.items()
        ]
        weights = np.array([SET_WEIGHTS[name] for name in speech])
        self._probabilities = weights / weights.sum()

    def sample(self, shard_index: int, rng: np.random.Generator, is_strong: bool) -> Example:
        index = rng.choice(len(self._generators), p=self._probabilities)
        return self._generators[index].sample(shard_index, rng, is_strong)


class SpanishTrainer:
    """Networks are trained with outputs for ENGLISH_ONLY_PHONES, and returned without them."""

    def __init__(self, english: Model, noise: Sequence[Recording], work_directory: Path) -> None:
        self._noise, self._work_directory = noise, work_directory
        fields, source_phones = load_language_data("es"), english.language.phones
        self._phones = (*Language(fields).phones, *ENGLISH_ONLY_PHONES)
        indices = [source_phones.index(phone) for phone in ENGLISH_ONLY_PHONES]
        weights = build_phone_weights(fields, english.language)
        rows = np.r_[weights, np.eye(len(source_phones))[indices]]
        self._start = mix_outputs(english.sections["network"], rows)
        self._spanish_outputs = np.eye(len(weights), len(rows))

    def train_aligner(self, speech: SpeechSets) -> bytes:
        network = self._train_from_english(speech, ALIGNER_UPDATE_COUNT, "aligner")
        return mix_outputs(network, self._spanish_outputs)

    def train_network(self, speech: SpeechSets, english: Sequence[Recording]) -> bytes:
        """Return the mean of a network trained with `english` and one trained without it."""
        first = self._train_from_english(speech, SPANISH_UPDATE_COUNT, "spanish")
        second = self._train_from_english(
            {**speech, "english": english}, MIXED_UPDATE_COUNT, "mixed"
        )
        examples = ExampleMixture(speech, self._noise, self._phones)
        return mix_outputs(average_network_sections(first, second, examples), self._spanish_outputs)

    def _train_from_english(self, speech: SpeechSets, update_count: int, name: str) -> bytes:
        examples = ExampleMixture(speech, self._noise, self._phones)
        schedule = Schedule(update_count, PEAK_LEARNING_RATE)
        checkpoint = self._work_directory / f"es-{name}.checkpoint"
        return train_network_section(self._start, examples, schedule, checkpoint)


def _prepare_recordings(name: str, recordings: Iterable[Recording]) -> list[Recording]:
    if name == "english":
        return list(recordings)
    if name in SESEO_SETS:
        recordings = map(_apply_seseo, recordings)
    # The codec depends on a hash of the samples, so each copy is padded differently.
    return [
        apply_random_codec(replace(r, samples=np.pad(r.samples, (0, index))))
        for r in recordings
        for index in range(COPY_COUNT)
    ]


def _apply_seseo(recording: Recording) -> Recording:
    words = [
        replace(word, phones=tuple("s" if phone == "th" else phone for phone in word.phones))
        for word in recording.words
    ]
    return replace(recording, words=tuple(words))
