"""Speech with phone times, as acoustic-model training uses it."""

from dataclasses import dataclass

from verifier_tools.formats.audio import Pcm


@dataclass(frozen=True, slots=True)
class SpokenWord:
    text: str
    phones: tuple[str, ...]
    boundaries: tuple[int, ...]  # Sample indices; one more than there are phones.

    def shift_boundaries(self, sample_count: int) -> "SpokenWord":
        return SpokenWord(
            self.text, self.phones, tuple([b + sample_count for b in self.boundaries])
        )


@dataclass(frozen=True, slots=True)
class Recording:
    samples: Pcm
    speaker: str
    words: tuple[SpokenWord, ...]
    weight: float = 1.0  # Scales how often training samples these words.
