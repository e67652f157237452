from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import spanish_numbers
from support.environment import require_condition, require_programs
from support.grouping import synthesise_utterance
from verifier import Hypothesis, Reason, Verifier, Word
from verifier.errors import ModelError
from verifier.grouping.syllables import Syllable, repair_word_ends
from verifier.selftest import restrict_lexicon, run_selftest
from verifier.storage.sections import decode_json, encode_json
from verifier_recipes import spanish
from verifier_tools.training.grouping import load_language_data

VERIFIER = Verifier("es-numbers")
SAMPLES = synthesise_utterance("tres , cien-to^ dos , dos")[0]
VOCABULARY = "tres siete cien ciento cientos dos setenta y mil 305 eh trescientos"
CASES = [
    ("tres cien-tos cin-co", "tres cientos cinco", "305"),
    ("tres cien-tos , cin-co", "tres cientos cinco", "300-5"),
    ("tres-cien-tos , cin-co", "trescientos cinco", "300-5"),
    ("tres cien-to dos", "tres cientos dos", "302"),
    ("sie-te cien-to dos", "setecientos dos", "702"),
    ("tres , cien-to dos", "tres ciento dos", "3-102"),
    ("tres , cien-tos dos", "tres ciento dos", "3-102"),
    ("tres_cien-tos dos", "tres ciento dos", "3-102"),
    ("tres , cien-tos , dos", "tres cien dos", "3-100-2"),
    ("cin-co , cien-to dos", "cinco ciento dos", "5-102"),
    ("se-ten-ta u-no", "setenta y uno", "71"),
    ("se-ten-ta , u-no", "setenta uno", "70-1"),
    ("se-ten-ta y u-no", "setenta y uno", "71"),
    ("se-ten-ta , y u-no", "setenta uno", "70-1"),
    ("se-ten-ta y , u-no", "setenta uno", "70-1"),
    ("trein-ta y dos cien-to dos", "treinta y dos ciento dos", "32-102"),
    ("tres cien dos", "tres cientos", "300"),
    ("tres , cien , dos", "tres cien dos", "3-100-2"),
    ("tres , cien_tos", "tres cien dos", "3-100-2"),
    ("cien_tos", "cien dos", "100-2"),
    # The paper's Figure 2, with its recognition error.
    (
        "vein-ti-cin-co , tres cien-tos dos , o-cho cien-to no-ven-ta y seis",
        "veinticinco tres cientos dos ocho cientos noventa y seis",
        "25-302-896",
    ),
]


def drop_phones(hypothesis):
    return replace(hypothesis, words=tuple(replace(w, phones=()) for w in hypothesis.words))


def flatten_syllables(hypothesis):
    parts = (Word(p.phone, p.start, p.end) for word in hypothesis.words for p in word.phones)
    return replace(hypothesis, words=tuple(parts))


def absorb_pauses(hypothesis):
    """Start each word at the end of the previous word, as Whisper does."""
    starts = [0.0] + [word.end for word in hypothesis.words]
    words = (Word(w.word, start, w.end) for w, start in zip(hypothesis.words, starts, strict=False))
    return replace(hypothesis, words=tuple(words))


@pytest.mark.parametrize("transform", [replace, drop_phones, flatten_syllables, absorb_pauses])
@pytest.mark.parametrize(("script", "best", "digits"), CASES)
def test_spanish_rules_match_paper(script, best, digits, transform):
    samples, hypothesis = synthesise_utterance(script)
    verdict = VERIFIER.check(samples, transform(hypothesis))
    assert (verdict.best, verdict.digits) == (best, digits)
    assert " ".join(verdict.groups) == best
    assert len(verdict.groups) == digits.count("-") + 1
    assert (verdict.accepted, verdict.reason) == (False, Reason.GROUPING_ONLY)


@pytest.mark.parametrize(
    ("script", "digits"),
    [
        ("tres cien-tos , cin-co", "305"),
        ("tres cien-to dos", "3-102"),
        ("tres , cien-tos dos", "302"),
        ("se-ten-ta u-no", "70-1"),
        ("tres cien dos", "3-100-2"),
    ],
)
def test_text_decides_without_pitch_or_times(script, digits):
    whispered, hypothesis = synthesise_utterance(script, is_whispered=True)
    untimed = replace(hypothesis, words=tuple(replace(w, start=w.end) for w in hypothesis.words))
    voiced = synthesise_utterance(script)[0]
    for arguments in ((whispered, hypothesis), (voiced, hypothesis.text), (voiced, untimed)):
        verdict = VERIFIER.check(*arguments)
        assert (verdict.best, verdict.digits) == (hypothesis.text, digits)


@pytest.mark.parametrize("script", ["se-ten-ta^ u-no", "se-ten-ta u^-no"])
def test_pitch_jump_prevents_merging_numbers(script):
    assert VERIFIER.check(*synthesise_utterance(script)).digits == "70-1"


def test_numeral_corrections_stay_numeric():
    samples, timed = synthesise_utterance("tres-cien-tos , cin-co")
    verdict = VERIFIER.check(samples, Hypothesis("305", (Word("305", 0, timed.words[-1].end),)))
    assert (verdict.best, verdict.digits) == ("300 5", "300-5")
    samples, timed = synthesise_utterance("tres-cien-tos cin-co")
    words = (replace(timed.words[0], word="300"), replace(timed.words[1], word="5"))
    verdict = VERIFIER.check(samples, Hypothesis("300 5", words))
    assert (verdict.best, verdict.digits) == ("300 5", "300-5")
    assert VERIFIER.check(samples, "300 5").digits == "300-5"


@pytest.mark.parametrize("text", ["hola", "tres gatos", "y", "tres y", "eh"])
def test_non_number_text_is_unchanged(text):
    verdict = VERIFIER.check(synthesise_utterance("tres dos")[0], text)
    assert (verdict.best, verdict.groups, verdict.digits) == (text, (), "")


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.data())
def test_verdict_is_consistent_for_arbitrary_words_and_times(data):
    texts = data.draw(st.lists(st.sampled_from(VOCABULARY.split()), min_size=1, max_size=7))
    times = st.integers(0, round(len(SAMPLES) / 80) + 5)
    edges = sorted(data.draw(st.lists(times, min_size=2 * len(texts), max_size=2 * len(texts))))
    words = (Word(t, edges[2 * i] / 100, edges[2 * i + 1] / 100) for i, t in enumerate(texts))
    verdict = VERIFIER.check(SAMPLES, Hypothesis(" ".join(texts), tuple(words)))
    assert not verdict.accepted
    if verdict.digits:
        assert all(part.isdigit() for part in verdict.digits.split("-"))
        assert VERIFIER.has_same_words(verdict.best, " ".join(verdict.groups))
    else:
        assert verdict.best == " ".join(texts)


@pytest.mark.parametrize(
    ("spans", "voiced_span", "expected"),
    [
        ([(0, 20), (40, 60)], (0, 35), [(0, 35), (40, 60)]),  # an omitted word
        ([(0, 20), (40, 60)], (0, 20), [(0, 20), (40, 60)]),  # a pause
        ([(0, 20), (40, 42)], (0, 20), [(0, 17), (17, 20)]),  # an added word
        ([(0, 20), (20, 24)], (0, 24), [(0, 20), (20, 24)]),  # a short spoken word
    ],
)
def test_repair_word_ends_follows_voicing(spans, voiced_span, expected):
    hertz = np.zeros(60)
    hertz[slice(*voiced_span)] = 120
    features = SimpleNamespace(pitch_and_voicing=(hertz, None))
    tokens = repair_word_ends([[Syllable(*span, b"\1")] for span in spans], features)
    assert [token[0][:2] for token in tokens] == expected


def evaluate_rules(generate_speech, *arguments):
    """Return the count of errors that prosody repairs per rule, and the cases that regress."""
    repairs, regressions = {}, []
    for case in spanish_numbers.generate_cases():
        speech = generate_speech(case.reference, *arguments)
        hypothesis = spanish_numbers.build_hypothesis(case, speech)
        samples = speech.samples.astype(np.float32)
        was_correct = VERIFIER.check(samples, hypothesis.text).digits == case.digits
        is_correct = VERIFIER.check(samples, hypothesis).digits == case.digits
        repairs[case.rule] = repairs.get(case.rule, 0) + (is_correct and not was_correct)
        regressions += [case] * (was_correct and not is_correct)
    return repairs, regressions


def test_rules_repair_synthetic_speech():
    require_programs("espeak-ng")
    repairs, regressions = evaluate_rules(spanish_numbers.synthesise_speech, "es", 130)
    assert min(repairs.values()) >= 2
    assert len(regressions) <= 1


def test_rules_repair_text_on_forced_alignment():
    require_programs("espeak-ng")
    verifier, repairs, regression_count = Verifier("es"), Counter(), 0
    for case in spanish_numbers.generate_cases():
        speech = spanish_numbers.synthesise_speech(case.reference, "es", 160)
        text = spanish_numbers.build_hypothesis(case, speech).text
        samples = np.pad(speech.samples.astype(np.float32), 2000)
        was_correct = VERIFIER.check(samples, text).digits == case.digits
        is_correct = verifier.check(samples, text).digits == case.digits
        repairs[case.rule] += is_correct and not was_correct
        regression_count += was_correct and not is_correct
    assert min(repairs.values()) >= 2
    assert regression_count <= 2


def test_rules_repair_spliced_prompts():
    require_condition(spanish_numbers.PROMPT_DIRECTORY.is_dir(), "Asterisk's Spanish prompts")
    repairs, regressions = evaluate_rules(spanish_numbers.splice_prompts, 0.4)
    assert min(repairs.values()) >= 4
    assert len(regressions) <= 1


def test_shipped_model_matches_recipe():
    shipped = VERIFIER.model
    run_selftest(shipped)
    built = spanish.build_spanish_model(decode_json(shipped.sections["grouping"]))
    for name in ("language", "thresholds", "grouping"):
        assert decode_json(built.sections[name]) == decode_json(shipped.sections[name])
    rules = load_language_data("es-numbers")
    assert all(map(shipped.can_pronounce, [*rules["values"], *rules["scales"]]))


def test_restricted_lexicon_preserves_rules():
    restricted = Verifier(restrict_lexicon(VERIFIER.model, ["tres"]))
    assert restricted.check(*synthesise_utterance("sie-te cien-to dos")).digits == "702"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"one_up_to": 0, "two_from": 0}, "out of order"),
        ({"phone_milliseconds": [90]}, "shape"),
        ({"rules": {"values": {"dos": "2"}}}, "not an integer"),
        ({"rules": {"corrections": [["tres dos", "dos"]]}}, "needs a"),
        ({"rules": {"corrections": [["tres + dos", "coma"]]}}, "not a number word"),
        ({"rules": {"corrections": [["tres + gato", "dos"]]}}, "no pronunciation"),
        ({"rules": {"corrections": [["UNIT + UNIT UNIT UNIT UNIT", "dos"]]}}, "more than 2000"),
    ],
)
def test_invalid_grouping_section_is_rejected_on_load(change, message):
    fields = decode_json(VERIFIER.model.sections["grouping"])
    fields |= change | {"rules": fields["rules"] | change.get("rules", {})}
    with pytest.raises(ModelError, match=message):
        VERIFIER.model.replace_sections({"grouping": encode_json(fields)})
