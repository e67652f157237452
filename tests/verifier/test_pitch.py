from pathlib import Path

import numpy as np
import pytest
import soundfile

from support.environment import require_condition
from support.grouping import synthesise_vowel
from support.pitch import apply_telephone_band, compare_pitch_trackers, count_frame_outcomes
from verifier import track_pitch
from verifier.units import SAMPLE_RATE

PROMPT_DIRECTORY = Path("/usr/share/asterisk/sounds")


@pytest.mark.parametrize("hertz", [70, 85, 110, 160, 220, 300, 420])
def test_pitch_is_tracked_without_fundamental(hertz):
    samples = apply_telephone_band(synthesise_vowel(np.full(SAMPLE_RATE // 2, float(hertz))))
    assert track_pitch(samples)[3:-3] == pytest.approx(hertz, rel=0.02)


def test_pitch_frames_are_centred_on_timestamps():
    # At one octave per 0.5 s, a delay of one frame would bias every estimate by -1.4%.
    reference = 110 * 2 ** (np.arange(SAMPLE_RATE // 2) / (SAMPLE_RATE // 2))
    estimate = track_pitch(apply_telephone_band(synthesise_vowel(reference)))
    assert len(estimate) == 51
    assert np.mean(estimate[3:47] / reference[::80][3:47]) == pytest.approx(1, abs=0.005)


def test_silence_and_white_noise_are_unvoiced():
    assert not track_pitch(np.zeros(SAMPLE_RATE, np.int16)).any()
    noise = apply_telephone_band(np.random.default_rng(0).normal(size=5 * SAMPLE_RATE))
    assert np.mean(track_pitch(noise) > 0) < 0.05


def test_pitch_is_invariant_to_gain_and_dtype():
    samples = apply_telephone_band(synthesise_vowel(np.linspace(100, 150, SAMPLE_RATE // 2)))
    assert track_pitch(samples / 32768 / 64).tolist() == track_pitch(samples).tolist()


@pytest.mark.parametrize("length", [0, 1, 79, 80])
def test_pitch_track_length_for_short_audio(length):
    assert len(track_pitch(np.zeros(length, np.int16))) == length // 80 + 1


def test_frame_outcomes_count_voicing_and_gross_errors():
    estimate, reference = np.array([0, 110, 0, 90, 200]), np.array([0, 100, 100, 0, 100])
    assert count_frame_outcomes(estimate, reference).tolist() == [2, 1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("voice", ["en_US_f_Allison", "es_MX_f_Allison"])
def test_telephone_band_accuracy_is_at_least_praat_accuracy(voice):
    files = sorted((PROMPT_DIRECTORY / voice).glob("vm-*.wav"))[::4]
    require_condition(files, f"Asterisk's {voice} prompts")
    actual, praat = sum(compare_pitch_trackers(soundfile.read(f, 32_000)[0]) for f in files)
    assert actual[0] >= praat[0] > 0.8 * praat.sum()
