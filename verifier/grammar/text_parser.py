"""The recursive descent parser that JSGF and SRGS ABNF share."""

import re
from abc import ABC, abstractmethod
from typing import NoReturn

from verifier.grammar import rules
from verifier.grammar.rules import MAX_NESTING, Document, Expansion

_ITEM_START_KINDS = ("word", "quoted", "rule", "tag", "(", "[")


class TextParser(ABC):
    """Each named group of `token_pattern` is a token kind. An operator's kind is its text."""

    token_pattern: re.Pattern[str]

    def __init__(self, text: str, document: Document) -> None:
        self._text, self._document = text, document
        self._matches = (m for m in self.token_pattern.finditer(text) if m.lastgroup != "skip")
        self._kind, self._value, self._offset, self._line = "", "", 0, 1
        self._read_token()

    def parse_document(self) -> Document:
        while self._kind != "end":
            self._parse_declaration()
            self._expect_token(";", "';'")
        return self._document

    @abstractmethod
    def _parse_declaration(self) -> None: ...

    @abstractmethod
    def _parse_reference(self, text: str, line: int) -> Expansion: ...

    @abstractmethod
    def _parse_tag(self, text: str, line: int) -> Expansion: ...

    @abstractmethod
    def _parse_suffixes(self, item: Expansion) -> Expansion: ...

    def _parse_rule(self, is_public: bool, example: str) -> None:
        line = self._line
        name = self._expect_token("rule", f"a rule name such as {example}").strip("<>$")
        self._expect_token("=", "'='")
        self._document.add_rule(name, self._parse_choice(0), is_public, line)

    def _parse_choice(self, depth: int) -> Expansion:
        if depth > MAX_NESTING:
            self._raise_error(f"bracket nesting exceeds the limit of {MAX_NESTING}")
        options: list[tuple[float, Expansion]] = []
        while not options or (self._kind == "|" and self._read_token()):
            weight = 1.0
            if self._kind == "weight":
                weight = rules.parse_weight(self._value[1:-1], self._line)
                self._read_token()
            items = [self._parse_item(depth)]
            while self._kind in _ITEM_START_KINDS:
                items.append(self._parse_item(depth))
            options.append((weight, rules.build_sequence(items)))
        return rules.build_choice(options)

    def _parse_item(self, depth: int) -> Expansion:
        kind, line = self._kind, self._line
        if kind not in _ITEM_START_KINDS:
            self._expect_token("word", "a word, a rule or a bracket")
        value = self._read_token()
        if kind in ("(", "["):
            closing = ")" if kind == "(" else "]"
            item = rules.NULL if self._kind == closing else self._parse_choice(depth + 1)
            self._expect_token(closing, f"'{closing}'")
            if kind == "[":
                item = rules.build_repeat(item, "0-1", line)
        elif kind == "rule":
            item = self._parse_reference(value, line)
        elif kind == "tag":
            item = self._parse_tag(value, line)
        else:
            item = self._document.build_token(" ".join(value.split()), line)
        return self._parse_suffixes(item)

    def _expect_token(self, kind: str, description: str) -> str:
        if self._kind != kind:
            actual = "end of input" if self._kind == "end" else f"'{self._value[:40]}'"
            self._raise_error(f"expected {description}, found {actual}")
        return self._read_token()

    def _read_token(self) -> str:
        """Advance, and return the previous token's text."""
        previous_value = self._value
        if (match := next(self._matches, None)) is None:
            self._kind, self._value = "end", ""
            return previous_value
        group = str(match.lastgroup)
        self._line += self._text.count("\n", self._offset, match.start())
        self._value, self._offset = match[group], match.start()
        self._kind = self._value if group == "operator" else group
        if group == "invalid":
            self._raise_error(f"'{self._value}' is unexpected or never closed")
        return previous_value

    def _raise_error(self, message: str) -> NoReturn:
        rules.raise_at_line(self._line, message)
