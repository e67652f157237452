"""Manifests: JSON Lines files with one utterance and its decoder hypothesis per row."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, lru_cache, partial
from itertools import count
from pathlib import Path
from typing import IO, Any, Self, cast

from verifier.errors import VerifierError
from verifier.hypothesis import Hypothesis
from verifier.storage.atomic import replace_atomically
from verifier.text.language_tags import find_language_index, is_language_tag
from verifier.units import MAX_PROMPT_SECONDS, MAX_SECONDS, Seconds
from verifier_tools.formats.audio import Pcm, read_audio
from verifier_tools.runtime.outputs import validate_output_paths
from verifier_tools.runtime.terminal import escape_unprintable

MAX_LINE_BYTES = 4_000_000
MAX_TIME_SECONDS = 1e9
MAX_WEIGHT = 1e9
BUILTIN_PREFIX = "builtin:"
# The stored keys other than `hypothesis`, each with its description and permitted JSON types.
MANIFEST_KEYS: dict[str, tuple[str, tuple[type, ...]]] = {
    **dict.fromkeys(("id", "speaker", "context"), ("a string or an integer", (str, int))),
    **dict.fromkeys(("audio_filepath", "prompt_filepath", "grammar"), ("a path", (str,))),
    **dict.fromkeys(("offset", "duration"), ("a number of seconds", (int, float))),
    **dict.fromkeys(("text", "outcome", "audio_format", "grammar_name"), ("a string", (str,))),
    **dict.fromkeys(("caller_level", "weight"), ("a number", (int, float))),
    "channel": ("an integer", (int,)),
}
# U+DC80 to U+DCFF are valid: Python represents a file name's undecodable bytes with them.
_INVALID_PATH_CHARACTER = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class Outcome(StrEnum):
    CORRECT = "correct"
    SUBSTITUTION = "substitution"
    OOV = "oov"
    NOISE = "noise"
    INCORRECT = "wrong"  # The error type is unknown, as after a caller's "no" to a confirmation.


@dataclass(frozen=True, slots=True)
class ManifestRow:
    id: str
    audio: Path
    offset: Seconds = 0.0
    duration: Seconds | None = None
    channel: int | None = None  # 1-based
    hypothesis: Hypothesis = Hypothesis("")  # noqa: RUF009 (immutable)
    text: str | None = None  # The reference transcript; None if not transcribed.
    outcome: Outcome | None = None
    speaker: str | None = None
    context: str | None = None
    grammar: Path | None = None
    audio_format: str | None = None  # ENCODING[:RATE] of a headerless file
    prompt: Path | None = None  # The audio that was being played.
    caller_level: float | None = None  # dBFS of the caller's earlier turns
    weight: float | None = None  # The number of calls that this row represents, from `select`.
    grammar_name: str | None = None  # The daemon's name for the grammar of a recorded row.
    language: str | None = None  # a BCP 47 tag
    is_recorded: bool = False  # The row was written by `serve --record`.

    @property
    def is_labelled(self) -> bool:
        return bool(self.text or self.outcome)

    def read_samples(self, max_duration: Seconds = MAX_SECONDS) -> Pcm:
        segment = self.audio, self.offset, self.duration, self.channel
        return read_audio(*segment, audio_format=self.audio_format, max_duration=max_duration)

    def read_prompt(self) -> Pcm | None:
        return read_audio(self.prompt, max_duration=MAX_PROMPT_SECONDS) if self.prompt else None

    def fill_defaults(
        self,
        grammar: Path | None,
        context: str | None,
        channel: int | None,
        audio_format: str | None = None,
    ) -> Self:
        if self.grammar_name and not (self.grammar or grammar):
            raise VerifierError(
                f"the recording used grammar {self.grammar_name[:80]!r}, which the manifest "
                "does not contain: pass its file with --grammar FILE"
            )
        return replace(
            self,
            grammar=self.grammar or grammar,
            context=self.context or context,
            channel=channel if self.channel is None else self.channel,
            audio_format=self.audio_format or audio_format,
        )

    def validate_language(self, model_language: str) -> None:
        if self.language:
            find_language_index(self.language, [model_language], "row")

    def resolve_context(self, model_contexts: Container[str]) -> str | None:
        """Return the context to check with. As in the daemon, a recorded one may be unknown."""
        return (
            None
            if self.is_recorded and (self.context or "") not in model_contexts
            else self.context
        )


@dataclass(frozen=True, slots=True)
class InvalidRow:
    id: str
    error: str


def read_manifest(
    path: Path | str,
    *,
    require_hypothesis: bool = True,
    named_grammars: Mapping[str, Path] | None = None,
) -> Iterator[ManifestRow | InvalidRow]:
    """Yield the rows in order, with absolute paths. The default `id` is the line number.

    `named_grammars` has the files for rows that have only a `grammar_name`.
    """
    path = Path(path)
    has_several_grammars = cache(partial(_has_several_grammars, path))
    for row in _read_rows(path, require_hypothesis):
        if isinstance(row, ManifestRow) and not row.grammar and (name := row.grammar_name):
            if grammar := (named_grammars or {}).get(name):
                row = replace(row, grammar=grammar)
            elif has_several_grammars():  # so one --grammar cannot apply to all rows
                row = InvalidRow(
                    row.id,
                    f"{path} has several prompts, and only the name of grammar {name[:80]!r}: "
                    f"add each file with `verifier import {path} --named-grammar NAME=FILE -o NEW`",
                )
        yield row


def _has_several_grammars(path: Path) -> bool:
    if not path.is_file():  # A pipe can be read only once.
        return True
    rows = (row for row in _read_rows(path, False) if isinstance(row, ManifestRow))
    return len({row.grammar_name for row in rows if not row.grammar}) > 1


def _read_rows(path: Path, require_hypothesis: bool) -> Iterator[ManifestRow | InvalidRow]:
    directory = path.absolute().parent
    with _open_manifest(path, "rb", path.suffix) as file:
        for line_number in count(1):
            row_id, location = str(line_number), f"{path}, line {line_number}"
            try:
                if not (line := _read_line(file)):
                    return
            except (OSError, EOFError, zlib.error) as error:
                yield InvalidRow(row_id, f"{location}: the remainder cannot be read: {error}")
                return
            if line.isspace() and len(line) <= MAX_LINE_BYTES:
                continue
            try:
                fields = parse_manifest_line(line)
                row_id = _parse_identifier(fields, "id") or row_id
                yield build_row(row_id, fields, directory, require_hypothesis)
            except VerifierError as error:
                yield InvalidRow(row_id, f"{location}: {error}")


def find_row(path: Path, row_id: str) -> ManifestRow:
    row = next((row for row in read_manifest(path) if row.id == row_id), None)
    if not isinstance(row, ManifestRow):
        message = row.error if row else f"{path} has no row with id {row_id!r}"
        raise VerifierError(escape_unprintable(message))
    return row


def write_manifest(path: Path | str, rows: Iterable[ManifestRow]) -> int:
    """Replace `path` atomically, and return the row count."""
    path = Path(path)
    directory = path.absolute().parent.resolve()
    validate_output_paths([path], [])
    row_count = 0
    with (
        replace_atomically(path, is_private=True) as temp_path,
        _open_manifest(temp_path, "wb", path.suffix) as file,
    ):
        for row in rows:
            file.write(format_manifest_line(row, directory).encode() + b"\n")
            row_count += 1
    return row_count


def format_manifest_line(row: ManifestRow, base_directory: Path | None = None) -> str:
    """Serialise `row`. Paths are relative to `base_directory`, or absolute if it is None."""
    fields = {
        "id": row.id,
        "audio_filepath": _format_path(row.audio, base_directory),
        "offset": row.offset or None,
        "duration": row.duration,
        "channel": row.channel,
        "audio_format": row.audio_format,
        "prompt_filepath": row.prompt and _format_path(row.prompt, base_directory),
        "caller_level": row.caller_level,
        "context": row.context,
        "language": row.language,
        "grammar": row.grammar and _format_path(row.grammar, base_directory),
        "text": row.text,
        "outcome": row.outcome,
        "speaker": row.speaker,
        "weight": row.weight,
        "hypothesis": row.hypothesis.to_dict(),
    }
    return json.dumps({key: value for key, value in fields.items() if value is not None})


def _open_manifest(path: Path, mode: str, suffix: str) -> IO[bytes]:
    return cast(IO[bytes], (gzip.open if suffix.lower() == ".gz" else open)(path, mode))


def _read_line(file: IO[bytes]) -> bytes:
    """Consume the next line, and return at most its first MAX_LINE_BYTES + 1 bytes."""
    line = remainder = file.readline(MAX_LINE_BYTES + 1)
    while remainder and not remainder.endswith(b"\n"):
        remainder = file.readline(MAX_LINE_BYTES)
    return line


def parse_manifest_line(line: bytes) -> dict[str, Any]:
    if len(line) > MAX_LINE_BYTES:
        raise VerifierError(f"the line is longer than {MAX_LINE_BYTES:,} bytes")
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise VerifierError("not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deep or too large")
        raise VerifierError(f"not JSON ({cause}); a manifest has one object per line") from None
    if not isinstance(fields, dict):
        raise VerifierError("not a JSON object; a manifest has one object per line")
    return fields


def build_row(
    row_id: str, fields: dict[str, Any], base_directory: Path, require_hypothesis: bool = True
) -> ManifestRow:
    if not (audio_path := _parse_path(fields, "audio_filepath", base_directory)):
        raise VerifierError("the row has no 'audio_filepath'")
    hypothesis = fields.get("hypothesis")
    if hypothesis is None and require_hypothesis:
        raise VerifierError("the row has no 'hypothesis'")
    if hypothesis is None or isinstance(hypothesis, str):
        hypothesis = {"text": hypothesis or ""}
    outcome, text = _parse_outcome(_get_field(fields, "outcome")), _get_field(fields, "text")
    if is_blank(text):  # With an outcome, an empty transcript means that there is no speech.
        text = "" if text == "" and outcome else None
    return ManifestRow(
        id=row_id,
        audio=audio_path,
        grammar=_parse_path(fields, "grammar", base_directory),
        offset=_parse_bounded(fields, "offset", 0, MAX_TIME_SECONDS) or 0.0,
        duration=_parse_bounded(fields, "duration", 0, MAX_TIME_SECONDS),
        channel=_get_field(fields, "channel"),
        hypothesis=Hypothesis.from_dict(hypothesis),
        text=text,
        outcome=outcome,
        speaker=_parse_identifier(fields, "speaker"),
        context=_parse_identifier(fields, "context"),
        audio_format=_get_field(fields, "audio_format"),
        prompt=_parse_path(fields, "prompt_filepath", base_directory),
        caller_level=_parse_bounded(fields, "caller_level", -200, 200),
        weight=_parse_bounded(fields, "weight", 1, MAX_WEIGHT),
        grammar_name=_get_field(fields, "grammar_name"),
        # Other tools also write this key, with values such as "English" or an integer.
        language=tag if is_language_tag(tag := str(fields.get("language"))) else None,
        is_recorded="verdict" in fields,
    )


def is_blank(transcript: str | None) -> bool:
    """Return whether `transcript` is missing, or only a placeholder such as "-" or "?"."""
    return not any(map(str.isalnum, transcript or ""))


def resolve_path(value: str, base_directory: Path) -> Path:
    """Resolve a path in a file. The name of a built-in grammar is not a path, and is unchanged."""
    return Path(value) if value.startswith(BUILTIN_PREFIX) else base_directory / value


def _get_field(fields: dict[str, Any], key: str) -> Any:
    description, types = MANIFEST_KEYS[key]
    if (value := fields.get(key)) is not None and type(value) not in types:
        raise VerifierError(f"'{key}' must be {description}, not {type(value).__name__}")
    return value


def _parse_path(fields: dict[str, Any], key: str, base_directory: Path) -> Path | None:
    value: str = _get_field(fields, key) or ""
    if match := _INVALID_PATH_CHARACTER.search(value):
        raise VerifierError(f"'{key}' contains the invalid path character {match[0]!a}")
    return resolve_path(value, base_directory) if value else None


def _parse_identifier(fields: dict[str, Any], key: str) -> str | None:
    value = _get_field(fields, key)
    return None if value in (None, "") else str(value)


def _parse_bounded(fields: dict[str, Any], key: str, low: float, high: float) -> float | None:
    value: float | None = _get_field(fields, key)
    if value is not None and not low <= value <= high:
        raise VerifierError(f"'{key}' must be {low:g} to {high:g}, not {value!s:.40}")
    return value


def _parse_outcome(value: str | None) -> Outcome | None:
    try:
        return Outcome(value.strip().lower()) if value else None
    except ValueError:
        raise VerifierError(f"'outcome' is {value!r}, not one of {', '.join(Outcome)}") from None


def _format_path(path: Path, base_directory: Path | None) -> str:
    if str(path).startswith(BUILTIN_PREFIX):
        return str(path)
    if base_directory is None:
        return str(path.absolute())
    directory = _compute_relative_path(path.absolute().parent, base_directory)
    return os.path.normpath(os.path.join(directory, path.name))


@lru_cache(maxsize=64)
def _compute_relative_path(directory: Path, base_directory: Path) -> str:
    # Both paths are resolved, because ".." after a symbolic link leads to the target's parent.
    return os.path.relpath(directory.resolve(), base_directory)
