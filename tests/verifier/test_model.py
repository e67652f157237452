import hashlib
import json
import struct
import tracemalloc
import weakref
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import REPOSITORY_ROOT, read_example_audio
from support.models import CODEBOOK_MODEL_PATH, load_model, shift_thresholds
from verifier import Model, Verifier
from verifier.errors import ModelError
from verifier.model import create_acoustic_model
from verifier.selftest import restrict_lexicon, run_selftest
from verifier.storage import container
from verifier.storage.sections import decode_json, decompress_section

SMALL_CONTAINER = container.pack_sections({"about": b"hello", "b": b""})


def test_container_layout_matches_documentation():
    table = b"UVMODEL\0" + struct.pack("<HH", 1, 1) + b"about".ljust(16, b"\0") + b"\2\0\0\0"
    table += hashlib.sha256(b"hi").digest()
    assert (
        container.pack_sections({"about": b"hi"}) == table + hashlib.sha256(table).digest() + b"hi"
    )


@given(st.integers(0, len(SMALL_CONTAINER) * 8 - 1))
def test_container_detects_bit_flips_and_truncation(bit):
    corrupt = bytearray(SMALL_CONTAINER)
    corrupt[bit // 8] ^= 1 << bit % 8
    for data in (bytes(corrupt), SMALL_CONTAINER[: bit // 8], SMALL_CONTAINER + b"\0"):
        with pytest.raises(ModelError):
            container.unpack_sections(data)


def test_load_reports_newer_format_and_missing_file():
    with pytest.raises(ModelError, match="format 2; this release reads format 1"):
        Model.from_bytes(SMALL_CONTAINER[:8] + b"\2" + SMALL_CONTAINER[9:])
    with pytest.raises(ModelError, match=r"No such file.*en, en-lite"):
        Model.load("english")


@pytest.mark.parametrize("name", ["en", "en-lite", "es", "es-numbers"])
def test_shipped_model_passes_selftest_and_has_card(name):
    run_selftest(load_model(name))
    assert len(load_model(name).to_bytes()) < 4_000_000
    assert (
        (REPOSITORY_ROOT / "models" / "verifier_models" / f"{name}.md").read_text().startswith("# ")
    )


def test_released_network_model_loads():
    released = Model.load(REPOSITORY_ROOT / "tests/fixtures/format-1/network.uvm")
    run_selftest(released)
    verdict = Verifier(released, ["seven", "yes"]).check(read_example_audio("seven"), "yes")
    assert (verdict.accepted, verdict.best, verdict.digits) == (False, "seven", "7")


def test_released_lite_model_passes_selftest():
    released = Model.load(REPOSITORY_ROOT / "tests/fixtures/format-1/onsets.uvm")
    run_selftest(released)
    assert released.codebook_model.score_table.shape[2:4] == (4, 2)


def edit_section(section, edit_fields, name="en"):
    """Return the bytes of a model file with valid hashes and one edited JSON section."""
    fields = decode_json(load_model(name).sections[section])
    edit_fields(fields)
    content = zlib.compress(json.dumps(fields, separators=(",", ":")).encode(), 1)
    return container.pack_sections(load_model(name).sections | {section: content})


@pytest.mark.parametrize(
    ("section", "edit_fields", "message"),
    [
        ("fusion", lambda f: f["word"]["biases"].__setitem__(-1, 5_000_000), "integer scores"),
        ("thresholds", lambda f: f["default"].update(offset=7), "integer scores"),
        ("test-answers", lambda f: f["phone scores"].reverse(), "phone scores"),
    ],
)
def test_selftest_detects_changed_outputs(section, edit_fields, message):
    model = Model.from_bytes(edit_section(section, edit_fields))
    with pytest.raises(ModelError, match=message):
        run_selftest(model)


@pytest.mark.parametrize(
    ("section", "edit_fields", "message"),
    [
        ("fusion", lambda f: f["alone"]["cues"].__setitem__(0, "mood"), "no cue 'mood'"),
        ("fusion", lambda f: f["alone"]["biases"].__setitem__(0, 1 << 41), "exceeds"),
        ("fusion", lambda f: f["word"]["cues"].reverse(), "word cues"),
        ("fusion", lambda f: f["decoders"].update(vosk={}), "lacks 'alone'"),
        ("spelling", lambda f: f["perceptron"]["outputs"].__setitem__(0, "AH0 QQ"), "'QQ'"),
        ("spelling", lambda f: f["perceptron"]["outputs"].pop(), "finite scores"),
        ("spelling", lambda f: f["perceptron"]["matrices"].pop(), "not valid"),
        ("spelling", lambda f: f.update(a=[f.pop("perceptron")["letters"]]), "not valid"),
        ("language", lambda f: f["pronunciations"].update(a=["QQ"]), "'QQ'"),
        ("codebooks", lambda f: f["points"].pop(), "not valid"),
        ("grouping", lambda f: f.pop("rules"), "lacks 'rules'"),
        ("thresholds", lambda f: f["default"].update(offset=0.5), "expected integers"),
        ("tables", lambda f: f["density_ratios"].pop(), "shape"),
        ("tables", lambda f: f.pop("edit_costs"), "lacks 'edit_costs'"),
        ("language", lambda f: f.update(classes=3), "not valid"),
        ("about", lambda f: f.update(name="a\nb"), "printable"),
    ],
)
def test_load_rejects_invalid_section(section, edit_fields, message):
    data = edit_section(
        section, edit_fields, CODEBOOK_MODEL_PATH if section == "codebooks" else "en"
    )
    with pytest.raises(ModelError, match=f"'{section}' section.*{message}"):
        Model.from_bytes(data)


@pytest.mark.parametrize("section", ["fusion", "codebooks"])
def test_load_rejects_missing_section(section):
    sections = load_model(CODEBOOK_MODEL_PATH).sections
    with pytest.raises(ModelError, match=f"no '{section}' section"):
        Model({name: s for name, s in sections.items() if name != section})


def test_acoustic_model_is_shared_and_freed_with_model():
    # No other test holds this network: it has an ONNX doc_string field appended.
    model = load_model().replace_sections({"network": load_model().sections["network"] + b"2\1x"})
    reference = weakref.ref(create_acoustic_model(model))
    assert Verifier(model).acoustic_model is reference()
    assert create_acoustic_model(model.replace_sections({})) is reference()
    del model
    assert reference() is None


@pytest.mark.parametrize(
    ("section", "content", "message"),
    [
        ("network", b"not onnx", "does not run"),
        ("network", b"j\x15\n\x08location\x12\x09weights.b", "outside the model file"),
        ("about", zlib.compress(b" " * 5_000_000), "exceeds 4 MiB"),
        ("about", zlib.compress(b"[" * 100_000), "not valid JSON"),
        ("lexicon", b"plain", "does not decompress"),
    ],
    ids=range(5),
)
def test_malformed_section_is_rejected(section, content, message):
    with pytest.raises(ModelError, match=message):
        Verifier(load_model().replace_sections({section: content}))


def test_restrict_lexicon_preserves_scores(tmp_path):
    restrict_lexicon(load_model(), ["Yes", "talk to sales"]).save(tmp_path / "small.uvm")
    restricted = Model.load(tmp_path / "small.uvm")
    assert len(restricted.sections["lexicon"]) < 3000
    assert restricted.pronouncer.lookup_entries("sales")
    for audio, text in (("yes", "yes"), ("digits", "4159")):
        samples = read_example_audio(audio)
        expected = Verifier(load_model()).check(samples, text).score
        assert Verifier(restricted).check(samples, text).score == expected


def test_identity_depends_on_thresholds_but_not_signature():
    stricter = shift_thresholds(load_model(), 4000)
    changed_sections = {
        name for name, data in stricter.sections.items() if data != load_model().sections[name]
    }
    assert changed_sections == {"thresholds", "test-answers"}
    assert not Verifier(stricter).check(read_example_audio("yes"), "yes").accepted
    assert (
        load_model().replace_sections({"signature": b"x"}).identity
        == load_model().identity
        != stricter.identity
    )


def test_edited_model_does_not_decompress_lexicon_again():
    model = load_model()
    tracemalloc.start()
    edited = model.replace_sections({})
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert edited.pronouncer.lookup_entries("yes")
    assert retained_bytes < len(decompress_section(model.sections["lexicon"]))
