import math

import numpy as np
import pytest

from support.environment import read_example_audio
from support.models import load_model, make_ideal_posteriors, make_random_posteriors, parse_phones
from verifier import Verifier, VerifierError
from verifier.acoustic.posteriors import PhonePosteriors
from verifier.alignment.fit import AlignmentFit
from verifier.alignment.segments import get_phonetic_structure
from verifier.alignment.viterbi import PhoneStringBatch, align_tokens
from verifier.competitors.common_words import CommonWords, pack_common_words
from verifier.competitors.neighbours import MAX_MARGIN_NATS, PRIOR_WEIGHT, NeighbourScorer
from verifier.storage.sections import compress_section, decompress_section
from verifier_tools.training.common_words import build_common_words_section

PRONOUNCER = load_model().pronouncer


def build_common_words(counts):
    return CommonWords(pack_common_words({parse_phones(p): c for p, c in counts.items()}), 40)


def compute_margins(posteriors, text, counts):
    alignment = align_tokens(posteriors, PRONOUNCER.tokenise_text(text), PRONOUNCER.pronounce_word)
    structure = get_phonetic_structure(PRONOUNCER.language, alignment.pronunciations)
    fit = AlignmentFit(posteriors, alignment, structure)
    scorer = NeighbourScorer(build_common_words(counts))
    return scorer.compute_margins(posteriors, alignment, fit, PRONOUNCER.pronounce_word)


def make_ambiguous_posteriors(*symbol_strings):
    first, second = map(make_ideal_posteriors, symbol_strings)
    names = "frame_log_posteriors", "onset_log_posteriors"
    arrays = [np.logaddexp(getattr(first, name), getattr(second, name)) for name in names]
    return PhonePosteriors(*(array - np.float32(math.log(2)) for array in arrays))


def test_search_prefers_similar_and_frequent_entries():
    words = build_common_words({"D AH N": 1, "D AW T": 55, "T AW N": 1, "M IH S T ER": 999})
    assert list(words.find_nearest(parse_phones("D AW N"), 1)) == [parse_phones("D AW T")]
    assert words.find_nearest(parse_phones("T AW N"), 9)[parse_phones("D AW T")] == 4
    assert words.find_nearest(parse_phones("AH " * 20), 9) == {}


def test_margin_of_ambiguous_word_is_weighted_prior():
    posteriors = make_ambiguous_posteriors("SIL D AW N SIL", "SIL D AH N SIL")
    counts = {"D AW N": 1, "D AH N": 55}
    assert compute_margins(posteriors, "down", counts) == pytest.approx([-4 * PRIOR_WEIGHT], 0.01)
    assert compute_margins(posteriors, "done", counts) == pytest.approx([4 * PRIOR_WEIGHT], 0.01)


def test_variant_is_not_neighbour():
    posteriors = make_ambiguous_posteriors("SIL IY DH ER SIL", "SIL AY DH ER SIL")
    counts = {"IY DH ER": 1, "AY DH ER": 9}
    assert compute_margins(posteriors, "either", counts) == [MAX_MARGIN_NATS]


@pytest.mark.parametrize(
    ("spoken_count", "text", "expected"),
    [(1, "two", 1), (2, "two two", 1), (1, "two two", -1), (2, "two", -1), (1, "two eight", -1)],
)
def test_margin_detects_doubled_and_dropped_words(spoken_count, text, expected):
    posteriors = make_ideal_posteriors("SIL" + " T UW SIL" * spoken_count)
    assert min(compute_margins(posteriors, text, {"T UW": 1})) == expected * MAX_MARGIN_NATS


def test_windowed_batch_scores_equal_cropped_scores():
    posteriors, batch = make_random_posteriors(0, 30), PhoneStringBatch([b"\1\2", b"\3\0\4\5"])
    cropped = PhonePosteriors(
        posteriors.frame_log_posteriors[:, 7:21], posteriors.onset_log_posteriors[:, 7:21]
    )
    expected = batch.compute_scores(cropped)
    assert batch.compute_scores(posteriors, 7, 21) == pytest.approx(expected, abs=1e-3)


def test_section_counts_distinct_transcripts_and_gives_margins():
    section = build_common_words_section(["Guess.", "Guess.", "yes zqzq"], PRONOUNCER)
    expected = pack_common_words({parse_phones("G EH S"): 1, parse_phones("Y EH S"): 1})
    assert decompress_section(section) == expected
    verifier = Verifier(load_model().replace_sections({"common-words": section}))
    results = [verifier.run_check(read_example_audio("yes"), text) for text in ("yes", "guess")]
    assert results[0].evidence.neighbour_margins[0] > 0 > results[1].evidence.neighbour_margins[0]


@pytest.mark.parametrize(
    "data",
    [b"", b"\1\0\0\0\0\1", b"\2\0\0\0\0\1\0", b"\1\0\0\0\0\x63\0", b"\2\0\0\0\0\0\1\1\0\1\0"],
)
def test_load_rejects_invalid_section(data):
    with pytest.raises(VerifierError, match="'common-words' section is not valid"):
        load_model().replace_sections({"common-words": compress_section(data)})
