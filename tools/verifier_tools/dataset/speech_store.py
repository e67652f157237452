"""Aligned speech on disk, read one shard at a time so that memory is bounded for any corpus."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from verifier.storage.atomic import replace_atomically
from verifier.units import SAMPLE_RATE
from verifier_tools.dataset.recording import Recording, SpokenWord

AUDIO_FILE, INDEX_FILE = "audio.pcm", "index.jsonl"
SHARD_SAMPLES = 4 * 3600 * SAMPLE_RATE
# Adjacent recordings stay in one shard, since splicing prefers words of the same speaker.
RECORDINGS_PER_BLOCK = 8


class SpeechStore:
    """Every shard is an even sample of the whole corpus."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.sample_count = (directory / AUDIO_FILE).stat().st_size // 2
        self.shard_count = self.sample_count // SHARD_SAMPLES + 1

    @classmethod
    def write(cls, directory: Path, recordings: Iterable[Recording]) -> Self:
        """The index appears last, so a directory without one is incomplete."""
        directory.mkdir(parents=True, exist_ok=True)
        with (
            replace_atomically(directory / INDEX_FILE) as partial,
            partial.open("w", encoding="utf-8") as index,
            (directory / AUDIO_FILE).open("wb") as audio,
        ):
            for recording in filter(lambda recording: recording.words, recordings):
                words = [(word.text, word.phones, word.boundaries) for word in recording.words]
                span = audio.tell() // 2, len(recording.samples)
                print(json.dumps([*span, recording.speaker, recording.weight, words]), file=index)
                audio.write(recording.samples.tobytes())
        return cls(directory)

    def read_shard(self, shard_index: int) -> list[Recording]:
        """The samples are memory-mapped."""
        if not self.sample_count:
            return []
        audio = np.asarray(np.memmap(self._directory / AUDIO_FILE, np.int16, "r"))
        recordings = []
        with (self._directory / INDEX_FILE).open(encoding="utf-8") as index:
            for line_index, line in enumerate(index):
                if line_index // RECORDINGS_PER_BLOCK % self.shard_count == shard_index:
                    start, length, speaker, weight, fields = json.loads(line)
                    words = tuple(SpokenWord(text, tuple(p), tuple(b)) for text, p, b in fields)
                    recordings.append(Recording(audio[start:][:length], speaker, words, weight))
        return recordings


class InMemorySpeech(SpeechStore):
    """One shard that is never written to disk, for callers' audio."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings, self.shard_count = recordings, 1
        self.sample_count = sum(len(recording.samples) for recording in recordings)

    def read_shard(self, shard_index: int) -> list[Recording]:
        return list(self._recordings)
