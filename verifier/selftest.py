"""Test vectors that a gateway must reproduce before it uses a model, and edits that change them.

The test audio is a synthetic vowel, so that a model contains no caller's speech.
"""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from verifier.errors import ModelError, VerifierError
from verifier.frontend.features import track_pitch
from verifier.hypothesis import Hypothesis, Phone, Word
from verifier.model import Model
from verifier.scoring.fusion import Fusion
from verifier.scoring.thresholds import Thresholds
from verifier.storage.sections import compress_section, decode_json, decompress_section, encode_json
from verifier.text.lexicon import LexiconEntries, merge_entries, pack_entries, read_entries
from verifier.units import SAMPLE_RATE
from verifier.verifier import Verifier

AUDIO_SECONDS = 0.6
CUE_VECTOR_COUNT = 8
# By stored key. Integer results must match exactly; floating point varies between processors.
TOLERANCES = {"integer scores": 0, "mean pitch": 5, "phone scores": 40, "whole check": 256}


def run_selftest(model: Model) -> None:
    try:
        expected = decode_json(model.sections["test-answers"])
        for key, actual in _compute_outputs(model).items():
            if (
                np.shape(expected[key]) != np.shape(actual)
                or np.abs(np.subtract(expected[key], actual)).max() > TOLERANCES[key]
            ):
                raise ModelError(f"output '{key}' does not match the stored test vector")
    except KeyError as key:
        raise ModelError(f"the model has no self-test vectors for {key}") from None
    except (TypeError, ValueError, VerifierError) as error:
        raise ModelError(f"the model fails its self-test: {error}") from None


def regenerate_selftest(model: Model) -> Model:
    """Return a copy whose expected outputs are those computed on this machine."""
    if "test-audio" not in model.sections:
        audio_section = compress_section(_synthesise_vowel().tobytes())
        model = model.replace_sections({"test-audio": audio_section})
    return model.replace_sections({"test-answers": encode_json(_compute_outputs(model))})


def replace_thresholds(model: Model, thresholds: Thresholds) -> Model:
    section = encode_json(thresholds.to_fields())
    return regenerate_selftest(model.replace_sections({"thresholds": section}))


def restrict_lexicon(
    model: Model, words: Iterable[str], pronunciations: str | PathLike[str] | None = None
) -> Model:
    """Return a copy whose lexicon has only `words`, the user's entries and normalised forms."""
    vocabulary = model.create_pronouncer(pronunciations).normaliser.collect_vocabulary(words)
    entries = {w: entry for w in vocabulary if (entry := model.pronouncer.lookup_entries(w))}
    model = model.replace_sections({"lexicon": compress_section(pack_entries(entries))})
    return (
        add_pronunciations(model, pronunciations) if pronunciations else regenerate_selftest(model)
    )


def add_pronunciations(model: Model, source: str | PathLike[str] | LexiconEntries) -> Model:
    """Return a copy that stores the entries of `source`, and keeps its lexicon."""
    added = source if isinstance(source, dict) else read_entries(Path(source), model.language)
    entries = merge_entries(added, model.language.pronunciations)
    fields = decode_json(model.sections["language"]) | {"pronunciations": entries}
    return regenerate_selftest(model.replace_sections({"language": encode_json(fields)}))


def _compute_outputs(model: Model) -> dict[str, Any]:
    model.pronouncer.normaliser.compile_rules()
    samples = np.frombuffer(decompress_section(model.sections["test-audio"]), "<i2")
    outputs: dict[str, Any] = {"mean pitch": round(float(track_pitch(samples).mean()))}
    if not model.can_verify:
        return outputs
    scores = [s for fusion in model.fusions.list_fusions() for s in _score_cue_vectors(fusion)]
    for settings in (model.thresholds.default, *model.thresholds.contexts.values()):
        scores.append(settings.calibrate_score(scores[0]) - settings.get_threshold(0, 0))
    symbols = model.language.phones[1:4]
    phones = tuple(Phone(p, 0.1 + 0.1 * i, 0.2 + 0.1 * i) for i, p in enumerate(symbols))
    hypothesis = Hypothesis("zqzq", (Word("zqzq", phones=phones),))
    result = Verifier(model).run_check(samples, hypothesis, skip_speech_detection=True)
    if not (result.evidence and result.fusion_result):
        raise ModelError(f"the test audio is rejected with reason {result.verdict.reason.value}")
    mean_log_posteriors = result.evidence.posteriors.frame_log_posteriors.mean(axis=1)
    return outputs | {
        "integer scores": scores,
        "phone scores": np.rint(mean_log_posteriors * 100).astype(int).tolist(),
        "whole check": result.fusion_result.raw_score,
    }


def _score_cue_vectors(fusion: Fusion) -> list[int]:
    """Score fixed cue vectors that lie between the typical values and the clamping limits."""
    indices = np.arange(CUE_VECTOR_COUNT * len(fusion.cue_names)).reshape(CUE_VECTOR_COUNT, -1)
    vectors = fusion.lows + (fusion.highs - fusion.lows) * (indices * 37 % 101) // 100
    scores: list[int] = fusion.compute_scores((vectors + fusion.typical) >> 1).tolist()
    return scores


def _synthesise_vowel() -> np.ndarray:
    """Return the harmonics of a falling pitch, shaped by two moving formants."""
    progress = np.linspace(0, 1, round(AUDIO_SECONDS * SAMPLE_RATE))
    hertz = np.outer(np.arange(1, 22), 160 - 40 * progress)
    formants = (750 - 400 * progress, 1200 + 1000 * progress)
    gains = sum(1 / (1 + ((hertz - centre) / 90) ** 2) for centre in formants)
    waveform = (gains * np.sin(2 * np.pi * hertz.cumsum(axis=1) / SAMPLE_RATE)).sum(axis=0)
    return np.asarray(waveform * np.sin(np.pi * progress) ** 2 * 6000, "<i2")
