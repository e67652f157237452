import importlib.util
import json
from dataclasses import replace

import numpy as np
import pytest

from support.calls import GRAMMAR_PHRASES, OUT_OF_GRAMMAR_PHRASES, build_call_corpus
from support.environment import EXAMPLE_AUDIO_DIRECTORY, REPOSITORY_ROOT, run_cli
from support.models import load_model
from verifier import Hypothesis, Model, Phone, Reason, Verifier, selftest
from verifier.scoring.rescoring import JONES_TERMS
from verifier_tools.evaluation.metrics import compute_eer
from verifier_tools.formats.manifest import ManifestRow, read_manifest, write_manifest
from verifier_tools.training.pipeline import OPT_IN_CUES

README = REPOSITORY_ROOT / "README.md"


def run_train(tmp_path, manifest, *options):
    result = run_cli("train", manifest, "-o", tmp_path / "mine.uvm", "--force", *options)
    assert result.returncode == 0, result.stderr
    model = Model.load(tmp_path / "mine.uvm")
    selftest.run_selftest(model)
    return model


def measure_eer(model, rows):
    verifier = Verifier(model, rows[0].grammar)
    scores = [verifier.check(row.read_samples(), row.hypothesis).score for row in rows]
    return compute_eer(scores, np.array([row.outcome == "correct" for row in rows]))


@pytest.mark.slow
def test_trained_model_generalises_to_held_out_speakers(tmp_path):
    rows = list(read_manifest(build_call_corpus().manifest))
    held_out = [row for row in rows if row.speaker in ("slt", "awb", "en-us+m3")]
    write_manifest(tmp_path / "fit.jsonl", [row for row in rows if row not in held_out])
    model = run_train(tmp_path, tmp_path / "fit.jsonl", "--fusion", "lda", "--cost", "oov=3")
    assert model.name == "mine"
    assert model.sections["network"] == load_model().sections["network"]
    assert model.sections["tables"] != load_model().sections["tables"]
    required = {"snr", "pitch", "duration", "against_noise", "energy_share"}
    assert required <= set(model.fusions.default.alone.cue_names)
    assert not OPT_IN_CUES & set(model.fusions.default.with_competitors.cue_names)
    assert not set(JONES_TERMS) & set(model.fusions.default.rescoring_weights)
    assert measure_eer(model, held_out) < 0.3  # most errors here are phonetically close


@pytest.mark.slow
def test_decoder_scores_apply_only_to_named_decoder(tmp_path):
    def add_oracle_confidence(row, decoder="pocketsphinx", flip=False):
        confidence = float((row.outcome == "correct") != flip)
        return replace(row.hypothesis, confidence=confidence, decoder=decoder)

    rows = list(read_manifest(build_call_corpus().manifest))
    rows = [replace(row, hypothesis=add_oracle_confidence(row)) for row in rows]
    write_manifest(tmp_path / "fit.jsonl", rows)
    options = "--decoder", "pocketsphinx", "--cues", "snr,llr", "--fusion", "lda"
    verifier = Verifier(run_train(tmp_path, tmp_path / "fit.jsonl", *options))
    row = next(row for row in rows if row.outcome == "correct")

    def check_score(decoder, flip):
        return verifier.check(row.read_samples(), add_oracle_confidence(row, decoder, flip)).score

    assert check_score("pocketsphinx", False) > check_score("pocketsphinx", True)
    assert check_score("vosk", False) == check_score("vosk", True)


@pytest.mark.slow
def test_clearly_worse_model_is_not_written(tmp_path):
    options = "-o", tmp_path / "mine.uvm", "--cues", "snr", "--fusion", "lda"
    result = run_cli("train", build_call_corpus().manifest, *options)
    assert result.returncode == 2
    assert "clearly worse than the starting model" in result.stderr
    assert not (tmp_path / "mine.uvm").exists()


@pytest.mark.parametrize("name", ["mine.uvm", "mine.checkpoint"])
def test_output_does_not_replace_file_of_another_kind(tmp_path, name):
    (tmp_path / name).write_text("private key")
    (tmp_path / "calls.jsonl").touch()
    result = run_cli("train", tmp_path / "calls.jsonl", "-o", tmp_path / "mine.uvm", "--network")
    assert result.returncode == 2
    assert f"{name} exists and is not" in result.stderr
    assert (tmp_path / name).read_text() == "private key"


@pytest.fixture
def other_language(tmp_path):
    """The call corpus under an alphabet and phone set that are disjoint from English."""
    letters = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абвгдежзийклмнопрстуфхцчшщ")
    names = {phone: f"\u0283{index}x" for index, phone in enumerate(load_model().language.phones)}
    english = json.loads((REPOSITORY_ROOT / "models/verifier_models/languages/en.json").read_text())
    classes = {
        c: " ".join(names[p] for p in members.split()) for c, members in english["classes"].items()
    }
    language = {key: english[key] for key in ("vowel_classes", "voiced_classes")}
    (tmp_path / "xx.json").write_text(json.dumps(language | {"name": "xx", "classes": classes}))
    lines = [
        " ".join([word.translate(letters), *(names[p.rstrip("012")] for p in variant.split())])
        for word in " ".join(GRAMMAR_PHRASES + OUT_OF_GRAMMAR_PHRASES).split()
        for variant in load_model().pronouncer.lookup_entries(word)
    ]
    (tmp_path / "xx.dict").write_text("\n".join(lines), encoding="utf-8")
    (tmp_path / "xx.txt").write_text("\n".join(GRAMMAR_PHRASES).translate(letters), "utf-8")

    def translate_word(word):
        phones = tuple(Phone(names[p.phone], p.start, p.end) for p in word.phones)
        return replace(word, word=word.word.translate(letters), phones=phones)

    def translate_row(row):
        words = tuple(map(translate_word, row.hypothesis.words))
        text, reference = row.hypothesis.text.translate(letters), row.text.translate(letters)
        hypothesis = replace(row.hypothesis, text=text, words=words, nbest=())
        return replace(row, hypothesis=hypothesis, text=reference, grammar=tmp_path / "xx.txt")

    rows = [translate_row(row) for row in read_manifest(build_call_corpus().manifest)]
    write_manifest(tmp_path / "xx.jsonl", rows)
    options = "--language", tmp_path / "xx.json", "--lexicon", tmp_path / "xx.dict"
    return rows, (tmp_path / "xx.jsonl", *options)


@pytest.mark.slow
def test_new_language_trains_lite_model(tmp_path, other_language):
    rows, arguments = other_language
    model = run_train(tmp_path, *arguments)
    assert (model.language.name, model.has_network) == ("xx", False)
    assert measure_eer(model, rows) < 0.2
    verdict = Verifier(model).check(rows[0].read_samples(), rows[0].text)
    assert verdict.reason is Reason.NO_PHONE_TIMES


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs the 'network' extra")
@pytest.mark.slow
def test_new_language_trains_network_and_resumes(tmp_path, other_language):
    rows, arguments = other_language
    first = run_train(tmp_path, *arguments, "--network", "--lite", "--updates", "120")
    assert first.has_network
    text_only = [replace(row, hypothesis=replace(row.hypothesis, words=())) for row in rows]
    assert measure_eer(first, text_only) < 0.2
    written = (tmp_path / "mine.checkpoint").stat().st_mtime_ns
    second = run_train(tmp_path, *arguments, "--network", "--lite", "--updates", "120")
    assert second.identity == first.identity
    assert (tmp_path / "mine.checkpoint").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "at least 20 correct and 20 incorrect"),
        (("--lite",), "at least 50 words"),
        (("--cues", "mood"), "--cues 'mood' must"),
        (("--language", README), "requires --lexicon"),
        (("--language", README, "--lexicon", README), "not JSON"),
        (("--speech", README), "README.md"),
    ],
)
@pytest.mark.slow
def test_invalid_input_is_reported(tmp_path, options, cause):
    audio = EXAMPLE_AUDIO_DIRECTORY / "seven.wav"
    row = ManifestRow("1", audio, hypothesis=Hypothesis("seven"), text="seven")
    write_manifest(tmp_path / "few.jsonl", [row])
    result = run_cli("train", tmp_path / "few.jsonl", "-o", tmp_path / "mine.uvm", *options)
    assert result.returncode == 2
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "mine.uvm").exists()
