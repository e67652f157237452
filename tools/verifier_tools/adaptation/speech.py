"""Aligned training speech, from transcripts and confident hypotheses."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from verifier.units import SAMPLE_RATE
from verifier_tools.adaptation.rows import add_row_id_to_errors, get_speaker
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.transcript_alignment import align_transcript
from verifier_tools.evaluation.trials import TrialChecker
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.runtime.parallel import map_rows
from verifier_tools.runtime.verifier_cache import get_cached_verifier

MIN_PSEUDO_LABEL_CONFIDENCE = 0.95
# Fine-tuning samples less speech than this, which occupies 230 MB.
MAX_SAMPLES = 4 * 3600 * SAMPLE_RATE


class AlignedSpeech(NamedTuple):
    recordings: list[Recording]
    transcribed_count: int  # rows
    pseudo_labelled_count: int

    @property
    def seconds(self) -> float:
        return sum(len(recording.samples) for recording in self.recordings) / SAMPLE_RATE


def align_speech(rows: Sequence[ManifestRow], model: Path, job_count: int | None) -> AlignedSpeech:
    """Force-align each segment once, the transcribed ones first, up to MAX_SAMPLES."""
    segments: dict[object, ManifestRow] = {}
    for row in sorted(rows, key=lambda row: not row.outcome):
        segments.setdefault((row.audio, row.offset, row.duration, row.channel), row)
    rows = list(segments.values())
    recordings: list[Recording] = []
    transcribed_count = pseudo_labelled_count = sample_count = 0
    results = map_rows(partial(_align_row, model), rows, "aligning", job_count)
    for row, runs in zip(rows, results, strict=True):
        recordings += runs
        transcribed_count += bool(runs and row.text)
        pseudo_labelled_count += bool(runs and not row.text)
        sample_count += sum(len(run.samples) for run in runs)
        if sample_count >= MAX_SAMPLES:
            break
    return AlignedSpeech(recordings, transcribed_count, pseudo_labelled_count)


def _align_row(model: Path, row: ManifestRow) -> list[Recording]:
    text = row.text
    if not row.outcome and row.hypothesis.text:
        verdict = TrialChecker(str(model), for_tuning=True)(row).verdict
        if verdict.accepted and verdict.confidence >= MIN_PSEUDO_LABEL_CONFIDENCE:
            text = row.hypothesis.text
    if not text:
        return []
    with add_row_id_to_errors(row):
        verifier = get_cached_verifier(model, row.grammar)
        return align_transcript(row.read_samples(), text, get_speaker(row), verifier)
