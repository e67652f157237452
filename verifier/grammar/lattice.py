"""The readings of a text as a word lattice, against which grammar labels are matched."""

from collections.abc import Sequence

from verifier.text.numerals import ANY_ZERO, TokenReadings


class WordLattice:
    """Node 0 is the start. `edges[node]` maps each word to its target nodes."""

    def __init__(self, tokens: Sequence[TokenReadings], zeros: Sequence[str]) -> None:
        self.edges: list[dict[str, list[int]]] = [{} for _ in range(len(tokens) + 1)]
        self.final_nodes = {len(tokens)}
        # Node i precedes token i. The nodes within a reading follow those.
        self.token_indices = list(range(len(tokens) + 1))
        for index in reversed(range(len(tokens))):
            for reading in tokens[index]:
                node = index
                for position, word in enumerate(reading, 1):
                    target = index + 1 if position == len(reading) else self._add_node(index)
                    keys = zeros if word == ANY_ZERO else [word]
                    for key in [*keys, ANY_ZERO] if word == ANY_ZERO or word in zeros else keys:
                        self.edges[node].setdefault(key, []).append(target)
                    node = target
            if () in tokens[index]:
                for word, targets in self.edges[index + 1].items():
                    self.edges[index].setdefault(word, []).extend(targets)
                if index + 1 in self.final_nodes:
                    self.final_nodes.add(index)

    def match_tokens(self, node: int, tokens: Sequence[TokenReadings]) -> list[int]:
        """Return the nodes that any reading of `tokens` reaches from `node`."""
        nodes = [node]
        for readings in tokens:
            token_ends = set()
            for reading in readings:
                ends = set(nodes)
                for word in reading:
                    ends = {target for end in ends for target in self.edges[end].get(word, ())}
                token_ends |= ends
            if not (nodes := sorted(token_ends)):
                break
        return nodes

    def _add_node(self, token_index: int) -> int:
        self.edges.append({})
        self.token_indices.append(token_index)
        return len(self.edges) - 1
