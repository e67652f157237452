"""The Spanish text that Kokoro synthesises."""

import subprocess

import numpy as np

from verifier_recipes.es.pseudo_words import generate_pseudo_word
from verifier_recipes.kokoro import TextSource

WORD_COUNTS = (1, 1, 1, 2, 3)
ESPEAK_VOICES = ("es", "es-419", "es-419")
# From eSpeak NG's transcription to Kokoro's symbols.
SYMBOL_REPLACEMENTS = {"tʃ": "ʧ", "jj": "ʝ", "aɪ": "I", "aʊ": "W", "eɪ": "A", "oɪ": "Y"}  # noqa: RUF001


def generate_text(rng: np.random.Generator) -> str:
    return " ".join(generate_pseudo_word(rng) for _ in range(rng.choice(WORD_COUNTS)))


def transcribe_text(text: str, rng: np.random.Generator) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", str(rng.choice(ESPEAK_VOICES)), text]
    symbols = subprocess.check_output(command, encoding="utf-8").strip()
    for old, new in SYMBOL_REPLACEMENTS.items():
        symbols = symbols.replace(old, new)
    return symbols


# Spanish, Italian and Portuguese voices suit Spanish phones.
TEXT_SOURCE = TextSource(generate_text, transcribe_text, "eeeip")
