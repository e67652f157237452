"""Resolution of rule references, imports and lexicons, confined to the root grammar's directory."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from verifier.errors import GrammarError
from verifier.grammar.builtin import BUILTIN_SCHEME, is_builtin, parse_builtin_uri, read_builtin
from verifier.grammar.jsgf import is_jsgf, parse_jsgf
from verifier.grammar.pls import Lexeme, parse_pls
from verifier.grammar.rules import Document, Expansion, Rule, raise_at_line
from verifier.grammar.srgs_abnf import is_abnf, parse_abnf
from verifier.grammar.srgs_xml import is_xml, parse_srgs_xml

MAX_GRAMMAR_CHARACTERS = 16 << 20
MAX_FILES = 1000
JSGF_SUFFIXES = (".gram", ".jsgf")

# Returns the text of a normalised relative path, or None if there is no such file.
FileReader = Callable[[str], str | None]


def select_parser(text: str) -> Callable[[str], Document] | None:
    """Return None for a word list."""
    if is_xml(text):
        return parse_srgs_xml
    return parse_abnf if is_abnf(text) else parse_jsgf if is_jsgf(text) else None


class GrammarLoader:
    """Reads each file on first reference. `files` holds every text read, except the built-ins.

    A built-in with no `language` parameter has the root's language, or else `default_language`.
    """

    def __init__(
        self, root_key: str, root_text: str, read_file: FileReader, default_language: str
    ) -> None:
        self.has_implicit_builtin = False  # whether a built-in had no `language` parameter
        self._builtin_language = default_language
        self.files = {root_key: root_text}
        self.lexemes: list[Lexeme] = []
        self._read_file, self._root_key = read_file, root_key
        self._character_count = len(root_text)
        self._documents: dict[str, Document] = {}
        self._lexicon_keys: set[str] = set()
        self._rules: dict[tuple[Document, str], Rule] = {}
        self.root = self._load_document(root_key)
        self.declared_language = "" if self.has_implicit_builtin else self.root.language
        self._builtin_language = self.declared_language or default_language

    def list_root_rules(self) -> list[Rule]:
        """Without a root declaration, every public rule applies, or else the only rule."""
        root = self.root
        names = [root.root_name] if root.root_name else root.public_names
        if not names and not root.is_jsgf and len(root.rules) == 1:
            names = list(root.rules)
        if not names:
            raise GrammarError("the grammar has no public rule")
        if names[0] not in root.rules:
            raise GrammarError(f"root rule <{names[0]}> is not defined")
        return [Rule(root, name) for name in names]

    def resolve_rule(self, document: Document, reference: Expansion) -> Rule:
        if (key := (document, reference.text)) not in self._rules:
            resolve = self._resolve_jsgf_name if document.is_jsgf else self._resolve_uri
            with self._add_file_to_errors(document.key):
                target, name = self._rules[key] = resolve(document, reference)
                if name not in target.rules:
                    raise_at_line(reference.line, f"rule <{reference.text}> is not defined")
                if target is not document and name not in (target.root_name, *target.public_names):
                    raise_at_line(reference.line, f"rule <{reference.text}> is not public")
                if target.mode != document.mode:
                    raise_at_line(reference.line, f"<{reference.text}> has mode {target.mode}")
        return self._rules[key]

    def _resolve_uri(self, document: Document, reference: Expansion) -> Rule:
        uri, _, name = reference.text.partition("#")
        if is_builtin(document.key) and uri:  # a file that the built-ins of one language share
            uri = f"{BUILTIN_SCHEME}{uri.removesuffix('.abnf')}?language={document.language}"
        if uri:
            key = uri if is_builtin(uri) else self._read_uri(document, uri, reference.line)
            document = self._load_document(key)
        return Rule(document, name or document.root_name)

    def _resolve_jsgf_name(self, document: Document, reference: Expansion) -> Rule:
        qualifier, _, name = reference.text.rpartition(".")
        if reference.text in document.rules:
            return Rule(document, reference.text)
        matches = set()
        for imported in document.imports:
            grammar_name, _, rule_name = imported.text.rpartition(".")
            is_named = not qualifier or f".{grammar_name}".endswith(f".{qualifier}")
            if is_named and rule_name in (name, "*"):
                target = self._import_grammar(document, grammar_name, imported.line)
                if rule_name == name or name in target.public_names:
                    matches.add(Rule(target, name))
        if len(matches) > 1:
            raise_at_line(reference.line, f"<{reference.text}> is in several imported grammars")
        if not matches and qualifier and name not in document.rules:
            return Rule(self._import_grammar(document, qualifier, reference.line), name)
        return matches.pop() if matches else Rule(document, name)

    def _import_grammar(self, document: Document, name: str, line: int) -> Document:
        stems = dict.fromkeys([name.replace(".", "/"), name, name.rpartition(".")[2]])
        for path in (stem + suffix for stem in stems for suffix in JSGF_SUFFIXES):
            for directory in (posixpath.dirname(document.key), ""):
                if self._fetch_file(key := _join_path(directory, path, line)):
                    return self._load_document(key)
        raise_at_line(line, f"cannot import '{name}': no {name}.gram in the grammar's directory")

    def _read_uri(self, document: Document, uri: str, line: int) -> str:
        """Read the file that `uri` names into `files`, and return its key."""
        path = unquote(posixpath.join(posixpath.dirname(document.base), uri))
        key = _join_path(posixpath.dirname(document.key), path, line)
        if not self._fetch_file(key):
            raise_at_line(line, f"'{uri}' is not a file in the grammar's directory")
        return key

    def _fetch_file(self, key: str) -> bool:
        if key not in self.files and (text := self._read_file(key)) is not None:
            self.files[key] = text
            self._character_count += len(text)
            if self._character_count > MAX_GRAMMAR_CHARACTERS:
                raise GrammarError(f"the files exceed {MAX_GRAMMAR_CHARACTERS >> 20} MiB in total")
        return key in self.files

    def _load_document(self, key: str) -> Document:
        if key in self._documents:
            return self._documents[key]
        if len(self._documents) >= MAX_FILES:
            raise GrammarError(f"the grammar exceeds the limit of {MAX_FILES} files")
        text = self._read_builtin(key) if is_builtin(key) else self.files[key]
        with self._add_file_to_errors(key):
            if (parse_document := select_parser(text)) is None:
                raise GrammarError("expected an SRGS or JSGF grammar")
            document = self._documents[key] = parse_document(text)
            document.key = key
            document.compile_tags()
            for lexicon in document.lexicons:
                lexicon_key = self._read_uri(document, lexicon.text, lexicon.line)
                if lexicon_key not in self._lexicon_keys:
                    self._lexicon_keys.add(lexicon_key)
                    with self._add_file_to_errors(lexicon_key):
                        self.lexemes += parse_pls(self.files[lexicon_key])
        return document

    def _read_builtin(self, uri: str) -> str:
        self.has_implicit_builtin |= "language" not in parse_builtin_uri(uri)[1]
        return read_builtin(uri, self._builtin_language)

    @contextmanager
    def _add_file_to_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except GrammarError as error:
            raise GrammarError(str(error) if key == self._root_key else f"{key}: {error}") from None


def _join_path(directory: str, path: str, line: int) -> str:
    key = posixpath.normpath(posixpath.join(directory, path))
    if re.search(r"^/|^\.\.(/|$)|[:\\\0]", key):
        raise_at_line(
            line, f"'{path[:200]}' is outside the grammar's directory, and is never read or fetched"
        )
    return key
