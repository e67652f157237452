"""Grapheme-to-phoneme (G2P) conversion, by either kind of `spelling` section.

`G2pNetwork` predicts each letter's phones from the surrounding letters and from the phones already
predicted, with a beam search. It runs from right to left, because suffixes determine stress.
"""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from verifier.text.letter_to_sound import PRIMARY_STRESS
from verifier.units import Floats, Ints

CONTEXT_LETTERS = 6  # on each side
HISTORY_LENGTH = 5  # previous outputs
BEAM_WIDTH = 8
MAX_VARIANTS = 5
# A path or variant is pruned at this many nats below the best.
BEAM_NATS, VARIANT_NATS = 6.0, 4.5

# For context rules: letters of left and right context, widest first.
_RULE_WIDTHS = ((3, 4), (3, 3), (2, 3), (2, 2), (1, 2), (1, 1), (0, 1), (0, 0))
_RULE_PADDING = "####"


class G2pRules:
    """Each letter uses the widest context that has a rule."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        self._rules = rules
        self.outputs = list(set(rules.values()))

    def predict_pronunciations(self, word: str) -> list[str]:
        """Return space-separated phones, or [] if a letter has no rule."""
        if not all(letter in self._rules for letter in word):
            return []
        padded, phones = _RULE_PADDING + word + _RULE_PADDING, []
        for centre in range(len(_RULE_PADDING), len(_RULE_PADDING) + len(word)):
            keys = (padded[centre - before : centre + after + 1] for before, after in _RULE_WIDTHS)
            phones += next(self._rules[key] for key in keys if key in self._rules).split()
        return [" ".join(phones)] if phones else []


class G2pNetwork:
    """A perceptron over embeddings. Letter 0 is padding; an output is zero to two phones."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._letter_ids = {letter: index for index, letter in enumerate(fields["letters"], 1)}
        self.outputs: list[str] = fields["outputs"]
        self._has_stress = [has_primary_stress(output) for output in self.outputs]
        self._embeddings, first, *self._layers = map(_decode_matrix, fields["matrices"])
        self._biases = [np.array(bias, np.float32) for bias in fields["biases"]]
        self._output_offset = len(self._letter_ids) + 1
        letter_width = (2 * CONTEXT_LETTERS + 1) * self._embeddings.shape[1]
        self._letter_weights, self._history_weights = first[:letter_width], first[letter_width:]
        # Every index and shape is used here, so that an invalid section fails on load.
        history = [len(self.outputs) + 2] * (HISTORY_LENGTH + 1)
        scores = self._score_outputs(self._project_letters([1])[0], [history])
        if scores.shape != (1, len(self.outputs)) or not np.isfinite(scores).all():
            raise ValueError(f"'matrices' must give {len(self.outputs)} finite scores")

    def predict_pronunciations(self, word: str) -> list[str]:
        """Return up to MAX_VARIANTS, the most probable first; [] if a letter is unknown."""
        if not all(letter in self._letter_ids for letter in word):
            return []
        output_count = len(self.outputs)
        # A history is a stress flag and the previous outputs; see `build_initial_history`.
        histories, texts = [build_initial_history(output_count)], [""]
        scores = np.zeros(1, np.float32)
        for projection in self._project_letters([self._letter_ids[c] for c in reversed(word)]):
            totals = (self._score_outputs(projection, histories) + scores[:, None]).ravel()
            indices = (totals > totals.max() - BEAM_NATS).nonzero()[0]
            indices = indices[(-totals[indices]).argsort()[:BEAM_WIDTH]]
            scores, pairs = totals[indices], [divmod(i, output_count) for i in indices.tolist()]
            texts = [f"{self.outputs[output]} {texts[path]}" for path, output in pairs]
            histories = [
                extend_history(histories[path], output, self._has_stress[output], output_count)
                for path, output in pairs
            ]
        return _merge_variants(texts, (scores - scores[0]).tolist())

    def _project_letters(self, letter_ids: list[int]) -> Floats:
        inputs = self._embeddings[build_letter_windows(letter_ids)].reshape(len(letter_ids), -1)
        return np.asarray(inputs @ self._letter_weights + self._biases[0])

    def _score_outputs(self, projection: Floats, histories: list[list[int]]) -> Floats:
        """Return log probabilities, [histories, outputs]."""
        inputs = self._embeddings[self._output_offset :].take(histories, 0)
        values: Floats = inputs.reshape(len(histories), -1) @ self._history_weights + projection
        for weights, bias in zip(self._layers, self._biases[1:], strict=True):
            values = np.maximum(values, 0, out=values) @ weights
            values += bias
        values -= np.maximum.reduce(values, 1, keepdims=True)
        values -= np.log(np.add.reduce(np.exp(values), 1, keepdims=True))
        return values


G2p = G2pNetwork | G2pRules


def parse_g2p(fields: Mapping[str, Any]) -> G2p:
    return G2pNetwork(fields["perceptron"]) if "perceptron" in fields else G2pRules(fields)


def has_primary_stress(phones: str) -> bool:
    return any(phone.endswith(PRIMARY_STRESS) for phone in phones.split())


def build_letter_windows(letter_ids: list[int]) -> Ints:
    """Return [letters, 2 * CONTEXT_LETTERS + 1]: each letter with its context."""
    padding = [0] * CONTEXT_LETTERS
    offsets = np.arange(len(letter_ids))[:, None] + np.arange(2 * CONTEXT_LETTERS + 1)
    return np.array(padding + letter_ids + padding, np.int64).take(offsets)


def build_initial_history(output_count: int) -> list[int]:
    """The IDs after the outputs are: no output, no primary stress yet, and primary stress seen."""
    return [output_count + 1] + [output_count] * HISTORY_LENGTH


def extend_history(
    history: list[int], output: int, has_stress: bool, output_count: int
) -> list[int]:
    return [output_count + 2 if has_stress else history[0], output, *history[1:-1]]


def _merge_variants(texts: list[str], scores: list[float]) -> list[str]:
    """Sum the probabilities of paths that differ only in stress or in alignment to the letters."""
    variants: dict[tuple[str, ...], str] = {}
    probabilities: dict[str, float] = {}
    for text, score in zip(texts, scores, strict=True):
        if phones := text.split():
            variant = variants.setdefault(
                tuple([p.rstrip("012") for p in phones]), " ".join(phones)
            )
            probabilities[variant] = probabilities.get(variant, 0) + math.exp(score)
    minimum = max(probabilities.values(), default=0) * math.exp(-VARIANT_NATS)
    ranked = sorted(probabilities, key=lambda variant: -probabilities[variant])
    return [variant for variant in ranked[:MAX_VARIANTS] if probabilities[variant] >= minimum]


def _decode_matrix(fields: Mapping[str, Any]) -> Floats:
    """`weights` is base64 of row-major int8 values, and `scales` has one factor per column."""
    scales = np.array(fields["scales"], np.float32)
    weights = np.frombuffer(base64.b64decode(fields["weights"]), np.int8)
    return weights.reshape(-1, len(scales)) * scales
