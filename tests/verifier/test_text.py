import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import read_example_audio
from support.models import load_model, parse_phones
from verifier import Verifier, VerifierError
from verifier.storage.sections import decode_json, decompress_section
from verifier.text import lexicon
from verifier.text.g2p import parse_g2p
from verifier_tools.training.g2p import is_held_out

KEYS = st.text("abé'", min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Yes.", "yes"),
        ("<s> and(2) <sil> [NOISE] +NSN+ ++UH++ SIL then </s>", "and then"),
        ("Um, I don\u2019t... KNOW!", "i don't know"),
        ("twenty-five", "twenty five"),
        ("25", "twenty five"),
        ("305", "three hundred five"),
        ("1,200", "one thousand two hundred"),
        ("007", "zero zero seven"),
        ("15213", "one five two one three"),
        ("the 21st", "the twenty first"),
        ("2.50", "two point five zero"),
        ("$2.50", "two dollars fifty"),
        ("1,2", "one two"),
        ("R&D 5%", "r and d five percent"),
        ("(412) 5", "four hundred twelve five"),
        ("[unk]", ""),
    ],
)
def test_normaliser_default_reading(text, expected):
    assert " ".join(load_model().pronouncer.normaliser.to_words(text)) == expected


@pytest.mark.parametrize(
    ("written", "reference", "expected"),
    [
        ("305", "three oh five", True),
        ("305", "three hundred and five", True),
        ("1984", "nineteen eighty four", True),
        ("1500", "fifteen hundred", True),
        ("25", "two five", True),
        ("#", "hash", True),
        ("25", "twenty", False),
        ("305", "three five", False),
        ("oh", "zero", False),
    ],
)
def test_normaliser_alternative_readings(written, reference, expected):
    assert load_model().pronouncer.normaliser.has_same_words(written, reference) == expected


@given(st.text(max_size=60) | st.text("0123456789,.$ stndrh-", max_size=30))
def test_has_same_words_is_reflexive(text):
    normaliser = load_model().pronouncer.normaliser
    assert normaliser.has_same_words(text, text)
    assert all(word and " " not in word for word in normaliser.to_words(text))


def test_lexicon_entry_has_stress_and_syllables():
    (word,) = load_model().pronouncer.pronounce_word("computer")
    assert word.phones == parse_phones("K AH M P Y UW T ER")
    assert word.stressed == (5,)
    assert load_model().language.find_syllable_starts(word.phones) == [0, 3, 6]


@pytest.mark.parametrize(
    ("word", "symbols"), [("blickston", "B L IH K S T AH N"), ("shantley", "SH AE N T L IY")]
)
def test_g2p_pronounces_out_of_vocabulary_names(word, symbols):
    assert not load_model().pronouncer.lookup_entries(word)
    assert load_model().pronouncer.pronounce_word(word)[0].phones == parse_phones(symbols)


def test_guessed_word_has_variants_and_is_marked():
    variants = load_model().pronouncer.pronounce_word("zorvanelli")
    assert len({variant.phones for variant in variants}) == len(variants) > 1
    verdict = Verifier(load_model()).check(read_example_audio("digits"), "four one fyve nine")
    assert [word["guessed"] for word in verdict.to_dict()["words"]] == [False, False, True, False]


def test_grammar_entry_varies_each_guessed_word():
    sequences = load_model().pronouncer.pronounce_text("zorvanelli kowalevicz")
    assert all(len(set(variants)) > 1 for variants in zip(*sequences, strict=True))


def test_g2p_accuracy_on_held_out_words():
    model, lines = load_model(), decompress_section(load_model().sections["lexicon"]).decode()
    words = [word for word in re.findall(r"(?m)^([a-z]+)\t", lines) if is_held_out(word)][::12]
    predict = parse_g2p(decode_json(model.sections["spelling"])).predict_pronunciations
    hits = []
    for word in words:
        expected = set(map(parse_phones, model.pronouncer.lookup_entries(word)))
        hits.append([parse_phones(variant) in expected for variant in predict(word)])
    # The bounds are two standard errors below 70% and 90%, for about 300 words.
    assert sum(row[0] for row in hits) > 0.65 * len(words)
    assert sum(map(any, hits)) > 0.865 * len(words)


def test_context_rules_use_widest_context():
    predict = parse_g2p(
        {"a": "A", "c": "K", "i": "I", "ci": "S", "#a#": "E"}
    ).predict_pronunciations
    assert [predict(word) for word in ("caci", "a", "b")] == [["K A S I"], ["E"], []]


@pytest.mark.parametrize("word", ["AT&T", "7-Eleven", "St.", "U2", "amazon.com", "Jean-Luc"])
def test_user_entry_may_contain_digits_and_punctuation(tmp_path, word):
    (tmp_path / "names.dict").write_text(f"{word} Y EH1 S\n")
    verifier = Verifier(load_model(), pronunciations=tmp_path / "names.dict")
    assert verifier.normalise_text(f'call "{word}", 5') == ["call", word.lower(), "five"]
    assert verifier.check(read_example_audio("yes"), f"{word}.").accepted


def test_accents_are_stripped_and_other_scripts_are_unpronounceable():
    pronouncer = load_model().pronouncer
    assert pronouncer.lookup_entries("café") == pronouncer.lookup_entries("cafe") != []
    assert not load_model().can_pronounce("привет")


@given(st.dictionaries(KEYS, st.just(["A B", "C"])), st.text("abé'"))
def test_lexicon_lookup_matches_dict(entries, word):
    packed = lexicon.Lexicon(lexicon.pack_entries(entries))
    assert all(packed.lookup(key) == entries.get(key, []) for key in [*entries, word])


def test_lexicon_finds_words_at_every_block_boundary():
    entries = {f"w{number}": [f"A {number}", "B"] for number in range(0, 6000, 2)}
    packed = lexicon.Lexicon(lexicon.pack_entries(entries))
    for word in ("", "a", "z", *(f"w{number}" for number in range(6000))):
        assert packed.lookup(word) == entries.get(word, [])


def test_user_entries_extend_lexicon(tmp_path):
    path = tmp_path / "names.dict"
    path.write_text("\ufeff;;; names\r\n\r\nSiobhan\tsh ih0 v ao1 n\r\nYES(2) Y EH1 P # casual\r\n")
    pronouncer = load_model().create_pronouncer(path)
    assert pronouncer.pronounce_word("siobhan")[0][1:3] == (parse_phones("SH IH V AO N"), (3,))
    expected = [parse_phones("Y EH P"), parse_phones("Y EH S")]
    assert [variant.phones for variant in pronouncer.pronounce_word("yes")] == expected


def test_invalid_pronunciation_reports_line_number(tmp_path):
    (tmp_path / "names.dict").write_text("a AH\nb B QQ\n")
    with pytest.raises(VerifierError, match="line 2: 'QQ' is not a phone"):
        load_model().create_pronouncer(tmp_path / "names.dict")
