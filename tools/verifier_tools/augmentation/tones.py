"""Synthetic call-progress and signalling tones, for training and tests."""

import numpy as np

from verifier.units import SAMPLE_RATE, Floats

DTMF_ROWS = (697, 770, 852, 941)
DTMF_COLUMNS = (1209, 1336, 1477)
# Frequencies in hertz, then seconds on and off.
CADENCES = {
    "ringback": ((440, 480), 2.0, 4.0),
    "ringback-europe": ((425,), 1.0, 4.0),
    "ringback-uk": ((400, 450), 0.4, 0.2),
    "busy": ((480, 620), 0.5, 0.5),
    "dial": ((350, 440), 1.0, 0.0),
    "fax": ((1100,), 0.5, 3.0),
    "modem": ((2100,), 3.0, 0.0),
}
TONE_KINDS = ("dtmf", *CADENCES)


def generate_tone(kind: str, sample_count: int, rng: np.random.Generator) -> Floats:
    """Return a tone of one of TONE_KINDS, with peak 0.25, starting within its first burst."""
    time = np.arange(sample_count) / SAMPLE_RATE
    if kind == "dtmf":
        on, off = rng.uniform(0.05, 0.4), rng.uniform(0.05, 0.3)
        key = (time // (on + off)).astype(int)
        key_count = key[-1] + 1
        frequencies = [rng.choice(group, key_count)[key] for group in (DTMF_ROWS, DTMF_COLUMNS)]
    else:
        hertz, on, off = CADENCES[kind]
        frequencies = [np.full(sample_count, frequency) for frequency in hertz]
        time = time + rng.uniform(0, on * 0.8)
    wave = np.mean([np.sin(2 * np.pi * frequency * time) for frequency in frequencies], axis=0)
    return np.asarray(0.25 * wave * (time % (on + off) < on), np.float32)
