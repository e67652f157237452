"""Lookup of each recording's decoder output."""

import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from verifier.errors import VerifierError
from verifier.hypothesis import Hypothesis, Word
from verifier_tools.dataset.names import RecordingIndex
from verifier_tools.formats import kaldi
from verifier_tools.formats.hypotheses import ctm
from verifier_tools.formats.hypotheses.reader import FORMAT_BY_SUFFIX, OutputFormat, detect_format
from verifier_tools.formats.hypotheses.results import DecoderResult, shift_times, split_at_pauses
from verifier_tools.formats.manifest import ManifestRow

# A per-recording file is passed as a path, so that a worker process parses it.
DecoderOutput = Path | list[DecoderResult] | None


def create_output_lookup(
    path: Path | None, index: RecordingIndex, channel: int | None, sources: Sequence[Path]
) -> Callable[[ManifestRow], DecoderOutput]:
    """Return the function that finds a row's decoder output, given `--hypotheses` as `path`."""
    if path is None or (path.is_dir() and not (path / "text").is_file()):
        return _DirectoryLookup(path and path.absolute(), index).find
    if (output_format := detect_format(path)) is OutputFormat.CTM:
        return _CtmLookup(path, index, channel, sources).find
    if output_format is OutputFormat.KALDI:
        table = kaldi.read_table(path / "text" if path.is_dir() else path)
        texts = {index.find(name): text for name, text in table.items()}
        return lambda row: [DecoderResult(Hypothesis(texts[row.id]))] if row.id in texts else None
    if len(index) > 1:
        raise VerifierError(
            f"{path} does not identify its recording: set --hypotheses to a directory "
            "with one such file per recording, or to a CTM or Kaldi text file"
        )
    return lambda row: path.absolute()


class _DirectoryLookup:
    """One file per recording, with the same stem: beside it, or in a parallel directory tree."""

    def __init__(self, directory: Path | None, index: RecordingIndex) -> None:
        self._directory, self._index = directory, index
        self._list_files = lru_cache(maxsize=64)(_list_files_by_stem)

    def find(self, row: ManifestRow) -> DecoderOutput:
        subdirectory, _, name = row.id.rpartition("/")
        # whisper.cpp appends its suffix to the complete name of the audio file.
        is_entire_file = row.duration is None and not row.offset
        stems = {name, row.audio.stem, row.audio.name} if is_entire_file else {name}
        if self._directory is None:
            return self._find_file(row.audio.parent, stems)
        if path := self._find_file(self._directory / subdirectory, stems):
            return path
        # Decoders often write to one flat directory, which is usable if the name is unique.
        path = self._find_file(self._directory, stems)
        return path if path and self._index.find(name) == row.id else None

    def _find_file(self, directory: Path, stems: set[str]) -> Path | None:
        files_by_stem = self._list_files(directory)
        matches = sorted(file for stem in stems for file in files_by_stem.get(stem, ()))
        if len(matches) > 1:
            raise VerifierError(f"ambiguous decoder output: {' and '.join(matches)} both match")
        return directory / matches[0] if matches else None


def _list_files_by_stem(directory: Path) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for name in os.listdir(directory) if directory.is_dir() else ():
        stem, suffix = os.path.splitext(name)
        if suffix.lower() in FORMAT_BY_SUFFIX:
            files.setdefault(stem, []).append(name)
    return files


class _CtmLookup:
    """One CTM file, keyed by utterance id or by the recording id of a Kaldi segment."""

    def __init__(
        self, path: Path, index: RecordingIndex, channel: int | None, sources: Sequence[Path]
    ) -> None:
        self._words = {index.find(k) or k: v for k, v in ctm.read_ctm(path, channel).items()}
        self._recording_ids: dict[str, str] = {}
        for directory in filter(kaldi.is_data_directory, sources):
            self._recording_ids |= kaldi.read_recording_ids(directory)

    def find(self, row: ManifestRow) -> DecoderOutput:
        if (words := self._words.get(self._recording_ids.get(row.id, ""))) is None:
            words = self._words.get(row.id)
            return None if words is None else split_at_pauses(words, ctm.DECODER_NAME)
        bounds = row.offset, row.offset + (float("inf") if row.duration is None else row.duration)
        start, end = (bisect_left(words, time, key=_compute_midpoint) for time in bounds)
        segment_words = [_clip_word(word, *bounds) for word in words[start:end]]
        results = split_at_pauses(segment_words, ctm.DECODER_NAME)
        return [DecoderResult(shift_times(result.hypothesis, -row.offset)) for result in results]


def _compute_midpoint(word: Word) -> float:
    return ((word.start or 0) + (word.end or 0)) / 2


def _clip_word(word: Word, start: float, end: float) -> Word:
    return replace(word, start=max(word.start or 0, start), end=min(word.end or 0, end))
