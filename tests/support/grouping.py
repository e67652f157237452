"""Numbers as a synthetic vowel with scripted timing and pitch, or as joined prompts."""

from pathlib import Path

import numpy as np
import soundfile

from support.environment import require_condition
from verifier import Hypothesis, Phone, Word
from verifier.units import SAMPLE_RATE

LETTER_SECONDS, PAUSE_SECONDS = 0.1, 0.45
PROMPT_DIRECTORY = Path("/usr/share/asterisk/sounds/en_US_f_Allison/digits")


def synthesise_vowel(hertz):
    """Sum the harmonics below 3.4 kHz of `hertz`, which has one pitch value per sample."""
    harmonics = np.arange(1, 56)[:, None]
    phases = 2 * np.pi * harmonics * np.cumsum(hertz) / SAMPLE_RATE
    return 0.1 * ((harmonics * hertz < 3400) * np.sin(phases) / harmonics).sum(0)


def synthesise_utterance(script, is_whispered=False):
    """Return samples and a hypothesis with syllable times, for `script` such as "tres , cin-co".

    `,` is a pause between words, `_` a pause within a word, and `^` raises pitch by a fifth.
    """
    segments, words, time = [], [], 0.0
    for item in script.split():
        # Polysyllabic shortening.
        parts, letter_seconds = [], LETTER_SECONDS * (3 / max(_count_letters(item), 1)) ** 0.35
        for syllable in item.replace("_", "-,-").split("-"):
            is_speech = syllable != ","
            seconds = letter_seconds * _count_letters(syllable) if is_speech else PAUSE_SECONDS
            hertz = np.full(round(seconds * SAMPLE_RATE), 180.0 if "^" in syllable else 120.0)
            noise = np.random.default_rng(0).normal(0, 0.05, len(hertz))
            segments.append((noise if is_whispered else synthesise_vowel(hertz)) * is_speech)
            if is_speech:
                parts.append(Phone(syllable.strip("^"), time, time + seconds))
            time += seconds
        if parts:
            text = "".join(part.phone for part in parts)
            words.append(Word(text, parts[0].start, parts[-1].end, phones=tuple(parts)))
    return np.concatenate(segments), Hypothesis(" ".join(w.word for w in words), tuple(words))


def trim_silence(samples, peak_fraction):
    indices = np.flatnonzero(np.abs(samples) > peak_fraction * np.abs(samples).max())
    return samples[indices[0] : indices[-1] + 1]


def splice_prompts(*names, peak_fraction=0.05):
    """Concatenate Asterisk's English prompts. A float in `names` is a silence, in seconds."""
    require_condition(PROMPT_DIRECTORY.is_dir(), "Asterisk's English prompts")
    parts = [np.zeros(800)]
    for name in names:
        if isinstance(name, float):
            parts.append(np.zeros(round(name * SAMPLE_RATE)))
        else:
            samples = soundfile.read(PROMPT_DIRECTORY / f"{name}.wav")[0]
            parts.append(trim_silence(samples, peak_fraction))
    return np.concatenate([*parts, np.zeros(800)])


def _count_letters(text):
    return sum(map(str.isalpha, text.replace("ch", "c")))
