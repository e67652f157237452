import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.models import make_ideal_posteriors, parse_phones
from verifier.alignment.viterbi import PhoneStringBatch, align_pronunciations
from verifier.competitors.path_scores import MIN_LOCAL_WORD_COUNT, score_phone_strings
from verifier.text.pronouncer import PAUSE, Pronunciation

WORDS = st.sampled_from(["W AH N", "T UW", "S IH K S"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(WORDS, min_size=MIN_LOCAL_WORD_COUNT, max_size=MIN_LOCAL_WORD_COUNT + 6),
    st.integers(0, MIN_LOCAL_WORD_COUNT + 6),
    st.integers(0, 1),
    st.lists(WORDS, max_size=1),
)
def test_long_competitor_scores_as_in_whole_alignment(spoken, index, deleted_count, inserted):
    posteriors = make_ideal_posteriors(" SIL ".join(spoken))
    words = [*spoken[:index], *inserted, *spoken[index + deleted_count :]]
    hypothesis = tuple(Pronunciation(word, parse_phones(word)) for word in words)
    alignment = align_pronunciations(posteriors, hypothesis)
    strings = (PAUSE.join(map(parse_phones, spoken)),)
    expected = PhoneStringBatch(strings).compute_scores(posteriors).tolist()
    assert score_phone_strings(strings, posteriors, alignment) == pytest.approx(expected, abs=0.01)
