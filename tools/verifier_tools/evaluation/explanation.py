"""Decomposes one verdict's score into a baseline, cue contributions and adjustments."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from verifier import Hypothesis, Verdict, Verifier
from verifier.evidence import Evidence
from verifier.units import FRAME_RATE, SAMPLE_RATE, SUBSAMPLING_FACTOR, Seconds
from verifier_tools.evaluation.attribution import compute_contributions, group_cues_by_description
from verifier_tools.evaluation.diagnosis import diagnose_rejection
from verifier_tools.evaluation.trials import TimedWord, extract_timed_words
from verifier_tools.formats.audio import Pcm
from verifier_tools.formats.verdict_text import format_verdict
from verifier_tools.runtime.terminal import escape_unprintable

PERMUTATION_COUNT = 256
BAR_WIDTH, LINE_WIDTH = 24, 80
LISTED_PHONE_COUNT = 3
PHONE_KEYS = ("phone", "start", "end", "probability", "heard")  # JSON keys of PhoneSegment
ADJUSTMENT_LABELS = {"held_to_weakest_word": "Lowest word score cap", "tuning": "Calibration"}


class CueContribution(NamedTuple):
    value: float
    score: int


class PhoneSegment(NamedTuple):
    phone: str
    start: Seconds
    end: Seconds
    posterior: float  # mean over the segment's output frames
    best_phone: str  # the phone with the highest mean posterior


@dataclass(frozen=True)
class Explanation:
    """`baseline_score`, the cues' scores and the adjustments sum to `verdict.score`."""

    hypothesis: Hypothesis
    verdict: Verdict
    causes: list[str]  # of a rejection, as sentences
    baseline_score: int | None = None  # None after an early rejection
    cues: dict[str, CueContribution] = field(default_factory=dict)
    adjustments: dict[str, int] = field(default_factory=dict)
    words: list[TimedWord] = field(default_factory=list)
    phones: list[PhoneSegment] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return self.verdict.to_dict() | {
            "causes": self.causes,
            "typical": self.baseline_score,
            "cues": {name: {"value": v, "points": score} for name, (v, score) in self.cues.items()},
            "adjustments": self.adjustments,
            "phones": [dict(zip(PHONE_KEYS, phone, strict=True)) for phone in self.phones],
        }

    def list_adjustments(self) -> list[tuple[str, int]]:
        """Return the label and score of each non-zero adjustment."""
        return [(ADJUSTMENT_LABELS[key], score) for key, score in self.adjustments.items() if score]

    def format_lines(self) -> Iterator[str]:
        yield format_verdict(self.verdict, self.hypothesis) + "\n"
        for cause in self.causes:
            yield textwrap.fill(escape_unprintable(cause), LINE_WIDTH) + "\n"
        if self.baseline_score is None:
            yield f"No cue was measured: '{self.verdict.reason}' is rejected at any threshold."
            return
        yield from self._format_score_table(self.baseline_score)
        yield ""
        if competitors := [c for c in self.verdict.ranked if c.text != self.hypothesis.text]:
            listing = ", ".join(f'"{c.text}" {c.confidence:.3f}' for c in competitors)
            yield escape_unprintable(f"Competitors: {listing}")
        yield "Lowest phone posteriors:"
        ranked_phones = sorted(self.phones, key=lambda segment: segment.posterior)
        for phone, start, _, posterior, best_phone in ranked_phones[:LISTED_PHONE_COUNT]:
            suffix = f", recognised as {best_phone}" if best_phone != phone else ""
            yield escape_unprintable(f"  {phone:3} at {start:.2f} s  {posterior:.2f}{suffix}")
        yield "\nCues:"
        scores = {name: cue.score for name, cue in self.cues.items()}
        for description, names in group_cues_by_description(scores).items():
            entry = f"  {', '.join(names)}: {description}"
            yield textwrap.fill(entry, LINE_WIDTH, subsequent_indent="      ")

    def _format_score_table(self, baseline_score: int) -> Iterator[str]:
        def format_row(label: str, score: int, value: str = "", bar: str = "") -> str:
            return f"{label:26}{value:>9}{score:+8}  {bar}".rstrip()

        max_score = max([1, *(abs(cue.score) for cue in self.cues.values())])
        yield f"{'':26}{'value':>9}{'score':>8}"
        yield format_row("Baseline", baseline_score)
        for name, cue in sorted(self.cues.items(), key=lambda item: -abs(item[1].score)):
            bar = "-+"[cue.score > 0] * round(BAR_WIDTH * abs(cue.score) / max_score)
            yield format_row(f"  {name}", cue.score, f"{cue.value:.2f}", bar)
        yield from (format_row(label, score) for label, score in self.list_adjustments())
        yield format_row("Score", self.verdict.score)
        yield format_row("Threshold", self.verdict.threshold)


def explain_verdict(
    verifier: Verifier,
    samples: Pcm,
    hypothesis: Hypothesis,
    context: str | None,
    prompt: Pcm | None = None,
    caller_level: float | None = None,
) -> Explanation:
    result = verifier.run_check(
        samples, hypothesis, context, prompt=prompt, caller_level=caller_level
    )
    causes = diagnose_rejection(verifier, samples, hypothesis.text, prompt, result)
    if not (result.evidence and (fusion_result := result.fusion_result)):
        return Explanation(hypothesis, result.verdict, causes)
    fusion, quantised_cues = fusion_result.fusion, fusion_result.quantised_cues
    # Rounding the cumulative sum keeps the total exact.
    totals = np.rint(compute_contributions(fusion, quantised_cues, PERMUTATION_COUNT).cumsum())
    scores = np.diff(totals.astype(int), prepend=0).tolist()
    contributions = map(CueContribution, map(float, fusion_result.cue_values), scores)
    raw_score, fusion_score = fusion_result.raw_score, int(fusion.compute_scores(quantised_cues))
    return Explanation(
        hypothesis,
        result.verdict,
        causes,
        int(fusion.compute_scores(fusion.typical)),
        dict(zip(fusion.cue_names, contributions, strict=True)),
        {
            "held_to_weakest_word": raw_score - fusion_score,
            "tuning": result.verdict.score - raw_score,
        },
        extract_timed_words(result, len(samples) / SAMPLE_RATE),
        list(_extract_phone_segments(result.evidence)),
    )


def _extract_phone_segments(evidence: Evidence) -> Iterator[PhoneSegment]:
    segmentation, symbols = evidence.segmentation, evidence.language.phones
    spans = zip(segmentation.starts.tolist(), segmentation.ends.tolist(), strict=True)
    for phone, (start, end) in zip(segmentation.structure.phones.tolist(), spans, strict=True):
        output_frames = slice(start // SUBSAMPLING_FACTOR, end // SUBSAMPLING_FACTOR)
        means = evidence.phone_probabilities[:, output_frames].mean(1)
        times = start / FRAME_RATE, end / FRAME_RATE
        yield PhoneSegment(symbols[phone], *times, float(means[phone]), symbols[means.argmax()])
