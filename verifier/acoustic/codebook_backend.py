"""The codebook acoustic model: vector-quantised cepstra, with a score per codeword and phone."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from verifier.acoustic.posteriors import LOG_FLOOR
from verifier.frontend.spectrum import MEL_BANDS
from verifier.storage.sections import parse_integers
from verifier.units import SUBSAMPLING_FACTOR, Floats, Ints

CEPSTRUM_SIZE = 14
CONTEXT_FRAMES = np.array([-16, -12, -9, -6, -4, -2, 0, 2, 4, 6, 9, 12, 16])
TABLE_UNITS_PER_NAT = 32
MAX_CODEBOOKS, MAX_OFFSETS, MAX_OFFSET = 256, 8, 16

_DCT = np.cos(np.pi / MEL_BANDS * np.outer(np.arange(MEL_BANDS) + 0.5, np.arange(CEPSTRUM_SIZE)))
_DCT = (_DCT / MEL_BANDS**0.5).astype(np.float32)


def stack_cepstra(log_mel: Floats) -> Floats:
    """Return cepstra in context, [output frames, CEPSTRUM_SIZE * len(CONTEXT_FRAMES)]."""
    cepstra = log_mel @ _DCT
    centres = np.arange(1, len(cepstra), SUBSAMPLING_FACTOR)
    stacked = cepstra.take(centres[:, None] + CONTEXT_FRAMES, axis=0, mode="clip")
    return np.asarray(stacked).reshape(len(centres), -1)


def compute_context_indices(frames: Ints, offsets: Ints, frame_count: int) -> Ints:
    """Return the output frames whose codewords score each of `frames`, [frames, offsets]."""
    return np.asarray(np.minimum(np.maximum(frames[:, None] + offsets, 0), frame_count - 1))


@dataclass(frozen=True)
class CodebookAcousticModel:
    projection: Floats  # [stacked cepstra, codebooks, dimensions]
    centroids: Floats  # [codebooks, dimensions, codewords]
    offsets: Ints  # from the scored output frame to the frames whose codewords contribute
    # [codebooks, codewords, offsets, outputs, phones]. Output 0 is frames; 1, if present, onsets.
    score_table: NDArray[np.int8]

    backend_name = "numpy"
    requires_phone_times = True

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any], phone_count: int) -> Self:
        codebooks, dimensions, codewords = shape = np.shape(fields["centroids"])
        input_size = CEPSTRUM_SIZE * len(CONTEXT_FRAMES)
        offsets, outputs = fields.get("offsets", [0]), 2 if fields.get("onsets") else 1
        if codebooks > MAX_CODEBOOKS or len(offsets) > MAX_OFFSETS:
            raise ValueError(
                f"{codebooks} codebooks and {len(offsets)} offsets; "
                f"the limits are {MAX_CODEBOOKS} codebooks and {MAX_OFFSETS} offsets"
            )
        table_shape = [codebooks, codewords, len(offsets) * outputs * phone_count]
        table = parse_integers(fields["points"], table_shape, 127).astype(np.int8)
        projection_shape = [input_size, codebooks, dimensions]
        return cls(
            parse_integers(fields["projection"], projection_shape, 1 << 20).astype(np.float32),
            parse_integers(fields["centroids"], shape, 1 << 20).astype(np.float32),
            parse_integers(offsets, [len(offsets)], MAX_OFFSET),
            table.reshape(codebooks, codewords, len(offsets), outputs, phone_count),
        )

    @cached_property
    def _unique_projection(self) -> tuple[Floats, NDArray[np.intp]]:
        """The distinct projection columns, and each codebook's indices plus one bias column."""
        input_size, codebooks, _ = self.projection.shape
        matrix = self.projection.reshape(input_size, -1)
        unique, columns = np.unique(matrix, axis=1, return_inverse=True)
        return unique, np.pad(columns.reshape(codebooks, -1), [(0, 0), (0, 1)])

    @cached_property
    def _hyperplanes(self) -> Floats:
        """The centroid c nearest to a vector v maximises (v, 1) . (c, -|c|^2 / 2)."""
        half_norms = 0.5 * np.square(self.centroids).sum(axis=1, keepdims=True)
        return np.concatenate([self.centroids, -half_norms], axis=1)

    def quantise_cepstra(self, stacked: Floats) -> NDArray[np.intp]:
        """Return the index of the nearest centroid, [codebooks, output frames]."""
        projection, columns = self._unique_projection
        vectors = (stacked @ projection).take(columns, 1)
        vectors[:, :, -1] = 1
        return np.asarray((vectors.transpose(1, 0, 2) @ self._hyperplanes).argmax(axis=2))

    def compute_log_posteriors(self, log_mel: Floats) -> Floats:
        codebooks, codewords, offset_count, outputs, phone_count = self.score_table.shape
        table = self.score_table.reshape(codebooks * codewords, -1)
        rows = self.quantise_cepstra(stack_cepstra(log_mel))
        rows += np.arange(0, len(table), codewords)[:, None]
        frame_count = rows.shape[1]
        sums = np.add.reduce(table.take(rows, 0), 0, np.int16).reshape(-1, outputs * phone_count)
        context = compute_context_indices(np.arange(frame_count), self.offsets, frame_count)
        indices = context.T * offset_count + np.arange(offset_count)[:, None]
        scores = np.add.reduce(sums.take(indices, 0), 0)
        logits = scores.T.astype(np.float32, order="C").reshape(outputs, phone_count, frame_count)
        logits /= np.float32(TABLE_UNITS_PER_NAT)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return np.asarray(np.maximum(logits, np.float32(LOG_FLOOR)))
