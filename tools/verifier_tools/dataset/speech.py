"""Speech and noise manifests, read as recordings."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

from verifier import VerifierError, Word
from verifier.text.language import SILENCE_SYMBOL, Language
from verifier.text.normalisation import fold_text
from verifier.units import SAMPLE_RATE
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.dataset.transcript_alignment import align_transcript
from verifier_tools.formats.audio import MAX_RECORDING_SECONDS, Pcm, read_audio
from verifier_tools.formats.manifest import ManifestRow, build_row, parse_manifest_line
from verifier_tools.runtime.parallel import map_rows
from verifier_tools.runtime.verifier_cache import get_cached_verifier

# Consecutive rows of one audio file go to one worker, which then decodes the file once.
MAX_ROWS_PER_JOB = 1000

Transform = Callable[[Recording], Recording]


def read_recordings(
    manifests: Sequence[Path],
    language: Language | None = None,
    aligner: Path | str | None = None,
    job_count: int | None = 1,
    transform: Transform | None = None,
    stride: int = 1,
) -> Iterator[Recording]:
    """Yield each row's audio with its aligned `words`, which are empty for a noise manifest.

    With the model `aligner`, a row that has `text` and no phone times is force-aligned.
    `transform` is applied to each recording in the worker processes. One row in `stride` is read.
    """
    for manifest in manifests:
        load_rows = partial(_load_rows, manifest, language, aligner, transform)
        jobs = _group_rows(islice(read_speech_rows(manifest), 0, None, stride))
        description = f"reading {manifest.parent.name}"
        yield from chain.from_iterable(
            map_rows(load_rows, jobs, description, job_count, batch_size=1)
        )


def _group_rows(rows: Iterable[ManifestRow]) -> Iterator[list[ManifestRow]]:
    for _, group in groupby(rows, lambda row: row.audio):
        while job := list(islice(group, MAX_ROWS_PER_JOB)):
            yield job


def _load_rows(
    manifest: Path,
    language: Language | None,
    aligner: Path | str | None,
    transform: Transform | None,
    rows: list[ManifestRow],
) -> list[Recording]:
    recordings = []
    for row in rows:
        try:
            span = row.offset, row.duration, row.channel
            samples = read_audio(row.audio, *span, max_duration=MAX_RECORDING_SECONDS)
            recording = build_recording(samples, row.speaker or "", row.hypothesis.words, language)
            if aligner and row.text and not recording.words:
                verifier = get_cached_verifier(aligner)
                recordings += align_transcript(samples, row.text, recording.speaker, verifier)
            else:
                recordings.append(recording)
        except VerifierError as error:
            raise VerifierError(f"{manifest}, line {row.id}: {error}") from None
    return list(map(transform, recordings)) if transform else recordings


def read_speech_rows(manifest: Path) -> Iterator[ManifestRow]:
    """Yield rows with the line number as the id and `words` as the hypothesis."""
    line_number = 0
    try:
        with (gzip.open if manifest.suffix == ".gz" else open)(manifest, "rb") as lines:
            for line_number, line in enumerate(lines, 1):
                if line.strip():
                    fields = parse_manifest_line(line)
                    fields["hypothesis"] = {"text": "", "words": fields.get("words")}
                    yield build_row(str(line_number), fields, manifest.parent)
    except (EOFError, VerifierError, zlib.error) as error:
        raise VerifierError(f"{manifest}, line {line_number}: {error}") from None


def build_recording(
    samples: Pcm, speaker: str, words: Iterable[Word], language: Language | None
) -> Recording:
    """Drop silence phones, and map the others to the phone symbols of `language` if it is set."""
    if not len(samples):
        raise VerifierError("the audio has no samples")
    spoken_words, previous_start = [], 0
    for word in words:
        phones = [(_normalise_phone(phone.phone, language), phone) for phone in word.phones]
        if not (phones := [pair for pair in phones if pair[0] != SILENCE_SYMBOL]):
            continue
        times = [phone.start for _, phone in phones] + [phones[-1][1].end]
        boundaries = [round(time * SAMPLE_RATE) for time in times if time is not None]
        is_ordered = len(boundaries) == len(times) and sorted(boundaries) == boundaries
        if not (is_ordered and previous_start <= boundaries[0] < len(samples)):
            raise VerifierError(f"'{word.word}' has unordered or out-of-range times {times}")
        previous_start = boundaries[0]
        symbols = tuple(symbol for symbol, _ in phones)
        spoken_words.append(SpokenWord(fold_text(word.word), symbols, tuple(boundaries)))
    return Recording(samples, speaker, tuple(spoken_words))


def _normalise_phone(symbol: str, language: Language | None) -> str:
    if language is None:
        return symbol
    if (phone_id := language.find_phone_id(symbol)) is None:
        raise VerifierError(f"'{symbol}' is not a phone of language '{language.name}'")
    return language.phones[phone_id]
