"""Text normalisation: from written form to spoken words."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Sequence

from verifier.text.language import Language
from verifier.text.numerals import ANY_ZERO, TokenReadings, build_alternation
from verifier.text.rewriting import Converter, RuleSet, combine_tokens, parse_written_forms

# Pause and noise markers, and pronunciation variant suffixes as in `and(2)`.
_MARKUP = re.compile(
    r"<(?!\d+>)[^<>\s]*>|\[(?!\d+\])[^\[\]]*\]|\+\+?[A-Za-z]+\+\+?|(?<!\S)!?(?:SIL|sil)(?!\S)"
    r"|(?<=[^\s\d])\(\d\d?\)|(?<!\S)%[A-Za-z]+|\{[A-Za-z][A-Za-z _]*\}"
    r"|(?<![\w*])\*[A-Za-z][A-Za-z ]*(?<! )\*(?![\w*])"
)
# Letters, and the combining marks that represent vowels in Indic and other scripts.
_LETTERS = r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0970-\u0dff\u0e31-\u0e4e])+"
# A minus sign, or punctuation that gives the digits around it a different value, as in 1:2.
_OPERATOR = r"(?<![\w)%-])[-\u2010-\u2013](?=[^\w\s-]?\.?\d)|(?<=\d)[.:'](?=\d)"
_OTHER_SYMBOL = r"[^\w\s.,:;!?'\"()\[\]{}\-\u2010-\u201f¡¿«»。、]"
# Decoders use these for layout, so they have a meaning only next to a digit.
_LAYOUT_SYMBOLS = "|<>~/\\"
_VALUE_SYMBOLS = "%‰°#&*@"
# Text with no match is only words and sentence punctuation, and bypasses the rules.
_WRITTEN_FORM = re.compile(r"[^A-Za-z ',.?!]|[A-Z]{2}|\.\w")
_PLAIN_WORD = re.compile(r"[a-z]+(?:'[a-z]+)*")
_CHUNK = re.compile(r"(?<![^\s\"(])([^\s\"(]{1,100}?)([.,:;!?\")]{0,5})(?!\S)")


class TextNormaliser:
    """A symbol that the language cannot speak becomes a word, which has no pronunciation.

    `entry_words` are matched whole, even if they contain digits or punctuation.
    """

    def __init__(
        self,
        language: Language,
        lookup_entries: Callable[[str], list[str]],
        entry_words: Container[str],
    ) -> None:
        self._language, self._lookup_entries = language, lookup_entries
        self._entry_words = entry_words
        self._rules: RuleSet | None = None

    def compile_rules(self) -> RuleSet:
        """Compile on first use, which takes as long as loading the rest of the model."""
        if self._rules is None:
            language = self._language
            converters: dict[str, Converter] = {
                **language.numerals.converters,
                "word": lambda text: [self._expand_word(text.lower())],
                "unlisted": lambda text: [()] if self._lookup_entries(text.lower()) else [],
            }
            fallback_pattern = (
                rf"(?P<word>{_LETTERS}(?:'{_LETTERS})*)|(?P<numeral>{language.numerals.pattern})"
                rf"|(?P<digits>\d+)|(?P<symbol>{build_alternation(language.symbols)})"
                rf"|(?P<operator>{_OPERATOR})|{_OTHER_SYMBOL}"
            )
            self._rules = parse_written_forms(language.written_forms, converters, fallback_pattern)
        return self._rules

    def tokenise_text(self, text: str) -> list[TokenReadings]:
        """Return each token's readings. The default reading of a filler such as "um" is empty."""
        text = _normalise_characters(_MARKUP.sub(" ", text))
        tokens: list[TokenReadings] = []
        start = 0
        for chunk in () if text.replace(" ", "").isalpha() else _CHUNK.finditer(text):
            if word := self._match_entry_word(chunk):
                parts = [tuple(filter(None, token)) for token in self._apply_rules(word)]
                readings = filter(None, [(word,), *combine_tokens(parts)])
                tokens += [*self._apply_rules(text[start : chunk.start()]), tuple(readings)]
                start = chunk.end()
        return tokens + self._apply_rules(text[start:])

    def _match_entry_word(self, chunk: re.Match[str]) -> str:
        """The first punctuation mark may belong to the word, as in "st."."""
        for word in (chunk[1].lower() + chunk[2][:1], chunk[1].lower()):
            if word in self._entry_words and not word.replace("'", "").isalpha():
                return word
        return ""

    def _apply_rules(self, text: str) -> list[TokenReadings]:
        if not _WRITTEN_FORM.search(text):
            return list(map(self._expand_word, _PLAIN_WORD.findall(text.lower())))
        rules, tokens = self.compile_rules(), list[TokenReadings]()
        for match in rules.pattern.finditer(text):
            kind, token = match.lastgroup, match[0].lower()
            if kind == "word":
                # Letters attached to a numeral, as in "5mm", are never a filler.
                is_suffix = text[match.start() - 1 : match.start()].isdigit()
                tokens.append(((token,),) if is_suffix else self._expand_word(token))
            elif kind == "numeral":
                tokens += self._language.numerals.expand_match(match)
            elif kind == "symbol":
                tokens.append(self._language.symbols[token])
            elif (expansion := rules.expand_match(match)) is not None:
                tokens += expansion if all(expansion) else [((token.strip(),),)]
            elif kind or _is_value_symbol(match):
                tokens.append(((token,),))
        return tokens

    def _expand_word(self, word: str) -> TokenReadings:
        if word in self._language.fillers:
            return (), (word,)
        return self._language.abbreviations.get(word) or ((word,),)

    def to_words(self, text: str) -> list[str]:
        """Return the default reading of `text`."""
        return [
            self._expand_zero(word)[0] for token in self.tokenise_text(text) for word in token[0]
        ]

    def collect_vocabulary(self, texts: Iterable[str]) -> set[str]:
        """Return the words of all readings of `texts`, and those that normalisation can produce."""
        language = self._language
        tokens = [*language.symbols.values(), *language.abbreviations.values(), language.courtesy]
        words = {word for token in tokens for reading in token for word in reading}
        words.update(w for text in texts for t in self.tokenise_text(text) for r in t for w in r)
        words.update(
            self.compile_rules().vocabulary, language.fillers, language.numerals.vocabulary
        )
        return words - {ANY_ZERO}

    def find_reading_ends(self, text: str, words: Sequence[str], start: int = 0) -> set[int]:
        """Return each `end` for which `words[start:end]` is a reading of `text`."""
        positions = {start}
        for readings in self.tokenise_text(text):
            positions = {
                position + len(reading)
                for position in positions
                for reading in readings
                if position + len(reading) <= len(words)
                and all(words[i] in self._expand_zero(w) for i, w in enumerate(reading, position))
            }
        return positions

    def has_reading(self, text: str, words: Sequence[str]) -> bool:
        return len(words) in self.find_reading_ends(text, words)

    def has_same_words(self, first: str, second: str) -> bool:
        """Return whether either text sounds like the other's default reading.

        Homophones are equal, and so are texts that differ in leading or trailing courtesy words.
        """
        if first == second:
            return True
        first_tokens, second_tokens = (
            self.strip_courtesy(self.tokenise_text(text)) for text in (first, second)
        )
        return self._has_phones(first_tokens, second_tokens) or self._has_phones(
            second_tokens, first_tokens
        )

    def strip_courtesy(self, tokens: list[TokenReadings]) -> list[TokenReadings]:
        """Remove leading and trailing courtesy phrases, unless no word would remain."""
        for phrase in self._language.courtesy:
            size, phrase_readings = len(phrase), [(word,) for word in phrase]
            if [token[0] for token in tokens[:size]] == phrase_readings:
                tokens = tokens[size:] if any(token[0] for token in tokens[size:]) else tokens
            if [token[0] for token in tokens[-size:]] == phrase_readings:
                tokens = tokens[:-size] if any(token[0] for token in tokens[:-size]) else tokens
        return tokens

    def _has_phones(self, tokens: list[TokenReadings], other_tokens: list[TokenReadings]) -> bool:
        """Match against first pronunciations: reduced ones would equate "are" and "or"."""
        phones = b"".join([self._list_phones(word)[0] for t in other_tokens for word in t[0]])
        positions = {0}
        for readings in tokens:
            token_ends = set()
            for reading in readings:
                ends = positions
                for variants in map(self._list_phones, reading):
                    ends = {e + len(v) for e in ends for v in variants if phones.startswith(v, e)}
                token_ends |= ends
            positions = token_ends
        return len(phones) in positions

    def _list_phones(self, word: str) -> list[bytes]:
        """A word with no entry is represented by its spelling, between bytes that are no phones."""
        entries = [e for spoken in self._expand_zero(word) for e in self._lookup_entries(spoken)]
        variants = [self._language.parse_phones(entry.split())[0] for entry in entries]
        return variants or [b"\xfe" + strip_accents(word).encode(errors="replace") + b"\xff"]

    def _expand_zero(self, word: str) -> list[str]:
        return (self._language.numerals.zeros or [word]) if word == ANY_ZERO else [word]


def fold_text(text: str) -> str:
    """Return the canonical form that lexicon keys use."""
    return unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")


# Latin letters that have no Unicode decomposition.
_TRANSLITERATIONS = str.maketrans(
    {
        "ø": "o",
        "ł": "l",
        "đ": "d",
        "ð": "d",
        "ħ": "h",
        "\u0131": "i",
        "æ": "ae",
        "œ": "oe",
        "þ": "th",
    }
)


def strip_accents(word: str) -> str:
    letters = unicodedata.normalize("NFD", word.casefold()).translate(_TRANSLITERATIONS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _normalise_characters(text: str) -> str:
    """Apply NFKC, which alone would turn 1½ into 11/2 and 5² into 52."""
    if text.isascii():
        return text
    text = re.sub("(?=[¼-¾⅐-⅞])", " ", re.sub("[²³¹⁰⁴-⁹]+", r"^\g<0>", text))
    text = unicodedata.normalize("NFKC", text).replace("\u2019", "'").replace("\u2044", "/")
    return re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def _is_value_symbol(match: re.Match[str]) -> bool:
    symbol, category = match[0], unicodedata.category(match[0])
    if symbol in _VALUE_SYMBOLS or (category in ("Sc", "Sm") and symbol not in _LAYOUT_SYMBOLS):
        return True
    start = match.start()
    neighbours = match.string[max(0, start - 1) : start + 2]
    return category[0] in "SP" and symbol not in "|\u2581" and any(map(str.isdigit, neighbours))
