import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import read_example_audio
from support.models import load_model
from verifier import Alternative, Grammar, Hypothesis, Verifier
from verifier.competitors.entry_list import MAX_UNPACKED_ENTRIES
from verifier.errors import GrammarError, HypothesisError


@pytest.mark.parametrize(
    "text",
    [
        "yes, no, operator",
        "yes,no,operator,\n",
        "yes; no; operator;",
        "yes\tno\toperator",
        '"yes", "no", "operator"',
        "yes | no | operator",
        "yes|no\noperator",
        "yes / no / operator",
        '["yes", "no", "operator", "[unk]"]',
        "1. yes\n2. no\n3. operator",
        "1) yes\n2) no\n(3) operator",
        "- yes\n- no\n- operator",
        "yes,\nno,,\n\noperator",
        "Main menu:\nyes\nno\noperator",
    ],
)
def test_typed_list_equals_clean_list(text):
    assert Grammar.parse(text).source == "yes\nno\noperator\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("yes\nno,2", "line 2: the number in 'no,2'"),
        ("yes\t1\nno\t2", "line 1: the number"),
        ("1,yes\n2,no", "line 1: the number"),
        ("yes\nno = 2", "line 2: the number"),
        ("yes (1)\nno (2)", "line 1: the number"),
        ("1 yes\n2 no", "line numbers"),
        ("yes 1\nno 2", "line numbers"),
        ("yes, yeah\nno, nope", "one entry or several"),
        ("yes, yeah, yep\nno", "one entry or several"),
        ("['yes', 'no']", "not valid JSON"),
        ('["yes \\ud800"]', "not valid JSON"),
        ('# Menu\n["yes", "no"]', "line 2: a JSON phrase list must be the whole file"),
        ('["yes", 2]', "list of strings"),
        ('{"phrase_list": ["yes"]}', "list of strings"),
        ('["[unk]"]', "no entries"),
    ],
)
def test_ambiguous_list_reports_cause(text, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.parse(text)


@pytest.mark.parametrize(
    "entries",
    [["no, thanks", "yes"], ["1,500"], ["June 11, 1967", "2.5"], ["line 1", "line 2"], ["3:00 PM"]],
)
def test_punctuation_within_entry_is_preserved(entries):
    assert Grammar.parse("\n".join(entries)).entries == entries


@given(st.lists(st.text('ab12 ,;|#[]"{<>=$:.-', min_size=1).filter(str.strip), min_size=1))
def test_source_of_entries_round_trips(entries):
    grammar = Grammar.from_entries(entries)
    assert Grammar.parse(grammar.source).entries == grammar.entries


def test_packed_list_finds_and_ranks_entries():
    numbers = [f"415-{index:03}-{index:04}" for index in range(MAX_UNPACKED_ENTRIES)]
    compiled = load_model().compile_grammar(Grammar.from_entries([*numbers, "4159", "Seven"]))
    pickled = pickle.dumps(compiled)
    assert len(pickled) < 200 * len(numbers)
    verifier = Verifier(load_model(), pickle.loads(pickled))
    assert verifier.is_in_grammar("415-123-0123")
    assert verifier.is_in_grammar("four one five one two three oh one two three")
    assert not verifier.is_in_grammar("415-123-0124")
    verdict = verifier.check(read_example_audio("seven"), "4159")
    assert (verdict.interpretation, verdict.best_interpretation) == ("4159", "Seven")


def test_word_limit_counts_spoken_digits():
    with pytest.raises(GrammarError, match="200 words"):
        Verifier(load_model(), ["7" * 201])
    hypothesis = Hypothesis("seven", nbest=(Alternative("7" * 8000),))
    with pytest.raises(HypothesisError, match="N-best entry exceeds the limit of 200 words"):
        Verifier(load_model()).check(read_example_audio("seven"), hypothesis)
