"""The arguments that select the utterance for `check` and `explain`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from verifier.hypothesis import Hypothesis
from verifier.units import SAMPLE_RATE
from verifier_tools.cli.options import inputs
from verifier_tools.cli.options.backend import backend_option
from verifier_tools.formats.audio import Pcm
from verifier_tools.formats.hypotheses.reader import read_hypothesis
from verifier_tools.formats.input_files import list_input_files
from verifier_tools.formats.manifest import ManifestRow

_PARAMETERS = (
    click.argument("audio", required=False, type=inputs.FILE_PATH),
    click.option("--text", metavar="WORDS", help="The hypothesis text."),
    click.option(
        "--hypothesis",
        type=click.Path(path_type=Path),
        help="Decoder output: JSON, CTM, TextGrid, NLSML or Kaldi text.",
    ),
    click.option("--manifest", type=inputs.FILE_PATH, help="Utterances, as JSON Lines."),
    click.option(
        "--prompt", type=inputs.FILE_PATH, help="The audio that was being played: reject its echo."
    ),
    inputs.grammar_option,
    inputs.model_option,
    backend_option,
    inputs.pronunciations_option,
    inputs.context_option,
    inputs.language_option,
    inputs.channel_option,
    inputs.audio_format_option,
    inputs.decoder_option,
)


@dataclass(frozen=True)
class UtteranceArguments:
    audio: Path | None
    text: str | None
    hypothesis: Path | None
    manifest: Path | None
    prompt: Path | None
    grammar: Path | None
    model: str | None
    pronunciations: Path | None
    context: str | None
    language: str | None
    channel: int | None
    audio_format: str | None
    decoder: str | None

    def __post_init__(self) -> None:
        source_count = sum(s is not None for s in (self.text, self.hypothesis, self.manifest))
        if source_count != 1 or (self.audio is None) == (self.manifest is None):
            raise click.UsageError("give AUDIO with one of --text and --hypothesis, or --manifest")
        if self.decoder and not self.hypothesis:
            raise click.UsageError(f"--decoder {self.decoder} requires --hypothesis")

    def list_input_files(self) -> Iterator[Path | str | None]:
        paths = self.audio, self.hypothesis, self.prompt, self.grammar, self.pronunciations
        return list_input_files([self.manifest], self.model, *paths)

    def load_utterance(self, row: ManifestRow | None = None) -> tuple[ManifestRow, Pcm]:
        """Return `row` (by default, AUDIO's) completed from the options, and its samples."""
        if row is None:
            assert self.audio
            row = ManifestRow(str(self.audio), self.audio, hypothesis=Hypothesis(self.text or ""))
        row = row.fill_defaults(self.grammar, self.context, self.channel, self.audio_format)
        row = replace(row, prompt=row.prompt or self.prompt, language=row.language or self.language)
        samples = row.read_samples()
        if self.hypothesis:
            duration = len(samples) / SAMPLE_RATE
            hypothesis = read_hypothesis(self.hypothesis, row.audio, duration, self.channel)
            if self.decoder and hypothesis.decoder:
                hypothesis = replace(hypothesis, decoder=self.decoder)
            row = replace(row, hypothesis=hypothesis)
        return row, samples


def utterance_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the shared parameters to a command, and pass their values as `arguments`."""

    @wraps(function)
    def wrapper(**values: Any) -> None:
        shared = {field.name: values.pop(field.name) for field in fields(UtteranceArguments)}
        function(arguments=UtteranceArguments(**shared), **values)

    for add_parameter in reversed(_PARAMETERS):
        add_parameter(wrapper)
    return wrapper
