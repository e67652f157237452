"""Train the grapheme-to-phoneme (G2P) perceptron from a lexicon."""

import base64
import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
from tqdm import tqdm

from verifier import VerifierError
from verifier.text import g2p
from verifier.units import Floats, Ints

ALIGNMENT_ITERATIONS = 3
ALIGNMENT_SAMPLE_SIZE = 6000
# Initial cost of a letter that maps to zero, one or two phones.
INITIAL_COSTS = (2.0, 0.0, 4.0)
UNSEEN_COST = 14.0
# A lexicon of this size has one word in HELD_OUT_PERIOD excluded, to measure accuracy.
MIN_HELD_OUT_LEXICON_SIZE, HELD_OUT_PERIOD = 50_000, 32
MAX_OUTPUTS = 160
EMBEDDING_WIDTH, HIDDEN_WIDTHS = 16, (448, 256)
BATCH_SIZE, MIN_UPDATES, MAX_UPDATES, EXAMPLES_PER_UPDATE = 512, 40, 8500, 50
LEARNING_RATE, WEIGHT_DECAY, WARMUP_FRACTION = 4e-3, 0.05, 0.02
# Importance sampling: an example with error below EASY_ERROR is drawn proportionally less often.
EASY_ERROR, MIN_SAMPLING_RATE = 0.03, 0.15
Phones = tuple[str, ...]
LetterCost = Callable[[str, Phones], float]


def is_held_out(word: str) -> bool:
    return zlib.crc32(word.encode()) % HELD_OUT_PERIOD == 0


def train_g2p(entries: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """Return the fields of a model's `spelling` section."""
    is_large = len(entries) >= MIN_HELD_OUT_LEXICON_SIZE
    words = [word for word in entries if not (is_large and is_held_out(word))]
    aligned = _align_lexicon([(word, tuple(entries[word][0].split())) for word in words])
    letters = sorted(set("".join(words)))
    outputs = [o for o, _ in Counter(chain(*aligned.values())).most_common(MAX_OUTPUTS)]
    inputs, targets = _build_examples(aligned, letters, outputs)
    matrices, biases = _fit_perceptron(
        inputs, targets, len(letters) + len(outputs) + 4, len(outputs)
    )
    fields = {
        "letters": "".join(letters),
        "outputs": outputs,
        "matrices": [_encode_matrix(matrix) for matrix in matrices],
        "biases": [bias.astype(float).round(3) for bias in biases],
    }
    return {"perceptron": fields}


def _build_examples(
    aligned: Mapping[str, list[str]], letters: list[str], outputs: list[str]
) -> tuple[Ints, Ints]:
    """Return each letter's embedding indices and output ID, skipping words with a rare output."""
    letter_ids = {letter: index for index, letter in enumerate(letters, 1)}
    output_ids = {output: index for index, output in enumerate(outputs)}
    has_stress = list(map(g2p.has_primary_stress, outputs))
    windows, histories, targets = [], [], []
    for word, word_outputs in aligned.items():
        if all(output in output_ids for output in word_outputs):
            windows.append(g2p.build_letter_windows([letter_ids[c] for c in reversed(word)]))
            history = g2p.build_initial_history(len(outputs))
            for target in map(output_ids.__getitem__, reversed(word_outputs)):
                histories += history
                targets.append(target)
                history = g2p.extend_history(history, target, has_stress[target], len(outputs))
    if not targets:
        raise VerifierError("the lexicon has no word with at most two phones per letter")
    history_indices = np.reshape(histories, (len(targets), -1)) + len(letters) + 1
    return np.hstack([np.concatenate(windows), history_indices]), np.array(targets)


def _fit_perceptron(
    inputs: Ints, targets: Ints, embedding_count: int, output_count: int
) -> tuple[list[Floats], list[Floats]]:
    """Minimise cross entropy with AdamW. Return the embeddings and weights, and the biases."""
    rng = np.random.default_rng(0)
    widths = [inputs.shape[1] * EMBEDDING_WIDTH, *HIDDEN_WIDTHS, output_count]
    matrices = [rng.standard_normal((embedding_count, EMBEDDING_WIDTH), np.float32) * 0.5]
    matrices += [rng.standard_normal(s, np.float32) / math.sqrt(s[0]) for s in pairwise(widths)]
    biases = [np.zeros(width, np.float32) for width in widths[1:]]
    parameters = [*matrices, *biases]
    moments = [(np.zeros_like(value), np.zeros_like(value)) for value in parameters]
    rates = np.ones(len(targets), np.float32)
    update_count = min(MAX_UPDATES, MIN_UPDATES + len(targets) // EXAMPLES_PER_UPDATE)
    batches = islice(_sample_batches(rates, rng), update_count)
    for update, batch in enumerate(tqdm(batches, "G2P", update_count, disable=None), 1):
        weights = 1 / (rates[batch] * len(batch))
        gradients, errors = _compute_gradients(
            matrices, biases, inputs[batch], targets[batch], weights
        )
        rates[batch] = np.clip(errors / EASY_ERROR, MIN_SAMPLING_RATE, 1)
        progress = update / update_count
        rate = LEARNING_RATE * min(progress / WARMUP_FRACTION, 1 - progress)
        for value, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            # The offset keeps the moments of inactive units from becoming slow subnormal numbers.
            gradient += 1e-12
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            value *= 1 - rate * WEIGHT_DECAY
            value -= rate * math.sqrt(1 - 0.99**update) * mean / (np.sqrt(square) + 1e-8)
    return matrices, biases


def _sample_batches(rates: Floats, rng: np.random.Generator) -> Iterator[Ints]:
    """Draw each example with its probability in `rates`, which is read again for every epoch."""
    while True:
        indices = rng.permutation((rng.random(len(rates)) < rates).nonzero()[0])
        yield from (
            indices[start : start + BATCH_SIZE] for start in range(0, len(indices), BATCH_SIZE)
        )


def _compute_gradients(
    matrices: list[Floats], biases: list[Floats], inputs: Ints, targets: Ints, weights: Floats
) -> tuple[list[Floats], Floats]:
    """Return the gradients of `matrices` and `biases`, and 1 minus each target's probability."""
    embeddings, *layers = matrices
    values = embeddings.take(inputs, 0).reshape(len(inputs), -1)
    activations: list[Floats] = []
    for layer, bias in zip(layers, biases, strict=True):
        activations.append(np.maximum(values, 0, out=values) if activations else values)
        values = values @ layer
        values += bias
    # The lower bound avoids subnormal numbers.
    delta = np.exp(np.maximum(values - values.max(1, keepdims=True), -25))
    delta /= delta.sum(1, keepdims=True)
    delta[np.arange(len(targets)), targets] -= 1
    errors = -delta[np.arange(len(targets)), targets]
    delta *= weights[:, None]
    layer_gradients: list[Floats] = []
    bias_gradients: list[Floats] = []
    for index in reversed(range(len(layers))):
        layer_gradients.insert(0, activations[index].T @ delta)
        bias_gradients.insert(0, delta.sum(0))
        delta = delta @ layers[index].T
        if index:
            delta *= activations[index] > 0
    cells = inputs[:, :, None] * EMBEDDING_WIDTH + np.arange(EMBEDDING_WIDTH)
    sums = np.bincount(cells.ravel(), delta.ravel(), embeddings.size).astype(np.float32)
    return [sums.reshape(embeddings.shape), *layer_gradients, *bias_gradients], errors


def _encode_matrix(matrix: Floats) -> dict[str, Any]:
    scales = (np.abs(matrix).max(0).astype(float) / 127 + 1e-6).round(6)
    weights = np.rint(matrix / scales).astype(np.int8)
    return {"scales": scales, "weights": base64.b64encode(weights.tobytes()).decode()}


def _align_lexicon(pairs: Sequence[tuple[str, Phones]]) -> dict[str, list[str]]:
    """Return the phones of each letter, for the words that can be aligned."""
    sample = pairs[:: max(1, len(pairs) // ALIGNMENT_SAMPLE_SIZE)]
    costs = _initialise_costs(sample)
    for _ in range(ALIGNMENT_ITERATIONS):
        aligned = (zip(w, _align_letters(w, p, costs), strict=False) for w, p in sample)
        costs = _estimate_costs(Counter(chain.from_iterable(aligned)))
    alignments = ((word, _align_letters(word, phones, costs)) for word, phones in pairs)
    return {word: list(map(" ".join, outputs)) for word, outputs in alignments if outputs}


def _initialise_costs(pairs: Sequence[tuple[str, Phones]]) -> LetterCost:
    """Estimate costs from letters and phones at the same relative position in a word."""
    cooccurrences = Counter(
        (letter, phones[position * len(phones) // len(word) :][:1])
        for word, phones in pairs
        for position, letter in enumerate(word)
    )
    cost = _estimate_costs(cooccurrences)
    return lambda char, phones: INITIAL_COSTS[len(phones)] + sum(cost(char, (p,)) for p in phones)


def _estimate_costs(counts: Counter[tuple[str, Phones]]) -> LetterCost:
    totals: Counter[str] = Counter()
    for (letter, _), count in counts.items():
        totals[letter] += count
    table = {pair: -math.log(count / totals[pair[0]]) for pair, count in counts.items()}
    return lambda letter, output: table.get((letter, output), UNSEEN_COST)


def _align_letters(word: str, phones: Phones, costs: LetterCost) -> list[Phones]:
    """Return each letter's phones in the lowest-cost alignment, or [] if there is no alignment."""
    paths: dict[int, tuple[float, list[Phones]]] = {0: (0.0, [])}
    for position, letter in enumerate(word, 1):
        extended: dict[int, tuple[float, list[Phones]]] = {}
        min_end = len(phones) - 2 * (len(word) - position)
        for start, (cost, outputs) in paths.items():
            for end in range(max(start, min_end), min(start + 2, len(phones)) + 1):
                total = cost + costs(letter, phones[start:end])
                if end not in extended or total < extended[end][0]:
                    extended[end] = total, [*outputs, phones[start:end]]
        paths = extended
    return paths.get(len(phones), (0.0, []))[1]
