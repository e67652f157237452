"""The public Grammar: SRGS, JSGF, a built-in, or a word list."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Self

from verifier.errors import GrammarError
from verifier.grammar.builtin import DEFAULT_LANGUAGE, is_builtin
from verifier.grammar.graph import WordGraph, validate_entry_count
from verifier.grammar.loader import (
    MAX_GRAMMAR_CHARACTERS,
    FileReader,
    GrammarLoader,
    select_parser,
)
from verifier.grammar.network import RuleNetwork
from verifier.grammar.pls import ALIAS, Lexeme
from verifier.grammar.word_list import is_plain_list, parse_word_list
from verifier.storage.textfile import read_text
from verifier.text.language_tags import get_primary_subtag
from verifier.units import MAX_GRAMMAR_ENTRIES

# A built-in has a small graph, which is faster to compile and search than its enumeration.
MAX_BUILTIN_ENTRIES = 100
# The source of a grammar of several files is this JSON object, which has the root file first.
_BUNDLE_PREFIX = '{"files": '


class Grammar:
    """Either `entries` enumerates the grammar or, if it is cyclic or too large, `graph` is set.

    `source` is self-contained: `parse` reads it back without access to any file.
    """

    def __init__(self, source: str, entries: list[str], graph: WordGraph | None = None) -> None:
        if not entries and not (graph and any(text for _, _, text in graph.arcs)):
            raise GrammarError("the grammar has no entries")
        validate_entry_count(len(entries))
        self.source, self.entries, self.graph = source, entries, graph
        self.network: RuleNetwork | None = None  # None for a word list
        self.has_garbage = False
        self.language = ""  # as declared; empty if any model applies
        self._default_language = ""  # of built-ins that follow the model; empty if none do
        self.lexemes: list[Lexeme] = []
        self.paths: list[Path] = []  # the files that `load` read

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls._parse_text(text, "", lambda _: None)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Load a file, or a built-in such as `builtin:digits?length=5`."""
        if is_builtin(path):
            return cls.parse(str(path))
        file, paths = Path(path), [Path(path)]
        text = read_text(file, MAX_GRAMMAR_CHARACTERS, "grammar", GrammarError)
        try:
            grammar = cls._parse_text(text, file.name, partial(_read_reference, file.parent, paths))
        except GrammarError as error:
            raise GrammarError(f"{path}: {error}") from None
        grammar.paths = paths
        return grammar

    @classmethod
    def from_entries(cls, entries: Iterable[str]) -> Self:
        try:
            unique = list(dict.fromkeys(filter(None, (" ".join(e.split()) for e in entries))))
        except (AttributeError, TypeError):
            raise GrammarError("grammar entries must be strings") from None
        validate_entry_count(len(unique))
        source = "\n".join(unique) + "\n"
        if is_plain_list(source):
            return cls(source, unique)
        with suppress(GrammarError):
            is_list = not is_builtin(source) and not select_parser(source)
            if is_list and list(parse_word_list(source)) == unique:
                return cls(source, unique)
        return cls(json.dumps(unique, ensure_ascii=False, indent=0) + "\n", unique)

    def apply_model_language(self, model_language: str) -> Self:
        """Return the grammar in which built-ins with no stated language have `model_language`."""
        language = get_primary_subtag(model_language)
        if self._default_language in ("", language) or len(language) != 2:
            return self
        return self._parse_text(self.source, "", lambda _: None, language)

    @cached_property
    def words(self) -> frozenset[str]:
        """The vocabulary, before text normalisation."""
        texts = [text for _, _, text in self.graph.arcs] if self.graph else self.entries
        aliases = [lexeme.text for lexeme in self.lexemes if lexeme.alphabet == ALIAS]
        return frozenset(word for text in texts + aliases for word in text.split())

    @classmethod
    def _parse_text(
        cls, text: str, name: str, read_file: FileReader, default_language: str = DEFAULT_LANGUAGE
    ) -> Self:
        source = text = text.removeprefix("\ufeff")
        if len(text) > MAX_GRAMMAR_CHARACTERS:
            raise GrammarError(f"grammar exceeds the limit of {MAX_GRAMMAR_CHARACTERS >> 20} MiB")
        if is_builtin(text.lstrip()):
            name = source = text.strip()
        elif text.startswith(_BUNDLE_PREFIX):
            files = _parse_bundle(text)
            (name, text), read_file = next(iter(files.items())), files.get
        elif is_plain_list(text) or not select_parser(text):
            return cls.from_entries(parse_word_list(text))
        loader = GrammarLoader(name, text, read_file, default_language)
        graph = WordGraph(loader)
        if len(loader.files) > 1:
            source = json.dumps({"files": loader.files}, ensure_ascii=False)
        entries = graph.list_entries(
            MAX_BUILTIN_ENTRIES if is_builtin(name) else MAX_GRAMMAR_ENTRIES
        )
        grammar = cls(source, [], graph) if entries is None else cls(source, entries)
        grammar.network, grammar.has_garbage = RuleNetwork(loader), graph.has_garbage
        grammar.language = loader.declared_language if loader.root.mode == "voice" else ""
        if loader.has_implicit_builtin and not loader.declared_language:
            grammar._default_language = default_language
        grammar.lexemes = loader.lexemes
        return grammar


def _parse_bundle(text: str) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        files = json.loads(text)["files"]
        if files and isinstance(files, dict) and all(isinstance(t, str) for t in files.values()):
            "".join([*files, *files.values()]).encode()  # rejects an escaped lone surrogate
            return files
    raise GrammarError("'files' must be a JSON object that maps each path to its text")


def _read_reference(directory: Path, paths: list[Path], key: str) -> str | None:
    """Append the file to `paths`, and return its text."""
    if not os.path.isfile(path := directory / key):
        return None
    if not path.resolve().is_relative_to(directory.resolve()):
        raise GrammarError(f"'{key}' is a symbolic link that leaves the grammar's directory")
    paths.append(path)
    return read_text(path, MAX_GRAMMAR_CHARACTERS, "grammar", GrammarError)
