import datetime
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.languages import load_spanish_text_model
from verifier import Grammar
from verifier.errors import GrammarError
from verifier.grammar.pls import IPA, Lexeme, convert_lexemes
from verifier_tools.evaluation.grammar_report import describe_parse

MODEL = load_spanish_text_model()


@cache
def compile_grammar(source):
    return MODEL.compile_grammar(Grammar.parse(source))


def interpret_text(source, text):
    parse = compile_grammar(source).parse_text(text, MODEL.pronouncer)
    assert not (parse and parse.error)
    return parse and parse.value


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("boolean", "Sí, por favor.", True),
        ("boolean", "si asi es", True),
        ("boolean", "no gracias", False),
        ("boolean", "no es correcto", False),
        ("boolean", "yes", None),
        ("digits?length=3", "uno cero cinco", "105"),
        ("digits?length=3", "1050", None),
        ("alphanumeric", "ka equis cuatro i griega eñe", "KX4YÑ"),
        ("alphanumeric", "uve doble be larga", "WB"),
        ("alphanumeric", "XY47", "XY47"),
        ("number", "menos doce coma cinco", "-12.5"),
        ("number", "tres punto cero cinco", "3.05"),
        ("number", "doscientas treinta y una", "231"),
        ("number", "tres cientos dos", "302"),
        ("number", "un millon cien mil", "1100000"),
        ("currency", "veintiún euros con cinco céntimos", "EUR21.05"),
        ("currency", "doscientos cincuenta dolares", "USD250.00"),
        ("currency", "dos millones de pesos", "2000000.00"),
        ("currency", "mil pesos mexicanos", "MXN1000.00"),
        ("currency", "veinticinco con cincuenta", "25.50"),
        ("currency", "tres coma cinco euros", "EUR3.50"),
        ("currency", "3,5 €", "EUR3.50"),
        ("currency", "cincuenta centavos", "0.50"),
        ("date", "el primero de junio", "????0601"),
        ("date", "treinta y uno de mayo del noventa y ocho", "??980531"),
        ("date", "mayo de dos mil veinte", "202005??"),
        ("date", "miercoles once", "??????11"),
        ("time", "a las diez y media de la mañana", "1030a"),
        ("time", "la una menos cuarto", "1245?"),
        ("time", "cuarto para las doce de la noche", "1145p"),
        ("time", "doce de la mañana", "1200p"),
        ("time", "dos de la noche", "0200a"),
        ("time", "veintiuna cero cinco", "2105h"),
        ("time", "mediodía", "1200p"),
        ("phone", "seiscientos doce treinta y cuatro cero cinco extensión dos", "6123405x2"),
        ("phone", "novecientos cien doscientos", "900100200"),
    ],
)
def test_builtin_result_format(name, text, expected):
    assert interpret_text(f"builtin:{name}", text) == expected


@given(st.integers(0, 10**9 - 1))
def test_builtin_number_inverts_normalisation(number):
    assert interpret_text("builtin:number", f"{number:,}".replace(",", ".")) == str(number)


@given(st.integers(1, 10**9 - 1), st.integers(0, 99))
def test_builtin_currency_inverts_normalisation(units, cents):
    assert interpret_text("builtin:currency", f"{units},{cents:02} €") == f"EUR{units}.{cents:02}"


@given(st.dates(datetime.date(1900, 1, 1), datetime.date(2099, 12, 31)))
def test_builtin_date_inverts_normalisation(date):
    assert interpret_text("builtin:date", f"{date:%d/%m/%Y}") == f"{date:%Y%m%d}"


@given(st.integers(0, 23), st.integers(0, 59))
def test_builtin_time_inverts_normalisation(hour, minute):
    expected = f"{hour:02}{minute:02}{'?' if 1 <= hour <= 12 else 'h'}"
    assert interpret_text("builtin:time", f"{hour}:{minute:02}") == expected


@given(st.text("0123456789", min_size=7, max_size=12))
def test_builtin_phone_inverts_normalisation(digits):
    assert interpret_text("builtin:phone", digits) == digits


@pytest.mark.parametrize("header", ["", "language es-MX;"])
def test_referenced_builtin_follows_model_language(header):
    source = f"#ABNF 1.0; {header} public $a = cuenta $<builtin:boolean>;"
    assert interpret_text(source, "cuenta sí") is True


@pytest.mark.parametrize("name", ["alphanumeric", "date", "time", "phone"])
def test_builtin_fits_one_search_network(name):
    assert compile_grammar(f"builtin:{name}").graph_search.is_complete


def test_parse_report_has_builtin_of_model_language():
    report = describe_parse(Grammar.parse("builtin:boolean"), MODEL, None, "sí")
    assert report["parse"] == '$boolean[$yes["sí"]]'


def test_builtin_language_parameter_must_match_model():
    assert Grammar.parse("builtin:digits").language == ""
    with pytest.raises(GrammarError, match="language is 'en', the model's 'es'"):
        compile_grammar("builtin:digits?language=en")


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        ("información\nventas", "Informacion.", "información"),
        ("informacion\nventas", "información, por favor", "informacion"),
        ("informacio\u0301n\nventas", "informacion", "informacio\u0301n"),
        ("papá\npapa", "papa", "papa"),
        ("papá\npapa", "papá", "papá"),
        ("él y el número 16\nventas", "el y el numero dieciseis", "él y el número 16"),
        ("peña\nventas", "pena", None),
        ("#JSGF V1.0; grammar g; public <a> = (sí {Y} | no {N})+;", "si", "Y"),
    ],
)
def test_grammar_matches_text_with_other_accents(source, text, expected):
    assert interpret_text(source, text) == expected


def test_ipa_converts_to_spanish_phones():
    lexemes = [Lexeme("cervantes", IPA, "θeɾ\u02c8βan̪tes"), Lexeme("rey", IPA, "\u02c8rei̯")]
    expected = {"cervantes": ["th e0 r b a1 n t e0 s"], "rey": ["rr e1 j"]}
    assert convert_lexemes(lexemes, MODEL.pronouncer) == expected
