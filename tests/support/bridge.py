"""Test data and helpers for firmware_bridge."""

import re
import time

import numpy as np

from firmware_bridge.protocol.encodings import G711_LEVELS, Encoding
from support.bridge_harness import ReplayTrial
from support.environment import REPOSITORY_ROOT, read_example_audio
from verifier import Alternative, Hypothesis, Phone, Word

PROTOCOL_PAGE = (REPOSITORY_ROOT / "docs/protocol.md").read_text()
_TEST_VECTORS = (REPOSITORY_ROOT / "tests/bridge/example_frames.txt").read_text()
EXAMPLE_FRAMES = {
    name: (bytes.fromhex(message), bytes.fromhex(frame))
    for name, message, frame in re.findall(
        r"(?sm)^# ([A-Z_]+):.*?^message(.*?)^frame([^#]*)", _TEST_VECTORS
    )
}
GRAMMAR_PATH = REPOSITORY_ROOT / "examples/call.gram"
DEFAULT_TIMEOUT_SECONDS = 30


def quantise_g711(samples, encoding=Encoding.ULAW):
    """Round each sample up to a G.711 level."""
    levels = np.sort(G711_LEVELS[encoding])
    return levels[np.minimum(levels.searchsorted(samples), 255)]


def make_varied_trials():
    """Cover every encoding of the C client, every Hypothesis field, and accept and reject."""
    yes, no, digits, noise = map(read_example_audio, ("yes", "no", "digits", "noise"))
    phones = Phone("Y", 0.1, 0.2), Phone("EH", 0.2, 0.33), Phone("S", 0.33)
    nbest = Alternative("yes", -217.405), Alternative("no", -246.1), Alternative("né")
    detailed = Hypothesis("yes", (Word("yes", 0.1, 0.5, 0.73456, phones),), nbest, 0.36, "sphinx")
    return [
        ReplayTrial(quantise_g711(yes), detailed),
        ReplayTrial(quantise_g711(yes, Encoding.ALAW), Hypothesis("no")),
        ReplayTrial(digits | 1, Hypothesis("four one five nine")),
        ReplayTrial(noise, Hypothesis("seven " * 30)),
        ReplayTrial(no[:0], Hypothesis("no")),
        ReplayTrial(no, Hypothesis("")),
    ]


def wait_until(condition, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} s"
        time.sleep(0.01)
    return result
