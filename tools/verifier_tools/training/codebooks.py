"""Train a codebook acoustic model: vector quantisers over LDA projections, and score tables."""

import warnings
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from tqdm import trange

from verifier.acoustic import codebook_backend as backend
from verifier.units import Floats, Ints
from verifier_tools.augmentation.examples import ExampleGenerator

CODEBOOKS, DIMENSIONS, CODES = 24, 8, 128
OFFSETS = np.array([-3, -1, 1, 3])
# In nats. An onset's probability spreads over several frames, and "no onset" would win in each.
ONSET_BOOST = 1.5
DISCRIMINANTS = 48
# The projection is stored as integers, multiplied by this factor.
PROJECTION_SCALE = 1024
KMEANS_ITERATIONS = 8
MAX_LDA_FRAMES = 200_000
EPOCHS, BATCH_FRAMES, LEARNING_RATE = 3, 8192, 0.06


def fit_codebooks(examples: ExampleGenerator, example_count: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    stacked, phones = _sample_frames(examples, min(example_count, MAX_LDA_FRAMES // 128), rng)
    projection = _fit_projection(stacked, phones, rng)
    centroids, speech = [], rng.permutation(stacked[phones > 0])[: 100 * CODES]
    for index in range(CODEBOOKS):
        vectors = speech @ projection[:, index]
        initial_means = vectors[rng.integers(len(vectors), size=CODES)]
        # An empty cluster is harmless.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            means, _ = kmeans2(vectors, initial_means, KMEANS_ITERATIONS)
        centroids.append(np.rint(means.T))
    centres, empty_table = np.array(centroids, np.float32), np.zeros(0, np.int8)
    quantiser = backend.CodebookAcousticModel(projection, centres, OFFSETS, empty_table)
    codes, labels = [], []
    for _ in trange(0, example_count, 32, desc="codebooks", disable=None):
        stacked, phones = _sample_frames(examples, 32, rng)
        codes.append(quantiser.quantise_cepstra(stacked).T.astype(np.uint8))
        labels.append(phones)
    phone_count = examples.phone_count
    nats = _fit_score_table(np.concatenate(codes), np.concatenate(labels), phone_count, rng)
    table = np.rint(nats * backend.TABLE_UNITS_PER_NAT).clip(-127, 127).astype(int)
    return {
        "projection": projection.astype(int),
        "centroids": quantiser.centroids.astype(int),
        "offsets": OFFSETS,
        "onsets": True,
        "points": table.reshape(CODEBOOKS, CODES, -1),
    }


def _sample_frames(examples: ExampleGenerator, count: int, rng: Generator) -> tuple[Floats, Ints]:
    """One shard has more speech than codebooks can use."""
    batch = [examples.sample(0, rng) for _ in range(count)]
    stacked = np.concatenate([backend.stack_cepstra(example.log_mel) for example in batch])
    return stacked, np.concatenate([example.frame_labels for example in batch])


def _fit_projection(stacked: Floats, phones: Ints, rng: Generator) -> Floats:
    """Sample discriminant directions for each codebook, weighted by their standard deviation."""
    # Separate classes for a phone's first, middle and last frames expose spectral dynamics.
    is_first, is_last = phones != np.roll(phones, 1), phones != np.roll(phones, -1)
    classes = 3 * phones + np.where(is_first, 1, 2 * is_last)
    lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=1e-3).fit(stacked, classes)
    deviations = np.sqrt(lda.explained_variance_ratio_[:DISCRIMINANTS])
    weights = deviations / deviations.sum()
    indices = [rng.choice(len(weights), DIMENSIONS, False, weights) for _ in range(CODEBOOKS)]
    return np.asarray(np.rint(lda.scalings_[:, np.array(indices)] * PROJECTION_SCALE), np.float32)


def _fit_score_table(codes: np.ndarray, phones: Ints, count: int, rng: Generator) -> np.ndarray:
    """Return nats, [codebooks, codes, offsets, frame or onset, phones].

    Softmax regression with Adagrad: counting would weight shared directions twice.
    """
    labels = np.c_[phones, phones * (phones != np.roll(phones, 1))]
    tables = len(OFFSETS) * CODEBOOKS
    nats = np.zeros((tables * CODES, 2 * count), np.float32)
    squared_gradients = np.ones_like(nats)
    batches = max(1, len(codes) // BATCH_FRAMES)
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(codes)), batches):
            context = codes[backend.compute_context_indices(batch, OFFSETS, len(codes))]
            columns = (context.reshape(len(batch), tables) + np.arange(tables) * CODES).ravel()
            layout = np.ones(len(columns), np.float32), columns, np.arange(len(batch) + 1) * tables
            one_hot = sparse.csr_array(layout, shape=(len(batch), len(nats)))
            errors = softmax((one_hot @ nats).reshape(len(batch), 2, count), axis=2)
            errors[np.arange(len(batch))[:, None], [0, 1], labels[batch]] -= 1
            gradient = one_hot.T @ errors.reshape(len(batch), -1)
            squared_gradients += gradient**2
            nats -= LEARNING_RATE / (1 + epoch) * gradient / np.sqrt(squared_gradients)
    nats[:, count + 1 :] += ONSET_BOOST / tables
    return nats.reshape(len(OFFSETS), CODEBOOKS, CODES, 2, count).transpose(1, 2, 0, 3, 4)
