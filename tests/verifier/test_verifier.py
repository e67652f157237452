import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.environment import REPOSITORY_ROOT, read_example_audio
from support.models import DIGIT_LOOP, build_timed_hypothesis, load_model
from verifier import Alternative, Grammar, Hypothesis, Phone, Reason, Verifier, Word
from verifier.errors import HypothesisError
from verifier_tools.augmentation import tones

YES_AUDIO = read_example_audio("yes")
SEVEN_AUDIO = read_example_audio("seven")
DIGITS_AUDIO = read_example_audio("digits")
REFERENCES = {"yes": "Yes.", "no": "no", "seven": "7", "digits": "four one five nine"}
TEN_DIGITS = "four one five nine seven four one five nine seven"


def check_samples(samples, hypothesis, grammar=None):
    return Verifier(load_model(), grammar).check(samples, hypothesis)


@pytest.mark.parametrize("audio", REFERENCES)
@pytest.mark.parametrize("hypothesis_name", REFERENCES)
@pytest.mark.parametrize("grammar", [None, list(REFERENCES.values())])
def test_check_accepts_only_reference(audio, hypothesis_name, grammar):
    verdict = check_samples(read_example_audio(audio), REFERENCES[hypothesis_name], grammar)
    assert verdict.accepted == (audio == hypothesis_name) == (verdict.score >= verdict.threshold)
    assert (verdict.reason is Reason.MATCH) == verdict.accepted


@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.parametrize("gain", [0.01, 1, 2.5])
@pytest.mark.parametrize(("seconds", "noise_level"), [(0, 0), (5, 0), (25, 0.002)])
def test_check_is_invariant_to_gain_and_padding(name, gain, seconds, noise_level):
    padded = np.pad(read_example_audio(name) / 32768, 8000 * seconds)
    noisy = padded + np.random.default_rng(0).normal(0, noise_level, len(padded))
    assert check_samples(
        (noisy * gain * 32767).clip(-32767, 32767).astype(np.int16), REFERENCES[name]
    ).accepted


def test_int16_and_float_give_same_verdict():
    assert check_samples(SEVEN_AUDIO, "seven") == check_samples(SEVEN_AUDIO / 32768, "seven")


@pytest.mark.parametrize("position", range(10))
def test_one_substitution_in_ten_digits_is_rejected(position):
    audio, words = (
        np.concatenate([DIGITS_AUDIO, SEVEN_AUDIO] * 2),
        TEN_DIGITS.split(),
    )
    assert check_samples(audio, TEN_DIGITS).accepted
    words[position] = "two"
    verdict = check_samples(audio, " ".join(words))
    assert not verdict.accepted
    low_confidence = {index for index, word in enumerate(verdict.words) if word.confidence < 0.5}
    assert position in low_confidence <= {position - 1, position, position + 1}


def test_one_minute_utterance_is_accepted():
    audio = np.concatenate([DIGITS_AUDIO, SEVEN_AUDIO] * 12)
    assert check_samples(audio, " ".join([TEN_DIGITS] * 6), Grammar.parse(DIGIT_LOOP)).accepted


def synthesise_chords():
    time = np.arange(2000) / 8000
    notes = [(262, 330, 392), (294, 370, 440), (220, 277, 330), (349, 440, 523)]
    waveforms = [
        sum(np.sin(2 * np.pi * f * h * time) / h for f in n for h in (1, 2, 3)) for n in notes
    ]
    return np.concatenate([0.1 * chord * np.exp(-6 * time) for chord in waveforms])


NON_SPEECH = {
    kind: tones.generate_tone(kind, 12000, np.random.default_rng(1)) for kind in tones.TONE_KINDS
}
NON_SPEECH |= {
    "zeros": np.zeros(8000),
    "offset": np.full(8000, 0.2),
    "white noise": read_example_audio("noise"),
}
NON_SPEECH |= {"music": synthesise_chords()}


@pytest.mark.parametrize("signal", NON_SPEECH)
@pytest.mark.parametrize("name", ["en", "en-lite"])
def test_non_speech_is_rejected(signal, name):
    for text in ("the", "oh", "two", "e", "no no no"):
        hypothesis = replace(build_timed_hypothesis(NON_SPEECH[signal], text), confidence=1.0)
        verdict = Verifier(load_model(name), [text]).check(NON_SPEECH[signal], hypothesis)
        assert not verdict.accepted
        assert signal not in tones.TONE_KINDS or verdict.reason is Reason.TONE


@pytest.mark.parametrize(
    ("audio", "text"),
    [("seven", "seventeen"), ("no", "november"), ("yes", "yesterday"), ("seven", "yes")],
)
def test_single_entry_grammar_does_not_force_acceptance(audio, text):
    assert not check_samples(
        read_example_audio(audio), Hypothesis(text, confidence=1.0), [text]
    ).accepted


@pytest.mark.parametrize(
    ("samples", "text", "reason"),
    [
        (np.zeros(0, np.int16), "yes", Reason.EMPTY_AUDIO),
        (np.zeros(8000, np.int16), "the", Reason.NO_SPEECH),
        (YES_AUDIO, " <sil> um ", Reason.EMPTY_HYPOTHESIS),
        (YES_AUDIO[:100], "yes", Reason.TOO_SHORT),
        (YES_AUDIO, "seven " * 30, Reason.TOO_SHORT),
        (YES_AUDIO, "да", Reason.UNKNOWN_WORD),
        (SEVEN_AUDIO, "thirty", Reason.WORDS_MISMATCH),
        (
            np.concatenate([YES_AUDIO, DIGITS_AUDIO]),
            "yes",
            Reason.EXTRA_SPEECH,
        ),
    ],
)
def test_rejection_reports_reason(samples, text, reason):
    verdict = check_samples(samples, text)
    assert (verdict.accepted, verdict.reason) == (False, reason)


@pytest.mark.parametrize(
    ("build_hypothesis", "message"),
    [
        (lambda: Hypothesis("yes", (Word("yes", 12.0, 12.4),)), "12 s, outside"),
        (lambda: Hypothesis("yes", (Word("yes", phones=(Phone("Y", -1, 0),)),)), "outside"),
        (lambda: Hypothesis("yes", (Word("yes", float("nan"), 1),)), "finite"),
        (lambda: Hypothesis("yes", nbest=(Alternative("no"),) * 101), "limit is 100"),
        (lambda: Hypothesis.from_dict({"words": []}), "lacks a 'text'"),
        (lambda: Hypothesis.from_dict({"text": "a", "words": "a"}), "lists of objects"),
        (lambda: "a " * 201, "200 words"),
        (lambda: None, "string or a Hypothesis"),
    ],
)
def test_invalid_hypothesis_raises_error(build_hypothesis, message):
    with pytest.raises(HypothesisError, match=message):
        check_samples(YES_AUDIO, build_hypothesis())


def test_valid_times_are_used_and_invalid_times_ignored():
    timed = build_timed_hypothesis(SEVEN_AUDIO, "seven")
    word = timed.words[0]
    backwards = Hypothesis("seven", (Word("seven", word.end, word.start, None, word.phones[::-1]),))
    evidence = Verifier(load_model()).run_check(SEVEN_AUDIO, timed).evidence
    assert evidence.decoder_segmentation.starts[0] == round(word.start * 100)
    assert check_samples(SEVEN_AUDIO, backwards) == check_samples(SEVEN_AUDIO, "seven")
    delayed = np.pad(SEVEN_AUDIO, (24000, 0))
    assert not check_samples(delayed, Hypothesis("seven", (Word("seven", 0.1, 0.8),))).accepted


def test_decoder_phones_pronounce_word_outside_lexicon():
    phones = tuple(map(Phone, ["S", "EH1", "V", "AH0", "N"]))
    assert not check_samples(SEVEN_AUDIO, "xylqorp").accepted
    assert check_samples(
        SEVEN_AUDIO, Hypothesis("xylqorp", (Word("xylqorp", phones=phones),))
    ).accepted
    assert not check_samples(SEVEN_AUDIO, Hypothesis("yes", (Word("yes", phones=phones),))).accepted


def test_codebook_model_requires_phone_times():
    lite, audio = Verifier(REPOSITORY_ROOT / "tests/fixtures/format-1/signed.uvm"), SEVEN_AUDIO
    assert lite.check(audio, "seven").reason is Reason.NO_PHONE_TIMES
    assert lite.check(audio, build_timed_hypothesis(audio, "seven")).accepted
    assert not lite.check(audio, build_timed_hypothesis(audio, "four")).accepted


def test_check_defers_unused_work():
    program = (
        "import sys, numpy\n"
        "from verifier import Verifier\n"
        "samples = numpy.frombuffer(sys.stdin.buffer.read(), numpy.int16)\n"
        "evidence = Verifier('en', ['yes', 'no']).run_check(samples, 'yes').evidence\n"
        "print('rapidfuzz' in sys.modules, 'costs' in vars(evidence.lexical_match),"
        " 'pitch_and_voicing' in vars(evidence.features))"
    )
    audio = YES_AUDIO.tobytes()
    output = subprocess.check_output([sys.executable, "-c", program], input=audio)
    assert output.split() == [b"False"] * 3


def test_verifier_is_thread_safe():
    verifier, names = Verifier(load_model(), Grammar.parse(DIGIT_LOOP)), list(REFERENCES) * 10
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(
            pool.map(lambda name: verifier.check(read_example_audio(name), REFERENCES[name]), names)
        )
    assert verdicts == [
        verifier.check(read_example_audio(name), REFERENCES[name]) for name in names
    ]


times = st.none() | st.floats(0, 0.05)
timed_words = st.builds(
    Word,
    st.sampled_from(["four", "4", "um", "<sil>", "", "zz9"]),
    times,
    times,
    phones=st.lists(
        st.builds(Phone, st.sampled_from(["F", "SIL", "?"]), times, times), max_size=2
    ).map(tuple),
)


@given(
    st.integers(0, 9000),
    st.integers(1, 9000),
    st.lists(timed_words, max_size=3),
    st.text(max_size=5),
)
def test_arbitrary_input_gives_consistent_verdict(start, length, words, text):
    nbest = (Alternative(text),)
    hypothesis = Hypothesis(" ".join(word.word for word in words) or text, tuple(words), nbest)
    for name in ("en", "en-lite"):
        verifier = Verifier(load_model(name), Grammar.parse(DIGIT_LOOP))
        verdict = verifier.check(DIGITS_AUDIO[start : start + length], hypothesis)
        assert 0 <= verdict.confidence <= verdict.best_confidence < 1
        assert verdict.accepted == (verdict.score >= verdict.threshold)
