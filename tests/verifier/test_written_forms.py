import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import REPOSITORY_ROOT, read_example_audio
from support.grouping import splice_prompts
from support.models import load_model, make_ideal_posteriors
from verifier import Reason, Verifier
from verifier.alignment.courtesy import apply_courtesy
from verifier.alignment.viterbi import align_tokens
from verifier.errors import ModelError
from verifier.grouping.numbers import NumberParser
from verifier.selftest import restrict_lexicon, run_selftest
from verifier.storage.sections import decode_json, encode_json
from verifier_tools.training.grouping import load_language_data

MODEL = load_model()
VERIFIER, NORMALISER = Verifier(MODEL), MODEL.pronouncer.normaliser
FORMAT_1_VERIFIER = Verifier(REPOSITORY_ROOT / "tests/fixtures/format-1/network.uvm")
# A written form, its readings, and after "!" texts with another value.
FORMS = """
March 3: march third, the third of march ! march thirteenth
3rd March 2005: the third of march two thousand five, third march twenty oh five
Jun. 11th: june eleventh
June 11, 1967: june eleventh nineteen sixty seven ! june eleventh
6/11/1967: june eleventh nineteen sixty seven ! november sixth nineteen sixty seven
25/12/2020: the twenty fifth of december twenty twenty
2024-03-09: march ninth twenty twenty four
the 1990s: the nineteen nineties
10:00: ten o'clock, ten ! ten thirty
3:00 PM: three p m ! three a m, three
10.30am: ten thirty a m, half past ten a m
9:05: nine oh five, five past nine ! nine five
12:45: twelve forty five, quarter to one ! quarter to twelve
$25.50: twenty five fifty, twenty five dollars and fifty cents ! twenty five dollars
$0.50: fifty cents ! fifty, fifty dollars
$1.05: a dollar five, one oh five ! one five
$100.50: a hundred dollars and fifty cents ! one hundred fifty
$20.05: twenty oh five ! twenty five
$1,500: fifteen hundred dollars ! fifteen hundred
$2 million: two million dollars ! two dollars, two million
€2.5m: two and a half million euros
-5: minus five, negative five ! five
\u2212$5: minus five dollars ! five dollars
.5: point five ! five
5¢: five cents ! five
20.5: twenty point five ! twenty five
0.75: point seven five, zero point seventy five ! seventy five
90210: nine oh two ten ! ninety two ten
30015: three oh oh fifteen ! three hundred fifteen
5551234: five five five twelve thirty four, triple five one two three four
18005551212: one eight hundred five five five one two one two
(412) 268-2000: four one two two six eight two thousand
555.123.4567: five five five one two three four five six seven
55: double five, fifty five
007: double oh seven ! seven
3/4: three quarters ! three four
1½: one and a half ! eleven halves
24/7: twenty four seven
5-10: five to ten, five ten ! five minus ten
5mm: five millimeters ! five
5²: ! fifty two, five two
123 N Main St., Apt. 4B: one twenty three north main street apartment four b
KXQ47: k x q four seven, k x q forty seven
VPN: v p n
ab.uk: a b dot u k ! a b u k
jo_2@example.com: jo underscore two at example dot com
Seven. (coughs): seven
*sighs* Seven: seven
%HESITATION seven: seven
five (million): five million ! five
ER: e r
"""


@pytest.mark.parametrize("line", FORMS.strip().splitlines())
def test_written_form_readings(line):
    written, _, texts = line.partition(": ")
    readings, _, other_values = texts.partition("!")
    for texts, expected in ((readings, True), (other_values, False)):
        for words in filter(None, map(str.split, texts.split(","))):
            assert NORMALISER.has_reading(written, words) == expected, words


@given(st.text("0012559", min_size=1, max_size=6))
def test_integer_readings_preserve_digits(digits):
    parser = NumberParser(load_language_data("en-numbers"))
    readings = [[]]
    for token in NORMALISER.tokenise_text(digits):
        readings = [[*prefix, *reading] for prefix in readings for reading in token]
    for words in readings:
        if parser.vocabulary.issuperset(words := ["oh" if w == "0" else w for w in words]):
            assert parser.to_digits(words) == digits


@given(st.text("0159 .,:/-$%'#()apmsMKe½\u2212٣", max_size=16))
def test_tokens_are_never_all_optional_or_empty(text):
    tokens = NORMALISER.tokenise_text(text)
    assert all(tokens)
    assert any(map(all, tokens)) or not NORMALISER.to_words(text)
    assert NORMALISER.to_words(text) or not any(map(str.isdigit, text))


@pytest.mark.parametrize(
    ("prompts", "text", "changed_text"),
    [
        (("mon-10", "h-3"), "November 3", "November 8"),
        ((10, "oclock"), "10:00", "4:00"),
        ((3, "p-m"), "3:00 PM", "3:15 PM"),
        ((20, 5, 50), "$25.50", "$26.50"),
        ((15, "hundred", "dollars"), "$1,500", "$1,200"),
        (("minus", 5), "-5", "5"),
        ((9, "oh", 2, 10), "90210", "90610"),
        ((20, 5), "25", "20.5"),
        ((5,), "5", "-5"),
        ((5,), "5.", ".5"),
        ((5,), "(5)", "5¢"),
        ((2, "million", "dollars"), "$2 million", "$2"),
    ],
)
def test_written_form_is_accepted_and_changed_value_is_rejected(prompts, text, changed_text):
    # The default `peak_fraction` trims the final fricative of "minus".
    samples = splice_prompts(*prompts, peak_fraction=0.01)
    assert VERIFIER.check(samples, text).accepted
    assert not VERIFIER.check(samples, changed_text).accepted


@pytest.mark.parametrize(
    ("verifier", "text", "symbol"),
    [
        *[(VERIFIER, text, symbol) for text, symbol in (("₹7", "₹"), ("7‰", "‰"), ("±7", "±"))],
        (VERIFIER, "seven ¥", "¥"),
        (VERIFIER, "um,-7", "-"),
        (FORMAT_1_VERIFIER, "-7", "-"),
        (FORMAT_1_VERIFIER, "-$7", "-"),
        (FORMAT_1_VERIFIER, "7¢", "¢"),
        (FORMAT_1_VERIFIER, "7°", "°"),
        (FORMAT_1_VERIFIER, "1/7", "/"),
        (FORMAT_1_VERIFIER, "7:00", ":"),
        (Verifier("es-numbers"), "7%", "%"),
    ],
)
def test_symbol_without_spoken_form_is_rejected(verifier, text, symbol):
    verdict = verifier.check(read_example_audio("seven"), text)
    assert (verdict.accepted, verdict.reason, verdict.number) == (False, Reason.UNKNOWN_SYMBOL, "")
    assert f"'{symbol}'" in verdict.detail


@pytest.mark.parametrize("text", ["7.", "- Seven!", '"7"', "♪ seven ♪", ">> seven", "...7", "7|"])
def test_punctuation_is_ignored(text):
    assert VERIFIER.normalise_text(text) == FORMAT_1_VERIFIER.normalise_text(text) == ["seven"]


def test_format_1_model_speaks_decimal_point():
    assert FORMAT_1_VERIFIER.normalise_text(".5") == ["point", "five"]
    assert not FORMAT_1_VERIFIER.has_same_words("20.5", "twenty five")


@pytest.mark.parametrize("text", ["Mm-hmm.", "ER", "Søren", "Łukasz"])
def test_word_is_not_filler_or_error(text):
    assert VERIFIER.normalise_text(text)
    assert MODEL.can_pronounce(text)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("Mr. Smith", "mister smyth", True),
        ("yes (laughs)", "yes", True),
        ("organisational", "organizational", True),
        ("for", "4", True),
        ("voice mail", "voicemail", True),
        ("OK", "okay", True),
        ("sales please", "sales", True),
        ("thank you", "please", False),
        ("not sales", "sales", False),
        ("-7", "seven", False),
        ("are", "or", False),
        ("zorblat", "zorblatt", False),
    ],
)
def test_has_same_words_equates_homophones(reference, hypothesis, expected):
    assert VERIFIER.has_same_words(reference, hypothesis) == expected


@pytest.mark.parametrize(
    ("symbols", "text", "is_match"),
    [
        ("S EY L Z P L IY Z", "sales", True),
        ("P L IY Z SIL S EY L Z TH AE NG K Y UW", "sales", True),
        ("S EY L Z", "sales please", True),
        ("N AA T S EY L Z", "sales", False),
        ("N AA T S EY L Z P L IY Z", "sales", False),
        ("S EY L Z B IH L IH NG", "sales", False),
        ("S EY L Z P L AE N Z", "sales", False),
        ("P L IY Z", "sales please", False),
    ],
)
def test_only_courtesy_words_are_optional(symbols, text, is_match):
    posteriors, pronouncer = make_ideal_posteriors(f"SIL {symbols} SIL"), MODEL.pronouncer
    tokens = pronouncer.tokenise_text(text)
    alignment = align_tokens(posteriors, tokens, pronouncer.pronounce_word)
    assert (apply_courtesy(tokens, pronouncer, posteriors, alignment)[1].score > -1) == is_match


def test_packed_model_keeps_words_of_written_forms():
    pronouncer = restrict_lexicon(MODEL, ["yes"]).pronouncer
    tokens = pronouncer.tokenise_text("Feb. 3rd, 9:00 AM, -$2.50, 5% please")
    words = {word for token in tokens for word in token[0]}
    assert all(map(pronouncer.lookup_entries, words - {"0"}))


@pytest.mark.parametrize(
    "rule", [["(", "a"], ["%x%", "a"], ["a", "{1:word}"], ["a", "{0:x}"], ["a", "(b"], ["a"], 3]
)
def test_selftest_rejects_invalid_rule(rule):
    fields = decode_json(MODEL.sections["language"]) | {"written_forms": {"rules": [rule]}}
    with pytest.raises(ModelError, match="'written_forms' is not valid"):
        run_selftest(MODEL.replace_sections({"language": encode_json(fields)}))


@pytest.mark.parametrize(
    ("name", "language"),
    [("en", "en"), ("en-lite", "en"), ("es", "es"), ("es-numbers", "es-numbers-language")],
)
def test_shipped_model_has_current_language_data(name, language):
    assert decode_json(load_model(name).sections["language"]) == load_language_data(language)
