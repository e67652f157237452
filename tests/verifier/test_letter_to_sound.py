import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.languages import build_text_model, load_spanish_text_model
from verifier.errors import ModelError
from verifier_tools.training.grouping import load_language_data

MODEL = load_spanish_text_model()
PRONOUNCER = MODEL.pronouncer
SPANISH_ENTRIES = {
    "cerveza": "s e r b e1 s a|th e r b e1 th a",
    "acción": "a k s j o1 n|a k th j o1 n",
    "accion": "a k s j o1 n|a k th j o1 n",
    "piscina": "p i s i1 n a|p i s th i1 n a",
    "calle": "k a1 y e",
    "cayó": "k a y o1",
    "estoy": "e s t o1 j",
    "y": "i1",
    "pero": "p e1 r o",
    "perro": "p e1 rr o",
    "enrique": "e n rr i1 k e",
    "reloj": "rr e l o1 x",
    "guerra": "g e1 rr a",
    "pingüino": "p i n g w i1 n o",
    "agua": "a1 g w a",
    "gente": "x e1 n t e",
    "hielo": "y e1 l o",
    "huevo": "w e1 b o|g w e1 b o",
    "ahora": "a o1 r a",
    "taxi": "t a1 k s i",
    "texto": "t e1 k s t o|t e1 s t o",
    "méxico": "m e1 x i k o",
    "mañana": "m a ny a1 n a",
    "enviar": "e m b j a1 r",
    "cuidado": "k w i d a1 d o",
    "ciudad": "s j u d a1 d|th j u d a1 d|s j u d a1|th j u d a1",
    "auto": "a1 w t o",
    "seis": "s e1 j s",
    "día": "d i1 a",
    "dia": "d j a1|d i1 a",
    "país": "p a i1 s",
    "hablan": "a1 b l a n",
    "robots": "rr o b o1 t s",
    "teléfono": "t e l e1 f o n o",
    "j": "x o1 t a",
}


@pytest.mark.parametrize(("word", "expected"), SPANISH_ENTRIES.items())
def test_spanish_rules_give_phones_stress_and_variants(word, expected):
    assert PRONOUNCER.lookup_entries(word) == expected.split("|")
    assert not any(variant.is_guessed for variant in PRONOUNCER.pronounce_word(word))


@given(st.text("abcdefghijklmnñopqrstuvwxyzáéíóúüçà", min_size=1, max_size=12))
def test_spanish_rules_pronounce_any_word(word):
    variants = PRONOUNCER.pronounce_word(word + "a")
    assert variants
    assert all(variant.stressed and not variant.is_guessed for variant in variants)


def test_word_without_vowel_is_guessed_from_letter_names():
    (variant,) = PRONOUNCER.pronounce_word("pdf")
    assert variant.is_guessed
    assert " ".join(MODEL.language.phones[phone] for phone in variant.phones) == "p e d e e f e"


@pytest.mark.parametrize("word", ["да", "%", "a" * 1000], ids=len)
def test_word_outside_rules_has_no_pronunciation(word):
    assert PRONOUNCER.pronounce_word(word) == ()


def test_user_entries_precede_rules():
    pronouncer = MODEL.create_pronouncer({"jenny": ["y e1 n i"]})
    assert pronouncer.lookup_entries("jenny") == ["y e1 n i", "x e n i1"]


@pytest.mark.parametrize(
    ("position", "expected"), [(1, "a1 a a"), (2, "a a1 a"), (9, "a a a1"), (-9, "a1 a a")]
)
def test_stress_position_is_clamped_to_vowels(position, expected):
    rules = {"rules": [["a", "a"]], "stress": [["", position]]}
    model = build_text_model(load_language_data("es") | {"letter_to_sound": rules})
    assert model.pronouncer.lookup_entries("aaa") == [expected]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"rules": [["a", "zh"]]}, "'zh' is not a phone"),
        ({"rules": [["a", "a", {"accent": "zh"}]]}, "'zh' is not a phone"),
        ({"rules": [["(a", "a"]]}, "does not compile"),
        ({"rules": [["%vowel%", "a"]]}, "lacks 'vowel'"),
        ({"rules": [], "exceptions": {"ok": "o|"}}, "empty entry"),
        ({"rules": [], "stress": [["", 0]]}, "position in 'stress' is 0"),
    ],
)
def test_invalid_rules_report_cause(rules, message):
    with pytest.raises(ModelError, match=message):
        build_text_model(load_language_data("es") | {"letter_to_sound": rules})


def test_french_example_pronounces_words_and_numerals():
    path = Path(__file__).parents[2] / "examples" / "fr.json"
    pronouncer = build_text_model(json.loads(path.read_text(encoding="utf-8"))).pronouncer
    assert pronouncer.lookup_entries("bonjour") == ["b on zh u1 r"]
    assert pronouncer.lookup_entries("trois") == ["t r w a1", "t r w a1 z"]
    assert pronouncer.normaliser.to_words("97") == ["quatre", "vingt", "dix", "sept"]
    assert all(map(pronouncer.lookup_entries, pronouncer.normaliser.collect_vocabulary([])))
