import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import read_example_audio
from support.grammars import OUT_OF_GRAMMAR, build_abnf, interpret_text
from support.models import DIGITS, load_model
from verifier import Grammar, Reason, Verifier
from verifier.errors import GrammarError

SCRIPT_TOKENS = [*"()[]{}.,;:?+-*/%=<!1", "out", "rules", "if", "var", "'a'", "push", "slice", "&&"]


def build_script_grammar(script):
    return build_abnf(f"$main = $count cups {{!{{ {script} }}!}}; $count = two {{out=2}};")


def check_audio(source, text, *names):
    samples = np.concatenate([read_example_audio(name) for name in names])
    return Verifier(load_model(), Grammar.parse(source)).check(samples, text)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("out = rules.count * 10 + 7 % 4 - 1 / 2", 22.5),
        ("out = 1 + rules.latest() + '0' + 1", "301"),
        (
            "out.size = 'big'; out.count = rules.count; out.none = rules.other",
            {"size": "big", "count": 2},
        ),
        ("out = {a: [1, true], 'b c': meta.count.text}", {"a": [1, True], "b c": "two"}),
        ("out = new Object(); out.a = new Array; out.a.push(1); out.a[1] = 2", {"a": [1, 2]}),
        ("out = meta.current().text.toUpperCase().substring(4)", "CUPS"),
        ("var a = '4', b = 1\n if (a == 4 && a !== 4) { out = -a } else out = b", -4),
        ("out = rules.other ? 1 : typeof rules.other", "undefined"),
        ("out = parseInt('08 cups', 10) + Number('1.5') + Math.floor(2.7)", 11.5),
        ("out = (rules.count / 4).toFixed(2) + '\\u00e9' // note", "0.50\u00e9"),
        ("$.a = $count; $.b = $$", {"a": 2, "b": 2}),
    ],
)
def test_script_result(script, expected):
    assert interpret_text(build_script_grammar(script), "2 cups") == expected


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        (build_abnf("$main = to $a; $a = new york;", ""), "To New York.", "to new york"),
        (build_abnf("$main = to $a now; $a = rome {out='FCO'} | nice;"), "to rome now", "FCO"),
        (build_abnf("$main = to $a; $a = rome {out='FCO'} | nice;"), "to nice", "nice"),
        (
            build_abnf("$main = go {A} up {B};", "tag-format <semantics/1.0-literals>;"),
            "go up",
            "B",
        ),
        (build_abnf("{var unit=5}; $main = go {out=unit};"), "um go please", 5),
        (build_abnf("$main = go {out=1} [$main {out+=rules.main}];"), "go " * 200, 200),
        (build_abnf("$main = /1/ go {out=1} | /3/ go {out=2};"), "go", 2),
        (build_abnf("$main = $GARBAGE {out=0} | $a; $a = go {out=1};"), "go", 1),
        (build_abnf("$main = $GARBAGE rome {out=1} $GARBAGE;"), "fly to rome now", 1),
        (build_abnf("$main = [go] $main {out=1} | up;"), "go no", OUT_OF_GRAMMAR),
        ("public <a> = (yes | yeah) {Y} | no;", "yeah", "Y"),
        ("public <a> = (yes | yeah) {Y} | no;", "no", "no"),
        ("public <a> = open {OPEN} (it {IT})+;", "open it it", ["OPEN", "IT", "IT"]),
        ("public <a> = go {verb=go} up {to='top'};", "go up", {"verb": "go", "to": "top"}),
        ("public <a> = go {out.speed = 2};", "go", {"speed": 2}),
        ("yes\n25\n", "twenty five, please", "25"),
    ],
)
def test_interpretation(source, text, expected):
    assert interpret_text(source, text) == expected


@pytest.mark.parametrize(
    "script",
    [
        "while (true) out = 1",
        "for (;;) ;",
        "out = function () { return 1 }",
        "out = eval('1')",
        "out = new Date()",
        "out = process.env",
        "out = 'a'.constructor('b')",
        "out = /a/",
        "out++",
        "out = " + "(" * 200 + "1" + ")" * 200,
        "out = 1" + " + 1" * 200,
    ],
)
def test_unsupported_script_is_refused_with_line(script):
    with pytest.raises(GrammarError, match="line 4: unsupported script"):
        Grammar.parse(build_script_grammar(f"out = 1;\n{script}"))


@pytest.mark.parametrize(
    "script",
    [
        "out = 'aa';" + "out += out;" * 40,
        "out = [1];" + "out = [out, out];" * 40,
        "out.self = out",
        "out = rules.other.name",
        "out = 1 / 0",
        "out += 'a'",
    ],
)
def test_failing_script_raises_instead_of_accepting(script):
    with pytest.raises(GrammarError, match="line 3: script failed"):
        check_audio(build_abnf(f"$main = yes {{!{{ {script} }}!}};"), "yes", "yes")


@given(st.lists(st.sampled_from(SCRIPT_TOKENS), max_size=6))
def test_random_script_gives_json_or_grammar_error(tokens):
    with suppress(GrammarError):
        value = interpret_text(build_script_grammar("out = " + " ".join(tokens)), "two cups")
        assert json.loads(json.dumps(value, allow_nan=False)) == value


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("boolean", "Yeah.", True),
        ("grammar/boolean", "no that's wrong", False),
        ("digits?length=5", "10028", "10028"),
        ("digits?length=5", "100028", OUT_OF_GRAMMAR),
        ("digits?minlength=2;maxlength=3", "oh seven", "07"),
        ("digits?minlength=2&maxlength=3", "seven", OUT_OF_GRAMMAR),
        ("number", "-12.5", "-12.5"),
        ("number", "fifteen hundred and six", "1506"),
        ("currency", "$200.50", "USD200.50"),
        ("currency", "twenty five fifty", "25.50"),
        ("currency", "five cents", "USD0.05"),
        ("date", "6/11/1967", "19670611"),
        ("date", "March 3", "????0303"),
        ("date", "the thirty first of may two thousand five", "20050531"),
        ("date", "june twenty twenty", "202006??"),
        ("date", "june thirty second", OUT_OF_GRAMMAR),
        ("time", "10.30am", "1030a"),
        ("time", "10:00", "1000?"),
        ("time", "17:05", "1705h"),
        ("time", "quarter to one in the afternoon", "1245p"),
        ("phone", "1-800-555-1212", "18005551212"),
        ("phone", "five five five twelve thirty four extension double two", "5551234x22"),
        ("alphanumeric", "KXQ47", "KXQ47"),
    ],
)
def test_builtin_result_format(name, text, expected):
    assert interpret_text(Grammar.load(f"builtin:{name}"), text) == expected


@given(st.integers(0, 10**9 - 1))
def test_builtin_number_inverts_normalisation(number):
    assert interpret_text("builtin:number", f"{number:,}") == str(number)


@pytest.mark.parametrize("name", ["number", "currency", "date", "time", "phone"])
def test_builtin_fits_one_search_network(name):
    assert Verifier(load_model(), f"builtin:{name}").compiled_grammar.graph_search.is_complete


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("zip", "expected one of alphanumeric, boolean"),
        ("../en/date", "no built-in grammar"),
        ("date?length=2", "no parameter 'length'"),
        ("digits?length=x", "not an integer"),
        ("digits?length=3;minlength=4", "exceeds the maximum"),
        ("digits?language=fr", "language 'fr'"),
    ],
)
def test_invalid_builtin_reports_cause(name, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.load(f"builtin:{name}")


def test_verdict_reports_both_interpretations():
    verdict = check_audio("builtin:boolean", "no", "yes")
    assert (verdict.in_grammar, verdict.interpretation, verdict.best_interpretation) == (
        True,
        False,
        True,
    )
    assert Verifier(load_model()).check(read_example_audio("yes"), "yes").in_grammar is None


def test_synonym_is_not_competitor():
    for tag, is_ranked in ("Y", False), ("other", True):
        verdict = check_audio(f"public <a> = yes {{Y}} | yeah {{{tag}}} | no {{N}};", "yes", "yes")
        assert ("yeah" in [candidate.text for candidate in verdict.ranked]) == is_ranked


@pytest.mark.parametrize(
    "tags",
    [
        "$pair {out.area=rules.pair} $pair {out.line=rules.pair}",
        "$pair {var a=rules.pair} $pair {!{ out={area: a, line: rules.pair} }!}",
    ],
)
def test_slot_confidence_isolates_incorrect_word(tags):
    rules = f"$main = {tags}; $pair = $digit $digit {{out=meta.current().text}}; $digit = {DIGITS};"
    verdict = check_audio(build_abnf(rules), "four one two nine", "digits")
    area, line = verdict.slots
    assert (area.name, area.value, line.name, line.value) == (
        "area",
        "four one",
        "line",
        "two nine",
    )
    assert line.confidence < 0.5 < area.confidence


@pytest.mark.parametrize("text", ["for one five nine", "4 won 59."])
def test_out_of_grammar_hypothesis_offers_reading(text):
    verdict = check_audio("builtin:digits?length=4", text, "digits")
    assert (verdict.accepted, verdict.reason) == (False, Reason.OUT_OF_GRAMMAR)
    assert (verdict.in_grammar, verdict.interpretation) == (False, None)
    assert verdict.best_interpretation == "4159"
    assert verdict.best_confidence > 0.5


def test_out_of_grammar_speech_is_accepted_without_close_reading():
    verdict = check_audio("builtin:boolean", "seven", "seven")
    assert (verdict.accepted, verdict.in_grammar) == (True, False)


@pytest.mark.parametrize(
    ("rule", "text", "names", "is_accepted"),
    [
        ("$GARBAGE $word $GARBAGE", "yes", ["digits", "yes", "seven"], True),
        ("[$GARBAGE] $word", "yes", ["digits", "yes"], True),
        ("$word $GARBAGE", "yes", ["digits", "yes"], False),
        ("$word", "yes", ["digits", "yes"], False),
        ("$GARBAGE $word $GARBAGE", "operator", ["digits", "yes"], False),
    ],
)
def test_garbage_matches_speech_at_rule_position(rule, text, names, is_accepted):
    source = build_abnf(f"$main = {rule}; $word = yes | operator;")
    assert check_audio(source, text, *names).accepted == is_accepted
