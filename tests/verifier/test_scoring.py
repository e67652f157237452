import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import read_example_audio
from support.models import build_timed_hypothesis, load_model
from verifier import Decision, Verifier
from verifier.alignment.segments import PhoneticStructure, Segmentation
from verifier.cues import CUES, compute_cues, list_cues, rate
from verifier.errors import HypothesisError
from verifier.fixed_point import MAX_SCORE, compute_logistic, compute_softmax
from verifier.prosody import densities
from verifier.prosody.tables import BIN_COUNT
from verifier.scoring.fusion import MAX_BIAS, MAX_CUE, MAX_WEIGHT, MAX_WIDTH, Fusion
from verifier.scoring.thresholds import Thresholds, ThresholdSettings

SEVEN_AUDIO = read_example_audio("seven")


@given(st.integers(-MAX_SCORE, MAX_SCORE))
def test_compute_logistic_matches_floating_point(score):
    assert compute_logistic(score) == pytest.approx(65536 / (1 + math.exp(-score / 256)), abs=9)
    assert compute_logistic(score) <= compute_logistic(score + 1) < 65536


def test_compute_softmax_follows_odds():
    assert compute_softmax([281, 0], 4000) == pytest.approx(
        [3000, 1000], abs=3
    )  # ln 3 is 281/256 nat


def build_fusion(**fields):
    count = len(fields["weights"])
    limits = {"lows": [-MAX_CUE] * count, "highs": [MAX_CUE] * count, "typical": [0] * count}
    return Fusion({"cues": ["c"] * count, "shifts": [2] * count} | limits | fields)


def test_fusion_matches_manual_calculation():
    fusion = build_fusion(weights=[[4096, 0], [-8192, 2048]], biases=[4096, 40960], output=[12288])
    quantised = fusion.quantise_cues([[5.3, 1.0], [0.0, 25.0]])
    assert quantised.tolist() == [[21, 4], [0, 100]]
    assert fusion.compute_scores(quantised).tolist() == [3 * (21 - 8 + 1) + 2 + 10, 0 + 50 + 10]


@pytest.mark.parametrize("sign", [1, -1])
def test_largest_fusion_does_not_overflow(sign):
    weights = [[MAX_WEIGHT] * (MAX_WIDTH + 1)] * MAX_WIDTH
    biases, output = [MAX_BIAS] * (MAX_WIDTH + 1), [sign * MAX_WEIGHT] * MAX_WIDTH
    largest = build_fusion(weights=weights, biases=biases, output=output)
    assert largest.compute_scores(largest.quantise_cues([np.inf] * MAX_WIDTH)) == sign * MAX_SCORE


def test_threshold_depends_on_length_anti_model_and_offset():
    settings = ThresholdSettings(((1, 2, 3), (4, 5, 6), (7, 8, 9)), offset=100, confirm_band=10)
    assert settings.get_threshold(1, 2) == 106
    decisions = [settings.make_decision(score, 106) for score in (106, 105, 96, 95)]
    assert decisions == [Decision.ACCEPT, Decision.CONFIRM, Decision.CONFIRM, Decision.REJECT]
    with pytest.raises(HypothesisError, match="no context 'pim'; it has pin"):
        Thresholds(settings, {"pin": settings}).get_settings("pim")


def test_anti_model_is_selected_per_utterance():
    table = np.array([[10, -5, 0], [-8, 20, 1]])
    ratios = densities.compute_likelihood_ratios(table, np.array([[0, 1]]))
    assert ratios == [[2, 15, 1]]  # selection per phone would give -13
    assert densities.select_anti_model(ratios) == 2


def test_speech_rate_measures_match_manual_calculation():
    structure = PhoneticStructure(
        load_model().language, load_model().pronouncer.pronounce_text("seven")[0]
    )
    ends = np.cumsum([10, 10, 10, 20, 30])
    factors = rate.compute_speech_rate_factors(
        Segmentation(structure, np.r_[0, ends[:-1]], ends), np.full(5, 100)
    )
    assert factors == [1, 2]
    assert rate.compute_speech_rate_confidence(factors) == pytest.approx(0.5**0.5)
    assert rate.compute_speech_rate_deviation(factors) == 0.5
    assert structure.stressed.tolist() == [1, 1, 0, 0, 0]


def test_anti_phones_exclude_similar_phones():
    language = load_model().language
    row = language.anti_phones[language.find_phone_id("M")]
    assert [language.phones[p] for p in np.flatnonzero(row == 0)] == ["M", "N", "NG"]


def test_density_bins_identify_stressed_vowel():
    evidence = Verifier(load_model()).run_check(SEVEN_AUDIO, "seven").evidence
    _, energy, voicing, vowel, pitch = evidence.prosody.density_rows % BIN_COUNT
    assert energy[1] == BIN_COUNT - 1 > energy[0]
    assert voicing[1] > voicing[0]
    assert vowel[1] > BIN_COUNT / 2 > vowel[0]
    assert pitch[0] == 0 < pitch[1]


def test_llr_is_positive_only_for_correct_word():
    verifier = Verifier(load_model())
    results = [verifier.run_check(SEVEN_AUDIO, text) for text in ("seven", "thirty")]
    correct, incorrect = (compute_cues(result.evidence, ["llr"])[0] for result in results)
    assert correct > 0 > incorrect


@pytest.mark.parametrize("name", ["en", "en-lite"])
@pytest.mark.parametrize("grammar", [None, ["a"], ["a", "seven", "eleven"]])
@pytest.mark.parametrize(("audio", "text"), [("seven", "a"), ("noise", "shh"), ("digits", "go go")])
def test_all_cues_are_finite(name, grammar, audio, text):
    verifier, samples = Verifier(load_model(name), grammar), read_example_audio(audio)
    hypothesis = build_timed_hypothesis(samples, text)
    evidence = verifier.run_check(samples, hypothesis, skip_speech_detection=True).evidence
    assert np.isfinite(compute_cues(evidence, list(CUES))).all()


def test_list_cues_selects_declared_families():
    assert list_cues("competition") == ["margin", "margin_over_all", "rival_mismatch"]
    assert (len(list_cues("phone_loop")), len(list_cues("phone_loop", "lexical"))) == (5, 20)
