import numpy as np
import pytest

from support.environment import read_example_audio
from support.models import load_model
from verifier import Verifier
from verifier.acoustic.active_span import compute_posteriors, find_active_span
from verifier.frontend.features import extract_features, validate_samples
from verifier.storage.sections import encode_json

VERIFIER = Verifier(load_model())
YES = validate_samples(read_example_audio("yes"))


def pad_with_noise(samples, seconds):
    padded = np.pad(samples, seconds * 8000)
    return validate_samples(padded + np.random.default_rng(0).normal(0, 1e-3, len(padded)))


def test_active_span_excludes_silence_and_keeps_speech_posteriors():
    features, network = extract_features(pad_with_noise(YES, 2)), VERIFIER.acoustic_model
    start, end = find_active_span(features)
    assert 90 < start < end < 110 + len(YES) // 160
    actual = compute_posteriors(network, True, features).frame_log_posteriors.argmax(axis=0)
    expected = network.compute_log_posteriors(features.log_mel)[0].argmax(axis=0)
    assert np.count_nonzero(actual != expected) < np.count_nonzero(expected) / 4


@pytest.mark.parametrize("samples", [np.zeros(8000, np.float32), pad_with_noise(YES * 0, 1)])
def test_active_span_covers_stationary_audio(samples):
    features = extract_features(samples)
    assert find_active_span(features) == (0, len(features.energy) // 2)


def test_speech_at_trimmed_edges_extends_active_span():
    class ConstantSpeechModel:
        def compute_log_posteriors(self, log_mel):
            return np.full((2, 4, len(log_mel) // 2), np.log(0.25), np.float32)

    posteriors = compute_posteriors(
        ConstantSpeechModel(), True, extract_features(pad_with_noise(YES, 2))
    )
    assert posteriors.frame_log_posteriors == pytest.approx(np.log(0.25))


@pytest.mark.parametrize(
    ("about", "seconds", "is_skipped"),
    [({"skips_silence": True}, 2, True), ({"skips_silence": True}, 5, False), ({}, 2, False)],
)
def test_silence_is_skipped_only_in_short_audio_if_model_says_so(about, seconds, is_skipped):
    model = load_model().replace_sections({"about": encode_json({"name": "test"} | about)})
    result = Verifier(model).run_check(pad_with_noise(YES, seconds), "yes")
    assert result.verdict.accepted
    assert (
        np.ptp(result.evidence.posteriors.frame_log_posteriors[:, :50], 1).max() == 0
    ) == is_skipped
