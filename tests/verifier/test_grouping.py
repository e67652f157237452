import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.environment import read_example_audio
from support.grouping import splice_prompts, synthesise_vowel
from support.models import DIGIT_LOOP, load_model
from verifier import Grammar, Hypothesis, Model, Verifier, VerifierError, Word
from verifier.frontend.features import extract_features, validate_samples
from verifier.grouping import boundaries
from verifier.grouping.grouper import Grouper, promote_correction
from verifier.grouping.numbers import NumberParser
from verifier.grouping.syllables import Syllable
from verifier.storage.sections import decode_json, encode_json
from verifier.units import SAMPLE_RATE
from verifier.verdict import ScoredText
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.training.grouping import (
    find_conventional_boundaries,
    fit_grouping,
    load_language_data,
)

MODEL = load_model()
VERIFIER = Verifier(MODEL)
RULES = load_language_data("en-numbers")


def insert_pause(word_index, seconds=0.5):
    """Return the "four one five nine" example with silence inserted before `word_index`."""
    samples = read_example_audio("digits")
    segmentation = VERIFIER.run_check(samples, "four one five nine").evidence.segmentation
    start = segmentation.starts[segmentation.structure.word_starts[word_index]] * 80
    return np.insert(samples, start, np.zeros(round(seconds * SAMPLE_RATE)))


@pytest.mark.parametrize(
    ("text", "digits"),
    [
        ("twenty five", "25"),
        ("twenty oh five", "2005"),
        ("twenty twelve", "2012"),
        ("nineteen eighty four", "1984"),
        ("oh oh seven", "007"),
        ("three hundred and five", "305"),
        ("three hundred five hundred", "300500"),
        ("twenty five hundred", "2500"),
        ("two thousand three thousand", "20003000"),
        ("one million two hundred thousand and one", "1200001"),
        ("five and six", ""),
        ("three hundred and", ""),
    ],
)
def test_english_words_convert_to_digits(text, digits):
    assert NumberParser(RULES).to_digits(text.split()) == digits


@pytest.mark.parametrize(("name", "rules"), [("en", "en-numbers"), ("es-numbers", "es-numbers")])
@settings(max_examples=200, deadline=None, derandomize=True)
@given(number=st.integers(0, 2000) | st.integers(0, 999_999_999))
def test_cardinal_readings_round_trip(name, rules, number):
    readings = load_model(name).language.numerals.expand_cardinal(number)
    assert set(map(NumberParser(load_language_data(rules)).to_digits, readings)) == {str(number)}


def test_syllable_pitch_is_normalised_per_utterance():
    # Equal durations at 100 and 141 Hz have z-scores of -1 and 1; 400 Hz is an octave error.
    hertz = np.array([100] * 4 + [0] * 4 + [141] * 4 + [400] * 3, np.float32)
    edges = np.array([[0, 4], [4, 8], [8, 12], [12, 15]])
    pitch, is_reliable = boundaries.compute_syllable_pitch(hertz, edges)
    assert pitch == pytest.approx([-1, 0, 1, 0])
    assert is_reliable.tolist() == [True, False, True, False]


@pytest.mark.parametrize("position", range(5))
@pytest.mark.parametrize("count", [6, 10])
def test_lengthening_is_invariant_to_position_and_word_count(position, count):
    edges = np.cumsum([0] + [60 if index == position else 40 for index in range(count)]).tolist()
    tokens = [[Syllable(start, end, b"\1\1\1")] for start, end in pairwise(edges)]
    expected = [math.log(1.5) * (index == position) for index in range(count - 1)]
    assert boundaries.compute_lengthening(tokens, [100, 100], 0.6) == pytest.approx(expected)


def test_delay_is_relative_to_other_word_boundaries():
    delays = boundaries.compute_relative_delay(np.array([0.6, 0.2, 0.6, 1.0]), np.array([0, 2, 3]))
    assert delays == pytest.approx([0.2, 0.2, 0.2, 0.7])


@pytest.mark.parametrize("word", [1, 2, 3])
def test_pause_splits_digits_and_preserves_other_fields(word):
    samples, words = insert_pause(word, 0.8), ["four", "one", "five", "nine"]
    verdict = VERIFIER.check(samples, "four one five nine")
    assert verdict.digits.replace("-", "") == "4159"
    assert verdict.digits.count("-") == len(verdict.groups) - 1
    assert any(group.startswith(words[word]) for group in verdict.groups[1:])
    sections = {name: s for name, s in MODEL.sections.items() if name != "grouping"}
    ungrouped = Verifier(Model(sections)).check(samples, "four one five nine")
    assert replace(verdict, groups=(), digits="", number="", model="") == replace(
        ungrouped, model=""
    )


def test_digits_follow_best_competitor():
    verifier = Verifier(MODEL, Grammar.parse(DIGIT_LOOP))
    verdict = verifier.check(insert_pause(2), "four one two nine")
    assert verdict.best == "four one five nine"
    assert verdict.digits.replace("-", "") == "4159"
    assert "1-5" in verdict.digits


def test_digits_are_set_only_for_number_words():
    seven, yes = (VERIFIER.check(read_example_audio(word), word) for word in ("seven", "yes"))
    assert (seven.groups, seven.digits) == (("seven",), "7")
    assert (yes.groups, yes.digits) == ((), "")
    assert VERIFIER.check(read_example_audio("digits"), "four one five night").digits == ""


@pytest.mark.parametrize(
    ("prompts", "text", "best", "digits"),
    [
        ((20, 5), "twenty five", "twenty five", "25"),
        ((20, 0.5, 5), "twenty five", "twenty five", "20-5"),
        ((20, 5), "25", "25", "25"),
        ((20, 0.5, 5), "25", "20 5", "20-5"),
        ((20, 0.5, 5), "20 5", "20 5", "20-5"),
        ((3, "hundred", 5), "three hundred five", "three hundred five", "305"),
        ((3, "hundred", 0.5, 5), "three hundred five", "three hundred five", "300-5"),
        ((3, 0.5, "hundred", 5), "Three hundred five.", "Three hundred five.", "305"),
    ],
)
def test_english_rules_on_spliced_prompts(prompts, text, best, digits):
    verdict = VERIFIER.check(splice_prompts(*prompts), text)
    assert (verdict.best, verdict.digits) == (best, digits)
    assert verdict.ranked[0] == ScoredText(best, verdict.best_confidence)


TOLL_FREE_PROMPTS = (1, 8, "hundred", 5, 5, 5, 1, 2, 1, 2)
TOLL_FREE_WORDS = "one eight hundred five five five one two one two"


@pytest.mark.parametrize(
    ("prompts", "text", "digits"),
    [
        ((20, 5), "20 5", "20-5"),
        ((20, 5), "20-5", "20-5"),
        ((20, 5), "twenty, five", "20-5"),
        ((20, 5), "Twenty-five.", "25"),
        ((20, 5), "um, 25", "25"),
        ((2, "thousand", 5), "2000 5", "2000-5"),
        ((2, "thousand", 5), "2,005", "2005"),
        ((2, "thousand", 5), "two thousand, five", "2005"),
        ((10, 30), "10:30", ""),
        ((20, 5, 50), "$25.50", ""),
    ],
)
def test_written_separator_is_boundary(prompts, text, digits):
    verdict = VERIFIER.check(splice_prompts(*prompts), text)
    assert (verdict.best, verdict.digits) == (text, digits)
    assert verdict.number == digits.replace("-", "")


@pytest.mark.parametrize("text", ["1-800-555-1212", "1 (800) 555 1212."])
def test_telephone_number_keeps_written_boundaries(text):
    # With the default `peak_fraction`, the first "two" scores at the threshold for a break.
    verdict = VERIFIER.check(splice_prompts(*TOLL_FREE_PROMPTS, peak_fraction=0.03), text)
    assert (verdict.best, verdict.number) == (text, "18005551212")
    assert verdict.digits == "1-800-555-1212"


@pytest.mark.parametrize(
    ("prompts", "text"),
    [(TOLL_FREE_PROMPTS, "18005551212"), ((2, 20, 1, 2, 3, 4), "2201234"), ((4, 1, 5), "4 1 5")],
)
def test_number_keeps_written_digits(prompts, text):
    verdict = VERIFIER.check(splice_prompts(*prompts), text)
    assert (verdict.best, verdict.number) == (text, text.replace(" ", ""))


@pytest.mark.parametrize(
    ("prompts", "text", "numbers"),
    [
        (TOLL_FREE_PROMPTS, TOLL_FREE_WORDS, ["1805551212", "18005551212"]),
        ((20, 0.5, 5), "25", ["205", "25"]),
    ],
)
def test_ambiguous_number_is_empty_unless_grammar_chooses(prompts, text, numbers):
    samples = splice_prompts(*prompts)
    verdict = VERIFIER.check(samples, text)
    assert verdict.number == ""
    assert [verdict.digits.replace("-", ""), verdict.ranked[1].text.replace(" ", "")] == numbers
    for number in numbers:
        grammar = Grammar.parse(
            DIGIT_LOOP.replace("<digits> = ", f"<a> = {'<d>' * len(number)}; <d> = ").replace(
                "+", ""
            )
        )
        chosen = Verifier(MODEL, grammar).check(samples, text)
        assert (chosen.number, chosen.digits.replace("-", "")) == (number, number)


@pytest.mark.parametrize(
    ("text", "number"),
    [("double oh seven", "007"), ("twenty triple five", "20555"), ("double", ""), ("55", "55")],
)
def test_repeated_digits_are_expanded(text, number):
    features = extract_features(validate_samples(read_example_audio("yes")))
    verdict = replace(VERIFIER.check(read_example_audio("yes"), "yes"), best=text, ranked=())
    grouped = MODEL.grouper.group_from_times(verdict, Hypothesis(text), features, bool)
    assert grouped.number == number


def test_correction_preserves_decision_and_score():
    fields = decode_json(MODEL.sections["grouping"])
    fields["rules"]["corrections"] = [["one | five", "one | six"]]
    verifier = Verifier(MODEL.replace_sections({"grouping": encode_json(fields)}))
    samples, text = insert_pause(2, 0.8), "four one five nine"
    verdict, baseline = verifier.check(samples, text), VERIFIER.check(samples, text)
    assert [item.text for item in verdict.ranked] == ["four one six nine", text]
    assert verdict.ranked[0] == ScoredText(verdict.best, verdict.best_confidence)
    assert sum(item.confidence for item in verdict.ranked) == baseline.best_confidence
    assert (verdict.decision, verdict.score) == (baseline.decision, baseline.score)


def test_correction_is_skipped_unless_top_ranked():
    verdict = VERIFIER.check(read_example_audio("yes"), "yes")
    verdict = replace(verdict, best="a", ranked=(ScoredText("a", 0.5), ScoredText("b", 0.4375)))
    assert promote_correction(verdict, "c", 3 << 14) is None
    ranked = promote_correction(verdict, "b", 3 << 14).ranked
    assert ranked == (ScoredText("b", 0.8125), ScoredText("a", 0.125))


def test_telephone_numbers_are_labelled_by_convention():
    assert find_conventional_boundaries(["one"] * 7, RULES) == [0, 0, 1, 0, 0, 0]
    assert find_conventional_boundaries(["oh"] * 10, RULES) == [0, 0, 1, 0, 0, 1, 0, 0, 0]
    assert find_conventional_boundaries(["one"] * 8, RULES) == []
    assert find_conventional_boundaries(["ten"] * 7, RULES) == []


def synthesise_number(rng, accent_index):
    """Return seven digits of equal duration, with raised pitch at `accent_index`."""
    hertz = 120 * rng.uniform(0.96, 1.04, 7)
    hertz[accent_index] *= 1.4
    samples = (synthesise_vowel(np.repeat(hertz, 2400)) * 32767).astype(np.int16)
    edges = [tuple(range(start, start + 2401, 800)) for start in range(0, 16_800, 2400)]
    return Recording(samples, "s1", tuple(SpokenWord("one", ("W", "AH", "N"), e) for e in edges))


def test_training_learns_pitch_only_boundary():
    rng = np.random.default_rng(0)
    fields = fit_grouping([synthesise_number(rng, 2) for _ in range(24)], MODEL.pronouncer, RULES)
    grouper = Grouper(decode_json(encode_json(fields)), MODEL.pronouncer)
    words = tuple(Word("one", 0.3 * index, 0.3 * index + 0.3) for index in range(7))
    hypothesis = Hypothesis(" ".join(["one"] * 7), words)
    verdict = replace(VERIFIER.check(read_example_audio("yes"), "yes"), best=hypothesis.text)
    for accent_index, digits in ((2, "111-1111"), (4, "11111-11")):
        features = extract_features(validate_samples(synthesise_number(rng, accent_index).samples))
        grouped = grouper.group_from_times(verdict, hypothesis, features, VERIFIER.is_in_grammar)
        assert grouped.digits == digits


def test_training_rejects_too_few_boundaries():
    with pytest.raises(VerifierError, match="at least 20"):
        fit_grouping([synthesise_number(np.random.default_rng(0), 2)], MODEL.pronouncer, RULES)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({}, "lack 'values'"),
        ([], "not valid"),
        (RULES | {"conventional_groups": ["3-4"]}, "not valid"),
    ],
)
def test_training_reports_invalid_rules(rules, message):
    with pytest.raises(VerifierError, match=message):
        fit_grouping([], MODEL.pronouncer, rules)
