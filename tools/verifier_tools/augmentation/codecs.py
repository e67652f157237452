"""Speech codecs for channel simulation, from libsndfile."""

import io
import zlib
from dataclasses import replace

import numpy as np
import soundfile

from verifier.units import SAMPLE_RATE, Floats
from verifier_tools.dataset.recording import Recording
from verifier_tools.formats.audio import Pcm

CONTAINERS = {"MPEG_LAYER_III": "MP3", "OPUS": "OGG"}
# (subtype, range of compression levels, rate). The slower encoders are used less often.
RANDOM_CODECS = (
    ("GSM610", None, 0.2),
    ("MPEG_LAYER_III", (0.6, 0.95), 0.04),
    ("OPUS", (0.99, 1.0), 0.01),
)


def apply_codec(samples: Pcm | Floats, subtype: str, compression_level: float | None = None) -> Pcm:
    """Encode and decode `samples` with a libsndfile `subtype`, such as GSM610 or ULAW."""
    encoded, container = io.BytesIO(), CONTAINERS.get(subtype, "WAV")
    soundfile.write(
        encoded,
        samples,
        SAMPLE_RATE,
        subtype,
        format=container,
        compression_level=compression_level,
    )
    encoded.seek(0)
    decoded: Pcm = soundfile.read(encoded, len(samples), dtype="int16", fill_value=0)[0]
    return decoded


def apply_random_codec(recording: Recording) -> Recording:
    """Return `recording` after one of RANDOM_CODECS or none, chosen by a hash of its samples."""
    rng = np.random.default_rng(zlib.crc32(recording.samples.tobytes()))
    draw = rng.random()
    for subtype, levels, rate in RANDOM_CODECS:
        if (draw := draw - rate) < 0:
            level = rng.uniform(*levels) if levels else None
            return replace(recording, samples=apply_codec(recording.samples, subtype, level))
    return recording
