"""XML parsing with line numbers, a nesting limit, and no entity expansion."""

from typing import NamedTuple
from xml.parsers import expat

from verifier.grammar.rules import MAX_NESTING, raise_at_line


class Element(NamedTuple):
    name: str  # without the namespace prefix
    attributes: dict[str, str]
    line: int
    children: list["Element | str"]

    @property
    def text(self) -> str:
        return "".join([child for child in self.children if isinstance(child, str)])

    def find_children(self, name: str) -> list["Element"]:
        return [c for c in self.children if isinstance(c, Element) and c.name == name]


def parse_xml(text: str, root_name: str) -> Element:
    """A DOCTYPE is allowed but never read, since no external entity handler is set."""
    parser, stack = expat.ParserCreate("utf-8"), [Element("", {}, 0, [])]
    content = text.lstrip()
    line_offset = text.count("\n", 0, len(text) - len(content))

    def get_line() -> int:
        return parser.CurrentLineNumber + line_offset

    def start_element(name: str, attributes: dict[str, str]) -> None:
        if len(stack) > 2 * MAX_NESTING:  # an alternative is two elements: one-of and item
            raise_at_line(get_line(), f"element nesting exceeds the limit of {2 * MAX_NESTING}")
        element = Element(name.rpartition(":")[2], attributes, get_line(), [])
        stack[-1].children.append(element)
        stack.append(element)

    def reject_entity(name: str, *_: object) -> None:
        raise_at_line(get_line(), f"XML entity '{name[:40]}' is not expanded: write its text")

    parser.buffer_text, parser.specified_attributes = True, True
    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = lambda data: stack[-1].children.append(data)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
    try:
        parser.Parse(content.encode(errors="surrogatepass"), True)
    except expat.ExpatError as error:
        raise_at_line(error.lineno + line_offset, f"invalid XML: {expat.ErrorString(error.code)}")
    if not (roots := stack[0].find_children(root_name)):
        raise_at_line(line_offset + 1, f"expected the root element <{root_name}>")
    return roots[0]
