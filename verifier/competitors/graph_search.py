"""Viterbi search of a grammar that is cyclic or too large to enumerate."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from verifier.acoustic.posteriors import LOG_ZERO, PhonePosteriors
from verifier.alignment.viterbi import SearchWindow
from verifier.grammar.graph import END, START, WordGraph
from verifier.text.language import SILENCE
from verifier.text.pronouncer import PAUSE, PronunciationSequence, to_phone_string

MAX_STATES = 1500
# More G2P variants per label would exhaust MAX_STATES before every label is added.
MAX_GUESSED_VARIANTS = 2
# Bounds state-to-node transitions: in a chain of optional words, each reaches every later node.
MAX_EXIT_TRANSITIONS = 20_000
# An output frame merges with the previous one if the best phone is unchanged and the log
# probability of no onset is at least this.
MIN_STATIONARY_LOG_PROBABILITY = -0.01
# A text as written in the grammar or N-best list, and one of its pronunciation variants.
PronouncedText = tuple[str, PronunciationSequence]


def to_words(pronunciations: PronunciationSequence) -> tuple[str, ...]:
    return tuple([pronunciation.word for pronunciation in pronunciations])


class PronunciationGraph:
    """A word graph with pronunciations, indexed by source node and arc label."""

    def __init__(
        self, graph: WordGraph, pronounce_text: Callable[[str], tuple[PronunciationSequence, ...]]
    ) -> None:
        self.variants = {t: pronounce_text(t) for t in dict.fromkeys(arc[2] for arc in graph.arcs)}
        self._arcs: dict[int, dict[str, list[int]]] = defaultdict(dict)
        self._epsilon_arcs: dict[int, list[int]] = defaultdict(list)
        for source, target, text in graph.arcs:
            if self.variants[text]:
                self._arcs[source].setdefault(text, []).append(target)
            else:
                self._epsilon_arcs[source].append(target)
        self._labels_by_first_word: dict[str, set[str]] = defaultdict(set)
        for text, variants in self.variants.items():
            for variant in variants:
                self._labels_by_first_word[variant[0].word].add(text)

    def compute_closure(self, node: int) -> list[int]:
        """Return the nodes in the epsilon closure of `node` that have word arcs or are final."""
        visited, pending = {node}, [node]
        while pending:
            unvisited = set(self._epsilon_arcs.get(pending.pop(), ())) - visited
            visited |= unvisited
            pending += unvisited
        return sorted(n for n in visited if n == END or n in self._arcs)

    def get_labels_by_first_word(self, word: str) -> set[str]:
        return self._labels_by_first_word.get(word, set())

    def iterate_arcs(self, node: int, labels: Iterable[str] | None) -> Iterator[tuple[str, int]]:
        """Yield (label, target) for the arcs from `node`, limited to `labels` unless None."""
        arcs = self._arcs.get(node, {})
        labels = arcs if labels is None else labels
        return ((label, target) for label in labels for target in arcs.get(label, ()))


class GraphSearch:
    """The search network for the subgraph that `labels` reach, up to MAX_STATES phone states."""

    def __init__(self, graph: PronunciationGraph, labels: Iterable[str] | None = None) -> None:
        nodes = graph.compute_closure(START)[:MAX_STATES]
        self._start_node_count = len(nodes)
        node_indices = {node: index for index, node in enumerate(nodes)}
        phones: list[int] = []
        # A state's predecessor is another state, or a node encoded as ~index.
        predecessors: list[int] = []
        incoming: dict[int, list[int]] = defaultdict(list)
        self._labels: dict[int, PronouncedText] = {}
        self.is_complete, exit_count = True, 0
        for index, node in enumerate(nodes):
            incoming[index].append(len(phones))
            phones.append(SILENCE)
            predecessors.append(~index)
            for text, target in graph.iterate_arcs(node, labels):
                if len(phones) > MAX_STATES or exit_count > MAX_EXIT_TRANSITIONS:
                    self.is_complete = False
                    break
                for rank, variant in enumerate(graph.variants[text]):
                    if rank >= MAX_GUESSED_VARIANTS and any(word.is_guessed for word in variant):
                        break
                    first_state = len(phones)
                    self._labels[first_state] = text, variant
                    phones += to_phone_string(variant).replace(PAUSE, b"")
                    predecessors += [~index, *range(first_state, len(phones) - 1)]
                    for next_node in graph.compute_closure(target)[:MAX_STATES]:
                        exit_count += 1
                        if next_node not in node_indices:
                            node_indices[next_node] = len(nodes)
                            nodes.append(next_node)
                        incoming[node_indices[next_node]].append(len(phones) - 1)
        # The last axis holds the two searches, which share every array operation.
        self._phones = np.array(phones, np.intp)[:, None].repeat(2, 1)
        self._final_node = node_indices.get(END)
        self._predecessors = np.array([s if s >= 0 else len(phones) + ~s for s in predecessors])
        groups = [incoming[index] for index in range(len(nodes))]
        self._incoming = list(map(np.array, groups))
        self._exit_states = np.array([state for group in groups for state in group], np.intp)
        self._group_starts = np.cumsum([0] + [len(group) for group in groups[:-1]])

    def find_best_paths(
        self, posteriors: PhonePosteriors, word: str, window: SearchWindow
    ) -> list[list[PronouncedText]]:
        """Return the best path, and the best path on which `word` does not start in `window`."""
        if self._final_node is None:
            return []
        best_phones = posteriors.frame_log_posteriors.argmax(axis=0)
        no_onset = posteriors.onset_log_posteriors[SILENCE]
        is_boundary = np.empty(posteriors.frame_count + 1, bool)
        is_boundary[0] = is_boundary[-1] = True
        is_boundary[1:-1] = no_onset[1:] < MIN_STATIONARY_LOG_PROBABILITY
        is_boundary[1:-1] |= best_phones[1:] != best_phones[:-1]
        boundaries = is_boundary.nonzero()[0]
        starts, totals = boundaries[:-1], posteriors.cumulative_scores.take(boundaries, 1).T
        loops = (totals[1:] - totals[:-1]).take(self._phones, 1)
        entries = (posteriors.entry_scores.take(starts, 1).T + totals[1:]).take(self._phones, 1)
        excluded = [s for s, (_, variant) in self._labels.items() if variant[0].word == word]
        entries[slice(*starts.searchsorted(window)), excluded, 1] = LOG_ZERO
        trellis = self._fill_trellis(loops, entries)
        paths = (self._trace_path(trellis[..., i], loops[..., i], self._final_node) for i in (0, 1))
        return [path for path in paths if path]

    def _fill_trellis(self, loops: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Return path scores [merged frames + 1, states + nodes, 2] from transition scores."""
        state_count = len(self._phones)
        trellis = np.full((len(loops) + 1, state_count + len(self._incoming), 2), LOG_ZERO)
        trellis[0, state_count : state_count + self._start_node_count] = 0
        predecessors, exits, group_starts = (
            self._predecessors,
            self._exit_states,
            self._group_starts,
        )
        previous_row, previous_states = trellis[0], trellis[0, :state_count]
        states, nodes = trellis[1:, :state_count], trellis[1:, state_count:]
        rows = zip(trellis[1:], states, nodes, loops, entries, strict=True)
        for row, state_row, node_row, loop_scores, entry_scores in rows:
            entered = previous_row.take(predecessors, 0)
            entered += entry_scores
            np.maximum(entered, previous_states + loop_scores, out=state_row)
            np.maximum.reduceat(state_row.take(exits, 0), group_starts, 0, None, node_row)
            previous_row, previous_states = row, state_row
        return trellis

    def _trace_path(
        self, trellis: np.ndarray, loops: np.ndarray, node: int
    ) -> list[PronouncedText]:
        state_count, labels = len(self._phones), []
        state = state_count + node
        if trellis[-1, state] < LOG_ZERO / 2:
            return []
        is_self_loop = trellis[1:, :state_count] == trellis[:-1, :state_count] + loops
        for frame in range(len(loops), 0, -1):
            if state >= state_count:
                incoming = self._incoming[state - state_count]
                state = incoming.item(trellis[frame].take(incoming).argmax())
            if not is_self_loop.item(frame - 1, state):
                if state in self._labels:
                    labels.append(self._labels[state])
                state = self._predecessors.item(state)
        return labels[::-1]
