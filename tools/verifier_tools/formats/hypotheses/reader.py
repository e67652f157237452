"""Format detection and reading of decoder output files."""

from enum import Enum
from pathlib import Path

from verifier.errors import HypothesisError, VerifierError
from verifier.hypothesis import Hypothesis
from verifier.units import Seconds
from verifier_tools.formats import kaldi
from verifier_tools.formats.hypotheses import ctm, results
from verifier_tools.formats.hypotheses.json_formats import parse_json
from verifier_tools.formats.hypotheses.results import DecoderResult, split_at_pauses

MAX_FILE_BYTES = 32 << 20
OutputFormat = Enum("OutputFormat", "JSON NLSML CTM TEXTGRID KALDI")
FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".json", ".jsonl"), OutputFormat.JSON),
    **dict.fromkeys((".xml", ".nlsml"), OutputFormat.NLSML),
    ".ctm": OutputFormat.CTM,
    ".textgrid": OutputFormat.TEXTGRID,
}
FORMAT_BY_PREFIX = {"{": OutputFormat.JSON, "[": OutputFormat.JSON, "<": OutputFormat.NLSML}


def read_hypothesis(
    path: Path, audio_path: Path, duration: Seconds, channel: int | None = None
) -> Hypothesis:
    """Merge the results in `path` for one recording of `duration` seconds."""
    merged = results.merge_results(read_results(path, audio_path, channel))
    return results.rebase_times(merged, duration)


def read_results(path: Path, audio_path: Path, channel: int | None = None) -> list[DecoderResult]:
    if (output_format := detect_format(path)) is OutputFormat.KALDI:
        return [DecoderResult(Hypothesis(kaldi.read_recording_text(path, audio_path)))]
    if output_format is OutputFormat.CTM:
        words = ctm.read_ctm(path, channel)
        keys = [kaldi.find_recording_key(words, audio_path, path)] if len(words) > 1 else [*words]
        return split_at_pauses(words[keys[0]] if keys else [], ctm.DECODER_NAME)
    try:
        return _parse_file(path, output_format)
    except VerifierError as error:
        raise HypothesisError(f"{path}: {error}") from None


def detect_format(path: Path) -> OutputFormat:
    """Detect the format from the suffix, or else from the first character."""
    if not path.exists():
        raise HypothesisError(f"{path}: no such hypothesis file")
    if output_format := FORMAT_BY_SUFFIX.get(path.suffix.lower()):
        return output_format
    if not path.is_file():  # A pipe can be read only once.
        return OutputFormat.KALDI if path.is_dir() else OutputFormat.JSON
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return FORMAT_BY_PREFIX.get(file.read(256).lstrip()[:1], OutputFormat.KALDI)


def _parse_file(path: Path, output_format: OutputFormat) -> list[DecoderResult]:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise HypothesisError(f"the file exceeds the limit of {MAX_FILE_BYTES >> 20} MiB")
    if not content.strip():
        raise HypothesisError("the file is empty")
    # These parsers are slow to import, and most checks need neither.
    if output_format is OutputFormat.TEXTGRID:
        from verifier_tools.formats.hypotheses.textgrid import parse_textgrid

        return split_at_pauses(parse_textgrid(content), "")
    if output_format is OutputFormat.NLSML:
        from verifier_tools.formats.hypotheses.nlsml import parse_nlsml

        if not isinstance(result := parse_nlsml(content), Hypothesis):
            raise HypothesisError("the NLSML input mode is 'dtmf' (key presses), not speech")
        return [DecoderResult(result)]
    try:
        return parse_json(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise HypothesisError("the file is not UTF-8 text: save it as UTF-8") from None
