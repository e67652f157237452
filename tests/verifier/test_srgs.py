import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.grammars import OUT_OF_GRAMMAR, build_abnf, build_xml, interpret_text
from support.models import load_model, parse_phones
from verifier import Grammar, Verifier
from verifier.errors import GrammarError

CITIES = build_abnf('public $main = boston {out="BOS"} | $other; $other = paris {out="PAR"};')
LEXICON = """<lexicon version="1.0" alphabet="ipa" xml:lang="en-US">
<lexeme><grapheme>Siobhan</grapheme><phoneme>\u0283\u026a\u02c8v\u0254\u02d0n</phoneme></lexeme>
<lexeme><grapheme>R2</grapheme><alias>artie</alias></lexeme>
<lexeme><grapheme>Qx</grapheme><phoneme alphabet="x-arpabet">K W IH1 K</phoneme></lexeme>
</lexicon>"""


@pytest.mark.parametrize(
    ("abnf", "xml", "entries"),
    [
        ("go <2>", '<item repeat="2">go</item>', {"go go"}),
        (
            "go up<0-2 /0.5/>",
            'go <item repeat="0-2" repeat-prob=".5">up</item>',
            {"go", "go up", "go up up"},
        ),
        ("go up<0>", 'go <item repeat="0">up</item>', {"go"}),
        (
            "/2/ up | /0/ off | /.5/ go",
            '<one-of><item weight="2">up</item><item weight="0">off</item><item>go</item></one-of>',
            {"up", "go"},
        ),
        (
            'to "new  york"!en-GB ()',
            'to <token xml:lang="en-GB"> new york</token><item/>',
            {"to new york"},
        ),
        (
            "go $NULL [up $VOID]",
            'go <ruleref special="NULL"/><item repeat="0-1">up <ruleref special="VOID"/></item>',
            {"go"},
        ),
        ("/* a */ go // b\n", "<example>stop</example>g<!-- a -->o", {"go"}),
    ],
)
def test_both_forms_give_same_entries(abnf, xml, entries):
    assert set(Grammar.parse(build_abnf(f"$main = {abnf};")).entries) == entries
    assert set(Grammar.parse(build_xml(f'<rule id="main">{xml}</rule>')).entries) == entries


@given(st.integers(0, 3), st.none() | st.integers(0, 3), st.integers(0, 7))
def test_repeat_accepts_counts_within_bounds(min_count, extra_count, count):
    max_count = "" if extra_count is None else min_count + extra_count
    source = build_abnf(f"$main = go (up {{out=1}}) <{min_count}-{max_count}>;")
    expected = min_count <= count and (extra_count is None or count <= max_count)
    assert (interpret_text(source, "go" + " up" * count) is not OUT_OF_GRAMMAR) == expected


def test_meta_declaration_allows_single_quotes():
    declarations = """meta 'note' is 'a "$b"; c'; http-equiv "Expires" /* d */ is '0';"""
    assert Grammar.parse(build_abnf("$main = o'clock;", declarations)).entries == ["o'clock"]


def test_dtmf_grammar_matches_keys():
    source = build_abnf('$main = $key<2> "#" | star 9; $key = 1 | 2;', "mode dtmf;")
    assert set(Grammar.parse(source).entries) == {"1 1 #", "1 2 #", "2 1 #", "2 2 #", "* 9"}
    assert interpret_text(source, "12#") == "1 2 #"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (build_abnf("$main = go <3-2>;"), "line 3: invalid repeat '3-2'"),
        (build_abnf("$main = go <1-99999>;"), "<= 1000"),
        (build_abnf("$main = go+;"), r"line 3: '\+' is unexpected"),
        (build_abnf("$main = go\n$other;"), "line 4: rule <#other> is not defined"),
        (build_abnf("$other = go;"), "root rule <main> is not defined"),
        (build_abnf("$main = $main go | up;"), "only right recursion"),
        (build_abnf("$main = go;", "mode dtmf;"), "'go' is not a DTMF key"),
        (build_abnf("$main = go {X='y'};", "tag-format <swi-semantics/1.0>;"), "tag-format"),
        (build_abnf("$main = $<cities.gram>;"), "not a file in the grammar's directory"),
        (build_xml('<rule id="main">\n<item>go</rule>'), "line 4: invalid XML: mismatched tag"),
        (build_xml('<rule id="main"><one-of>go</one-of></rule>'), "'go' is not allowed"),
        (build_xml('<rule id="main"><itme>go</itme></rule>'), "<itme> is not allowed"),
        (build_xml('<rule id="main"><ruleref/></rule>'), "requires the attribute 'uri'"),
        (build_xml('<rule id="main">' + "<item>" * 200), "nesting exceeds"),
        ('<!DOCTYPE grammar [<!ENTITY a "go">]><grammar>&a;</grammar>', "'a' is not expanded"),
        ('<!DOCTYPE grammar SYSTEM "a.dtd"><grammar>&a;</grammar>', "'a' is not expanded"),
        ('<?xml version="1.0"?><vxml/>', "root element <grammar>"),
    ],
)
def test_invalid_grammar_reports_cause(source, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.parse(source)


def test_language_must_match_model():
    with pytest.raises(GrammarError, match="language is 'fr-CA', the model's 'en'"):
        Verifier(load_model(), Grammar.parse("#ABNF 1.0; language fr-CA; public $a = oui;"))


def test_source_of_several_files_is_self_contained(tmp_path):
    (tmp_path / "parts").mkdir()
    (cities := tmp_path / "parts" / "my cities.gram").write_text(CITIES)
    rule = """<rule id="main"><ruleref uri="parts/my%20cities.gram#main"/>
    <tag>out.to=rules.main</tag>
    <ruleref uri="builtin:grammar/digits?length=2"/><tag>out.seat=rules.latest()</tag></rule>"""
    (path := tmp_path / "trip.grxml").write_text(build_xml(rule))
    grammar = Grammar.load(path)
    assert grammar.paths == [path, cities]
    cities.unlink()
    assert interpret_text(grammar.source, "paris four two") == {"to": "PAR", "seat": "42"}
    assert Grammar.parse(grammar.source).source == grammar.source


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("../cities.gram", "outside the grammar's directory"),
        ("%2e%2e/cities.gram", "outside the grammar's directory"),
        ("{directory}/cities.gram", "outside the grammar's directory"),
        ("file://{directory}/cities.gram", "never read or fetched"),
        ("link.gram", "symbolic link"),
        ("local.gram#other", "is not public"),
    ],
)
def test_reference_is_confined(tmp_path, uri, message):
    (directory := tmp_path / "grammars").mkdir()
    (tmp_path / "cities.gram").write_text(CITIES)
    (directory / "local.gram").write_text(CITIES)
    (directory / "link.gram").symlink_to(tmp_path / "cities.gram")
    (directory / "a.gram").write_text(build_abnf(f"$main = $<{uri.format(directory=tmp_path)}>;"))
    with pytest.raises(GrammarError, match=message):
        Grammar.load(directory / "a.gram")


@pytest.mark.parametrize("imported", ["com.example.places.*", "com.example.places.city"])
@pytest.mark.parametrize("name", ["places.gram", "com/example/places.gram"])
def test_jsgf_import_resolves_public_rule(tmp_path, imported, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("#JSGF V1.0; public <city> = /1/ <a> | /0/ rome; <a> = paris;")
    rules = f"import <{imported}>; public <a> = to <city> | from <places.city>;"
    (tmp_path / "a.gram").write_text(f"#JSGF V1.0; grammar a; {rules}")
    source = Grammar.load(tmp_path / "a.gram").source
    assert set(Grammar.parse(source).entries) == {"to paris", "from paris"}


def bundle_lexicon(lexicon):
    source = build_abnf("$main = siobhan | R2 | qx;", "lexicon <names.pls>;")
    return json.dumps({"files": {"main.gram": source, "names.pls": lexicon}})


def test_lexicon_adds_pronunciations():
    pronouncer = Verifier(load_model(), Grammar.parse(bundle_lexicon(LEXICON))).pronouncer
    for text, phones in {"Siobhan": "SH IH V AO N", "R2": "AA R T IY", "qx": "K W IH K"}.items():
        assert pronouncer.pronounce_text(text)[0][0].phones == parse_phones(phones)
    assert pronouncer.pronounce_word("siobhan")[0].stressed == (3,)
    assert load_model().pronouncer.lookup_entries("qx") == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("x-arpabet", "x-sampa", "names.pls: grammar line 4"), ("K W", "QQ", "entry 'Qx'")],
)
def test_invalid_lexicon_reports_cause(old, new, message):
    with pytest.raises(GrammarError, match=message):
        Verifier(load_model(), Grammar.parse(bundle_lexicon(LEXICON.replace(old, new))))


@pytest.mark.parametrize(
    ("source", "wrap_source"),
    [
        (
            build_abnf("$main = /2/ $a<1-2> {out.x=rules.a+1} | [go] $GARBAGE; $a = up {out=2};"),
            str,
        ),
        (
            build_xml(
                '<rule id="main"><one-of><item repeat="1-2" weight="2">up<tag>out=1</tag></item>'
                '<item><ruleref uri="#main"/></item></one-of></rule>'
            ),
            str,
        ),
        ("#JSGF V1.0; import <b.*>; public <a> = /2/ up+ {x=1} | [go] <a> {y};", str),
        ("builtin:grammar/digits?minlength=2;maxlength=3", str),
        ('["up", "[unk]"]', str),
        ("1. up, go\n2. no | 3", str),
        (LEXICON, bundle_lexicon),
        (bundle_lexicon("<lexicon/>"), str),
    ],
)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 999)), min_size=1, max_size=3))
def test_mutated_source_loads_or_raises_grammar_error(source, wrap_source, mutations):
    tokens = re.findall(r"\w+|\W", source)
    for target, origin in mutations:
        tokens[target % len(tokens)] = tokens[origin % len(tokens)] * (origin % 3)
    with suppress(GrammarError):
        grammar = Grammar.parse(wrap_source("".join(tokens)))
        assert Grammar.parse(grammar.source).entries == grammar.entries
        json.dumps(interpret_text(grammar, "up up"), allow_nan=False, default=id)
