import json
import subprocess
import unicodedata

import numpy as np
import pytest

from support.environment import EXAMPLE_AUDIO_DIRECTORY, require_programs, run_cli
from support.languages import build_text_model, load_spanish_text_model
from support.models import load_model
from verifier import Hypothesis, Model, Verifier, VerifierError, selftest
from verifier.storage.sections import decode_json
from verifier_recipes.es.pseudo_words import generate_pseudo_word
from verifier_recipes.es.relabelling import ENGLISH_ONLY_PHONES, relabel_recording
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.formats.audio import read_recording
from verifier_tools.training.base_model import load_text_model
from verifier_tools.training.grouping import load_language_data

pytest.importorskip("onnx")

from verifier_tools.training.phone_mapping import build_phone_weights, map_model

SPANISH = load_language_data("es")


def test_language_file_with_decomposed_accents_gives_same_model(tmp_path):
    path, text = tmp_path / "es.json", json.dumps(SPANISH, ensure_ascii=False)
    path.write_text(unicodedata.normalize("NFD", text), encoding="utf-8")
    assert decode_json(load_text_model("es", path, None).sections["language"]) == SPANISH


def compute_frame_log_posteriors(model):
    samples = read_recording(EXAMPLE_AUDIO_DIRECTORY / "no.wav")
    result = Verifier(model).run_check(samples, Hypothesis("no"), skip_speech_detection=True)
    return result.evidence.posteriors.frame_log_posteriors


def test_identity_mapping_keeps_posteriors_and_tables():
    english = load_model()
    identity = {phone: phone for phone in english.language.phones[1:]}
    target = build_text_model(
        decode_json(english.sections["language"]) | {"source_phones": identity}
    )
    mapped = map_model(english, target.replace_sections({"lexicon": english.sections["lexicon"]}))
    actual, expected = map(compute_frame_log_posteriors, (mapped, english))
    assert np.abs(np.exp(actual) - np.exp(expected)).max() < 0.05
    assert np.array_equal(mapped.tables.density_ratios, english.tables.density_ratios)
    assert np.array_equal(mapped.tables.duration_limits, english.tables.duration_limits)


@pytest.mark.parametrize("backend", ["onnxruntime", "numpy"])
def test_mapped_model_ranks_hypotheses_without_training(backend):
    verifier = Verifier(map_model(load_model(), load_spanish_text_model()), backend=backend)
    samples = read_recording(EXAMPLE_AUDIO_DIRECTORY / "no.wav")
    assert verifier.check(samples, "nou").score > verifier.check(samples, "siete").score


@pytest.mark.parametrize(
    ("source_phones", "message"),
    [
        (None, "must map 'a'"),
        (["AA"], "must map 'a'"),
        (SPANISH["source_phones"] | {"rr": " "}, "must map 'rr'"),
        (SPANISH["source_phones"] | {"rr": ["R"]}, "must map 'rr'"),
        (SPANISH["source_phones"] | {"rr": "RR"}, "'RR' is not a phone of language 'en'"),
    ],
)
def test_invalid_source_phones_are_named(source_phones, message):
    with pytest.raises(VerifierError, match=message):
        build_phone_weights(SPANISH | {"source_phones": source_phones}, load_model().language)


def test_relabelling_splits_diphthongs_and_keeps_english_only_phones():
    word = SpokenWord("bitey", ("B", "AY", "T", "IY"), (0, 400, 1600, 1900, 3000))
    (actual,) = relabel_recording(Recording(np.zeros(3000, np.int16), "", (word,))).words
    assert actual.phones == ("B", "a", "j", "r", "i")
    assert actual.boundaries == (0, 400, 1200, 1600, 1900, 3000)


def test_relabelling_yields_only_training_network_phones():
    allowed = {*load_spanish_text_model().language.phones, *ENGLISH_ONLY_PHONES}
    phones = load_model().language.phones[1:]
    words = tuple(SpokenWord("", (phone,) * 3, (0, 600, 1200, 1800)) for phone in phones)
    relabelled = relabel_recording(Recording(np.zeros(1800, np.int16), "", words))
    assert {phone for word in relabelled.words for phone in word.phones} <= allowed


def test_pseudo_words_cover_every_spanish_phone():
    model, rng = load_spanish_text_model(), np.random.default_rng(0)
    words = [generate_pseudo_word(rng) for _ in range(200)]
    phones = {p for w in words for v in model.pronouncer.pronounce_word(w) for p in v.phones}
    assert phones == set(range(1, len(model.language.phones)))


@pytest.mark.slow
def test_adapt_builds_language_from_one_speaker(tmp_path):
    pytest.importorskip("torch")
    require_programs("espeak-ng")
    rng, lines = np.random.default_rng(0), []
    for index in range(120):
        text, path = generate_pseudo_word(rng), tmp_path / f"{index}.wav"
        subprocess.run(["espeak-ng", "-v", "es", "-s", "140", "-w", path, text], check=True)
        lines.append(json.dumps({"audio_filepath": path.name, "text": text, "speaker": "one"}))
    manifest, language, output = (tmp_path / name for name in ("s.jsonl", "xx.json", "xx.uvm"))
    manifest.write_text("\n".join(lines))
    language.write_text(json.dumps(SPANISH | {"name": "xx"}))
    options = "--language", language, "--updates", "2", "--jobs", "1", "--force", "--json"
    result = run_cli("adapt", manifest, "-o", output, *options)
    assert result.returncode == 0, result.stderr
    held_out = json.loads(result.stdout)["held_out"]
    assert held_out["transcripts"] >= 30
    assert held_out["after"]["eer"] < 0.35
    model = Model.load(output)
    selftest.run_selftest(model)
    assert model.language.name == "xx"
    assert "common-words" in model.sections
    assert model.sections["network"] != map_model(load_model(), model).sections["network"]


def test_adapt_requires_lexicon_or_rules(tmp_path):
    pytest.importorskip("torch")
    manifest, language = tmp_path / "s.jsonl", tmp_path / "xx.json"
    manifest.write_text("")
    language.write_text(json.dumps(SPANISH | {"letter_to_sound": None}))
    result = run_cli("adapt", manifest, "-o", tmp_path / "xx.uvm", "--language", language)
    assert result.returncode == 2
    assert "no 'letter_to_sound' rules: pass --lexicon" in result.stderr
