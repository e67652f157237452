import io
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import read_example_audio
from support.models import DIGIT_LOOP, load_model, make_ideal_posteriors, parse_phones
from verifier import Alternative, Grammar, Hypothesis, Reason, Verifier
from verifier.alignment.segments import PhoneticStructure, Segmentation
from verifier.competitors.graph_search import GraphSearch, PronunciationGraph
from verifier.competitors.lexical_access import LexicalAccess, LexicalMatch, select_lowest_costs
from verifier.prosody import nuclei
from verifier.prosody.durations import find_duration_outliers
from verifier.scoring.rescoring import CandidateList

SEVEN_AUDIO = read_example_audio("seven")
DIGITS_AUDIO = read_example_audio("digits")
phone_strings = st.lists(st.integers(1, 5), min_size=1, max_size=9).map(bytes)


def compute_reference_edit_cost(recognised, reference, costs):
    row = np.cumsum([0] + [costs[0, m] for m in reference])
    for h in recognised:
        previous, row = row, [row[0] + costs[h, 0]]
        for j, m in enumerate(reference):
            row.append(
                min(previous[j] + costs[h, m], previous[j + 1] + costs[h, 0], row[j] + costs[0, m])
            )
    return row[-1]


@given(
    st.lists(phone_strings, min_size=1, max_size=8),
    phone_strings | st.just(b""),
    st.integers(0, 99),
)
def test_lexical_access_equals_weighted_edit_distance(entries, recognised, seed):
    costs = np.random.default_rng(seed).integers(0, 61, (6, 6))
    expected = [compute_reference_edit_cost(recognised, entry, costs) for entry in entries]
    assert LexicalAccess(entries * 300, costs).compute_costs(recognised).tolist() == expected * 300


def test_select_lowest_costs_breaks_ties_by_index():
    assert select_lowest_costs(np.array([7, 1, 3, 3, 9]), 2).tolist() == [1, 2]
    assert select_lowest_costs(np.array([7, -1, -3, 3, -1]), 2).tolist() == [1, 2]


@pytest.fixture(scope="module")
def long_list():
    rng = np.random.default_rng(0)
    entries = [bytes(rng.integers(1, 40, rng.integers(4, 15)).tolist()) for _ in range(20_000)]
    return entries, LexicalAccess(entries, load_model().tables.edit_costs)


@given(st.integers(0, 19_999), st.integers(0, 3), phone_strings)
def test_bigram_index_tolerates_one_substitution(long_list, index, position, substitute):
    entries, access = long_list
    recognised = entries[index][:position] + substitute[:1] + entries[index][position + 1 :]
    nearest = LexicalMatch(access, recognised).find_nearest(16)
    assert len(nearest) == 16
    assert index in nearest
    assert len(LexicalMatch(access, b"").find_nearest(16)) == 16


def test_nucleus_pattern_matches_published_example():
    birmingham, brighton = (
        nuclei.to_nucleus_pattern(load_model().language, parse_phones(symbols))
        for symbols in ("B ER M IH NG AH M", "B R AY T AH N")
    )
    assert list(birmingham) == [0, 1, 0, 1, 0, 1, 0]
    assert nuclei.compute_pattern_distance(birmingham, brighton) == 1
    assert nuclei.compute_merged_pattern_distance(birmingham, brighton) == 2


def build_segmentation(text, frames):
    structure = PhoneticStructure(
        load_model().language, load_model().pronouncer.pronounce_text(text)[0]
    )
    ends = np.cumsum(frames)
    return Segmentation(structure, ends - frames, ends)


def test_word_aligned_to_consonants_has_no_nucleus():
    posteriors, segments = (
        make_ideal_posteriors("N OW S T"),
        build_segmentation("no go", [6, 6, 6, 6]),
    )
    assert nuclei.count_words_without_nucleus(load_model().language, posteriors, segments) == 1


def test_duration_outliers_include_one_second_phone():
    is_outlier = find_duration_outliers(load_model().tables, build_segmentation("no", [100, 15]))
    assert is_outlier.tolist() == [True, False]


def test_graph_search_finds_best_and_alternative_paths():
    search = GraphSearch(
        PronunciationGraph(Grammar.parse(DIGIT_LOOP).graph, load_model().pronouncer.pronounce_text)
    )
    paths = search.find_best_paths(
        make_ideal_posteriors("SIL T UW SIL N AY N S IH K S"), "nine", (6, 17)
    )
    best, other = ([text for text, _ in path] for path in paths)
    assert best == ["two", "nine", "six"]
    assert (other[0], other[-1]) == ("two", "six")
    assert "nine" not in other


@pytest.mark.parametrize("text", ["four one nine nine", "four one nine", "four one five nine two"])
def test_best_corrects_digit_string(text):
    verdict = Verifier(load_model(), Grammar.parse(DIGIT_LOOP)).check(DIGITS_AUDIO, text)
    assert not verdict.accepted
    assert verdict.best == "four one five nine"
    assert verdict.best_confidence > 0.5


def generate_pseudowords(count):
    letters = np.random.default_rng(0).choice(list("bdgklmprtz"), (count, 3))
    return [f"{a}a{b}o{c}" for a, b, c in letters]


def test_best_is_retrieved_from_large_list_and_loop():
    verdict = Verifier(load_model(), [*generate_pseudowords(3000), "Seven", "yes"]).check(
        SEVEN_AUDIO, "yes"
    )
    assert (verdict.best, verdict.reason) == ("Seven", Reason.RIVAL_BETTER)
    loop = Grammar.parse(DIGIT_LOOP.replace("zero", " | ".join(generate_pseudowords(3000))))
    assert (
        Verifier(load_model(), loop).check(DIGITS_AUDIO, "four one two nine").best
        == "four one five nine"
    )


def test_nbest_competitors_form_ranked_distribution():
    nbest = tuple(map(Alternative, ["yes", "heaven", "seven", "привет", ""]))
    verdict = Verifier(load_model()).check(SEVEN_AUDIO, Hypothesis("yes", nbest=nbest))
    confidences = [entry.confidence for entry in verdict.ranked]
    assert verdict.best == verdict.ranked[0].text == "seven"
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) <= 1


def test_homophone_is_excluded_from_competitors():
    reference, homophone = "four one five nine", "for won five nine"
    with_homophones, without_homophones = (
        Verifier(load_model(), [reference, "no", *homophones])
        for homophones in ([homophone, "4159"], [])
    )
    assert with_homophones.check(DIGITS_AUDIO, reference).score > 0
    assert "won" not in str(with_homophones.check(DIGITS_AUDIO, reference).ranked)
    assert without_homophones.check(DIGITS_AUDIO, reference).best == reference


def test_rescoring_terms_are_relative_to_best_candidate():
    nbest = (Alternative("yes", -10), Alternative("seven", -13), Alternative("eleven"))
    result = Verifier(load_model()).run_check(SEVEN_AUDIO, Hypothesis("yes", nbest=nbest))
    candidates = CandidateList(result.evidence)
    assert [candidate.text for candidate in candidates.candidates] == ["yes", "seven", "eleven"]
    assert candidates.compute_scores({"phones": 1}) == [-2 * 256, 0, 256, 0]
    assert candidates.compute_scores({"is_hypothesis": 1}) == [256, 0, 0, 0]
    assert candidates.compute_scores({"decoder_score": 1}) == [354, 0, 0, 0]  # 256 ln(1 + 3)
    assert candidates.compute_scores({"nothing": 1}) == [0, 0, 0, 256]
    # Odds of 1, 1 and e^0.75 divide the remaining probability of 3/4.
    probabilities = candidates.distribute_probability({"nothing": 768}, 1 << 14)
    assert probabilities == pytest.approx([49152 / (2 + np.exp(0.75))] * 2, abs=2)


@pytest.mark.parametrize("rule", ["<VOID> yes+", "yes+ <VOID>"])
def test_cyclic_grammar_without_path_has_no_competitors(rule):
    verifier = Verifier(load_model(), Grammar.parse(f"#JSGF V1.0; grammar g; public <a> = {rule};"))
    assert not verifier.is_in_grammar("yes")
    assert [entry.text for entry in verifier.check(read_example_audio("yes"), "no").ranked] == [
        "no"
    ]


@pytest.mark.parametrize("source", [DIGIT_LOOP, "four one five nine\nfour one nine nine\nno"])
def test_compiled_grammar_pickles_without_model(source):
    modules = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module if name != "Pronunciation" else "")
            return super().find_class(module, name)

    model, grammar, samples = load_model(), Grammar.parse(source), DIGITS_AUDIO
    restored = RecordingUnpickler(io.BytesIO(pickle.dumps(model.compile_grammar(grammar)))).load()
    packages = {m.split(".")[1] for m in modules if m.startswith("verifier")}
    assert packages <= {"competitors", "grammar", "semantics"}
    verdict = Verifier(model, restored).check(samples, "four one nine nine")
    assert verdict == Verifier(model, grammar).check(samples, "four one nine nine")
    assert verdict.best == "four one five nine"
