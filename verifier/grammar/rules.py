"""The syntax tree that the JSGF and SRGS parsers share."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from verifier.errors import GrammarError
from verifier.semantics.script import Script, ScriptParser, parse_literal

MAX_NESTING = 50
MAX_REPEAT_COUNT = 1000
SCRIPT_FORMATS = ("semantics/1.0", "semantics/1.0.2006", "semantics-ms/1.0")
LITERAL_FORMATS = ("semantics/1.0-literals", "semantics/1.0.2006-literals")
_DTMF_NAMES = {"star": "*", "pound": "#"}


class Expansion(NamedTuple):
    kind: str  # word, rule, tag, garbage, sequence, choice or repeat
    text: str = ""
    parts: tuple["Expansion", ...] = ()
    line: int = 0
    counts: tuple[int, int | None] = (1, 1)  # of a repeat; a maximum of None is unbounded


NULL, VOID = Expansion("sequence"), Expansion("choice")
SPECIAL_RULES = {"NULL": NULL, "VOID": VOID, "GARBAGE": Expansion("garbage")}


@dataclass(eq=False)
class Document:
    """One grammar file. An SRGS rule reference is a URI, such as `#city` or `cities.grxml#city`."""

    is_jsgf: bool = False
    key: str = ""  # the path relative to the root grammar's directory
    rules: dict[str, Expansion] = field(default_factory=dict)
    public_names: list[str] = field(default_factory=list)
    root_name: str = ""
    imports: list[Expansion] = field(default_factory=list)
    lexicons: list[Expansion] = field(default_factory=list)
    base: str = ""
    language: str = ""
    mode: str = "voice"
    tag_format: str = ""
    tags: list[Expansion] = field(default_factory=list)
    header_tags: list[Expansion] = field(default_factory=list)
    scripts: dict[Expansion, Script] = field(default_factory=dict)  # empty for opaque JSGF tags

    def add_rule(self, name: str, expansion: Expansion, is_public: bool, line: int) -> None:
        if name in SPECIAL_RULES and not self.is_jsgf:
            raise_at_line(line, f"the rule name {name} is reserved")
        if name in self.rules:
            raise_at_line(line, f"<{name}> is defined twice")
        self.rules[name] = expansion
        if is_public:
            self.public_names.append(name)

    def add_tag(self, text: str, line: int) -> Expansion:
        self.tags.append(Expansion("tag", text, line=line))
        return self.tags[-1]

    def build_token(self, text: str, line: int) -> Expansion:
        if self.mode != "dtmf":
            return Expansion("word", text)
        keys = _DTMF_NAMES.get(text, text.replace(" ", ""))
        if not re.fullmatch(r"[0-9A-D*#]+", keys):
            raise_at_line(line, f"'{text[:40]}' is not a DTMF key: expected 0-9, A-D, * or #")
        return build_sequence([Expansion("word", key) for key in keys])

    def compile_tags(self) -> None:
        """Without a tag format, the tags are scripts if any of them assigns to `out`."""
        is_script = self.tag_format in SCRIPT_FORMATS
        if not self.tag_format:
            pattern = r"\bout\b[\w.]*\s*\+?=" if self.is_jsgf else "="
            is_script = any(re.search(pattern, tag.text) for tag in self.tags)
        elif self.tags and not is_script and self.tag_format not in LITERAL_FORMATS:
            expected = f"expected {SCRIPT_FORMATS[0]} or {LITERAL_FORMATS[0]}"
            raise_at_line(
                self.tags[0].line, f"unsupported tag-format '{self.tag_format[:40]}': {expected}"
            )
        if is_script or not self.is_jsgf:
            parser = ScriptParser()
            parse_tag = parser.parse_script if is_script else parse_literal
            self.scripts = {tag: parse_tag(tag.text, tag.line) for tag in self.tags}
            parser.validate_names()


class Rule(NamedTuple):
    document: Document
    name: str


def raise_at_line(line: int, message: str) -> NoReturn:
    raise GrammarError(f"grammar line {line}: {message}")


def build_sequence(items: list[Expansion]) -> Expansion:
    return items[0] if len(items) == 1 else Expansion("sequence", parts=tuple(items))


def build_choice(options: list[tuple[float, Expansion]]) -> Expansion:
    """Drop the options of weight 0, and put higher weights first, which an ambiguous parse uses."""
    parts = [option for weight, option in sorted(options, key=lambda pair: -pair[0]) if weight]
    return parts[0] if len(parts) == 1 else Expansion("choice", parts=tuple(parts))


def build_repeat(item: Expansion, counts: str, line: int) -> Expansion:
    """`counts` is `n`, `m-n` or `m-`."""
    if match := re.fullmatch(r"\s*([0-9]{1,9})\s*(-\s*([0-9]{1,9})?)?\s*", counts):
        min_count = int(match[1])
        max_count = int(match[3] or min_count)
        if min_count <= max_count <= MAX_REPEAT_COUNT:
            is_unbounded = match[2] and not match[3]
            bounds = min_count, None if is_unbounded else max_count
            return Expansion("repeat", parts=(item,), counts=bounds)
    expected = f"expected n, m-n or m-, with m <= n <= {MAX_REPEAT_COUNT}"
    raise_at_line(line, f"invalid repeat '{counts[:40]}': {expected}")


def parse_weight(text: str, line: int) -> float:
    try:
        weight = float(text.strip().rstrip("fF"))
    except ValueError:
        weight = math.nan
    if not weight >= 0:
        raise_at_line(line, f"invalid weight '{text[:40]}': expected a non-negative number")
    return weight


def parse_mode(text: str, line: int) -> str:
    if text.lower() not in ("voice", "dtmf"):
        raise_at_line(line, f"invalid mode '{text[:40]}': expected voice or dtmf")
    return text.lower()
