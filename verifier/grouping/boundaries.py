"""López's prosodic boundary classifier: a discriminant on the syllables around each boundary."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from verifier.fixed_point import MAX_SCORE
from verifier.frontend.features import Features
from verifier.grouping.syllables import SyllableSequence
from verifier.scoring.fusion import Fusion
from verifier.storage.sections import parse_integers
from verifier.text.language import Language
from verifier.units import FRAME_RATE, Doubles, Flags, Floats, Ints

BOUNDARY_CUES = (
    "pitch_before", "pitch_after", "pitch_jump", "delay", "pause", "lengthening", "energy",
)  # fmt: skip
_PITCH_JUMP_COLUMN = BOUNDARY_CUES.index("pitch_jump")
PITCH_JUMP_SCALE = 256  # integer units per standard deviation of log pitch
MIN_VOICED_FRAMES = 3
# A frame further than this from the utterance's median pitch is treated as an octave error.
MAX_OCTAVES_FROM_MEDIAN = 0.75
# Prevents normalisation from amplifying the jitter of a monotone voice.
MIN_DEVIATION_OCTAVES = 1 / 12
TYPICAL_WORD_FRAMES = 30
# Two or three words estimate speech rate poorly, so the median includes this prior.
PRIOR_LOG_DURATION_RATIO = 0.0
# Prevents a shortened word from cancelling the pause after it.
MIN_LENGTHENING = -0.15


class Boundary(NamedTuple):
    """The classification of the boundary between two syllables."""

    score: int = 0  # log odds of a prosodic break, in 1/256 nat
    is_break: bool | None = None  # None if undetermined


UNDETERMINED = Boundary()


class BoundaryClassifier:
    def __init__(self, fields: Mapping[str, Any], language: Language) -> None:
        self._fusion = Fusion(fields["classifier"])
        if unknown := set(self._fusion.cue_names) - set(BOUNDARY_CUES):
            raise ValueError(f"this release has no boundary cue '{min(unknown)}'")
        self._columns = [BOUNDARY_CUES.index(name) for name in self._fusion.cue_names]
        durations = parse_integers(fields["phone_milliseconds"], [len(language.phones)], 60_000)
        if durations.min() < 1:
            raise ValueError(f"phone_milliseconds value {durations.min()} is not positive")
        self._phone_milliseconds = durations.tolist()
        self._length_exponent = language.length_exponent
        limits = [fields[key] for key in ("one_up_to", "two_from", "steady_jump")]
        low, high, self._max_pitch_jump = parse_integers(limits, [3], MAX_SCORE).tolist()
        if low >= high:
            raise ValueError(f"thresholds one_up_to={low} and two_from={high} are out of order")
        self._max_non_break_score, self._min_break_score = low, high

    def is_doubtful(self, boundary: Boundary) -> bool:
        """Return whether an undetermined boundary is nearer to a break than to a non-break."""
        midpoint = (self._max_non_break_score + self._min_break_score) // 2
        return boundary.is_break is None and boundary.score > midpoint

    def classify_boundaries(
        self, tokens: Sequence[SyllableSequence], features: Features
    ) -> list[Boundary]:
        """Return the boundary before each syllable; undetermined where pitch is unreliable."""
        cues, is_reliable = compute_boundary_cues(
            tokens, features, self._phone_milliseconds, self._length_exponent
        )
        scores = self._fusion.compute_scores(self._fusion.quantise_cues(cues[:, self._columns]))
        # The English training data has few pitch-only breaks, so a jump excludes a non-break.
        jumps = (cues[:, _PITCH_JUMP_COLUMN] * PITCH_JUMP_SCALE).astype(np.int64)
        is_non_break = (scores <= self._max_non_break_score) & (jumps <= self._max_pitch_jump)
        is_break = scores >= self._min_break_score
        is_determined = is_reliable & (is_break | is_non_break)
        rows = zip(scores.tolist(), is_break.tolist(), is_determined.tolist(), strict=True)
        return [UNDETERMINED] + [Boundary(s, b if valid else None) for s, b, valid in rows]


def compute_boundary_cues(
    tokens: Sequence[SyllableSequence],
    features: Features,
    phone_milliseconds: Sequence[int],
    length_exponent: float,
) -> tuple[Doubles, Flags]:
    """Return [syllables - 1, BOUNDARY_CUES], and whether both syllables have reliable pitch."""
    edges = np.array([syllable[:2] for syllable in chain(*tokens)])
    starts, ends = edges.T
    hertz = features.pitch_and_voicing[0]
    pitch, is_voiced = compute_syllable_pitch(hertz[starts[0] : ends.max()], edges - starts[0])
    peaks = np.maximum.reduceat(np.append(features.energy, 0), edges.ravel())[::2]
    decibels = 10 * np.log10(peaks / features.speech_level + 1e-6)
    lengthening = np.array(compute_lengthening(tokens, phone_milliseconds, length_exponent))
    pause = np.log1p(np.maximum(starts[1:] - ends[:-1], 0) / TYPICAL_WORD_FRAMES)
    columns = [
        pitch[:-1],
        pitch[1:],
        # A pitch reset, or a fall from a rising toneme. A final fall below the mean is excluded.
        np.maximum(pitch[1:] - pitch[:-1], pitch[:-1] - np.maximum(pitch[1:], 0)),
        compute_relative_delay(lengthening + pause, find_word_boundaries(tokens)),
        pause,
        lengthening,
        decibels[1:] - decibels[:-1],
    ]
    return np.array(columns).T, is_voiced[:-1] & is_voiced[1:]


def find_word_boundaries(tokens: Sequence[SyllableSequence]) -> Ints:
    """Return the indices of the syllable boundaries that separate words."""
    return np.array([*accumulate(map(len, tokens[:-1]))], np.intp) - 1


def compute_relative_delay(delays: Doubles, word_boundaries: Ints) -> Doubles:
    """Subtract from each word boundary's delay the mean of the others, shrunk towards zero.

    A delay is lengthening plus pause. The two are anticorrelated, so their sum varies less.
    """
    word_delays, relative = delays[word_boundaries], delays.copy()
    relative[word_boundaries] -= (word_delays.sum() - word_delays) / (len(word_delays) + 1)
    return relative


def compute_syllable_pitch(hertz: Floats, edges: Ints) -> tuple[Doubles, Flags]:
    """Return each syllable's mean log pitch as an utterance z-score, and whether it is reliable.

    `edges` is [syllables, start and end], as indices into `hertz`.
    """
    frames = hertz.nonzero()[0]
    if not len(frames):
        return np.zeros(len(edges)), np.zeros(len(edges), bool)
    octaves = np.log2(hertz[frames], dtype=np.float64)
    is_inlier = np.abs(octaves - np.sort(octaves)[len(frames) // 2]) < MAX_OCTAVES_FROM_MEDIAN
    frames, octaves = frames[is_inlier], octaves[is_inlier]
    octaves -= octaves.sum() / len(frames)
    octaves /= max(math.sqrt(octaves @ octaves / len(frames)), MIN_DEVIATION_OCTAVES)
    sums = np.append(0, octaves.cumsum())
    starts, ends = frames.searchsorted(edges).T
    counts = ends - starts
    return (sums[ends] - sums[starts]) / np.maximum(counts, 1), counts >= MIN_VOICED_FRAMES


def compute_lengthening(
    tokens: Sequence[SyllableSequence], phone_milliseconds: Sequence[int], length_exponent: float
) -> list[float]:
    """Return, per boundary, the log duration ratio of the word up to it, minus the median's."""
    expected = [_compute_expected_frames(t, phone_milliseconds, length_exponent) for t in tokens]
    word_ratios = list(map(_compute_log_ratio, tokens, expected))
    ratios = sorted([*word_ratios, PRIOR_LOG_DURATION_RATIO])  # `statistics` would take 1 MB
    median_ratio = (ratios[len(ratios) // 2] + ratios[(len(ratios) - 1) // 2]) / 2
    lengthening = []
    for token, frames, word_ratio in zip(tokens, expected, word_ratios, strict=True):
        for index in range(1, len(token)):
            # A uniformly lengthened word, as at the end of a group, has no internal break.
            baseline = max(_compute_log_ratio(token[index:], frames[index:]), median_ratio)
            lengthening.append(max(0, _compute_log_ratio(token[:index], frames[:index]) - baseline))
        lengthening.append(max(word_ratio - median_ratio, MIN_LENGTHENING))
    return lengthening[:-1]


def _compute_expected_frames(
    token: SyllableSequence, milliseconds: Sequence[int], length_exponent: float
) -> list[float]:
    durations = [sum([milliseconds[phone] for phone in syllable.phones]) for syllable in token]
    total = sum(durations)
    relative_length = total * FRAME_RATE / 1000 / TYPICAL_WORD_FRAMES
    word_frames = TYPICAL_WORD_FRAMES * math.pow(relative_length, length_exponent)
    return [word_frames * duration / total for duration in durations]


def _compute_log_ratio(syllables: SyllableSequence, expected_frames: Sequence[float]) -> float:
    frame_count = sum([syllable.end - syllable.start for syllable in syllables])
    return math.log(max(frame_count, 1) / sum(expected_frames))
