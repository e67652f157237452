"""A grammar as a finite-state graph whose arcs are labelled with written words."""

from abc import ABC, abstractmethod
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from verifier.errors import GrammarError
from verifier.grammar.loader import GrammarLoader
from verifier.grammar.rules import Document, Expansion, Rule
from verifier.units import MAX_GRAMMAR_ENTRIES

START, END = 0, 1
MAX_ARCS = 1_000_000
MAX_DEPTH = 200
# Enumeration copies words; above this count, the grammar is searched as a graph.
MAX_LISTED_WORDS = 1_000_000


class GraphBuilder(ABC):
    """Thompson's construction. The arcs from a node are added in order of preference."""

    def __init__(self) -> None:
        self.node_count = 2
        self._expansion_count = 0

    @abstractmethod
    def _add_leaf(
        self, document: Document, item: Expansion, source: int, target: int, depth: int
    ) -> None:
        """Add a word, rule, tag or garbage item. A word with no text is an epsilon arc."""

    def _filter_sequence(self, parts: tuple[Expansion, ...]) -> tuple[Expansion, ...]:
        return parts

    def _add_expansion(
        self, document: Document, item: Expansion, source: int, target: int, depth: int
    ) -> None:
        self._expansion_count += 1
        if self._expansion_count > 2 * MAX_ARCS or self.node_count > MAX_ARCS:
            raise GrammarError(f"the grammar expands to over the limit of {MAX_ARCS:,} words")
        if depth > MAX_DEPTH:
            raise GrammarError(f"grammar rule nesting exceeds the limit of {MAX_DEPTH}")
        if item.kind == "choice":
            validate_entry_count(len(item.parts))
            children = [(part, source, target) for part in item.parts]
        elif item.kind == "sequence":
            parts = self._filter_sequence(item.parts) or (_EPSILON,)
            nodes = self._add_chain(source, target, len(parts))
            children = [(part, *pair) for part, pair in zip(parts, pairwise(nodes), strict=True)]
        elif item.kind == "repeat":
            children = self._expand_repeat(item, source, target)
        else:
            return self._add_leaf(document, item, source, target, depth)
        for child in children:
            self._add_expansion(document, *child, depth + 1)

    def _expand_repeat(
        self, item: Expansion, source: int, target: int
    ) -> list[tuple[Expansion, int, int]]:
        (part,), (min_count, max_count) = item.parts, item.counts
        if max_count is not None:
            nodes = self._add_chain(source, target, max_count)
            copies = [(part, *pair) for pair in pairwise(nodes)] if max_count else []
            return copies + [(_EPSILON, node, target) for node in nodes[min_count:-1]]
        # The last copy loops between nodes of its own, since `source` and `target` are shared.
        *nodes, first, last, _ = self._add_chain(source, target, max(min_count, 1) + 2)
        epsilon_arcs = [(nodes[-1], first), (last, first), (last, target)]
        epsilon_arcs += [] if min_count else [(source, target)]
        copies = [(part, *pair) for pair in (*pairwise(nodes), (first, last))]
        return copies + [(_EPSILON, *arc) for arc in epsilon_arcs]

    def _add_chain(self, source: int, target: int, arc_count: int) -> list[int]:
        return [source, *[self._add_node() for _ in range(arc_count - 1)], target]

    def _add_node(self) -> int:
        self.node_count += 1
        return self.node_count - 1


_EPSILON = Expansion("word")


class WordGraph(GraphBuilder):
    """Each path from START to END is one entry. An arc with empty text is an epsilon arc."""

    def __init__(self, loader: GrammarLoader) -> None:
        super().__init__()
        self.arcs: list[tuple[int, int, str]] = []
        self.has_garbage = False
        self._resolve_rule = loader.resolve_rule
        # References to a rule that have the same target share its subgraph.
        self._entry_nodes: dict[tuple[Rule, int], int] = {}
        self._active_rules: set[Rule] = set()
        for rule in loader.list_root_rules():
            self._add_rule(rule, START, END, 0)
        del self._resolve_rule, self._entry_nodes  # release the syntax trees

    def list_entries(self, max_count: int) -> list[str] | None:
        """Return None if the graph is cyclic or too large to enumerate."""
        incoming = defaultdict(list)
        for source, target, text in self.arcs:
            incoming[target].append((source, text))
        sources = {node: [source for source, _ in arcs] for node, arcs in incoming.items()}
        try:
            order = [node for node in TopologicalSorter(sources).static_order() if node != START]
        except CycleError:
            return None
        path_counts, word_counts = {START: 1}, {START: 0}
        for node in order:
            path_counts[node] = sum(path_counts[source] for source, _ in incoming[node])
            word_counts[node] = sum(word_counts[s] + path_counts[s] for s, _ in incoming[node])
            if path_counts[node] > max_count or word_counts[node] > MAX_LISTED_WORDS:
                return None
        if sum(word_counts.values()) > 10 * MAX_LISTED_WORDS:
            return None
        paths = {START: [""]}
        for node in order:
            paths[node] = [f"{p} {text}".strip() for s, text in incoming[node] for p in paths[s]]
        return [entry for entry in dict.fromkeys(paths.get(END, ())) if entry]

    def _filter_sequence(self, parts: tuple[Expansion, ...]) -> tuple[Expansion, ...]:
        """Omit tags, so that a recursive reference before one is still right recursion."""
        return tuple([part for part in parts if part.kind != "tag"])

    def _add_leaf(
        self, document: Document, item: Expansion, source: int, target: int, depth: int
    ) -> None:
        if item.kind == "rule":
            self._add_rule(self._resolve_rule(document, item), source, target, depth)
        else:
            self.has_garbage |= item.kind == "garbage"
            self.arcs.append((source, target, item.text if item.kind == "word" else ""))

    def _add_rule(self, rule: Rule, source: int, target: int, depth: int) -> None:
        if (rule, target) in self._entry_nodes:
            self.arcs.append((source, self._entry_nodes[rule, target], ""))
            return
        if rule in self._active_rules:
            raise GrammarError(f"<{rule.name}> refers to itself; only right recursion is allowed")
        entry_node = self._entry_nodes[rule, target] = self._add_node()
        self.arcs.append((source, entry_node, ""))
        self._active_rules.add(rule)
        document = rule.document
        self._add_expansion(document, document.rules[rule.name], entry_node, target, depth + 1)
        self._active_rules.remove(rule)


def validate_entry_count(count: int) -> None:
    if count > MAX_GRAMMAR_ENTRIES:
        raise GrammarError(f"grammar has {count:,} entries; the limit is {MAX_GRAMMAR_ENTRIES:,}")
