"""The parser of tag scripts. The subset has no loops or function definitions, so it terminates."""

import re
from typing import Any, NamedTuple, NoReturn

from verifier.errors import GrammarError
from verifier.semantics.values import FUNCTIONS

MAX_SCRIPT_CHARACTERS = 10_000
MAX_SCRIPT_DEPTH = 100

Node = tuple[Any, ...]  # the node type, then its operands
OUT: Node = ("name", "out")
LATEST, CURRENT = "latest()", "current()"  # the properties that these method calls read

_TOKEN_PATTERN = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*.*?\*/)
    |(?P<number>(?:0|[1-9][0-9]*)(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?|\.[0-9]+)
    |(?P<string>"(?:\\.|[^\\"\n])*"|'(?:\\.|[^\\'\n])*')
    |(?P<name>[\w$]+)
    |(?P<operator>[=!]==?|[-+*/%<>]=|&&|\|\||\+\+|--|.)""",
    re.DOTALL | re.VERBOSE,
)
_ESCAPE_PATTERN = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_PRECEDENCE_LEVELS = ("||", "&&", "== != === !==", "< <= > >=", "+ -", "* / %")
_PRECEDENCES = {op: i for i, level in enumerate(_PRECEDENCE_LEVELS, 1) for op in level.split()}
_CONSTANTS = {"true": True, "false": False, "null": None, "undefined": None}
# `$`, `$$` and `$rule` are the syntax of the SISR drafts, which deployed grammars still use.
_DRAFT_NAMES: dict[str, Node] = {"$": OUT, "$$": ("member", ("name", "rules"), ("const", LATEST))}


class Script(NamedTuple):
    body: Node
    line: int


def parse_literal(text: str, line: int) -> Script:
    return Script(("assign", OUT, ("const", _unescape_text(text.strip()))), line)


class ScriptParser:
    """Parses the tags of one grammar, which share their variable declarations."""

    def __init__(self) -> None:
        self._declared_names = {"out", "rules", "meta"}
        self._name_lines: dict[str, int] = {}

    def parse_script(self, text: str, line: int) -> Script:
        self._text, self._line, self._offset, self._depth = text, line, 0, 0
        if len(text) > MAX_SCRIPT_CHARACTERS:
            self._raise_error(f"more than {MAX_SCRIPT_CHARACTERS} characters")
        self._matches = (m for m in _TOKEN_PATTERN.finditer(text) if m.lastgroup != "skip")
        self._kind, self._value, self._end = "", "", 0
        self._read_token()
        return Script(self._parse_block(""), line)

    def validate_names(self) -> None:
        for name, line in self._name_lines.items():
            if name not in self._declared_names:
                raise GrammarError(
                    f"grammar line {line}: unsupported script: '{name}' is not declared with var"
                )

    def _parse_block(self, closing: str) -> Node:
        statements = []
        while self._value != closing:
            statements.append(self._parse_statement())
        self._read_token()
        return statements[0] if len(statements) == 1 else ("block", *statements)

    def _parse_statement(self) -> Node:
        depth = self._increase_depth()
        if self._accept_token("{"):
            node = self._parse_block("}")
        elif self._accept_token("if"):
            self._expect_token("(")
            condition = self._parse_expression()
            self._expect_token(")")
            branch = self._parse_statement()
            alternative = self._parse_statement() if self._accept_token("else") else ("block",)
            node = ("if", condition, branch, alternative)
        else:
            node = ("block",)
            if self._accept_token("var"):
                while len(node) == 1 or self._accept_token(","):
                    self._declared_names.add(self._value)
                    node += (self._parse_expression(),)
            elif self._value != ";":
                node = self._parse_expression()
            is_new_line = "\n" in self._text[self._previous_end : self._offset]
            if self._value not in ("", "}") and not self._accept_token(";") and not is_new_line:
                self._raise_unexpected(self._value)
        self._depth = depth
        return node

    def _parse_expression(self) -> Node:
        depth = self._increase_depth()
        node = self._parse_binary(1)
        if self._accept_token("?"):
            branch = self._parse_expression()
            self._expect_token(":")
            node = ("if", node, branch, self._parse_expression())
        elif self._value in ("=", "+=", "-=", "*=", "/=", "%=") and node[0] in ("name", "member"):
            operator = self._read_token()[:-1]
            value = self._parse_expression()
            node = ("assign", node, ("binary", operator, node, value) if operator else value)
        self._depth = depth
        return node

    def _parse_binary(self, min_precedence: int) -> Node:
        node = self._parse_operand()
        while (precedence := _PRECEDENCES.get(self._value, 0)) >= min_precedence:
            self._increase_depth()
            node = ("binary", self._read_token(), node, self._parse_binary(precedence + 1))
        return node

    def _parse_operand(self) -> Node:
        depth = self._increase_depth()
        node = self._parse_primary()
        while self._value in (".", "["):
            self._increase_depth()
            if self._read_token() == "[":
                node = ("member", node, self._parse_expression())
                self._expect_token("]")
            elif self._kind != "name":
                self._raise_unexpected(self._value)
            elif (name := self._read_token()) and self._value != "(":
                node = ("member", node, ("const", name))
            elif f"{name}()" in (LATEST, CURRENT):
                self._expect_token("(")
                self._expect_token(")")
                node = ("member", node, ("const", f"{name}()"))
            else:
                node = self._parse_call(f".{name}", node)
        self._depth = depth
        return node

    def _parse_primary(self) -> Node:
        kind, value = self._kind, self._read_token()
        if kind in ("number", "string"):
            return ("const", float(value) if kind == "number" else _unescape_text(value[1:-1]))
        if value in _CONSTANTS:
            return ("const", _CONSTANTS[value])
        if value in ("!", "-", "+", "typeof"):
            return ("call", value, self._parse_operand())
        if value == "(":
            node = self._parse_expression()
            self._expect_token(")")
            return node
        if value == "[":
            return ("array", *self._parse_list("]"))
        if value == "{":
            return self._parse_object()
        if value == "new" and self._value in ("Object", "Array"):
            node = (self._read_token().lower(),)
            if self._accept_token("("):
                self._expect_token(")")
            return node
        if kind != "name" or value in ("do", "for", "function", "new", "switch", "try", "while"):
            self._raise_unexpected(value)
        if value == "Math" and self._accept_token("."):
            return self._parse_call(f"Math.{self._read_token()}")
        if self._value == "(":
            return self._parse_call(value)
        if value.startswith("$"):
            return _DRAFT_NAMES.get(value) or ("member", ("name", "rules"), ("const", value[1:]))
        if value not in self._declared_names:
            self._name_lines.setdefault(value, self._get_line())
        return ("name", value)

    def _parse_object(self) -> Node:
        properties = []
        while not self._accept_token("}"):
            key = _unescape_text(self._value[1:-1]) if self._kind == "string" else self._value
            self._read_token()
            self._expect_token(":")
            properties.append((key, self._parse_expression()))
            if self._value != "}":
                self._expect_token(",")
        return ("object", *properties)

    def _parse_call(self, name: str, *receiver: Node) -> Node:
        if name not in FUNCTIONS:
            self._raise_error(f"the function {name[:40]}()")
        self._expect_token("(")
        return ("call", name, *receiver, *self._parse_list(")"))

    def _parse_list(self, closing: str) -> list[Node]:
        items = []
        while not self._accept_token(closing):
            items.append(self._parse_expression())
            if self._value != closing:
                self._expect_token(",")
        return items

    def _increase_depth(self) -> int:
        """Return the previous depth."""
        if self._depth >= MAX_SCRIPT_DEPTH:
            self._raise_error(f"nesting exceeds the limit of {MAX_SCRIPT_DEPTH}")
        self._depth += 1
        return self._depth - 1

    def _read_token(self) -> str:
        """Advance, and return the previous token's text."""
        previous_value, self._previous_end = self._value, self._end
        if match := next(self._matches, None):
            self._kind, self._value = str(match.lastgroup), match[0]
            self._offset, self._end = match.span()
        else:
            self._kind, self._value = "end", ""
        return previous_value

    def _accept_token(self, value: str) -> bool:
        return self._value == value and bool(self._read_token())

    def _expect_token(self, value: str) -> None:
        if not self._accept_token(value):
            self._raise_unexpected(self._value)

    def _get_line(self) -> int:
        return self._line + self._text.count("\n", 0, self._offset)

    def _raise_unexpected(self, value: str) -> NoReturn:
        self._raise_error(f"unexpected '{value[:40]}'" if value else "unexpected end of the tag")

    def _raise_error(self, message: str) -> NoReturn:
        raise GrammarError(f"grammar line {self._get_line()}: unsupported script: {message}")


def _unescape_text(text: str) -> str:
    def replace_escape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if code[1:] else {"n": "\n", "t": "\t"}.get(code, code)

    # The round trip joins surrogate pairs, and replaces a lone surrogate.
    units = _ESCAPE_PATTERN.sub(replace_escape, text).encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace")
