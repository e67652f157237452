"""The pipeline of `import` and `decode`: list the recordings, process each, write the rows."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from verifier import Hypothesis, VerifierError
from verifier_tools.dataset.decoder_outputs import DecoderOutput, create_output_lookup
from verifier_tools.dataset.labels import ENTIRE_RECORDING, RecordingAnnotations, read_annotations
from verifier_tools.dataset.lost_labels import require_existing_labels
from verifier_tools.dataset.names import RecordingIndex
from verifier_tools.dataset.recordings import ListedRow, SkippedFile, is_manifest, list_recordings
from verifier_tools.dataset.utterances import (
    AUDIO_OUTCOMES,
    DecodeFunction,
    RecordingJob,
    RecordingProcessor,
)
from verifier_tools.formats import kaldi, manifest
from verifier_tools.formats.audio import read_duration
from verifier_tools.formats.headerless import UNSUPPORTED_SUFFIXES
from verifier_tools.formats.hypotheses.results import DecoderResult
from verifier_tools.formats.input_files import list_input_files
from verifier_tools.formats.manifest import InvalidRow, ManifestRow, Outcome
from verifier_tools.runtime.outputs import FileKind, validate_outputs
from verifier_tools.runtime.parallel import DEFAULT_BATCH_SIZE, map_rows
from verifier_tools.runtime.terminal import escape_unprintable
from verifier_tools.runtime.verifier_cache import get_cached_verifier

DECODING_BATCH_SIZE = 4

NO_OUTPUT_WARNING = "recordings were skipped because they have no decoder output"
UNMATCHED_WARNING = "transcripts match no utterance"
BLANK_WARNING = "blank transcripts were read as {} (see --blank)"
NOT_AUDIO_WARNING = "files were skipped because they are not in a known audio format"
NO_GRAMMAR_WARNING = "incorrect hypotheses are unclassified: --grammar identifies substitutions"


@dataclass(frozen=True)
class ImportConfig:
    sources: Sequence[Path]
    hypotheses: Path | None = None
    transcripts: Path | None = None
    grammar: Path | None = None
    channel: int | None = None
    context: str | None = None
    audio_format: str | None = None
    named_grammars: Mapping[str, Path] = field(default_factory=dict)
    blank: str = "unlabelled"
    model: str | None = None
    pronunciations: Path | None = None
    decoder: str | None = None
    output: Path | None = None
    force: bool = False
    jobs: int | None = None

    def list_recordings(self) -> Iterator[tuple[Path, ListedRow]]:
        return list_recordings(self.sources, self.named_grammars, bool(self.audio_format))


@dataclass
class _ImportSummary:
    outcome_counts: Counter[str] = field(default_factory=Counter)
    warning_counts: Counter[str] = field(default_factory=Counter)
    first_ids: dict[str, str] = field(default_factory=dict)
    error_count: int = 0

    def add_warning(self, warning: str, row_id: str) -> None:
        self.warning_counts[warning] += 1
        self.first_ids.setdefault(warning, row_id)

    def format_lines(self) -> Iterator[str]:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.outcome_counts.most_common())
        yield f"{self.outcome_counts.total():,} utterances" + (f": {counts}" if counts else "")
        for warning, count in self.warning_counts.items():
            yield f"{count:,} {warning}; the first is {escape_unprintable(self.first_ids[warning])}"
        if self.error_count:
            yield f"{self.error_count:,} skipped because of the errors above"


def build_manifest(config: ImportConfig, decode: DecodeFunction | None = None) -> bool:
    """Write the manifest to `config.output` or stdout. Return False if a row had an error."""
    input_files = _list_input_files(config, is_decoding=decode is not None)
    validate_outputs([(config.output, FileKind.MANIFEST)], input_files, config.force)
    if config.grammar or config.model or config.pronunciations:  # Report a load error only once.
        get_cached_verifier(config.model, config.grammar, config.pronunciations)
    processor = RecordingProcessor(
        config.model, config.pronunciations, config.decoder, decode, config.blank == "noise"
    )
    summary = _ImportSummary()
    jobs = _JobFactory(config, summary, is_decoding=decode is not None).create_jobs()
    batch_size = DECODING_BATCH_SIZE if decode else DEFAULT_BATCH_SIZE
    results = map_rows(processor, jobs, "recordings", config.jobs, batch_size=batch_size)
    rows = _count_and_filter_rows(chain.from_iterable(results), summary)
    if config.output:
        rows = rows if config.force else require_existing_labels(config.output, rows)
        manifest.write_manifest(config.output, rows)
    else:
        for row in rows:
            print(manifest.format_manifest_line(row))
    print("\n".join(summary.format_lines()), file=sys.stderr)
    return not summary.error_count


def _list_input_files(config: ImportConfig, is_decoding: bool) -> Iterator[Path | str | None]:
    yield from list_input_files([], config.model, config.grammar, config.pronunciations)
    yield from config.named_grammars.values()
    sources = [*config.sources, *filter(None, [config.hypotheses, config.transcripts])]
    for path in sources:
        yield from (path, *(path / name for name in kaldi.TABLE_NAMES))
    if not all(path.is_file() or path.is_dir() for path in sources):
        return  # A pipe can be read only once.
    for _, row in config.list_recordings():
        yield from (row.audio, row.grammar) if isinstance(row, ManifestRow) else ()
    for job in _JobFactory(config, _ImportSummary(), is_decoding).create_jobs():
        if isinstance(job, RecordingJob):
            yield job.output if isinstance(job.output, Path) else None
            yield from (annotation.grammar for annotation in job.annotations.values())


def _count_and_filter_rows(
    rows: Iterable[ManifestRow | InvalidRow], summary: _ImportSummary
) -> Iterator[ManifestRow]:
    for row in rows:
        if isinstance(row, InvalidRow):
            summary.error_count += 1
            tqdm.write(escape_unprintable(f"{row.id}: {row.error}"), sys.stderr)
            continue
        summary.outcome_counts[row.outcome or "unlabelled"] += 1
        if row.outcome is Outcome.INCORRECT and row.text and not row.grammar:
            summary.add_warning(NO_GRAMMAR_WARNING, row.id)
        yield row
    if not summary.outcome_counts:
        raise VerifierError("no manifest was written: " + "; ".join(summary.format_lines()))


class _JobFactory:
    """Pairs each recording with its decoder output and annotations."""

    def __init__(self, config: ImportConfig, summary: _ImportSummary, is_decoding: bool) -> None:
        self._config, self._summary, self._is_decoding = config, summary, is_decoding
        sources, hypotheses = config.sources, config.hypotheses
        recordings = config.list_recordings() if config.transcripts or hypotheses else ()
        rows = (row for _, row in recordings if not isinstance(row, SkippedFile))
        index = RecordingIndex(
            {r.id: r.audio if isinstance(r, ManifestRow) else None for r in rows}
        )
        self._find_output = create_output_lookup(hypotheses, index, config.channel, sources)
        self._annotations: dict[str, RecordingAnnotations] = {}
        if config.transcripts:
            self._annotations, unmatched = read_annotations(config.transcripts, index)
            for name in unmatched:
                summary.add_warning(UNMATCHED_WARNING, name)

    def create_jobs(self) -> Iterator[RecordingJob | InvalidRow]:
        seen_ids: set[str] = set()
        has_invalid_row = False
        for source, row in self._config.list_recordings():
            if isinstance(row, SkippedFile):
                self._summary.add_warning(NOT_AUDIO_WARNING, row.name)
            elif isinstance(row, InvalidRow):
                has_invalid_row = True
                yield row
            elif row.id in seen_ids:
                yield InvalidRow(row.id, f"{source}: an earlier recording has the same id")
            else:
                seen_ids.add(row.id)
                try:
                    yield from self._create_job(source, row)
                except VerifierError as error:
                    yield InvalidRow(row.id, str(error))
        if not (seen_ids or has_invalid_row):
            sources = ", ".join(map(str, self._config.sources))
            _, *warnings = self._summary.format_lines()
            raise VerifierError("; ".join([f"no recordings in {sources}", *warnings]))

    def _create_job(self, source: Path, row: ManifestRow) -> Iterator[RecordingJob]:
        config, annotations = self._config, self._annotations.get(row.id, {})
        row = replace(row, channel=row.channel or None)  # Channel 0 is imported as unset.
        row = row.fill_defaults(config.grammar, config.context, config.channel, config.audio_format)
        if row.audio.suffix.lower() in UNSUPPORTED_SUFFIXES:  # even if it has no decoder output
            read_duration(row.audio)
        output = None
        if not self._is_decoding:
            row, output = self._select_output(source, row, annotations)
            if output is None:
                self._summary.add_warning(NO_OUTPUT_WARNING, row.id)
                return
        if any(annotation.text == "" for annotation in annotations.values()):
            self._summary.add_warning(BLANK_WARNING.format(config.blank), row.id)
        yield RecordingJob(row, output, annotations)

    def _select_output(
        self, source: Path, row: ManifestRow, annotations: RecordingAnnotations
    ) -> tuple[ManifestRow, DecoderOutput]:
        """Return the decoder output of highest precedence, and `row` without outdated labels."""
        if self._config.hypotheses:
            return _remove_outcome(row), self._find_output(row)
        if (annotation := annotations.get(ENTIRE_RECORDING)) and annotation.hypothesis:
            return _remove_outcome(row), [DecoderResult(annotation.hypothesis)]
        if is_manifest(source):
            sidecar_output = None if row.hypothesis.text else self._find_output(row)
            return row, sidecar_output or [DecoderResult(row.hypothesis)]
        if row.text is not None:  # A Kaldi data directory, whose `text` is the only hypothesis.
            return replace(row, text=None), [DecoderResult(Hypothesis(row.text))]
        return row, self._find_output(row)


def _remove_outcome(row: ManifestRow) -> ManifestRow:
    """Remove the outcome of the previous hypothesis, unless it describes the audio."""
    return row if row.outcome in AUDIO_OUTCOMES else replace(row, outcome=None)
