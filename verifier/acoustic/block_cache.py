"""Reuses the spectra and network outputs of audio that was analysed while it streamed in."""

import zlib
from collections.abc import Callable

import numpy as np

from verifier.acoustic.interface import AcousticModel
from verifier.frontend import spectrum
from verifier.frontend.features import extract_features
from verifier.units import FRAME_SAMPLES, SUBSAMPLING_FACTOR, Floats

BLOCK_FRAMES = 400
# The context on each side of a block. It exceeds every network architecture's receptive field.
MARGIN_FRAMES = 56

_BlockKey = tuple[int, int, int]  # offset, length and checksum


class BlockCache:
    """An AcousticModel for one stream, on one thread at a time, with the outputs of `network`.

    A block is reused only if its input is unchanged, so the cache does not affect results.
    """

    requires_phone_times = False

    def __init__(self, network: AcousticModel) -> None:
        self.network, self.backend_name = network, network.backend_name
        self._spectra: dict[_BlockKey, Floats] = {}
        self._outputs: dict[_BlockKey, Floats] = {}

    def precompute_blocks(self, samples: Floats) -> None:
        """Analyse a prefix of the audio that will be checked."""
        features = extract_features(samples, self.compute_power_spectrum)
        self.compute_log_posteriors(features.log_mel)

    def compute_power_spectrum(self, samples: Floats) -> Floats:
        compute = spectrum.compute_power_spectrum
        return _map_blocks(compute, samples, self._spectra, FRAME_SAMPLES, 1)

    def compute_log_posteriors(self, log_mel: Floats) -> Floats:
        def run_network(block: Floats) -> Floats:
            return self.network.compute_log_posteriors(block).T

        return _map_blocks(run_network, log_mel, self._outputs, 1, SUBSAMPLING_FACTOR).T


def _map_blocks(
    compute: Callable[[Floats], Floats],
    inputs: Floats,
    cache: dict[_BlockKey, Floats],
    inputs_per_frame: int,
    frames_per_output: int,
) -> Floats:
    """Return `compute(inputs)` from overlapping blocks. `cache` retains only these blocks."""
    block_size, margin = BLOCK_FRAMES * inputs_per_frame, MARGIN_FRAMES * inputs_per_frame
    stride = inputs_per_frame * frames_per_output
    previous_blocks, parts = cache.copy(), []
    cache.clear()
    for start in range(0, len(inputs) + 1, block_size):
        first = max(0, start - margin)
        block = np.ascontiguousarray(inputs[first : start + block_size + margin])
        key = start, len(block), zlib.crc32(block.data)
        cache[key] = outputs = previous_blocks[key] if key in previous_blocks else compute(block)
        parts.append(outputs[(start - first) // stride :][: block_size // stride])
    return np.concatenate(parts)
