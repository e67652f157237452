import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.environment import read_example_audio
from support.models import load_model
from verifier import Reason, Verifier, VerifierError
from verifier.frontend.echo import compute_echo_fraction
from verifier_tools.augmentation.tones import TONE_KINDS, generate_tone
from verifier_tools.formats.audio import resample_pcm

VERIFIER = Verifier(load_model())
YES, SEVEN, DIGITS = (read_example_audio(name) / 32768 for name in ("yes", "seven", "digits"))
PROMPT = np.concatenate([DIGITS, SEVEN])


def make_echo(samples, delay=800, gain=0.05):
    return np.convolve(np.pad(samples, (delay, 0)), [0.3, -0.8, 0.4, 0.2]) * gain


def mix_signals(*signals):
    length = max(map(len, signals))
    noise = np.random.default_rng(0).normal(size=length) * 1e-4
    return noise + sum(np.pad(signal, (0, length - len(signal))) for signal in signals)


@pytest.mark.parametrize("kind", TONE_KINDS)
def test_tone_gives_tone_only_without_speech(kind):
    tone = generate_tone(kind, 4000, np.random.default_rng(1))
    assert VERIFIER.check(mix_signals(tone), "yes").reason is Reason.TONE
    samples = mix_signals(np.concatenate([YES / 20, tone]))
    assert VERIFIER.check(samples, "yes").accepted
    assert VERIFIER.check(samples, "seven").reason not in (Reason.MATCH, Reason.TONE)


@pytest.mark.parametrize("event", ["click", "key press"])
def test_loud_event_leaves_level_and_total_energy(event):
    rng, speech = np.random.default_rng(0), YES / 20
    samples = rng.uniform(-1, 1, 60) if event == "click" else generate_tone("dtmf", 800, rng) / 10
    clean = VERIFIER.run_check(mix_signals(speech), "yes")
    result = VERIFIER.run_check(mix_signals(np.concatenate([speech, samples, speech * 0])), "yes")
    assert result.verdict.accepted
    assert result.verdict.speech_level == pytest.approx(clean.verdict.speech_level, abs=0.5)
    energies = [r.evidence.features.energy.sum() for r in (result, clean)]
    assert energies[0] == pytest.approx(energies[1], rel=0.1)


def test_faint_speech_is_background_but_equal_speech_is_not():
    faint = mix_signals(np.concatenate([SEVEN / 40, YES]))
    assert VERIFIER.check(faint, "yes").accepted
    assert not VERIFIER.check(faint, "seven").accepted
    assert not VERIFIER.check(np.concatenate([SEVEN, YES]), "yes").accepted


@pytest.mark.parametrize("delay", [0, 333, 8000])
def test_prompt_echo_is_rejected_at_any_delay(delay):
    samples = mix_signals(make_echo(SEVEN, delay))
    assert VERIFIER.check(samples, "seven").accepted
    verdict = VERIFIER.check(samples, "seven", prompt=PROMPT)
    assert (verdict.accepted, verdict.reason, verdict.confidence) == (False, Reason.ECHO, 0)


def test_barge_in_with_prompt_word_is_accepted():
    other_voice = resample_pcm(read_example_audio("seven"), 7400) / 32768
    samples = mix_signals(other_voice, make_echo(SEVEN))
    assert VERIFIER.check(samples, "seven", prompt=PROMPT).accepted


def test_caller_level_rejects_only_much_fainter_speech():
    level = VERIFIER.check(YES, "yes").speech_level
    assert VERIFIER.check(YES / 10, "yes").speech_level == pytest.approx(level - 20, abs=0.02)
    assert VERIFIER.check(YES / 10, "yes", caller_level=level).reason is Reason.ECHO
    assert VERIFIER.check(YES / 3, "yes", caller_level=level).accepted
    assert VERIFIER.check(YES, "yes", caller_level=level - 30).accepted


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"caller_level": float("nan")}, "caller_level"),
        ({"caller_level": "-20"}, "caller_level"),
        ({"prompt": "menu.wav"}, "prompt: samples must be"),
        ({"prompt": np.zeros(301 * 8000, np.int16)}, "prompt: .* limit is 300 s"),
    ],
)
def test_invalid_echo_argument_raises(arguments, message):
    with pytest.raises(VerifierError, match=message):
        VERIFIER.check(YES, "yes", **arguments)


def test_echo_fraction_is_energy_ratio_for_white_noise():
    prompt, noise = np.random.default_rng(0).normal(size=(2, 20_000)).astype(np.float32)
    samples = prompt[5000:15_000] + noise[:10_000] / 2
    assert compute_echo_fraction(samples, prompt) == pytest.approx(1 / 1.25, abs=0.02)


@pytest.mark.filterwarnings("error")
@settings(max_examples=30, deadline=None, derandomize=True)
@given(*[st.lists(st.integers(-9, 9), min_size=size, max_size=400) for size in (1, 0)])
def test_echo_fraction_is_bounded(samples, prompt):
    pair = (np.array(values, np.float32) / 9 for values in (samples, prompt))
    assert 0 <= compute_echo_fraction(*pair) <= 1
