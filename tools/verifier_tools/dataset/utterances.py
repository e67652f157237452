"""Conversion of one recording and its decoder output to labelled manifest rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from verifier.errors import VerifierError
from verifier.units import MAX_SECONDS, Seconds
from verifier_tools.dataset.decoder_outputs import DecoderOutput
from verifier_tools.dataset.labels import ENTIRE_RECORDING, RecordingAnnotations, resolve_outcome
from verifier_tools.formats.audio import read_duration
from verifier_tools.formats.hypotheses.reader import read_results
from verifier_tools.formats.hypotheses.results import (
    DecoderResult,
    merge_results,
    rebase_times,
    segment_recording,
)
from verifier_tools.formats.manifest import InvalidRow, ManifestRow, Outcome, is_blank
from verifier_tools.formats.transcripts import Annotation
from verifier_tools.runtime.verifier_cache import get_cached_verifier

# These outcomes describe the audio, so they remain valid for another decoder's hypothesis.
AUDIO_OUTCOMES = (Outcome.NOISE, Outcome.OOV)
DecodeFunction = Callable[[ManifestRow, Seconds], list[DecoderResult]]


@dataclass(frozen=True, slots=True)
class RecordingJob:
    row: ManifestRow
    output: DecoderOutput
    annotations: RecordingAnnotations


@dataclass(frozen=True)
class RecordingProcessor:
    model: str | None
    pronunciations: Path | None
    decoder_name: str | None
    decode: DecodeFunction | None
    is_blank_noise: bool

    def __call__(self, job: RecordingJob | InvalidRow) -> list[ManifestRow | InvalidRow]:
        if isinstance(job, InvalidRow):
            return [job]
        default = job.annotations.get(ENTIRE_RECORDING, Annotation())
        row = _apply_metadata(job.row, default)
        has_blank_label = self.is_blank_noise and default.text is not None
        is_labelled = row.is_labelled or has_blank_label or bool(default.text or default.outcome)
        try:
            if (duration := row.duration) is None:
                duration = read_duration(row.audio, row.audio_format) - row.offset
            if self.decode:
                results = self.decode(row, duration)
            elif isinstance(job.output, Path):
                results = read_results(job.output, row.audio, row.channel)
            else:
                results = job.output or []
            rows = _split_utterances(row, results, duration, is_labelled)
            if (number := max(job.annotations, default=ENTIRE_RECORDING)) > len(rows):
                raise VerifierError(f"a transcript names utterance {number} of only {len(rows)}")
        except (VerifierError, OSError) as error:
            return [InvalidRow(row.id, str(error))]
        # A segmented recording has no transcript, so `default` contributes only its metadata.
        return [self._label_row(r, job.annotations.get(n, default)) for n, r in enumerate(rows, 1)]

    def _label_row(self, row: ManifestRow, annotation: Annotation) -> ManifestRow | InvalidRow:
        row = _apply_metadata(row, annotation)
        text, outcome = self._merge_labels(row, annotation)
        if self.decode and outcome not in AUDIO_OUTCOMES:
            outcome = None
        hypothesis = row.hypothesis
        if self.decoder_name and hypothesis.decoder:
            hypothesis = replace(hypothesis, decoder=self.decoder_name)
        try:
            row.read_samples()  # Validates the audio.
            if text:
                verifier = get_cached_verifier(self.model, row.grammar, self.pronunciations)
                outcome = resolve_outcome(text, hypothesis.text, outcome, verifier)
        except VerifierError as error:
            return InvalidRow(row.id, str(error))
        return replace(row, hypothesis=hypothesis, text=text, outcome=outcome)

    def _merge_labels(
        self, row: ManifestRow, annotation: Annotation
    ) -> tuple[str | None, Outcome | None]:
        """Return the transcript and outcome. A blank cell does not remove the row's labels."""
        if annotation.outcome is Outcome.NOISE:  # Any transcribed words are not the caller's.
            return "", Outcome.NOISE
        if annotation.text or annotation.outcome:
            return annotation.text or row.text, annotation.outcome
        if is_blank(row.text) and not row.outcome:
            has_blank_label = self.is_blank_noise and (row.text, annotation.text) != (None, None)
            return ("", Outcome.NOISE) if has_blank_label else (None, None)
        return row.text, row.outcome


def _apply_metadata(row: ManifestRow, annotation: Annotation) -> ManifestRow:
    return replace(
        row,
        channel=annotation.channel or row.channel,
        speaker=annotation.speaker or row.speaker,
        context=annotation.context or row.context,
        grammar=annotation.grammar or row.grammar,
        weight=annotation.weight or row.weight,
    )


def _split_utterances(
    row: ManifestRow, results: list[DecoderResult], duration: Seconds, is_labelled: bool
) -> list[ManifestRow]:
    results = [result for result in results if result.hypothesis.text]
    has_endpoints = all(result.is_endpointed and result.start is not None for result in results)
    should_split = (len(results) > 1 and has_endpoints) or duration > MAX_SECONDS
    if is_labelled or not results or not should_split:
        return [replace(row, hypothesis=rebase_times(merge_results(results), duration))]
    rows = []
    for number, (start, length, hypothesis) in enumerate(segment_recording(results, duration), 1):
        row_id, offset = f"{row.id}#{number}", round(row.offset + start, 6)
        rows.append(replace(row, id=row_id, offset=offset, duration=length, hypothesis=hypothesis))
    return rows
