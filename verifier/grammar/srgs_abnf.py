"""SRGS 1.0 parser for the ABNF form."""

import re

from verifier.grammar import rules
from verifier.grammar.rules import Document, Expansion
from verifier.grammar.text_parser import TextParser

_STRING = r"""'[^']*'|"[^"]*\""""
_GAP = r"(?:\s|//[^\n]*|/\*.*?\*/)*+"


def is_abnf(text: str) -> bool:
    return bool(re.search(r"^[ \t]*(#ABNF|((public|private)[ \t]+)?\$\w+\s*=)", text, re.MULTILINE))


def parse_abnf(text: str) -> Document:
    return _AbnfParser(text, Document()).parse_document()


class _AbnfParser(TextParser):
    # A meta declaration is one token, since only there does an apostrophe start a string.
    # A media type after a URI and a token's language attachment do not affect the result.
    token_pattern = re.compile(
        rf"(?P<meta>(?:meta|http-equiv){_GAP}(?:{_STRING}){_GAP}is{_GAP}(?:{_STRING}))|"
        r"""(?P<skip>\s+|//[^\n]*|/\*.*?\*/|~<[^<>]*>|![A-Za-z][\w-]*)
        |(?P<tag>\{!\{.*?\}!\}|\{(?!!\{)[^}]*\})
        |(?P<weight>/\s*[\d.]+\s*/)
        |(?P<rule>\$(?:<[^<>]*>|[\w.-]+))
        |<(?P<angled>[^<>]*)>
        |(?P<operator>[;=|()\[\]])
        |"(?P<quoted>[^"]*)"
        |(?P<word>[^\s;=|*+?!$()\[\]<>{}"/]+)
        |(?P<invalid>.)""",
        re.DOTALL | re.VERBOSE,
    )

    def _parse_declaration(self) -> None:
        document, line = self._document, self._line
        if self._kind == "tag":
            document.header_tags.append(self._parse_tag(self._read_token(), line))
            return
        if self._kind == "meta":
            name, content, *_ = re.findall(_STRING, self._read_token())
            document.base = document.base or (content[1:-1] if name[1:-1] == "base" else "")
            return
        keyword = self._read_token() if self._kind == "word" else "private"
        if keyword in ("public", "private"):
            self._parse_rule(keyword == "public", "$menu")
        elif keyword == "#ABNF":
            while self._kind == "word":
                self._read_token()
        elif keyword == "language":
            document.language = self._expect_token("word", "a language such as en-US")
        elif keyword == "mode":
            document.mode = rules.parse_mode(self._read_token(), line)
        elif keyword == "root":
            document.root_name = self._expect_token("rule", "a rule name such as $menu")[1:]
        elif keyword == "tag-format":
            document.tag_format = self._expect_token("angled", "<semantics/1.0>").strip()
        elif keyword == "base":
            document.base = self._expect_token("angled", "a <URI>")
        elif keyword == "lexicon":
            uri = self._expect_token("angled", "a <URI>")
            document.lexicons.append(Expansion("rule", uri, line=line))
        else:
            rules.raise_at_line(line, f"expected a declaration or a rule, found '{keyword[:40]}'")

    def _parse_reference(self, text: str, line: int) -> Expansion:
        uri = text[2:-1].strip() if text.startswith("$<") else f"#{text[1:]}"
        return rules.SPECIAL_RULES.get(text[1:]) or Expansion("rule", uri, line=line)

    def _parse_tag(self, text: str, line: int) -> Expansion:
        return self._document.add_tag(text[3:-3] if text.startswith("{!{") else text[1:-1], line)

    def _parse_suffixes(self, item: Expansion) -> Expansion:
        if self._kind != "angled":
            return item
        line, counts = self._line, self._read_token().partition("/")[0]  # omit the probability
        return rules.build_repeat(item, counts, line)
