"""The shipped `es`, on eSpeak NG's Spanish voices, which it was not trained on."""

import subprocess

import numpy as np
import pytest

from support.environment import EXAMPLE_AUDIO_DIRECTORY, require_programs
from verifier import Grammar, Verifier
from verifier_tools.formats.audio import read_recording

PHRASES = ("operadora", "mañana", "quiero cancelar", "saldo", "veinticinco", "número de cuenta")


def synthesise_text(text, voice, directory):
    require_programs("espeak-ng")
    path = directory / "speech.wav"
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", path, text], check=True)
    return np.pad(read_recording(path), 1600)


@pytest.mark.parametrize("voice", ["es", "es-419"])
@pytest.mark.parametrize("grammar", [None, Grammar.from_entries(PHRASES)])
def test_es_accepts_most_correct_phrases_and_no_others(voice, grammar, tmp_path):
    verifier = Verifier("es", grammar)
    recordings = [synthesise_text(text, voice, tmp_path) for text in PHRASES]
    is_accepted = np.array([[verifier.check(r, t).accepted for t in PHRASES] for r in recordings])
    assert is_accepted.trace() >= len(PHRASES) - 2
    assert is_accepted.sum() == is_accepted.trace()


def test_es_ranks_correct_written_number_higher(tmp_path):
    verifier, samples = Verifier("es"), synthesise_text("cuarenta y siete", "es-419", tmp_path)
    assert verifier.check(samples, "47").score > verifier.check(samples, "48").score


@pytest.mark.parametrize("text", ["sí", "no", "dos"])
def test_es_rejects_noise(text):
    samples = read_recording(EXAMPLE_AUDIO_DIRECTORY / "noise.wav")
    assert not Verifier("es").check(samples, text).accepted
