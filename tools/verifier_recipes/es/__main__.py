"""Rebuild `es`: python -m verifier_recipes.es CORPUS SPEECH WORK_DIRECTORY OUTPUT

It starts from OUTPUT/en.uvm. SPEECH/es has a NAME/manifest.jsonl for each of the sets `asterisk`,
`common-voice` and `freeswitch`, and the word list `words.txt`. SPEECH/kokoro has Kokoro's files.
"""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import click

from verifier import Model
from verifier.storage.sections import decode_json, encode_json
from verifier_recipes.es.network import SpanishTrainer
from verifier_recipes.es.relabelling import relabel_recording
from verifier_recipes.es.synthetic_text import TEXT_SOURCE
from verifier_recipes.es.trials import generate_spanish_trials
from verifier_recipes.kokoro import synthesise_speech
from verifier_recipes.stages import add_directory_arguments, run_stage
from verifier_tools.adaptation.language import estimate_language_tables
from verifier_tools.adaptation.scoring import fit_scoring, save_temporarily
from verifier_tools.dataset.labelled import read_labelled_rows
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech import read_recordings, read_speech_rows
from verifier_tools.dataset.speech_store import SpeechStore
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.training.base_model import create_base_model
from verifier_tools.training.grouping import load_language_data
from verifier_tools.training.phone_mapping import map_model
from verifier_tools.tuning.costs import ErrorCosts

NAME = "es"
REAL_SETS = ("asterisk", "common-voice", "freeswitch")
SYNTHETIC_COUNT = 483
# English speech adds speaker variety, so its synthetic voices are excluded.
SYNTHETIC_SPEAKER_PREFIXES = ("flite", "kokoro")
# One Common Voice speaker in this many is kept from the network, for the fusions.
HELD_OUT_STRIDE = 5
# Longer words of the word list are seldom near misses.
MAX_LISTED_WORD_CHARACTERS = 6


class SpanishRecipe:
    def __init__(
        self,
        english: Model,
        corpus: Path,
        speech_directory: Path,
        work_directory: Path,
    ) -> None:
        self._english, self._corpus = english, corpus
        work_directory.mkdir(parents=True, exist_ok=True)
        self._run_stage = partial(run_stage, work_directory)
        self._kokoro_directory, self._work_directory = speech_directory / "kokoro", work_directory
        self._speech_directory = speech_directory / NAME
        self._manifests = {n: self._speech_directory / n / "manifest.jsonl" for n in REAL_SETS}
        base = create_base_model(NAME, {"language": encode_json(load_language_data(NAME))})
        self._mapped = map_model(english, base)

    def build_model(self, english_speech: Path) -> Model:
        network = self._run_stage("es-network", lambda: self._train_network(english_speech))
        model = self._mapped.replace_sections({"network": network})
        speech = [r for name in REAL_SETS for r in self.align_speech(name, model)]
        words = (self._speech_directory / "words.txt").read_text(encoding="utf-8").split()
        texts = [*self._transcripts, *(w for w in words if len(w) <= MAX_LISTED_WORD_CHARACTERS)]
        model = estimate_language_tables(model, speech, texts)
        grouping = decode_json(self._english.sections["grouping"])
        grouping["phone_milliseconds"] = model.tables.mean_duration.tolist()
        grouping["rules"] = load_language_data("es-numbers")
        model = model.replace_sections({"grouping": encode_json(grouping)})
        return fit_scoring(model, self.load_trials(model, speech), ErrorCosts(), None)[0]

    def load_trials(self, model: Model, speech: Sequence[Recording]) -> list[ManifestRow]:
        directory = self._corpus / "field" / "dev"
        manifest, grammar = directory / "es-words.written.jsonl", directory / "es-words.gram"
        sentences = list(filter(_is_held_out, speech))
        with save_temporarily(model) as path:
            rows = list(read_labelled_rows([manifest], grammar, path))
            rows += generate_spanish_trials(
                sentences,
                self._read_noise("dev"),
                self._transcripts,
                path,
                self._work_directory / "es-trials",
            )
        return [replace(row, context=None) for row in rows]

    def align_speech(self, name: str, aligner: Model) -> list[Recording]:
        manifest = self._manifests.get(name) or self._synthesise_speech()
        with save_temporarily(aligner) as path:
            return list(read_recordings([manifest], aligner.language, path))

    def _train_network(self, english_speech: Path) -> bytes:
        trainer = SpanishTrainer(self._english, self._read_noise("train"), self._work_directory)
        network = trainer.train_aligner(self._align_training_speech(self._mapped))
        speech = self._align_training_speech(self._mapped.replace_sections({"network": network}))
        english = SpeechStore(english_speech).read_shard(0)
        real = [r for r in english if not r.speaker.startswith(SYNTHETIC_SPEAKER_PREFIXES)]
        return trainer.train_network(speech, list(map(relabel_recording, real)))

    def _align_training_speech(self, aligner: Model) -> dict[str, list[Recording]]:
        return {
            name: [r for r in self.align_speech(name, aligner) if not _is_held_out(r)]
            for name in (*REAL_SETS, "kokoro")
        }

    def _synthesise_speech(self) -> Path:
        output_directory = self._work_directory / "es-kokoro"
        return synthesise_speech(
            self._kokoro_directory, TEXT_SOURCE, SYNTHETIC_COUNT, output_directory
        )

    @cached_property
    def _transcripts(self) -> list[str]:
        return [
            row.text or "" for path in self._manifests.values() for row in read_speech_rows(path)
        ]

    def _read_noise(self, split: str) -> list[Recording]:
        return list(read_recordings([self._corpus / "noise" / split / "manifest.jsonl.gz"]))


def _is_held_out(recording: Recording) -> bool:
    speaker = recording.speaker
    return speaker.startswith("cv-") and zlib.crc32(speaker.encode()) % HELD_OUT_STRIDE == 0


@click.command(help=__doc__)
@add_directory_arguments
def main(corpus: Path, speech: Path, work_directory: Path, output: Path) -> None:
    directories = (path.absolute() for path in (corpus, speech, work_directory))
    recipe = SpanishRecipe(Model.load(output / "en.uvm"), *directories)
    model = recipe.build_model(work_directory / "speech")
    model.save(output / f"{NAME}.uvm")
    click.echo(f"{model.identity}: {model.about}")


if __name__ == "__main__":
    main()
