from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import require_programs
from support.models import build_timed_hypothesis, load_model
from support.recordings import NOISE, load_recording
from verifier import Verifier
from verifier.frontend import spectrum
from verifier_recipes.synthetic import synthesise_words
from verifier_tools.augmentation import channel
from verifier_tools.augmentation.codecs import RANDOM_CODECS, apply_codec
from verifier_tools.augmentation.examples import ExampleGenerator
from verifier_tools.augmentation.segments import SegmentSampler
from verifier_tools.augmentation.splicing import SplicePoint, splice_words
from verifier_tools.augmentation.voices import build_pitch_transform
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.dataset.speech_store import SpeechStore


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    texts = {"seven": "seven", "digits": "four one five nine", "yes": "yes"}
    speech = SpeechStore.write(
        tmp_path_factory.mktemp("speech"), map(load_recording, texts, texts.values())
    )
    return ExampleGenerator(speech, [NOISE], load_model().language.phones)


@given(st.integers(0, 9999), st.booleans())
def test_example_is_finite_and_labels_follow_transcript(examples, seed, is_strong):
    example = examples.sample(seed, np.random.default_rng(seed), is_strong)
    assert (example.log_mel.shape, example.log_mel.dtype) == ((256, 32), np.float32)
    assert np.isfinite(example.log_mel).all()
    assert len(example.frame_labels) == 128
    runs = example.frame_labels[np.r_[True, np.diff(example.frame_labels) != 0]]
    remaining = iter(example.phones)
    assert all(phone in remaining for phone in runs)


def test_labels_stay_aligned_under_speed_perturbation(examples):
    rng = np.random.default_rng(0)
    sampled = [examples.sample(0, rng, is_strong=True) for _ in range(40)]
    acoustic_model = Verifier(load_model()).acoustic_model
    posteriors = [acoustic_model.compute_log_posteriors(example.log_mel) for example in sampled]
    recognised = np.concatenate([p[0].argmax(axis=0) for p in posteriors])
    labels = np.concatenate([example.frame_labels for example in sampled])
    agreement = {lag: np.mean(recognised == np.roll(labels, lag)) for lag in (-2, -1, 0, 1, 2)}
    assert max(agreement, key=agreement.get) == 0
    assert agreement[0] > 0.6


def test_splice_joins_words_in_middle_of_shared_phone():
    def make_constant_recording(value, phones, boundaries):
        return Recording(np.full(9000, value, np.int16), "", (SpokenWord("", phones, boundaries),))

    cat = make_constant_recording(1000, ("K", "AE", "T"), (1000, 1500, 2500, 3000))
    hand = make_constant_recording(-1000, ("HH", "AE", "N", "D"), (2000, 3000, 5000, 5500, 6000))
    point = SplicePoint(recording=0, word=0, position=1, phone="AE")
    canned = splice_words(cat, point, hand, point)
    # After 800 samples of silence, half of one vowel (500) meets half of the other (1,000).
    assert canned.words[0] == SpokenWord("", ("K", "AE", "N", "D"), (800, 1300, 2800, 3300, 3800))
    assert np.argmax(canned.samples < 0) == 1800


def test_spliced_word_is_recognised_as_new_word():
    yes, seven = load_recording("yes", "yes"), load_recording("seven", "seven")
    point = SplicePoint(recording=0, word=0, position=1, phone="EH")
    spliced = splice_words(yes, point, seven, point)
    assert spliced.words[0].phones == ("Y", "EH", "V", "AH", "N")
    verifier = Verifier(load_model(), ["yes", "seven", "yevin"])
    assert verifier.check(spliced.samples, "yes").best == "yevin"


def make_letter_recording(text):
    """Use 400 samples per letter, as a phone, and 1,200 samples of pause per comma."""
    words, offset = [], 0
    for word in text.split():
        if word != ",":
            boundaries = tuple(range(offset, offset + 400 * len(word) + 1, 400))
            words.append(SpokenWord(word, tuple(word), boundaries))
        offset = offset + 1200 if word == "," else words[-1].boundaries[-1]
    samples = np.random.default_rng(0).integers(-999, 999, offset, np.int16)
    return Recording(samples, "one", tuple(words))


def count_sampled_words(recordings):
    sampler, rng = SegmentSampler(recordings), np.random.default_rng(0)
    sampled = [sampler.sample(20_000, False, rng) for _ in range(1500)]
    return Counter("".join(word.phones) for segment in sampled for word in segment.words)


def test_isolated_words_are_spliced_only_at_sentence_pauses():
    recordings = [make_letter_recording(text) for text in (", cat jam hand ,", ", bag ,")]
    assert set(count_sampled_words(recordings)) == {"cat", "jam", "hand", "bag", "cand"}


def test_word_sampling_follows_flattened_frequency_and_weight():
    recordings = [make_letter_recording("yes")] * 8 + [make_letter_recording("now")]
    counts = count_sampled_words([*recordings, replace(make_letter_recording("off"), weight=3)])
    assert counts["yes"] / counts["now"] == pytest.approx(8 ** (1 - 0.35), rel=0.2)
    assert counts["off"] / counts["now"] == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("codec", RANDOM_CODECS, ids=lambda codec: codec[0])
def test_codec_preserves_length_and_timing(codec):
    samples, (subtype, levels, _) = load_recording("seven", "seven").samples, codec
    decoded = apply_codec(samples, subtype, levels and levels[1])
    assert len(decoded) == len(samples)
    lag = np.correlate(decoded.astype(float), samples[100:-100].astype(float)).argmax() - 100
    assert abs(lag) <= 8


@given(st.integers(0, 2**32 - 1), st.integers(12_000, 12_200))
def test_silence_suppression_zeroes_weak_start_and_preserves_loud_speech(seed, length):
    rng = np.random.default_rng(seed)
    audio = rng.normal(0, 0.01, length).astype(np.float32)
    audio[3200:6400] *= 100
    suppressed = channel.apply_silence_suppression(audio, rng)
    first, *_, last = np.flatnonzero(suppressed)
    assert suppressed.shape == audio.shape
    assert first in (3200, 3360, 3520)
    assert 6400 + 3 * 160 <= last + 1 <= 6400 + 15 * 160
    assert np.array_equal(suppressed[first : last + 1], audio[first : last + 1])


def test_pitch_transform_moves_harmonics_and_preserves_formant():
    hertz = spectrum.BIN_HERTZ
    formant = 3 * np.exp(-(((hertz - 1500) / 400) ** 2))
    changed = (formant + np.cos(2 * np.pi * hertz / 150)) @ build_pitch_transform(1.4, 1, 1)
    assert np.corrcoef(changed - formant, np.cos(2 * np.pi * hertz / 210))[0, 1] > 0.95


def test_synthetic_word_phone_times_match_forced_alignment():
    require_programs("flite")
    verifier = Verifier(load_model())
    for recording in synthesise_words({"seven": ["S EH1 V AH0 N"]}, (), 6):
        (word,) = recording.words
        assert word.phones == ("S", "EH", "V", "AH", "N")
        hypothesis = build_timed_hypothesis(recording.samples, "seven")
        evidence = verifier.run_check(recording.samples, hypothesis).evidence
        assert evidence.segmentation.starts[1] * 80 == pytest.approx(word.boundaries[1], abs=400)
