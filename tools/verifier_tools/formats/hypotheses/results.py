"""Decoder results: merging, time base conversion and segmentation into utterances."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

from verifier.errors import HypothesisError
from verifier.hypothesis import Hypothesis, Phone, Word
from verifier.units import Seconds

# Decoders round times up to a frame boundary.
TOLERANCE_SECONDS = 0.05
# Audio retained on each side of an utterance that is extracted from a longer recording.
MARGIN_SECONDS = 0.5
# In formats without utterance boundaries, a pause of this duration ends an utterance.
MIN_PAUSE_SECONDS = 1.0

TimeSpan = tuple[Seconds, Seconds]


class TimeBase(Enum):
    """The origin of a decoder's times, which determines how times beyond the audio are handled."""

    FILE = auto()  # Relative to this file: a time beyond the audio is an error.
    STREAM = auto()  # Relative to the call, of which the audio may be an excerpt.
    APPROXIMATE = auto()  # Estimates: discarded if they exceed the audio.


@dataclass(frozen=True, slots=True)
class DecoderResult:
    hypothesis: Hypothesis
    start: Seconds | None = None
    end: Seconds | None = None
    time_base: TimeBase = TimeBase.FILE
    is_endpointed: bool = False  # The decoder detected the end of an utterance here.
    has_exact_bounds: bool = False  # `start` and `end` bound the decoded audio, not only the words.


def build_hypothesis(
    text: str, words: Iterable[Word], decoder: str, confidence: float | None = None
) -> Hypothesis:
    """Build a hypothesis whose `confidence` defaults to the minimum word confidence."""
    words = tuple(words)
    if confidence is None:
        confidence = min((w.confidence for w in words if w.confidence is not None), default=None)
    decoder = "" if confidence is None else decoder
    return Hypothesis(" ".join(text.split()), words, (), confidence, decoder)


def get_time_span(words: Sequence[Word]) -> tuple[Seconds | None, Seconds | None]:
    return (words[0].start, words[-1].end) if words else (None, None)


def split_at_pauses(words: Sequence[Word], decoder: str) -> list[DecoderResult]:
    """Group time-ordered `words` into one result per run between pauses."""
    boundaries = (
        index
        for index, (previous, word) in enumerate(pairwise(words), 1)
        if (word.start or 0) - (previous.end or 0) >= MIN_PAUSE_SECONDS
    )
    runs = (words[start:end] for start, end in pairwise([0, *boundaries, len(words)]))
    parts = (build_hypothesis(" ".join(w.word for w in run), run, decoder) for run in runs)
    return [DecoderResult(part, *get_time_span(part.words)) for part in parts]


def merge_results(results: Sequence[DecoderResult]) -> DecoderResult:
    """Concatenate the non-empty `results` into one."""
    results = [r for r in results if r.hypothesis.text] or [DecoderResult(Hypothesis(""))]
    if len(results) == 1:
        return results[0]
    parts = [result.hypothesis for result in results]
    hypothesis = Hypothesis(
        " ".join(part.text for part in parts),
        tuple(word for part in parts for word in part.words) if all(p.words for p in parts) else (),
        confidence=min((p.confidence for p in parts if p.confidence is not None), default=None),
        decoder=next((part.decoder for part in parts if part.decoder), ""),
    )
    return replace(results[0], hypothesis=hypothesis, end=results[-1].end)


def rebase_times(result: DecoderResult, duration: Seconds) -> Hypothesis:
    """Return the hypothesis with times relative to the start of audio of `duration` seconds."""
    hypothesis, (start, end) = result.hypothesis, get_time_span(result.hypothesis.words)
    if result.time_base is TimeBase.FILE or start is None or end is None:
        return hypothesis
    if result.has_exact_bounds and (result.end or 0) > duration + TOLERANCE_SECONDS:
        return shift_times(hypothesis, -(result.start or 0))
    if end <= duration + TOLERANCE_SECONDS:
        return hypothesis
    if result.time_base is TimeBase.STREAM and end - start > duration + TOLERANCE_SECONDS:
        raise HypothesisError(
            f"the decoder's words span {end - start:.2f} s, but the audio is {duration:.2f} s long"
        )
    return remove_times(hypothesis)


def segment_recording(
    results: Sequence[DecoderResult], duration: Seconds
) -> Iterator[tuple[Seconds, Seconds, Hypothesis]]:
    """Yield each result's offset, duration and hypothesis in a recording of `duration` seconds."""
    spans = [(r.start, r.end) for r in results if r.start is not None and r.end is not None]
    if len(spans) < len(results):
        raise HypothesisError("cannot segment the recording: the decoder results have no times")
    if any(b[0] < a[1] - MARGIN_SECONDS for a, b in pairwise(spans)) or spans[-1][0] >= duration:
        raise HypothesisError(f"decoder results overlap or exceed the {duration:.2f} s recording")
    for result, span, padded_span in zip(results, spans, pad_spans(spans, duration), strict=True):
        offset, end = span if result.has_exact_bounds else padded_span
        segment_duration = round(min(end, duration) - offset, 6)
        shifted = DecoderResult(shift_times(result.hypothesis, -offset), time_base=result.time_base)
        yield offset, segment_duration, rebase_times(shifted, segment_duration)


def pad_spans(spans: Sequence[TimeSpan], duration: Seconds) -> Iterator[TimeSpan]:
    """Extend each span by MARGIN_SECONDS, at most to the midpoint of the adjacent gap."""
    limits = pairwise([0.0, *((a[1] + b[0]) / 2 for a, b in pairwise(spans)), duration])
    for (start, end), (min_start, max_end) in zip(spans, limits, strict=False):
        padded_start = max(0, min(start, max(start - MARGIN_SECONDS, min_start)))
        yield round(padded_start, 3), round(max(end, min(end + MARGIN_SECONDS, max_end)), 3)


def shift_times(hypothesis: Hypothesis, seconds: Seconds) -> Hypothesis:
    return _map_times(hypothesis, lambda time: round(time + seconds, 6))


def remove_times(hypothesis: Hypothesis) -> Hypothesis:
    return _map_times(hypothesis, lambda time: None)


def _map_times(hypothesis: Hypothesis, function: Callable[[Seconds], Seconds | None]) -> Hypothesis:
    def map_span(unit: Word | Phone) -> tuple[Seconds | None, Seconds | None]:
        start, end = (None if time is None else function(time) for time in (unit.start, unit.end))
        return start, end

    words = []
    for word in hypothesis.words:
        phones = tuple(Phone(phone.phone, *map_span(phone)) for phone in word.phones)
        words.append(Word(word.word, *map_span(word), word.confidence, phones))
    return replace(hypothesis, words=tuple(words))
