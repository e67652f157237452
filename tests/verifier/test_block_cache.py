import numpy as np
import pytest

from support.environment import read_example_audio
from support.models import load_model
from verifier import Verifier
from verifier.acoustic.block_cache import BlockCache
from verifier.frontend.features import extract_features, validate_samples


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
@pytest.mark.parametrize("sample_count", [95_999, 96_000, 96_100, 100_479])
def test_block_cache_matches_whole_utterance(backend, sample_count):
    samples = validate_samples(np.resize(read_example_audio("digits"), sample_count))
    network = Verifier(load_model(), backend=backend).acoustic_model
    cache, expected_features = BlockCache(network), extract_features(samples)
    cache.precompute_blocks(samples[:85_000])
    features = extract_features(samples, cache.compute_power_spectrum)
    assert np.array_equal(features.power, expected_features.power)
    actual, expected = (m.compute_log_posteriors(features.log_mel) for m in (cache, network))
    assert np.array_equal(actual, expected)
