"""JSGF 1.0 parser."""

import re

from verifier.grammar import rules
from verifier.grammar.rules import Document, Expansion
from verifier.grammar.text_parser import TextParser
from verifier.text.language_tags import is_language_tag


def is_jsgf(text: str) -> bool:
    pattern = r"^[ \t]*(#JSGF|(public[ \t]+)?<[^<>\s]+>\s*=|grammar[ \t]+\S+[ \t]*;)"
    return bool(re.search(pattern, text, re.IGNORECASE | re.MULTILINE))


def parse_jsgf(text: str) -> Document:
    return _JsgfParser(text, Document(is_jsgf=True)).parse_document()


class _JsgfParser(TextParser):
    token_pattern = re.compile(
        r"""(?P<skip>\s+|//[^\n]*|/\*.*?\*/)
        |(?P<tag>\{(?:\\.|[^\\}])*+\})
        |(?P<weight>/\s*[\d.][\d.eEfF+-]*\s*/)
        |(?P<rule><[^<>\s]+>)
        |(?P<operator>[;=|*+()\[\]])
        |"(?P<quoted>(?:\\.|[^\\"])*+)"
        |(?P<word>[^\s;=|*+()\[\]<>{}"/]+)
        |(?P<invalid>.)""",
        re.DOTALL | re.VERBOSE,
    )

    def _parse_declaration(self) -> None:
        keyword, line = self._value.lower() if self._kind == "word" else "", self._line
        if keyword in ("#jsgf", "grammar"):
            words = []
            while self._kind == "word":
                words.append(self._value)
                self._read_token()
            # The header is `#JSGF version [encoding [locale]]`. A POSIX locale may have a suffix.
            locale = re.split("[.@]", "".join(words[3:4]))[0]
            if keyword == "#jsgf" and is_language_tag(locale):
                self._document.language = locale
            return
        if keyword in ("import", "public"):
            self._read_token()
        if keyword == "import":
            name = self._expect_token("rule", "a rule name such as <cities.*>")[1:-1]
            self._document.imports.append(Expansion("rule", name, line=line))
        else:
            self._parse_rule(keyword == "public", "<menu>")

    def _parse_reference(self, text: str, line: int) -> Expansion:
        if text in ("<NULL>", "<VOID>"):
            return rules.SPECIAL_RULES[text[1:-1]]
        return Expansion("rule", text[1:-1], line=line)

    def _parse_tag(self, text: str, line: int) -> Expansion:
        return self._document.add_tag(re.sub(r"\\([\\{}])", r"\1", text[1:-1]), line)

    def _parse_suffixes(self, item: Expansion) -> Expansion:
        """Only the tags before the first quantifier are repeated."""
        repeated, trailing, quantifiers = [item], list[Expansion](), set[str]()
        while self._kind in ("*", "+", "tag"):
            if self._kind == "tag":
                tag = self._parse_tag(self._value, self._line)
                (trailing if quantifiers else repeated).append(tag)
            else:
                quantifiers.add(self._kind)
            self._read_token()
        item = rules.build_sequence(repeated)
        if quantifiers:
            item = rules.build_repeat(item, "0-" if "*" in quantifiers else "1-", self._line)
        return rules.build_sequence([item, *trailing])
