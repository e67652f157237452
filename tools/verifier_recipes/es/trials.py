"""The trials on which `es`'s fusions and thresholds are refitted."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from verifier import Hypothesis
from verifier.units import SAMPLE_RATE
from verifier_recipes.trials import Excerpt
from verifier_tools.adaptation.trials import build_trials
from verifier_tools.augmentation.telephone_line import sample_noise, simulate_telephone_line
from verifier_tools.dataset.recording import Recording
from verifier_tools.formats.manifest import ManifestRow, Outcome

PHRASE_COUNT, NOISE_COUNT = 160, 80
PHRASE_WORDS, NOISE_SAMPLES = (2, 12), (4000, 16000)
# Noise best matches short words.
NOISE_HYPOTHESES = ("sí", "no", "dos", "tres", "seis", "uno", "ocho", "ayuda")


def generate_spanish_trials(
    sentences: Sequence[Recording],
    noises: Sequence[Recording],
    transcripts: Sequence[str],
    model: Path,
    directory: Path,
) -> list[ManifestRow]:
    """Return phrases cut from `sentences`, and noises, through a simulated line.

    Each phrase has its transcript as a hypothesis, and a near miss made from `transcripts`. Half
    of the rows have a grammar. The audio and the grammar are written to `directory`.
    """
    rng, grammar = np.random.default_rng(0), directory / "loop.gram"
    sentences = [sentence for sentence in sentences if len(sentence.words) >= PHRASE_WORDS[0]]
    directory.mkdir(exist_ok=True)

    def write_row(index: int, samples: np.ndarray, **fields: Any) -> ManifestRow:
        path = directory / f"{index}.wav"
        soundfile.write(path, simulate_telephone_line(samples, noises, rng), SAMPLE_RATE)
        return ManifestRow(str(index), path, **fields)

    rows = []
    for index in range(PHRASE_COUNT):
        sentence = sentences[index % len(sentences)]
        count = min(int(rng.integers(*PHRASE_WORDS)), len(sentence.words))
        excerpt = Excerpt(sentence, int(rng.integers(len(sentence.words) - count + 1)), count)
        labels = {"text": " ".join(excerpt.words), "speaker": sentence.speaker}
        rows.append(write_row(index, excerpt.extract_samples(), context="phrases", **labels))
    rows = build_trials(rows, transcripts, model).rows
    for index in range(PHRASE_COUNT, PHRASE_COUNT + NOISE_COUNT):
        samples = sample_noise(int(rng.integers(*NOISE_SAMPLES)), noises, rng)
        hypothesis = Hypothesis(str(rng.choice(NOISE_HYPOTHESES)))
        rows.append(
            write_row(index, samples, context="noise", hypothesis=hypothesis, outcome=Outcome.NOISE)
        )
    words = {word for row in rows for word in f"{row.text or ''} {row.hypothesis.text}".split()}
    source = f"#JSGF V1.0; grammar loop; public <loop> = ({' | '.join(sorted(words))})+;"
    grammar.write_text(source, encoding="utf-8")
    return [replace(row, grammar=grammar if rng.random() < 0.5 else None) for row in rows]
