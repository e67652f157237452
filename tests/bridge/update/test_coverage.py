"""A new model must serve the requests that the active model serves."""

import pytest

from firmware_bridge.update.messages import UpdateOption
from support.update import WORDS, build_small_model, get_identity
from verifier import Model, selftest
from verifier.errors import VerifierError
from verifier.scoring.thresholds import Thresholds
from verifier.selftest import replace_thresholds, restrict_lexicon
from verifier.storage.sections import decode_json, encode_json


def build_with_contexts(*names):
    default = build_small_model().thresholds.default
    thresholds = Thresholds(default, dict.fromkeys(names, default))
    return replace_thresholds(build_small_model(), thresholds)


def build_with_language(name):
    language = {**decode_json(build_small_model().sections["language"]), "name": name}
    return build_small_model().replace_sections({"language": encode_json(language)})


def build_without_section(section):
    sections = {n: data for n, data in build_small_model().sections.items() if n != section}
    return selftest.regenerate_selftest(Model(sections))


def assert_requires_force(gateway, model, message):
    before = gateway.active_identity
    with pytest.raises(VerifierError, match=message):
        gateway.flash_model(model)
    assert gateway.active_identity == before
    assert gateway.flash_model(model, UpdateOption.FORCE) == 0, (
        "the rejected transfer must be reused"
    )
    assert gateway.active_identity == model.identity


def test_coverage_rejects_different_language(gateway):
    assert_requires_force(gateway, build_with_language("es"), "language 'en' .it has 'es'")


def test_coverage_rejects_missing_context(gateway):
    gateway.flash_model(build_with_contexts("menu", "pin"))
    gateway.flash_model(build_with_contexts("menu", "pin", "date"))
    assert_requires_force(gateway, build_with_contexts("menu", "date"), "lacks the contexts 'pin';")


def test_coverage_rejects_word_dropped_from_lexicon(gateway):
    gateway.grammar_words = ["Yes", "7", "zorblat"]
    gateway.flash_model(restrict_lexicon(build_small_model(), ["yes"]))
    model = restrict_lexicon(build_small_model(), ["no"])
    assert_requires_force(gateway, model, "grammars' words 'Yes';")


def test_coverage_rejects_unpronounceable_word(gateway):
    gateway.grammar_words = [*WORDS, "zorblat"]
    assert_requires_force(gateway, build_without_section("spelling"), "grammars' words 'zorblat';")


def test_coverage_rejects_model_without_scoring(gateway):
    assert_requires_force(gateway, build_without_section("tables"), "would accept nothing")


def test_fallback_never_changes_language(gateway):
    gateway.flash_model(build_small_model(1))
    gateway.flash_model(build_with_language("es"), UpdateOption.FORCE)
    (gateway.state_path / "slot-b.uvm").unlink()
    gateway.restart()
    assert gateway.active_identity is None
    assert "has language 'en'" in gateway.status["damage"]
    gateway.roll_back()
    assert gateway.active_identity == get_identity(1)
