import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.models import load_model, make_ideal_posteriors, make_random_posteriors, parse_phones
from verifier.alignment.fit import MISMATCH_COST, AlignmentFit
from verifier.alignment.segments import PhoneticStructure
from verifier.alignment.viterbi import PhoneStringBatch, align_pronunciations, align_tokens
from verifier.text.pronouncer import Pronunciation, to_phone_string

PHONE_STRINGS = st.lists(st.integers(1, 39), min_size=1, max_size=4).map(bytes)
WORDS = st.builds(Pronunciation, st.just("w"), PHONE_STRINGS, st.just(()))
SEQUENCES = st.lists(WORDS, min_size=1, max_size=3).map(tuple)


def compute_reference_score(posteriors, sequence):
    states = b"\0" + to_phone_string(sequence) + b"\0"
    best = [0.0] + [-np.inf] * (len(states) - 1)
    for t in range(posteriors.frame_count):
        previous, best = best, []
        for i, phone in enumerate(states):
            sources = previous[max(0, i - 2 if i and states[i - 1] == 0 else i - 1) : i]
            entry = max(sources, default=-np.inf) + posteriors.onset_scores[phone, t]
            best.append(max(previous[i] + posteriors.self_loop_scores[phone, t], entry))
    return max(best[-2:])


@given(st.lists(SEQUENCES, min_size=1, max_size=4), st.integers(12, 30), st.integers(0, 99))
def test_scores_match_reference_viterbi(sequences, frame_count, seed):
    posteriors = make_random_posteriors(seed, frame_count)
    expected = [compute_reference_score(posteriors, sequence) for sequence in sequences]
    batch = PhoneStringBatch([to_phone_string(sequence) for sequence in sequences])
    assert batch.compute_scores(posteriors) == pytest.approx(expected, abs=1e-2)
    alignment = align_pronunciations(posteriors, sequences[0])
    assert alignment.score == pytest.approx(expected[0], abs=1e-2)
    fit = AlignmentFit(
        posteriors, alignment, PhoneticStructure(load_model().language, sequences[0])
    )
    cost = fit.total_costs[MISMATCH_COST] + fit.extra_speech_cost
    assert cost == pytest.approx(-expected[0], abs=1e-2)


def align_text(posteriors, text, windows=()):
    pronouncer = load_model().pronouncer
    return align_tokens(
        posteriors, pronouncer.tokenise_text(text), pronouncer.pronounce_word, windows
    )


def test_alignment_finds_phone_times_and_pauses():
    posteriors = make_ideal_posteriors("SIL N OW SIL SIL G OW")
    alignment = align_text(posteriors, "no go")
    assert (alignment.starts, alignment.ends) == ([3, 6, 15, 18], [6, 9, 18, 21])
    assert alignment.score == pytest.approx(0, abs=1e-3)
    assert posteriors.decode_phone_loop() == parse_phones("N OW G OW")


@pytest.mark.parametrize(
    ("symbols", "text", "expected"),
    [
        ("T UW F AY V", "25", "two five"),
        ("T W EH N IY F AY V", "25", "twenty five"),
        ("OW Z IH R OW", "00", "oh zero"),
        ("AH M SIL N OW", "um no", "um no"),
        ("SIL N OW", "um no", "no"),
    ],
)
def test_alignment_selects_reading_from_audio(symbols, text, expected):
    alignment = align_text(make_ideal_posteriors(symbols), text)
    assert " ".join(word.word for word in alignment.pronunciations) == expected


def test_search_window_constrains_word_times():
    posteriors = make_ideal_posteriors("N OW SIL SIL SIL N OW")
    assert align_text(posteriors, "no", [(0, 9)]).starts == [0, 3]
    assert align_text(posteriors, "no", [(12, 21)]).starts == [15, 18]


def test_alignment_fails_with_more_phones_than_frames():
    assert align_text(make_ideal_posteriors("S EH", 2), "seven") is None


@given(st.integers(0, 999), st.integers(0, 9), st.integers(0, 9))
def test_search_windows_preserve_best_path(seed, before, after):
    posteriors = make_random_posteriors(seed, 30)
    expected = align_text(posteriors, "two eight")
    spans = zip(expected.starts[::2], expected.ends[1::2], strict=True)
    windows = [(max(start - before, 0), end + after) for start, end in spans]
    assert align_text(posteriors, "two eight", windows) == expected
