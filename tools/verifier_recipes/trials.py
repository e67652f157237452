"""Generate trials from aligned dev speech under many grammars, so the fusion overfits none.

Some hypotheses come from PocketSphinx. The others simulate a better decoder: the reference, or a
phonetically close text.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import soundfile
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from scipy import signal
from tqdm import trange

from verifier import Grammar, Hypothesis
from verifier.text.pronouncer import Pronouncer
from verifier.units import SAMPLE_RATE
from verifier_tools.augmentation import tones
from verifier_tools.augmentation.telephone_line import sample_noise, simulate_telephone_line
from verifier_tools.dataset.decoding import PocketSphinxDecoder
from verifier_tools.dataset.labelled import read_labelled_rows
from verifier_tools.dataset.recording import Recording
from verifier_tools.formats.manifest import ManifestRow, Outcome, write_manifest

MIN_WORD_SAMPLES = 2200
OOV_RATE, NOISE_RATE = 0.18, 0.06
# Speed perturbation approximates children's voices, of which the corpus has few.
SPEED_UP_RATE = 0.12
NEAREST = 6  # a substitution is one of this many nearest entries
Element = TypeVar("Element")


@dataclass(frozen=True)
class Excerpt:
    recording: Recording
    first: int
    count: int = 1

    @property
    def words(self) -> list[str]:
        return [word.text for word in self.recording.words[self.first : self.first + self.count]]

    def extract_samples(self) -> np.ndarray:
        """Return the words' samples, with any adjacent silence in the recording."""
        words, last = self.recording.words, self.first + self.count
        earliest = words[self.first - 1].boundaries[-1] if self.first else 0
        latest = words[last].boundaries[0] if last < len(words) else len(self.recording.samples)
        start = max(words[self.first].boundaries[0] - 1200, earliest - 40, 0)
        end = min(words[last - 1].boundaries[-1] + 1600, latest + 40)
        return self.recording.samples[start:end]


Prompt = tuple[Grammar, list[Excerpt | None]]  # None stands for a noise trial
PromptSamplers = dict[str, Callable[[], Prompt]]  # by context name


class TrialGenerator:
    def __init__(
        self, speech: Sequence[Recording], noises: Sequence[Recording], pronouncer: Pronouncer
    ) -> None:
        self.rng, self.noises, self.pronouncer = np.random.default_rng(0), noises, pronouncer
        self.phrases = [recording for recording in speech if len(recording.words) > 1]
        self.tokens: dict[str, list[Excerpt]] = {}
        for recording in speech:
            for index, word in enumerate(recording.words):
                length = word.boundaries[-1] - word.boundaries[0]
                if length >= MIN_WORD_SAMPLES and word.text.isalpha():
                    self.tokens.setdefault(word.text, []).append(Excerpt(recording, index))
        self.vocabulary = sorted(self.tokens)
        # Frequent words are sampled more often, because they cover more speakers.
        weights = np.array([len(self.tokens[word]) ** 0.6 for word in self.vocabulary])
        self.priors = weights / weights.sum()

    def write(self, manifest: Path, rounds: int) -> None:
        samplers: PromptSamplers = {
            "few-words": lambda: self._sample_words(int(self.rng.integers(2, 13)), 24),
            "many-words": lambda: self._sample_words(int(np.exp(self.rng.uniform(3.5, 7.8))), 36),
            "short-phrases": lambda: self._sample_phrases(2, 10, 10),
            "long-phrases": lambda: self._sample_phrases(4, 45, 6),
        }
        audio_path = manifest.with_suffix(".wav")
        with soundfile.SoundFile(audio_path, "w", SAMPLE_RATE, 1, "ULAW") as audio:
            write_manifest(manifest, self._generate_rows(manifest, audio, samplers, rounds))

    def _generate_rows(
        self, manifest: Path, audio: soundfile.SoundFile, samplers: PromptSamplers, rounds: int
    ) -> Iterator[ManifestRow]:
        for number in trange(rounds, desc="generating trials", disable=None):
            for kind, sample_prompt in samplers.items():
                grammar, excerpts = sample_prompt()
                path = manifest.with_name(f"{kind}-{number}.gram")
                path.write_text(grammar.source, encoding="utf-8")
                decoder = None if kind == "long-phrases" else PocketSphinxDecoder(grammar)
                for index, excerpt in enumerate(excerpts):
                    samples = self._render_audio(excerpt)
                    samples = simulate_telephone_line(samples, self.noises, self.rng)
                    span = audio.frames / SAMPLE_RATE, len(samples) / SAMPLE_RATE
                    audio.write(samples)
                    reference = excerpt.words if excerpt else []
                    simulated = self._sample_hypothesis(reference, grammar)
                    hypotheses = {"near": Hypothesis(" ".join(simulated))}
                    if decoder and (decoded := decoder.decode(samples)).text:
                        hypotheses["pocketsphinx"] = decoded
                    for source, hypothesis in hypotheses.items():
                        outcome = self._label_outcome(reference, hypothesis.text.split(), grammar)
                        yield ManifestRow(
                            f"{kind}-{number}-{index}-{source}", Path(audio.name), *span,
                            hypothesis=hypothesis, text=" ".join(reference), outcome=outcome,
                            speaker=excerpt.recording.speaker if excerpt else None,
                            context=kind, grammar=path,
                        )  # fmt: skip

    def _sample_words(self, size: int, trials: int) -> Prompt:
        size = min(size, len(self.vocabulary))
        words = self.rng.choice(self.vocabulary, size, False, self.priors).tolist()
        distinct = {min(self._pronounce_word(word)): word for word in words}.values()
        entries = list(filter(self.pronouncer.lookup_entries, distinct)) or ["yes"]
        excerpts: list[Excerpt | None] = []
        for draw in self.rng.random(trials):
            in_grammar = [word for word in entries if word in self.tokens]
            pool = in_grammar if in_grammar and draw > OOV_RATE + NOISE_RATE else self.vocabulary
            tokens = self.tokens[self._choose_item(pool)]
            excerpts.append(None if draw < NOISE_RATE else self._choose_item(tokens))
        return Grammar.from_entries(entries), excerpts

    def _sample_phrases(self, min_words: int, max_words: int, trials: int) -> Prompt:
        # Short recordings contain codes and numbers, which are typical of callers.
        weights = np.array([1 / len(recording.words) for recording in self.phrases])
        excerpts = []
        for index in self.rng.choice(len(self.phrases), trials, p=weights / weights.sum()):
            phrase = self.phrases[index]
            count = min(int(self.rng.integers(min_words, max_words + 1)), len(phrase.words))
            first = int(self.rng.integers(len(phrase.words) - count + 1))
            excerpts.append(Excerpt(phrase, first, count))
        words = {word for excerpt in excerpts for word in excerpt.words}
        spoken = sorted(filter(self.pronouncer.lookup_entries, words))
        source = f"#JSGF V1.0; grammar loop; public <loop> = ({' | '.join(spoken)})+;"
        return Grammar.parse(source), list(excerpts)

    def _render_audio(self, excerpt: Excerpt | None) -> np.ndarray:
        if excerpt is None:
            length = int(self.rng.integers(4000, 16000))
            if self.rng.random() < 0.15:
                return tones.generate_tone(str(self.rng.choice(tones.TONE_KINDS)), length, self.rng)
            return sample_noise(length, self.noises, self.rng)
        samples = excerpt.extract_samples().astype(float)
        if self.rng.random() < SPEED_UP_RATE:
            return np.asarray(signal.resample_poly(samples, 20, int(self.rng.integers(22, 26))))
        return samples

    def _sample_hypothesis(self, reference: list[str], grammar: Grammar) -> list[str]:
        """Usually return an in-grammar reference unchanged; otherwise apply one word error."""
        entries = sorted(grammar.words)
        if not reference:
            return [self._choose_item(entries)]
        if set(reference) <= grammar.words and self.rng.random() < 0.68:
            return reference
        index, edit = int(self.rng.integers(len(reference))), self.rng.random()
        if len(reference) > 1 and edit < 0.12:
            return reference[:index] + reference[index + 1 :]
        if len(reference) > 1 and edit < 0.24:
            return [*reference[:index], self._choose_item(entries), *reference[index:]]
        phones = self._pronounce_word(reference[index])
        others = {w: min(s) for w in entries if not phones & (s := self._pronounce_word(w))}
        nearest = process.extract(min(phones), others, scorer=Levenshtein.distance, limit=NEAREST)
        swapped = [self._choose_item(nearest)[2]] if nearest else [reference[index]]
        return reference[:index] + swapped + reference[index + 1 :]

    def _label_outcome(self, reference: list[str], words: list[str], grammar: Grammar) -> Outcome:
        """Homophones count as correct."""
        pairs = zip(reference, words, strict=False)
        matches = (self._pronounce_word(a) & self._pronounce_word(b) for a, b in pairs)
        if len(reference) == len(words) and all(matches):
            return Outcome.CORRECT
        if not reference:
            return Outcome.NOISE
        return Outcome.SUBSTITUTION if set(reference) <= grammar.words else Outcome.OOV

    def _choose_item(self, items: Sequence[Element]) -> Element:
        return items[int(self.rng.integers(len(items)))]

    def _pronounce_word(self, word: str) -> set[bytes]:
        return {variant.phones for variant in self.pronouncer.pronounce_word(word)}


def read_frozen_trials(directory: Path, decoder: str = "*") -> Iterator[ManifestRow]:
    """Read each TASK.DECODER.jsonl with any TASK.gram, setting the context to TASK.DECODER.

    Whisper decodes with no grammar, and the Spanish tasks are skipped.
    """
    for manifest in sorted(directory.glob(f"*.{decoder}.jsonl")):
        task, decoder, _ = manifest.name.split(".")
        if task.startswith("es-"):
            continue
        grammar = manifest.with_name(f"{task}.gram")
        has_grammar = grammar.exists() and decoder != "whisper"
        for row in read_labelled_rows([manifest], grammar if has_grammar else None, None):
            yield replace(row, context=manifest.stem)


def get_task_name(row: ManifestRow) -> str:
    return str(row.context).split(".")[0]
