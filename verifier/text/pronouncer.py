"""Word pronunciations, from user entries, the lexicon, rules, the decoder's phones or G2P."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from itertools import chain, islice, product
from operator import itemgetter
from typing import NamedTuple

from verifier.hypothesis import MAX_WORD_PHONES
from verifier.text.g2p import G2p
from verifier.text.language import SILENCE, Language
from verifier.text.lexicon import Lexicon, merge_entries
from verifier.text.normalisation import TextNormaliser, strip_accents
from verifier.text.numerals import ANY_ZERO, Reading, TokenReadings

WORD_CACHE_SIZE, TEXT_CACHE_SIZE = 2048, 256
MAX_SEQUENCES = 6
PAUSE = bytes([SILENCE])


class Pronunciation(NamedTuple):
    word: str
    phones: bytes
    stressed: tuple[int, ...] = ()  # indices into `phones`
    is_guessed: bool = False  # predicted by G2P, or spelt out because no rule applies


PronunciationVariants = tuple[Pronunciation, ...]  # the alternatives for one word
PronunciationSequence = tuple[Pronunciation, ...]  # one pronunciation per word of a text


class Pronouncer:
    def __init__(
        self,
        language: Language,
        lexicon: Lexicon,
        load_g2p: Callable[[], G2p],
        user_entries: Mapping[str, list[str]],
    ) -> None:
        self.language, self._lexicon, self._load_g2p = language, lexicon, load_g2p
        self._added_entries = merge_entries(user_entries, language.pronunciations)
        self.normaliser = TextNormaliser(language, self.lookup_entries, self._added_entries)
        self.pronounce_word = lru_cache(WORD_CACHE_SIZE)(self._pronounce_word)
        self.tokenise_text = lru_cache(TEXT_CACHE_SIZE)(self.normaliser.tokenise_text)
        self.pronounce_text = lru_cache(TEXT_CACHE_SIZE)(self._pronounce_text)
        self.parse_decoder_phones = lru_cache(TEXT_CACHE_SIZE)(self._parse_decoder_phones)

    @cached_property
    def courtesy_phones(self) -> dict[Reading, bytes]:
        """The first pronunciation of each courtesy phrase."""
        phrases = filter(self._can_pronounce, self.language.courtesy)
        return {p: b"".join([self.pronounce_word(word)[0].phones for word in p]) for p in phrases}

    def lookup_entries(self, word: str) -> list[str]:
        """Return the user's entries for `word`, followed by the lexicon's or else the rules'."""
        entries = self._lexicon.lookup(word)
        if not entries and (rules := self.language.letter_to_sound):
            entries = rules.pronounce_word(word)
        if entries := self._added_entries.get(word, []) + entries:
            return list(dict.fromkeys(entries))
        if not word.isascii() and (unaccented := strip_accents(word)) != word:
            return self.lookup_entries(unaccented)
        for pattern, replacement in self.language.spelling_variants:
            variant = pattern.sub(replacement, word)
            if variant != word and (entries := self._lexicon.lookup(variant)):
                return entries
        return []

    def extend_entries(self, entries: Mapping[str, list[str]]) -> "Pronouncer":
        """Return a pronouncer that also has `entries`, such as those of a grammar's lexicon."""
        if not entries:
            return self
        merged = merge_entries(entries, self._added_entries)
        return Pronouncer(self.language, self._lexicon, self._load_g2p, merged)

    def find_unknown_word(self, text: str) -> str:
        """Return a word of `text` that cannot be pronounced, preferring a symbol; "" if none."""
        tokens = (t for t in self.tokenise_text(text) if not any(map(self._can_pronounce, t)))
        words = [word for token in tokens for word in token[0] if not self.pronounce_word(word)]
        return min(words, key=lambda word: not is_symbol(word), default="")

    def _can_pronounce(self, reading: Reading) -> bool:
        return all(map(self.pronounce_word, reading))

    def _pronounce_word(self, word: str) -> PronunciationVariants:
        """Return () if `word` has no entry and G2P fails."""
        if word == ANY_ZERO:
            return tuple(chain(*map(self.pronounce_word, self.language.numerals.zeros)))
        entries = self.lookup_entries(word)
        is_guessed = not entries
        if is_guessed and len(word) <= MAX_WORD_PHONES and not is_symbol(word):
            predict = self._load_g2p().predict_pronunciations
            entries = predict(word) or predict(strip_accents(word))
            if not entries and (rules := self.language.letter_to_sound):
                entries = rules.spell_word(word)
        parsed = dict(self.language.parse_phones(entry.split()) for entry in entries if entry)
        return tuple(Pronunciation(word, *pair, is_guessed) for pair in parsed.items())

    def _parse_decoder_phones(self, word: str, symbols: tuple[str, ...]) -> Pronunciation | None:
        """Return `symbols` as a pronunciation, with the stress of a matching lexicon variant."""
        ids = [self.language.find_phone_id(symbol) for symbol in symbols]
        phones = bytes([phone for phone in ids if phone])
        if not phones or None in ids:
            return None
        text = " ".join(
            [part for token in self.tokenise_text(word) for part in token[0] or token[-1]]
        )
        matches = (variant for variant in self.pronounce_word(text) if variant.phones == phones)
        return next(matches, None) or Pronunciation(text, phones)

    def _pronounce_text(self, text: str) -> tuple[PronunciationSequence, ...]:
        """Return up to MAX_SEQUENCES, the default first; () if a word has no pronunciation."""
        options = [self.pronounce_token(t) for t in self.normaliser.tokenise_text(text) if t[0]]
        if len(options) == 1:
            return tuple(options[0][:MAX_SEQUENCES])
        return tuple(tuple(chain(*parts)) for parts in _select_combinations(options) if parts)

    def pronounce_token(self, readings: TokenReadings) -> list[PronunciationSequence]:
        """Return every reading's first pronunciation before any reading's second."""
        options = [islice(product(*map(self.pronounce_word, r)), MAX_SEQUENCES) for r in readings]
        ranked = sorted((rank, i, s) for i, o in enumerate(options) for rank, s in enumerate(o))
        return [sequence for _, _, sequence in ranked]


def to_phone_string(pronunciations: PronunciationSequence) -> bytes:
    """Concatenate the phones, with an optional pause between words."""
    return PAUSE.join([word.phones for word in pronunciations])


def is_symbol(word: str) -> bool:
    return not any(map(str.isalnum, word))


def _select_combinations(
    options: list[list[PronunciationSequence]],
) -> list[tuple[PronunciationSequence, ...]]:
    """Return the MAX_SEQUENCES combinations with the lowest sum of ranks, so each token varies."""
    ranked: list[tuple[int, tuple[PronunciationSequence, ...]]] = [(0, ())]
    for sequences in options:
        extended = [
            (total + rank, (*prefix, sequence))
            for total, prefix in ranked
            for rank, sequence in enumerate(sequences[: MAX_SEQUENCES - total])
        ]
        ranked = sorted(extended, key=itemgetter(0))[:MAX_SEQUENCES]
    return [parts for _, parts in ranked]
