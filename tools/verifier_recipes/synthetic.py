"""Isolated words synthesised by Flite, since the recorded speech has few distinct ones."""

import shutil
import subprocess
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from verifier import VerifierError
from verifier.text.lexicon import LexiconEntries
from verifier.units import SAMPLE_RATE
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.formats.audio import read_recording

PITCH_RANGES_HERTZ = {"awb": (85, 170), "rms": (85, 170), "slt": (145, 290), "kal16": (85, 170)}
DURATION_STRETCH = (0.9, 1.3)
# Short words are the hardest to verify, and a lexicon consists mostly of long names.
WEIGHT_PER_PHONE, COMMON_WEIGHT = 0.62, 6


def synthesise_words(
    entries: LexiconEntries, common: Collection[str], count: int
) -> list[Recording]:
    if not shutil.which("flite"):
        raise VerifierError("word synthesis requires the program 'flite', which is not on PATH")
    rng, words = np.random.default_rng(0), [word for word in entries if word.isalpha()]
    weights = np.array([WEIGHT_PER_PHONE ** max(len(entries[w][0].split()), 3) for w in words])
    weights *= [COMMON_WEIGHT if word in common else 1 for word in words]
    selected = rng.choice(words, count, p=weights / weights.sum()).tolist()
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(_synthesise_word, selected, rng.spawn(count)))


def _synthesise_word(word: str, rng: np.random.Generator) -> Recording:
    voice = str(rng.choice(list(PITCH_RANGES_HERTZ)))
    with tempfile.NamedTemporaryFile(suffix=".wav") as audio:
        command = ["flite", "-voice", voice, "-psdur", "-o", audio.name]
        command += ["--setf", f"duration_stretch={rng.uniform(*DURATION_STRETCH)}"]
        command += ["--setf", f"int_f0_target_mean={rng.uniform(*PITCH_RANGES_HERTZ[voice])}"]
        command += ["-t", word + rng.choice([".", "?"])]
        output = subprocess.check_output(command, text=True)
        samples = read_recording(audio.name)
    # Flite prints PHONE:END in seconds, with a pause first and last. "ax" is an unstressed AH.
    names, ends = zip(*(item.split(":") for item in output.split()[:-1]), strict=True)
    phones = tuple(name.upper().replace("AX", "AH") for name in names[1:])
    boundaries = tuple(round(float(end) * SAMPLE_RATE) for end in ends)
    return Recording(samples, f"flite-{voice}", (SpokenWord(word, phones, boundaries),))
