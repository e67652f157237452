"""SRGS documents, and interpretation of text without audio."""

from support.models import load_model
from verifier import Grammar, Verifier

OUT_OF_GRAMMAR = object()


def build_abnf(rules, declarations="tag-format <semantics/1.0>;"):
    """Return a grammar whose root is $main. `rules` start on line 3."""
    return f"#ABNF 1.0 UTF-8;\nlanguage en-US; root $main; {declarations}\n{rules}"


def build_xml(rules, attributes='tag-format="semantics/1.0"'):
    """Return a grammar whose root is "main". `rules` start on line 3."""
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<grammar xmlns="http://www.w3.org/2001/06/grammar"'
        f' version="1.0" xml:lang="en-US" root="main" {attributes}>\n{rules}</grammar>'
    )


def interpret_text(grammar, text):
    verifier = Verifier(
        load_model(), Grammar.parse(grammar) if isinstance(grammar, str) else grammar
    )
    parse = verifier.compiled_grammar.parse_text(text, verifier.pronouncer)
    return OUT_OF_GRAMMAR if parse is None else parse.error or parse.value
