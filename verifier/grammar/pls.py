"""PLS 1.0 pronunciation lexicons, and their conversion to a model's phones."""

import json
import re
from itertools import product
from typing import NamedTuple

from verifier.errors import GrammarError, VerifierError
from verifier.grammar.builtin import read_language_file
from verifier.grammar.rules import raise_at_line
from verifier.grammar.xml_tree import parse_xml
from verifier.hypothesis import MAX_WORD_PHONES
from verifier.text.lexicon import LexiconEntries
from verifier.text.normalisation import fold_text
from verifier.text.numerals import build_alternation
from verifier.text.pronouncer import Pronouncer

IPA, ALIAS = "ipa", "alias"
# In these alphabets, a phoneme lists the model's own phone symbols.
MODEL_ALPHABETS = ("x-arpabet", "x-cmu", "x-cmu-arpabet")
_IPA_PRIMARY_STRESS = "\u02c8'"
# Secondary stress, length marks, syllable breaks and tie bars.
_IPA_IGNORED = re.compile("[\u02cc\u02d0\u02d1:\u0361\u035c\u203f]")


class Lexeme(NamedTuple):
    grapheme: str
    alphabet: str  # or ALIAS
    text: str


def parse_pls(text: str) -> list[Lexeme]:
    root, lexemes = parse_xml(text, "lexicon"), []
    for lexeme in root.find_children("lexeme"):
        forms = [(ALIAS, alias.text) for alias in lexeme.find_children("alias")]
        for phoneme in lexeme.find_children("phoneme"):
            alphabet = (root.attributes | phoneme.attributes).get("alphabet", IPA).lower()
            if alphabet not in (IPA, *MODEL_ALPHABETS):
                message = f"unsupported alphabet '{alphabet[:40]}': expected ipa or x-arpabet"
                raise_at_line(phoneme.line, message)
            forms.append((alphabet, phoneme.text))
        graphemes = [" ".join(g.text.split()) for g in lexeme.find_children("grapheme")]
        if not 0 < len(graphemes) * len(forms) <= 100:
            raise_at_line(lexeme.line, "a <lexeme> requires 1 to 100 grapheme-pronunciation pairs")
        for grapheme, (alphabet, form) in product(graphemes, forms):
            words = grapheme.split()
            parts = form.split() if words[1:] and alphabet == IPA else [form]
            if len(parts) != len(words):
                message = f"'{grapheme[:80]}' requires one space-separated IPA form per word"
                raise_at_line(lexeme.line, message)
            lexemes += [Lexeme(w, alphabet, part) for w, part in zip(words, parts, strict=True)]
    return lexemes


def convert_lexemes(lexemes: list[Lexeme], pronouncer: Pronouncer) -> LexiconEntries:
    language, entries = pronouncer.language, LexiconEntries()
    has_ipa = any(lexeme.alphabet == IPA for lexeme in lexemes)
    ipa_phones = json.loads(read_language_file(language.name, "ipa.json")) if has_ipa else {}
    for grapheme, alphabet, text in lexemes:
        if alphabet == ALIAS:
            words = next(iter(pronouncer.pronounce_text(text[: 10 * MAX_WORD_PHONES])), ())
            symbols = [
                language.phones[phone] + "1" * (index in word.stressed)
                for word in words
                for index, phone in enumerate(word.phones)
            ]
        else:
            symbols = _convert_ipa(text, ipa_phones) if alphabet == IPA else text.split()
        try:
            if not 0 < len(language.parse_phones(symbols)[0]) <= MAX_WORD_PHONES:
                raise VerifierError(f"expected 1 to {MAX_WORD_PHONES} phones")
        except VerifierError as error:
            raise GrammarError(f"lexicon entry '{grapheme[:80]}': {error}") from None
        entries.setdefault(fold_text(grapheme), []).append(" ".join(symbols))
    return entries


def _convert_ipa(text: str, ipa_phones: dict[str, str]) -> list[str]:
    """In `ipa_phones`, a vowel ends in 0. An unknown symbol is returned unchanged."""
    pattern = build_alternation(sorted(ipa_phones, key=len, reverse=True)) + r"|[^\s.]"
    symbols, is_stressed = [], False
    for symbol in re.findall(pattern, _IPA_IGNORED.sub("", text)):
        if symbol in _IPA_PRIMARY_STRESS:
            is_stressed = True
            continue
        for phone in ipa_phones.get(symbol, symbol).split():
            if is_stressed and phone.endswith("0"):
                phone, is_stressed = phone[:-1] + "1", False
            symbols.append(phone)
    return symbols
