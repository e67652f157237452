"""Speech synthesised by Kokoro-82M, in voices interpolated from those it ships with."""

import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import soundfile
import soxr
from onnxruntime import quantization
from tqdm import tqdm

from verifier.units import SAMPLE_RATE, Floats
from verifier_recipes.stages import run_stage

KOKORO_SAMPLE_RATE, STYLE_SIZE = 24_000, 256
# The first half of a style vector sets the timbre, and the second the prosody.
MAX_TIMBRE_MIX, MAX_PROSODY_MIX = 0.85, 0.5
SPEED_RANGE = (0.75, 1.15)
CALIBRATION_COUNT, CALIBRATION_SEED = 8, 10**6
MANIFEST_FILE = "manifest.jsonl"


class TextSource(NamedTuple):
    generate_text: Callable[[np.random.Generator], str]
    transcribe_text: Callable[[str, np.random.Generator], str]  # Returns Kokoro's symbols.
    # A voice file starts with a language letter. A repeated letter is more frequent.
    base_voice_letters: str


def synthesise_speech(
    model_directory: Path, source: TextSource, utterance_count: int, output_directory: Path
) -> Path:
    """Return the manifest of the speech, which is written unless `output_directory` has one."""
    output_directory.mkdir(exist_ok=True)
    write = partial(_write_utterances, model_directory, source, utterance_count, output_directory)
    run_stage(output_directory, MANIFEST_FILE, write)
    return output_directory / MANIFEST_FILE


def _write_utterances(
    model_directory: Path, source: TextSource, utterance_count: int, output_directory: Path
) -> bytes:
    """Write INDEX.wav, seeded by its index, for each utterance. Return the manifest's bytes."""
    synthesiser, lines = KokoroSynthesiser(model_directory, source), []
    for index in tqdm(range(utterance_count), "synthesising", mininterval=5):
        text = source.generate_text(rng := np.random.default_rng(index))
        path = output_directory / f"{index}.wav"
        soundfile.write(path, synthesiser.synthesise_text(text, rng), SAMPLE_RATE)
        row = {"audio_filepath": path.name, "text": text, "speaker": f"kokoro-{index}"}
        lines.append(json.dumps(row) + "\n")
    return "".join(lines).encode()


class KokoroSynthesiser:
    """`directory` holds `onnx/model.onnx`, `tokenizer.json` and `voices/*.bin`."""

    def __init__(self, directory: Path, source: TextSource) -> None:
        self._source = source
        self._token_ids = json.loads((directory / "tokenizer.json").read_bytes())["model"]["vocab"]
        self._voices = {
            path.stem: np.fromfile(path, np.float32).reshape(-1, STYLE_SIZE)
            for path in sorted(directory.glob("voices/*.bin"))
        }
        text_rng, rng = np.random.default_rng(CALIBRATION_SEED), np.random.default_rng(0)
        texts = [source.generate_text(text_rng) for _ in range(CALIBRATION_COUNT)]
        calibration = [self._build_inputs(text, rng) for text in texts]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        graph = _quantise_vocoder(directory / "onnx" / "model.onnx", calibration)
        self._session = onnxruntime.InferenceSession(graph, options)

    def synthesise_text(self, text: str, rng: np.random.Generator) -> Floats:
        waveform = self._session.run(None, self._build_inputs(text, rng))[0].ravel()
        samples = soxr.resample(waveform, KOKORO_SAMPLE_RATE, SAMPLE_RATE)
        return np.asarray(samples * (0.7 / np.abs(samples).max()))

    def _build_inputs(self, text: str, rng: np.random.Generator) -> dict[str, Any]:
        symbols = self._source.transcribe_text(text, rng) + rng.choice(list("...?!,"))
        tokens = [self._token_ids[symbol] for symbol in symbols if symbol in self._token_ids]
        letter = rng.choice(list(self._source.base_voice_letters))
        names = [name for name in self._voices if name[0] == letter], list(self._voices)
        base, other = (self._voices[rng.choice(choices)][len(tokens) - 1] for choices in names)
        mix = np.repeat(rng.uniform(0, [MAX_TIMBRE_MIX, MAX_PROSODY_MIX]), STYLE_SIZE // 2)
        return {
            "input_ids": np.array([[0, *tokens, 0]]),
            "style": np.array([base + mix * (other - base)], np.float32),
            "speed": np.array([rng.uniform(*SPEED_RANGE)], np.float32),
        }


def _quantise_vocoder(source: Path, calibration: Sequence[dict[str, Any]]) -> bytes:
    """Return the graph with int8 residual convolutions, which take most of the run time."""
    batches = iter(calibration)

    class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Any] | None:
            return next(batches, None)

    model = onnx.load(source)
    names = [n.name for n in model.graph.node if n.op_type == "Conv" and "/convs" in n.name]
    with tempfile.TemporaryDirectory() as directory:
        target = Path(directory, "int8.onnx")
        quantization.quantize_static(
            model,
            target,
            CalibrationReader(),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=names,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return target.read_bytes()
