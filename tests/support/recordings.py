"""The example audio as training recordings."""

from support.environment import read_example_audio
from support.models import build_timed_hypothesis, load_model
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech import build_recording

NOISE = Recording(read_example_audio("noise"), "", ())


def load_recording(name, text):
    samples = read_example_audio(name)
    words = build_timed_hypothesis(samples, text).words
    return build_recording(samples, name, words, load_model().language)
