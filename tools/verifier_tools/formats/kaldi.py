"""Kaldi data directories: `wav.scp`, and optionally `segments`, `text` and `utt2spk`."""

import re
from collections.abc import Container, Iterator
from pathlib import Path

from verifier.errors import VerifierError
from verifier_tools.formats.lines import parse_number, read_lines
from verifier_tools.formats.manifest import InvalidRow, ManifestRow

TABLE_NAMES = ("wav.scp", "text", "utt2spk", "segments")


def is_data_directory(path: Path) -> bool:
    return (path / "wav.scp").is_file()


def read_table(path: Path) -> dict[str, str]:
    """Map the first field of each line to the rest of the line."""
    table: dict[str, str] = {}
    for line_number, line in enumerate(read_lines(path), 1):
        if fields := line.strip().split(maxsplit=1):
            key, value = fields[0], "".join(fields[1:])
            if table.setdefault(key, value) != value:
                raise VerifierError(f"{path}, line {line_number}: duplicate key {key}")
    return table


def read_data_directory(directory: Path) -> Iterator[ManifestRow | InvalidRow]:
    recordings = read_table(directory / "wav.scp")
    texts, speakers, segments = (
        read_table(directory / name) if (directory / name).exists() else {}
        for name in TABLE_NAMES[1:]
    )
    for key in segments or recordings:
        try:
            segment = _parse_segment(segments[key]) if segments else (key, 0, None, None)
            source, offset, duration, channel = segment
            if source not in recordings:
                raise VerifierError(f"recording {source} is not in wav.scp")
            audio_path = _resolve_audio_path(directory, recordings[source])
            text, speaker = texts.get(key), speakers.get(key)
            yield ManifestRow(
                key, audio_path, offset, duration, channel, text=text, speaker=speaker
            )
        except VerifierError as error:
            yield InvalidRow(key, f"{directory}: {error}")


def read_recording_ids(directory: Path) -> dict[str, str]:
    """Map each utterance id in `segments` to its recording id."""
    segments = read_table(directory / "segments") if (directory / "segments").exists() else {}
    return {key: segment.split()[0] for key, segment in segments.items() if segment}


def read_recording_text(path: Path, audio_path: Path) -> str:
    """Return the text for `audio_path` from a `text` file or a data directory."""
    if is_data_directory(path):
        rows = [row for row in read_data_directory(path) if isinstance(row, ManifestRow)]
        rows = [row for row in rows if row.audio.resolve() == audio_path.resolve()]
        if rows and all(row.text is not None for row in rows):
            return " ".join(str(row.text) for row in sorted(rows, key=lambda row: row.offset))
    texts = read_table(path / "text" if path.is_dir() else path)
    return texts[find_recording_key(texts, audio_path, path)]


def find_recording_key(keys: Container[str], audio_path: Path, table_path: Path) -> str:
    for key in (str(audio_path), audio_path.name, audio_path.stem):
        if key in keys:
            return key
    raise VerifierError(f"{table_path} has no line for recording {audio_path.stem}")


def _parse_segment(entry: str) -> tuple[str, float, float | None, int | None]:
    """Return the recording id, offset, duration and channel. An end of -1 is the file's end."""
    fields = entry.split()
    if len(fields) < 3 or not re.fullmatch("[0-7]?", " ".join(fields[3:])):
        raise VerifierError(f"segments entry {entry[:40]!r} is not 'recording start end [channel]'")
    channel = int(fields[3]) + 1 if fields[3:] else None  # Kaldi counts from 0.
    start, end = parse_number(fields[1], "segment start"), parse_number(fields[2], "segment end")
    return fields[0], start, None if end == -1 else round(end - start, 6), channel


def _resolve_audio_path(directory: Path, entry: str) -> Path:
    if entry.endswith("|"):
        raise VerifierError(
            "wav.scp entry is a shell command, which is never run: list an audio file"
        )
    # Kaldi paths are relative to the recipe directory, typically two levels above the data.
    directory = directory.absolute()
    candidates = [base / entry for base in (Path.cwd(), directory, *directory.parents[:2])]
    return next(filter(Path.exists, candidates), candidates[0])
