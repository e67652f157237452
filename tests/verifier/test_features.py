import numpy as np
import pytest

from support.environment import read_example_audio
from verifier.errors import AudioError
from verifier.frontend.energy import estimate_snr
from verifier.frontend.features import extract_features, validate_samples
from verifier.frontend.tone_detection import is_tone
from verifier_tools.augmentation import tones


def test_sine_energy_is_half_squared_amplitude():
    features = extract_features(0.2 * np.sin(np.arange(8000) * 2 * np.pi / 8).astype(np.float32))
    assert len(features.energy) == 101
    assert features.energy[5:-5] == pytest.approx(0.02, rel=1e-3)
    assert features.power[50].argmax() == 1000 // 25


def test_frames_are_centred_on_timestamps():
    impulse = np.zeros(4000, np.float32)
    impulse[1600] = 1
    assert extract_features(impulse).energy.argmax() == 20


def test_snr_compares_highest_70_percent_with_remainder():
    energy = np.array([1, 50, 150, 1, 100, 100, 1, 100, 100, 100], np.float32)
    assert estimate_snr(energy) == pytest.approx(20)
    assert estimate_snr(np.zeros(10, np.float32)) == 0


def test_log_mel_is_gain_invariant():
    samples = validate_samples(read_example_audio("seven"))
    expected = extract_features(samples).log_mel
    assert extract_features(samples / 64).log_mel == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", tones.TONE_KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_is_tone_detects_signalling_tones(kind, seed):
    rng = np.random.default_rng(seed)
    samples = tones.generate_tone(kind, 16000, rng) + rng.normal(0, 0.002, 16000).astype("f")
    features = extract_features(samples)
    assert is_tone(features.power, features.energy)


@pytest.mark.parametrize("name", ["yes", "no", "seven", "digits", "noise"])
def test_is_tone_ignores_speech_and_noise(name):
    features = extract_features(validate_samples(read_example_audio(name)))
    assert not is_tone(features.power, features.energy)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.array([0.1, np.nan]), "NaN"),
        (np.array([np.inf], np.float32), "infinity"),
        (np.zeros((100, 2), np.int16), "one channel"),
        (np.zeros(100, np.int32), "int16 or float"),
        (np.full(100, 9000.0), "±1"),
        (np.zeros(480_001, np.int16), "limit is 60 s"),
        ("call.wav", "int16 or float"),
        ([[0.0], [0.0, 0.1]], "one-dimensional"),
    ],
)
def test_validate_samples_reports_cause(samples, message):
    with pytest.raises(AudioError, match=message):
        validate_samples(samples)
