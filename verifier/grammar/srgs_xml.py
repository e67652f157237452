"""SRGS 1.0 parser for the XML form."""

import re
from itertools import groupby

from verifier.grammar import rules
from verifier.grammar.rules import Document, Expansion, raise_at_line
from verifier.grammar.xml_tree import Element, parse_xml


def is_xml(text: str) -> bool:
    return bool(re.match(r"\s*<(\?xml|!|(\w+:)?grammar[\s>])", text))


def parse_srgs_xml(text: str) -> Document:
    root = parse_xml(text, "grammar")
    document = Document(
        root_name=root.attributes.get("root", ""),
        base=root.attributes.get("xml:base", ""),
        language=root.attributes.get("xml:lang", ""),
        mode=rules.parse_mode(root.attributes.get("mode", "voice"), root.line),
        tag_format=root.attributes.get("tag-format", "").strip("<> "),
    )
    for element in _list_elements(root, "rule", "tag", "lexicon", "meta", "metadata"):
        if element.name == "rule":
            name, is_public = _get_attribute(element, "id"), element.attributes.get("scope")
            expansion = _parse_sequence(element, document)
            document.add_rule(name, expansion, is_public == "public", element.line)
        elif element.name == "tag":
            document.header_tags.append(document.add_tag(element.text, element.line))
        elif element.name == "lexicon":
            uri = _get_attribute(element, "uri")
            document.lexicons.append(Expansion("rule", uri, line=element.line))
        elif element.attributes.get("name") == "base":
            document.base = document.base or element.attributes.get("content", "")
        element.children.clear()  # release the subtree, to reduce peak memory
    return document


def _parse_sequence(parent: Element, document: Document) -> Expansion:
    items = []
    for is_text, children in groupby(parent.children, lambda child: isinstance(child, str)):
        if is_text:
            tokens = re.findall(r'"([^"]*)"|([^\s"]+)', "".join(map(str, children)))
            texts = (" ".join((quoted or word).split()) for quoted, word in tokens)
            items += [document.build_token(text, parent.line) for text in texts]
        else:
            elements = (c for c in children if isinstance(c, Element) and c.name != "example")
            items += [_parse_element(element, document) for element in elements]
    return rules.build_sequence(items)


def _parse_element(element: Element, document: Document) -> Expansion:
    name, attributes, line, _ = element
    if name == "item":
        item = _parse_sequence(element, document)
        counts = attributes.get("repeat")
        return item if counts is None else rules.build_repeat(item, counts, line)
    if name == "one-of":
        return rules.build_choice(
            [
                (
                    rules.parse_weight(o.attributes.get("weight", "1"), o.line),
                    _parse_element(o, document),
                )
                for o in _list_elements(element, "item")
            ]
        )
    if name == "token":
        return document.build_token(" ".join(element.text.split()), line)
    if name == "tag":
        return document.add_tag(element.text, line)
    if name != "ruleref":
        raise_at_line(line, f"<{name[:40]}> is not allowed in a rule")
    if "special" not in attributes:
        return Expansion("rule", _get_attribute(element, "uri"), line=line)
    if (special := attributes["special"]) not in rules.SPECIAL_RULES:
        raise_at_line(line, f"invalid special '{special[:40]}': expected NULL, VOID or GARBAGE")
    return rules.SPECIAL_RULES[special]


def _list_elements(parent: Element, *allowed_names: str) -> list[Element]:
    elements = [child for child in parent.children if isinstance(child, Element)]
    if text := parent.text.strip():
        raise_at_line(parent.line, f"the text '{text[:40]}' is not allowed in <{parent.name}>")
    for element in elements:
        if element.name not in allowed_names:
            raise_at_line(element.line, f"<{element.name[:40]}> is not allowed in <{parent.name}>")
    return elements


def _get_attribute(element: Element, name: str) -> str:
    if not (value := element.attributes.get(name, "").strip()):
        raise_at_line(element.line, f"<{element.name}> requires the attribute '{name}'")
    return value
