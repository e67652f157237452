"""A grammar compiled to pronunciations, search indexes and a parser."""

from functools import partial

from verifier.competitors.entry_list import EntryList, pronounce_entry
from verifier.competitors.graph_search import GraphSearch, PronouncedText, PronunciationGraph
from verifier.competitors.lexical_access import LexicalAccess, LexicalMatch
from verifier.grammar.accents import AccentIndex
from verifier.grammar.grammar import Grammar
from verifier.grammar.lattice import WordLattice
from verifier.grammar.network import NetworkParser, Parse
from verifier.grammar.pls import convert_lexemes
from verifier.text.language_tags import find_language_index
from verifier.text.pronouncer import Pronouncer, to_phone_string
from verifier.units import Ints

PARSE_CACHE_SIZE = 512
# How many entries nearest to a text's phones are searched for a reading that is not stored.
NEAREST_ENTRY_COUNT = 16


class CompiledGrammar:
    """Plain picklable data, valid for one model but with no reference to it.

    `entries` holds the pronunciations of a list's entries, or of a graph's arc labels.
    """

    def __init__(
        self, grammar: Grammar | None, pronouncer: Pronouncer, edit_costs: Ints | None
    ) -> None:
        grammar = grammar and grammar.apply_model_language(pronouncer.language.name)
        self.is_unconstrained = grammar is None
        self.has_garbage = bool(grammar and grammar.has_garbage)
        self.graph = self.graph_search = self.lexical_access = self._parser = None
        self.entries: EntryList | list[PronouncedText] = []
        self.pronunciations = convert_lexemes(grammar.lexemes, pronouncer) if grammar else {}
        self.has_tags = bool(grammar and grammar.network and grammar.network.has_tags)
        self._parses: dict[str, Parse | None] = {}
        self._accent_index: AccentIndex | None = None
        if grammar is None:
            return
        if grammar.language:
            find_language_index(grammar.language, [pronouncer.language.name], "grammar")
        pronouncer = pronouncer.extend_entries(self.pronunciations)
        if accent_table := pronouncer.language.accent_table:
            self._accent_index = AccentIndex(grammar.words, accent_table)
        if grammar.graph:
            self.graph = PronunciationGraph(grammar.graph, partial(pronounce_entry, pronouncer))
            self.graph_search = GraphSearch(self.graph)
            self.entries = [(t, v) for t, variants in self.graph.variants.items() for v in variants]
            phone_strings = [to_phone_string(variant) for _, variant in self.entries]
        else:
            self.entries = EntryList(grammar.entries, pronouncer)
            phone_strings, self.entries.phone_strings = self.entries.phone_strings, []
        if phone_strings and edit_costs is not None:
            self.lexical_access = LexicalAccess(phone_strings, edit_costs)
        if grammar.network and (self.graph or self.has_tags or self.has_garbage):
            self._parser = NetworkParser(grammar.network, pronouncer.tokenise_text)

    def contains_text(self, text: str, pronouncer: Pronouncer) -> bool:
        return self.is_unconstrained or self.parse_text(text, pronouncer) is not None

    def parse_text(self, text: str, pronouncer: Pronouncer) -> Parse | None:
        """Return None if no reading of `text` is in the grammar. The result is shared: copy it."""
        try:
            return self._parses[text]
        except KeyError:
            if len(self._parses) >= PARSE_CACHE_SIZE:
                self._parses.clear()
        parse = self._parse_spelling(text, pronouncer)
        if parse is None and self._accent_index:
            spellings = self._accent_index.generate_spellings(text)
            parse = next(
                filter(None, (self._parse_spelling(s, pronouncer) for s in spellings)), None
            )
        self._parses[text] = parse
        return parse

    def is_synonym(self, text: str, parse: Parse, pronouncer: Pronouncer) -> bool:
        """Return whether `text` has the interpretation of `parse`. An empty one equals no other."""
        if not self.has_tags:
            return bool(text == parse.value)
        other = self.parse_text(text, pronouncer)
        if other is None or parse.value in (None, {}):
            return False
        return type(other.value) is type(parse.value) and bool(other.value == parse.value)

    def match_phones(self, recognised_phones: bytes) -> LexicalMatch | None:
        """Return None unless the grammar is a list."""
        if self.graph or not self.lexical_access:
            return None
        return LexicalMatch(self.lexical_access, recognised_phones)

    def _parse_spelling(self, text: str, pronouncer: Pronouncer) -> Parse | None:
        if self._parser:
            return self._parser.parse_text(text, pronouncer)
        entry = self._find_entry(text, pronouncer)
        return None if entry is None else Parse(entry)

    def _find_entry(self, text: str, pronouncer: Pronouncer) -> str | None:
        if not isinstance(entries := self.entries, EntryList):
            return None
        if texts := list(entries.find_texts(text, pronouncer)):
            return text if text in texts else texts[0]
        tokens = pronouncer.tokenise_text(text)
        if len(stripped := pronouncer.normaliser.strip_courtesy(tokens)) < len(tokens):
            return self._find_entry(" ".join([w for t in stripped for w in t[0]]), pronouncer)
        variants = pronouncer.pronounce_text(text)
        if not variants or not (entries.has_written_forms or any(t[1:] for t in tokens)):
            return None
        lattice = WordLattice(tokens, pronouncer.language.numerals.zeros)
        match = self.match_phones(b"".join([word.phones for word in variants[0]]))
        for index in match.find_nearest(NEAREST_ENTRY_COUNT) if match else ():
            entry = entries[index][0]
            if lattice.final_nodes.intersection(
                lattice.match_tokens(0, pronouncer.tokenise_text(entry))
            ):
                return entry
        return None
