"""The reports of `verifier grammar`: size, guessed words, confusable entries and parses."""

import heapq
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from verifier import Grammar, Model
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.competitors.lexical_access import LexicalMatch
from verifier.errors import GrammarError
from verifier.grammar.network import Garbage, NetworkParser
from verifier.semantics.interpreter import MatchedWord, RuleStart
from verifier.text.pronouncer import Pronouncer

PAIR_COUNT = 10
NEIGHBOUR_COUNT = 12  # includes the entry's own variants
# In a larger grammar, only this many of the shortest entries are compared with all the others.
MAX_QUERY_ENTRIES = 2000


def describe_grammar(grammar: Grammar, model: Model, pronunciations: Path | None) -> dict[str, Any]:
    """The entries of a graph are its words."""
    grammar = grammar.apply_model_language(model.language.name)
    compiled, pronouncer = _compile_grammar(grammar, model, pronunciations)
    words = {word.word: word.is_guessed for _, variant in compiled.entries for word in variant}
    guessed = {
        word: [
            " ".join([model.language.phones[phone] for phone in variant.phones])
            for variant in pronouncer.pronounce_word(word)
        ]
        for word in sorted(filter(words.get, words))
    }
    costs: dict[tuple[str, str], int] = {}
    for cost, pair in _generate_pairs(compiled, pronouncer):
        costs[pair] = min(cost, costs.get(pair, cost))
    pairs = heapq.nsmallest(PAIR_COUNT, costs, key=lambda pair: (costs[pair], pair))
    return {
        "entries": None if grammar.graph else len(grammar.entries),
        "arcs": len(grammar.graph.arcs) if grammar.graph else None,
        "words": len(grammar.words),
        "guessed": guessed,
        "confusable": [{"first": a, "second": b, "cost": costs[a, b]} for a, b in pairs],
    }


def describe_parse(
    grammar: Grammar, model: Model, pronunciations: Path | None, text: str
) -> dict[str, Any]:
    """The parse is in the logical parse notation of SRGS: `$rule["word", $other["word"]]`."""
    grammar = grammar.apply_model_language(model.language.name)
    compiled, pronouncer = _compile_grammar(grammar, model, pronunciations)
    if (parse := compiled.parse_text(text, pronouncer)) is None:
        return {"in_grammar": False, "parse": None, "interpretation": None}
    if parse.error:
        raise GrammarError(parse.error)
    parser = grammar.network and NetworkParser(grammar.network, pronouncer.tokenise_text)
    steps = parser.trace_text(text, pronouncer) if parser else None
    notation = ""
    for step in steps or [MatchedWord(parse.value, range(0))]:
        separator = ", " if notation and not notation.endswith("[") else ""
        if isinstance(step, RuleStart):
            notation += f"{separator}${step.name}["
        elif isinstance(step, MatchedWord):
            notation += separator + json.dumps(step.text, ensure_ascii=False)
        elif isinstance(step, Garbage) and not notation.endswith("$GARBAGE"):
            notation += f"{separator}$GARBAGE"
        elif step is None:
            notation += "]"
    return {"in_grammar": True, "parse": notation, "interpretation": parse.value}


def _compile_grammar(
    grammar: Grammar, model: Model, pronunciations: Path | None
) -> tuple[CompiledGrammar, Pronouncer]:
    pronouncer = model.create_pronouncer(pronunciations)
    compiled = model.compile_grammar(grammar, pronouncer)
    return compiled, pronouncer.extend_entries(compiled.pronunciations)


def _generate_pairs(
    grammar: CompiledGrammar, pronouncer: Pronouncer
) -> Iterator[tuple[int, tuple[str, str]]]:
    """Yield each entry with its nearest others, except those with the same interpretation."""
    if (access := grammar.lexical_access) is None:
        return
    for index in access.lengths.argsort(kind="stable")[:MAX_QUERY_ENTRIES].tolist():
        text, variant = grammar.entries[index]
        phones = b"".join([word.phones for word in variant])
        parse = grammar.parse_text(text, pronouncer) if grammar.has_tags else None
        neighbours = LexicalMatch(access, phones).find_nearest(NEIGHBOUR_COUNT)
        costs = access.compute_selected_costs(phones, np.array([index, *neighbours]))
        for neighbour, cost in zip(neighbours, (costs[1:] - costs[0]).tolist(), strict=True):
            other = grammar.entries[neighbour][0]
            if other != text and not (parse and grammar.is_synonym(other, parse, pronouncer)):
                yield max(0, cost), (min(text, other), max(text, other))
