"""The base model, which training starts from: a language, a lexicon and an acoustic model."""

import json
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from verifier import Model, VerifierError
from verifier.alignment.decoder_times import build_decoder_segmentation, select_spoken_words
from verifier.alignment.segments import LENGTH_CLASSES
from verifier.prosody.tables import ANTI_MODELS
from verifier.scoring.thresholds import Thresholds, ThresholdSettings
from verifier.storage.sections import compress_section, encode_json
from verifier.storage.textfile import read_text
from verifier.text import lexicon
from verifier.units import SAMPLE_RATE
from verifier_tools.augmentation.examples import EXAMPLE_OUTPUT_FRAMES, ExampleGenerator
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech import build_recording
from verifier_tools.dataset.speech_store import SpeechStore
from verifier_tools.dataset.transcript_alignment import OUTPUT_FRAME_SAMPLES
from verifier_tools.formats.manifest import ManifestRow, Outcome
from verifier_tools.training.codebooks import fit_codebooks
from verifier_tools.training.g2p import train_g2p

MAX_JSON_CHARACTERS = 1 << 20
MIN_WORDS = 50
# Codebook training makes about this many augmented passes over the speech.
CODEBOOK_PASSES, MAX_CODEBOOK_EXAMPLES = 30, 24_000
NETWORK_UPDATES = 88_000
TEXT_SECTIONS = ("language", "lexicon", "spelling", "grouping", "common-words")


def read_json(path: Path, description: str) -> Any:
    try:
        text = read_text(path, MAX_JSON_CHARACTERS, description, VerifierError)
        # Rules match composed letters, as in normalised hypotheses.
        return json.loads(unicodedata.normalize("NFC", text))
    except (ValueError, RecursionError) as error:
        raise VerifierError(f"the {description} {path} is not JSON: {error}") from None


def create_base_model(name: str, sections: dict[str, bytes], threshold: int = 0) -> Model:
    settings = ThresholdSettings(((threshold,) * len(ANTI_MODELS),) * LENGTH_CLASSES)
    thresholds = encode_json(Thresholds(settings, {}).to_fields())
    about = encode_json({"name": name, "skips_silence": True})
    return Model(sections | {"about": about, "thresholds": thresholds})


def add_lexicon(model: Model, entries: lexicon.LexiconEntries) -> Model:
    words = {word: entries[word] for word in entries if word.replace("'", "").isalpha()}
    if not words:
        raise VerifierError("the lexicon has no words")
    g2p_fields = train_g2p(words)
    packed = compress_section(lexicon.pack_entries(entries))
    return model.replace_sections({"lexicon": packed, "spelling": encode_json(g2p_fields)})


def load_text_model(name: str, language_path: Path, lexicon_path: Path | None) -> Model:
    """Return a base model with only the text sections of a new language."""
    language = encode_json(read_json(language_path, "language file"))
    model = create_base_model(name, {"language": language})
    if lexicon_path:
        return add_lexicon(model, lexicon.read_entries(lexicon_path, model.language))
    if not model.language.letter_to_sound:
        raise VerifierError(f"{language_path} has no 'letter_to_sound' rules: pass --lexicon")
    return model


def is_acoustic_training_row(row: ManifestRow) -> bool:
    """Select 4/7 of the rows. A fusion fitted on the same audio would overrate the posteriors."""
    return zlib.crc32(row.id.encode(errors="replace")[::-1]) % 7 < 4


def extract_aligned_speech(rows: Iterable[ManifestRow], model: Model) -> Iterator[Recording]:
    """Yield the correct hypotheses that have decoder phone times, as aligned speech."""
    pronouncer = model.pronouncer
    for row in rows:
        if row.outcome is Outcome.CORRECT:
            samples, words = row.read_samples(), select_spoken_words(pronouncer, row.hypothesis)
            if build_decoder_segmentation(pronouncer, words, len(samples) * 100 // SAMPLE_RATE):
                yield build_recording(samples, row.speaker or "", words, model.language)


def create_example_generator(
    model: Model, speech: SpeechStore, noise: Sequence[Recording]
) -> ExampleGenerator:
    word_count = sum(len(recording.words) for recording in speech.read_shard(0))
    if word_count < MIN_WORDS:
        raise VerifierError(
            f"acoustic model training requires at least {MIN_WORDS} words with phone times; "
            f"found {word_count}: pass --speech, or correct rows whose hypotheses have phones"
        )
    return ExampleGenerator(speech, noise, model.language.phones)


def train_codebook_section(examples: ExampleGenerator) -> bytes:
    frame_count = examples.speech.sample_count // OUTPUT_FRAME_SAMPLES
    example_count = CODEBOOK_PASSES * frame_count // EXAMPLE_OUTPUT_FRAMES + 32
    return encode_json(fit_codebooks(examples, min(example_count, MAX_CODEBOOK_EXAMPLES)))


def train_network_section(
    examples: ExampleGenerator, is_small: bool, updates: int, checkpoint: Path
) -> bytes:
    from verifier_tools.training.network import sections
    from verifier_tools.training.network.layers import FULL, SMALL
    from verifier_tools.training.network.train import Schedule

    architecture = SMALL if is_small else FULL
    return sections.train_network_section(architecture, examples, Schedule(updates), checkpoint)
