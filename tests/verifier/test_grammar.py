import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import read_example_audio
from support.models import DIGIT_LOOP, load_model
from verifier import Grammar, Verifier
from verifier.errors import GrammarError

HEADER = "#JSGF V1.0 UTF-8 en;\ngrammar com.example.menu;\n"
JSGF_TOKENS = [*"()[]|*+;", "<a>", "<b>", "<b> =", "up", "go", "<NULL>"]


@pytest.mark.parametrize(
    ("rules", "entries"),
    [
        ("public <a> = /2/ yes {Y} | /0.5/ no; // why", {"yes", "no"}),
        ("public <a> = [please] (go | stop);", {"go", "stop", "please go", "please stop"}),
        ('<b> = "new york" | <VOID>; /* x */ public <a> = to <menu.b> <NULL>;', {"to new york"}),
        ("public <a> = up; public <b> = down;", {"up", "down"}),
        ("public <a> = [up];", {"up"}),
    ],
)
def test_jsgf_entries_are_enumerated(rules, entries):
    assert set(Grammar.parse(HEADER + rules).entries) == entries


def test_word_list_ignores_bom_comments_and_whitespace():
    grammar = Grammar.parse("\ufeff# Main menu\r\n\r\n Yes \r\ntalk  to\tsales\r\nYes\r\n#\r\n")
    assert grammar.entries == ["Yes", "talk to sales", "#"]
    assert Grammar.parse(grammar.source).entries == grammar.entries


@pytest.mark.parametrize(
    ("source", "in_grammar", "out_of_grammar"),
    [
        (DIGIT_LOOP, ["one", "Two, two OH.", "4159"], ["", "one yes"]),
        (HEADER + "public <a> = go | very <a>;", ["go", "very very go"], ["very", "go very"]),
        (HEADER + "public <a> = dial (1 | 2)* now;", ["dial now", "dial two 1 now"], ["dial one"]),
        (HEADER + "<d>=1|2|3|4|5|6|7; public <a>=<d><d><d><d><d><d>;", ["123456"], ["12345"]),
        ("yes\n25\n", ["YES!", "twenty five", "two five"], ["no", "yes yes"]),
    ],
)
def test_grammar_membership(source, in_grammar, out_of_grammar):
    verifier = Verifier(load_model(), Grammar.parse(source))
    assert all(map(verifier.is_in_grammar, in_grammar))
    assert not any(map(verifier.is_in_grammar, out_of_grammar))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("public <a> = yes | no", "line 3: expected ';'"),
        ("public <a> = (yes | no;", r"expected '\)'"),
        ("public <a> = yes | | no;", "expected a word"),
        ("public <a> = <b>;", "<b> is not defined"),
        ("<a> = yes;", "no public rule"),
        ("public <a> = <a> yes | no;", "refers to itself"),
        ("public <a> = yes; <a> = no;", "defined twice"),
        ("import <other.*>; public <a> = <b>;", "line 3: cannot import 'other'"),
        ('public <a> = "yes;', "never closed"),
        ("public <a> = <VOID>;", "no entries"),
        ("public <a> = " + "(" * 99 + "yes" + ")" * 99 + ";", "limit of 50"),
        ("".join(f"public <{i}> = <{i + 1}>;" for i in range(300)), "limit of 200"),
    ],
)
def test_invalid_jsgf_reports_cause(rules, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.parse(HEADER + rules)


@pytest.mark.slow
def test_exponential_expansion_is_rejected():
    rules = "".join(f"<{i}> = <{i + 1}> <{i + 1}>;" for i in range(40))
    with pytest.raises(GrammarError, match="expands to over"):
        Grammar.parse(HEADER + rules + "<40> = a; public <top> = <0>;")


def test_entry_count_limit():
    entries = [f"w{number}" for number in range(100_001)]
    assert len(Grammar.from_entries(entries[1:]).entries) == 100_000
    for source in ("\n".join(entries), HEADER + f"public <a> = {'|'.join(entries)};"):
        with pytest.raises(GrammarError, match="limit is 100,000"):
            Grammar.parse(source)


def test_entry_word_count_limit():
    with pytest.raises(GrammarError, match="200 words"):
        Verifier(load_model(), ["go " * 201])


def test_long_optional_chain_is_searched():
    grammar = Grammar.parse(HEADER + f"public <a> = {'[seven|yes|no] ' * 900};")
    assert Verifier(load_model(), grammar).check(read_example_audio("seven"), "yes").best == "seven"


def test_unpronounceable_word_is_reported():
    with pytest.raises(GrammarError, match="привет"):
        Verifier(load_model(), ["yes", "привет"])


@given(st.lists(st.sampled_from(JSGF_TOKENS), max_size=14))
def test_parse_returns_grammar_or_raises_grammar_error(tokens):
    try:
        grammar = Grammar.parse(f"{HEADER} public <a> = {' '.join(tokens)};")
    except GrammarError:
        return
    assert grammar.words <= {"up", "go"}
    assert all(map(Verifier(load_model(), grammar).is_in_grammar, grammar.entries))
