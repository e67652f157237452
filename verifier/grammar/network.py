"""A grammar's rules and tags as a recursive transition network, and parsing of text with it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from verifier.errors import GrammarError
from verifier.grammar.graph import END, START, GraphBuilder
from verifier.grammar.lattice import WordLattice
from verifier.grammar.loader import GrammarLoader
from verifier.grammar.rules import Document, Expansion, Rule
from verifier.semantics.interpreter import (
    MatchedWord,
    ParseEvent,
    RuleStart,
    collect_tags,
    interpret_parse,
)
from verifier.semantics.script import Script
from verifier.text.numerals import TokenReadings
from verifier.text.pronouncer import Pronouncer

MAX_PARSE_STEPS = 200_000

# The source, the target, the kind of expansion, and the label, event or (event, rule start node).
Arc = tuple[int, int, str, Any]


class RuleNetwork(GraphBuilder):
    """Each rule is one subgraph that ends in END. START calls the root rules."""

    def __init__(self, loader: GrammarLoader) -> None:
        super().__init__()
        self.arcs: list[Arc] = []
        self._resolve_rule = loader.resolve_rule
        self._calls: dict[Rule, tuple[RuleStart, int]] = {}
        self._pending_rules: list[Rule] = []
        for rule in loader.list_root_rules():
            self._add_call(rule, START, END)
        for rule in self._pending_rules:
            expansion = rule.document.rules[rule.name]
            self._add_expansion(rule.document, expansion, self._calls[rule][1], END, 0)
        self.has_tags = any(kind == "tag" for _, _, kind, _ in self.arcs)
        del self._resolve_rule, self._calls, self._pending_rules  # release the syntax trees

    def _add_leaf(
        self, document: Document, item: Expansion, source: int, target: int, depth: int
    ) -> None:
        if item.kind == "rule":
            self._add_call(self._resolve_rule(document, item), source, target)
        elif item.kind == "tag":
            self.arcs.append((source, target, "tag", document.scripts.get(item, item.text.strip())))
        else:
            self.arcs.append((source, target, item.kind, item.text))

    def _add_call(self, rule: Rule, source: int, target: int) -> None:
        if rule not in self._calls:
            header = tuple([rule.document.scripts[tag] for tag in rule.document.header_tags])
            self._calls[rule] = RuleStart(rule.name, header), self._add_node()
            self._pending_rules.append(rule)
        self.arcs.append((source, target, "rule", self._calls[rule]))


class Garbage(NamedTuple):
    token_index: int


class Parse(NamedTuple):
    """Indices count the tokens of the parsed text."""

    value: Any  # the interpretation, as JSON values
    slot_sources: Mapping[str, frozenset[int]] = {}
    garbage_indices: frozenset[int] = frozenset()  # GARBAGE precedes each of these tokens
    error: str = ""  # a script's run-time error


class _State(NamedTuple):
    node: int
    position: int  # a node of the lattice
    calls: tuple[tuple[int, int], ...]  # the start node and return node of each active rule
    new_call_count: int  # how many of `calls` have matched no word yet
    events: Any  # a linked list of (last event, earlier events)


class NetworkParser:
    """Depth-first search that visits each state once, so the first parse is the preferred one."""

    def __init__(
        self, network: RuleNetwork, tokenise_text: Callable[[str], list[TokenReadings]]
    ) -> None:
        has_scripts = any(isinstance(arc[3], Script) for arc in network.arcs)
        self._interpret_events = interpret_parse if has_scripts else collect_tags
        self._has_garbage = any(kind == "garbage" for _, _, kind, _ in network.arcs)
        # Labels of several words or readings; any other label is matched by its index key alone.
        self._tokens: dict[str, list[TokenReadings]] = {}
        self._word_arcs: dict[tuple[int, str], list[tuple[str, int]]] = {}
        self._other_arcs: dict[int, list[Arc]] = {}
        for arc in network.arcs:
            source, target, kind, label = arc
            tokens = tokenise_text(label) if kind == "word" and label else []
            if tokens and (len(tokens), len(tokens[0]), len(tokens[0][0])) != (1, 1, 1):
                self._tokens[label] = tokens
            if not tokens or () in tokens[0]:
                self._other_arcs.setdefault(source, []).append(arc)
            else:
                for word in {reading[0] for reading in tokens[0]}:
                    self._word_arcs.setdefault((source, word), []).append((label, target))

    def parse_text(self, text: str, pronouncer: Pronouncer) -> Parse | None:
        if (steps := self.trace_text(text, pronouncer)) is None:
            return None
        garbage_indices = frozenset([s.token_index for s in steps if isinstance(s, Garbage)])
        try:
            interpretation = self._interpret_events(
                [s for s in steps if not isinstance(s, Garbage)]
            )
        except GrammarError as error:
            return Parse(None, {}, garbage_indices, str(error))
        return Parse(*interpretation, garbage_indices)

    def trace_text(self, text: str, pronouncer: Pronouncer) -> list[ParseEvent | Garbage] | None:
        """Prefer the default reading, then any reading, then omitting courtesy, then GARBAGE."""
        tokens = pronouncer.tokenise_text(text)
        options = [[readings[:1] for readings in tokens], tokens]
        if len(stripped := pronouncer.normaliser.strip_courtesy(tokens)) < len(tokens):
            start = next(i for i in range(len(tokens)) if tokens[i : i + len(stripped)] == stripped)
            indices = range(start, start + len(stripped))
            options.append([t if i in indices else (*t, ()) for i, t in enumerate(tokens)])
        attempts = [(tuple(option), False) for option in options]
        attempts += [(tuple(tokens), True)] if self._has_garbage else []
        for option, skips_garbage_words in dict.fromkeys(attempts):
            lattice = WordLattice(option, pronouncer.language.numerals.zeros)
            if events := self._parse_lattice(lattice, skips_garbage_words):
                return events
        return None

    def _parse_lattice(
        self, lattice: WordLattice, skips_garbage_words: bool
    ) -> list[ParseEvent | Garbage] | None:
        """GARBAGE matches words only if `skips_garbage_words`; otherwise it matches no text."""
        pending, visited = [_State(START, 0, (), 0, None)], set()
        while pending:
            state = pending.pop()
            if (key := state[:3]) in visited:
                continue
            visited.add(key)
            if len(visited) > MAX_PARSE_STEPS:
                raise GrammarError(f"parsing exceeds the limit of {MAX_PARSE_STEPS:,} steps")
            if state.node == END and not state.calls and state.position in lattice.final_nodes:
                events, link = [], state.events
                while link:
                    event, link = link
                    events.append(event)
                return events[::-1]
            pending += reversed(list(self._expand_state(state, lattice, skips_garbage_words)))
        return None

    def _expand_state(
        self, state: _State, lattice: WordLattice, skips_garbage_words: bool
    ) -> Iterator[_State]:
        node, position, calls, new_call_count, events = state
        indices = lattice.token_indices
        if node == END and calls:
            count = max(0, new_call_count - 1)
            yield _State(calls[-1][1], position, calls[:-1], count, (None, events))
        for word, ends in lattice.edges[position].items():
            for label, target in self._word_arcs.get((node, word), ()):
                tokens = self._tokens.get(label)
                for end in lattice.match_tokens(position, tokens) if tokens else ends:
                    matched = MatchedWord(label, range(indices[position], indices[end]))
                    yield _State(target, end, calls, 0, (matched, events))
        for _, target, kind, payload in self._other_arcs.get(node, ()):
            if kind == "rule":
                event, start = payload
                if (start, target) not in calls[len(calls) - new_call_count :]:
                    called = (*calls, (start, target))
                    yield _State(start, position, called, new_call_count + 1, (event, events))
            elif kind == "tag":
                yield _State(target, position, calls, new_call_count, (payload, events))
            elif kind == "word":
                for end in lattice.match_tokens(position, self._tokens.get(payload, ())):
                    matched = MatchedWord(payload, range(indices[position], indices[end]))
                    link = events if end == position else (matched, events)
                    yield _State(target, end, calls, new_call_count * (end == position), link)
            else:
                yield _State(target, position, calls, new_call_count, (Garbage(position), events))
                token_count = max(lattice.final_nodes) if skips_garbage_words else 0
                for end in range(indices[position] + 1, token_count + 1):
                    yield _State(target, end, calls, 0, (Garbage(position), (Garbage(end), events)))
