import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from support.environment import REPOSITORY_ROOT
from support.models import load_model
from support.recordings import NOISE, load_recording
from verifier import Hypothesis, Verifier
from verifier_recipes.near_misses import NearMissGenerator
from verifier_recipes.trials import TrialGenerator
from verifier_tools.formats.manifest import ManifestRow, Outcome, read_manifest

PRONOUNCER = load_model().pronouncer


def test_overlap_hypotheses_have_common_affix_and_are_not_homophones():
    words = ["seven", "seventeen", "seventy", "heaven", "four", "for", "before", "forty"]
    row = ManifestRow("", Path(), outcome=Outcome.CORRECT)
    rows = [replace(row, id=word, hypothesis=Hypothesis(word)) for word in words]
    rows = NearMissGenerator(words, PRONOUNCER).generate_word_rows(rows * 40)
    incorrect = {(row.id, row.hypothesis.text) for row in rows if row.outcome is Outcome.OOV}
    assert {text for row_id, text in incorrect if row_id == "seven"} == {"seventeen", "seventy"}
    assert {text for row_id, text in incorrect if row_id == "four"} == {"before", "forty"}


def test_phrase_near_misses_change_exactly_one_word():
    row = ManifestRow("", Path(), hypothesis=Hypothesis("bee four"), outcome=Outcome.CORRECT)
    generator = NearMissGenerator(["bee", "dee", "bay", "for", "forty"], PRONOUNCER)
    labels = {(r.hypothesis.text, r.outcome) for r in generator.generate_phrase_rows([row] * 60)}
    incorrect = ["bee", "four", "bee bee four", "bee four four", "dee four", "bee forty"]
    expected = {(text, Outcome.SUBSTITUTION) for text in incorrect}
    assert labels == {("bee four", Outcome.CORRECT), *expected}


@pytest.mark.slow
def test_generated_trial_labels_match_audio(tmp_path):
    texts = {"seven": "seven", "yes": "yes", "digits": "four one five nine"}
    speech = [load_recording(name, text) for name, text in texts.items()]
    TrialGenerator(speech, [NOISE], PRONOUNCER).write(tmp_path / "made.jsonl", 1)
    rows, verifier = list(read_manifest(tmp_path / "made.jsonl")), Verifier(load_model())
    is_correct = np.array([row.outcome is Outcome.CORRECT for row in rows])
    accepted = np.array([verifier.check(r.read_samples(), r.hypothesis).accepted for r in rows])
    assert is_correct.tolist() == [row.text == row.hypothesis.text for row in rows]
    assert accepted[is_correct].mean() > 0.8 > 0.2 > accepted[~is_correct].mean()


def test_demo_accepts_only_correct_hypothesis():
    script = REPOSITORY_ROOT / "examples/demo.py"
    lines = subprocess.check_output([sys.executable, script], text=True)
    assert [line.split()[4] for line in lines.splitlines()] == ["accept", "reject", "reject"]
