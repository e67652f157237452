"""Rates, limits and array aliases shared by every stage."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 8000
FRAME_SAMPLES = 80
FRAME_RATE = SAMPLE_RATE // FRAME_SAMPLES
# Feature frames (10 ms) per output frame of the acoustic model (20 ms).
SUBSAMPLING_FACTOR = 2

MAX_SECONDS = 60
MAX_PROMPT_SECONDS = 300
MAX_WORDS = 200
MAX_NBEST = 100
MAX_GRAMMAR_ENTRIES = 100_000

Seconds = float
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
