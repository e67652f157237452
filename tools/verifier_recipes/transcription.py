"""Model-labelled transcripts of untranscribed speech, from Whisper in int8."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import ctranslate2
import numpy as np
import soxr
import transformers

from verifier.units import SAMPLE_RATE
from verifier_tools.formats.audio import FULL_SCALE, Pcm
from verifier_tools.formats.manifest import ManifestRow, format_manifest_line

PROMPT_TOKENS = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
BATCH_SIZE, MAX_TOKEN_COUNT = 32, 72
# Whisper pads to 30 s. A shorter window is faster, but makes it repeat some sentences.
MAX_UTTERANCE_SECONDS, WINDOW_SECONDS = 10, 11
MIN_DISTINCT_WORD_FRACTION = 0.7
MIN_MEAN_LOG_PROBABILITY = -0.5


class Transcriber:
    """`model` is a Hugging Face model name, or a directory with that model's files."""

    def __init__(self, model: str) -> None:
        self._processor = transformers.WhisperProcessor.from_pretrained(model)
        with tempfile.TemporaryDirectory() as directory:
            converter = ctranslate2.converters.TransformersConverter(model)
            converter.convert(directory, quantization="int8", force=True)
            self._model = ctranslate2.models.Whisper(directory, compute_type="int8")

    def build_manifest(self, rows: Iterable[ManifestRow], speaker_prefix: str) -> bytes:
        """Return a speech manifest of the rows that get a reliable transcript."""
        lines = []
        utterances = ((row, row.read_samples()) for row in rows)
        short = (u for u in utterances if len(u[1]) <= MAX_UTTERANCE_SECONDS * SAMPLE_RATE)
        while batch := list(islice(short, BATCH_SIZE)):
            results = self._transcribe_batch([samples for _, samples in batch])
            for (row, _), (text, score) in zip(batch, results, strict=True):
                if is_reliable_transcript(text, score):
                    labelled = replace(row, text=text, speaker=f"{speaker_prefix}-{row.id}")
                    lines.append(format_manifest_line(labelled) + "\n")
        return "".join(lines).encode()

    def _transcribe_batch(self, utterances: Sequence[Pcm]) -> Iterator[tuple[str, float]]:
        """Yield each utterance's transcript, and its mean log probability per token."""
        extractor, tokenizer = self._processor.feature_extractor, self._processor.tokenizer
        rate = extractor.sampling_rate
        audio = [soxr.resample(u / np.float32(FULL_SCALE), SAMPLE_RATE, rate) for u in utterances]
        features = extractor(audio, sampling_rate=rate, max_length=WINDOW_SECONDS * rate)
        results = self._model.generate(
            ctranslate2.StorageView.from_array(np.ascontiguousarray(features.input_features)),
            [PROMPT_TOKENS] * len(audio),
            beam_size=1,
            max_length=MAX_TOKEN_COUNT,
            return_scores=True,
        )
        for result in results:
            text = tokenizer.decode(result.sequences_ids[0], skip_special_tokens=True)
            yield text.strip(), result.scores[0]


def is_reliable_transcript(text: str, mean_log_probability: float) -> bool:
    words = text.lower().split()
    has_distinct_words = len(set(words)) >= max(1, MIN_DISTINCT_WORD_FRACTION * len(words))
    return has_distinct_words and mean_log_probability > MIN_MEAN_LOG_PROBABILITY
