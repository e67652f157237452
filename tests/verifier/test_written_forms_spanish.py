import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.languages import load_spanish_text_model
from verifier.grouping.numbers import NumberParser
from verifier_tools.training.grouping import load_language_data

MODEL = load_spanish_text_model()
NORMALISER = MODEL.pronouncer.normaliser
PARSER = NumberParser(load_language_data("es-numbers"))

READINGS = {
    "¿Sí, eh, MAÑANA?": "sí mañana",
    "¡Dieciseis! (risas)": "dieciséis",
    "espanol": "español",
    "1": "uno|un|una",
    "21 líneas": "veintiuna líneas",
    "201": "doscientos uno|doscientas una|doscientos un|dos cero uno",
    "21.000": "veintiún mil",
    "101.000.000": "ciento un millones",
    "1,500": "mil quinientos",
    "1.234,56": "mil doscientos treinta y cuatro coma cincuenta y seis",
    "1,234.56": "mil doscientos treinta y cuatro punto cinco seis",
    "0.125": "cero punto uno dos cinco",
    "-3,5": "menos tres coma cinco|menos tres y medio",
    "1,2,3": "uno dos tres",
    "1.º": "primero",
    "3er piso": "tercer piso",
    "22ª": "vigésima segunda",
    "25,50 €": "veinticinco euros con cincuenta céntimos|veinticinco con cincuenta",
    "25,50 euros": "veinticinco euros con cincuenta",
    "$1": "un peso|un dólar",
    "US$ 21": "veintiún dólares",
    "$0.50": "cincuenta centavos",
    "$1,500 MXN": "mil quinientos pesos",
    "$2 millones": "dos millones de pesos",
    "2.000.000 €": "dos millones de euros",
    "$5 $6": "cinco pesos seis pesos",
    "15 %": "quince por ciento",
    "1/05/2020": "primero de mayo de dos mil veinte|uno del cero cinco del dos mil veinte",
    "6/25/2020": "veinticinco de junio de dos mil veinte",
    "11-jun-2020": "once de junio del dos mil veinte",
    "1º de mayo": "primero de mayo",
    "1:00": "una|una en punto",
    "10:30 a. m.": "diez y media de la mañana|diez treinta a m",
    "15:45": "quince cuarenta y cinco|cuatro menos cuarto|cuarto para las cuatro",
    "20:15 h": "veinte quince horas",
    "3/4": "tres cuartos|tres de abril",
    "5-10 kg": "cinco a diez kilos",
    "612345678": "seiscientos doce treinta y cuatro cincuenta y seis setenta y ocho",
    "55-1204-5678": "cincuenta y cinco doce cero cuatro cinco seis siete ocho",
    "XY47": "x i griega cuarenta y siete|x ye cuatro siete",
    "ana@ab.es": "ana arroba a b punto es",
    "Sra. Pérez, Avda. Juárez n.º 5": "señora pérez avenida juárez número cinco",
    "*5#": "asterisco cinco almohadilla|asterisco cinco numeral",
}


@pytest.mark.parametrize(("text", "readings"), READINGS.items())
def test_written_form_has_readings(text, readings):
    assert MODEL.can_pronounce(text)
    for reading in readings.split("|"):
        assert NORMALISER.has_reading(text, reading.split()), reading


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("-5", "cinco"),
        ("3,5", "tres cinco"),
        ("3.5", "treinta y cinco"),
        ("5 €", "cinco"),
        ("5 €", "cinco pesos"),
        ("5%", "cinco"),
        ("$200.50", "doscientos cincuenta pesos"),
        ("21.000", "veintiuno mil"),
        ("1.500", "uno punto quinientos"),
        ("10:30 p. m.", "diez y media de la mañana"),
        ("13:45", "una menos cuarto"),
    ],
)
def test_written_form_lacks_reading_of_other_value(text, spoken):
    assert not NORMALISER.has_reading(text, spoken.split())


@given(st.integers(1, 10**12 - 1), st.sampled_from(".,"))
def test_cardinal_readings_round_trip(number, separator):
    (readings,) = NORMALISER.tokenise_text(f"{number:,}".replace(",", separator))
    assert PARSER.parse_number(readings[0]) == number
    if number >= 10_000:
        assert {PARSER.parse_number(reading) for reading in readings} == {number}


@given(st.text("0123456789", min_size=1, max_size=20))
def test_digit_string_has_digit_reading(digits):
    words = [NORMALISER.to_words(digit)[0] for digit in digits]
    assert NORMALISER.has_reading(digits, words)


@given(st.text("0123456789 .,:/-$€%ºªhpmYñé¿", max_size=14))
def test_normalisation_leaves_no_digit(text):
    words = {
        word for token in NORMALISER.tokenise_text(text) for reading in token for word in reading
    }
    assert not any(character.isdigit() for word in words - {"0"} for character in word)


def test_rules_pronounce_whole_vocabulary():
    vocabulary = NORMALISER.collect_vocabulary([]) | PARSER.vocabulary
    assert [word for word in vocabulary if not MODEL.pronouncer.lookup_entries(word)] == []


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("información", "informacion", True),
        ("el día 2", "El dia dos, por favor.", True),
        ("tuvo", "tubo", True),
        ("pero", "perro", False),
        ("pena", "peña", False),
        ("60", "setenta", False),
    ],
)
def test_same_words_ignores_accents_and_homophones(first, second, expected):
    assert NORMALISER.has_same_words(first, second) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("305", "305"),
        ("1.500", "1500"),
        ("1,500", "1500"),
        ("3.5", ""),
        ("0.125", ""),
        ("1.234,567", ""),
    ],
)
def test_parse_integer_refuses_decimal(text, expected):
    assert MODEL.language.numerals.parse_integer(text) == expected
