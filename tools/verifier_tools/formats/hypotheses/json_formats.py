"""JSON output of PocketSphinx, Vosk, sherpa-onnx, Whisper and whisper.cpp."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from statistics import fmean
from typing import Any

from verifier.errors import HypothesisError
from verifier.hypothesis import Alternative, Hypothesis, Phone, Word
from verifier_tools.formats.hypotheses.results import (
    DecoderResult,
    TimeBase,
    build_hypothesis,
    get_time_span,
)

DecoderJson = dict[str, Any]

_NON_WHITESPACE = re.compile(r"\S")
_SPECIAL_TOKEN = re.compile(r"\[_\w+\]|<\|.*\|>")
_SENTENCEPIECE_SPACE = "\u2581"
# A token is emitted after its onset, and the last token's audio continues after its emission.
_EMISSION_MARGIN_SECONDS = 0.3


def parse_json(text: str) -> list[DecoderResult]:
    """Parse one object, a list of objects, or concatenated objects from a streaming decoder."""
    results = []
    for segment, updates in groupby(list(_decode_objects(text)), lambda o: o.get("segment")):
        # sherpa-onnx repeats a segment as it grows. Only the last update is used, final or not.
        for fields in list(updates)[0 if segment is None else -1 :]:
            results += parse_json_object(fields)
    return results


def parse_json_object(fields: DecoderJson) -> list[DecoderResult]:
    for required_keys, name, parser in _FORMATS:
        if required_keys <= fields.keys():
            try:
                return list(parser(fields))
            except KeyError as key:
                raise HypothesisError(f"{name} output lacks the key {key}") from None
            except (AttributeError, IndexError, OverflowError, TypeError, ValueError):
                raise HypothesisError(f"{name} output has a malformed field") from None
    raise HypothesisError(
        "unknown JSON format: expected a 'text' key, or the output of PocketSphinx, Vosk, "
        "sherpa-onnx, Whisper or whisper.cpp"
    )


def _decode_objects(text: str) -> Iterator[DecoderJson]:
    decoder, position = json.JSONDecoder(), 0
    while match := _NON_WHITESPACE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError) as error:
            raise HypothesisError(f"not JSON: {error}") from None
        for fields in value if isinstance(value, list) else [value]:
            if not isinstance(fields, dict):
                raise HypothesisError(f"expected a JSON object, not {type(fields).__name__}")
            yield fields


def _round_time(seconds: float) -> float:
    if not math.isfinite(seconds):
        raise ValueError(seconds)
    return round(seconds, 6)


def _parse_pocketsphinx(fields: DecoderJson) -> Iterator[DecoderResult]:
    def parse_span(entry: DecoderJson) -> tuple[float, float]:
        return _round_time(entry["b"]), _round_time(entry["b"] + entry["d"])

    entries = [entry for entry in fields.get("w") or () if entry["t"] != "(NULL)"]
    # After alignment a word's `p` is an acoustic score, and without `bestpath` every `p` is 1.
    is_aligned = any(entry.get("w") for entry in entries)
    posteriors = [None if is_aligned else entry.get("p") for entry in entries]
    confidence = fields.get("p")
    if all(probability in (None, 1) for probability in (confidence, *posteriors)):
        confidence, posteriors = None, [None] * len(entries)
    words = []
    for entry, posterior in zip(entries, posteriors, strict=True):
        phones = tuple(Phone(phone["t"], *parse_span(phone)) for phone in entry.get("w") or ())
        words.append(Word(entry["t"], *parse_span(entry), posterior, phones))
    hypothesis = build_hypothesis(fields["t"], words, "pocketsphinx", confidence)
    yield DecoderResult(
        hypothesis, *parse_span(fields), TimeBase.STREAM, is_endpointed=True, has_exact_bounds=True
    )


def _parse_vosk(fields: DecoderJson) -> Iterator[DecoderResult]:
    choices = fields.get("alternatives")
    best: DecoderJson = fields if choices is None else choices[0] if choices else {"text": ""}
    words = [Word(w["word"], w["start"], w["end"], w.get("conf")) for w in best.get("result") or ()]
    hypothesis = build_hypothesis(best["text"], words, "vosk")
    if choices:
        # Here `confidence` is a negated cost: it ranks the alternatives and is not a probability.
        nbest = tuple(Alternative(c["text"].strip(), c.get("confidence")) for c in choices)
        hypothesis = replace(hypothesis, nbest=nbest, decoder="vosk")
    yield DecoderResult(hypothesis, *get_time_span(words), TimeBase.STREAM, is_endpointed=True)


def _parse_sherpa(fields: DecoderJson) -> Iterator[DecoderResult]:
    tokens = [token.replace(_SENTENCEPIECE_SPACE, " ") for token in fields["tokens"]]
    log_probs = fields.get("ys_probs") or fields.get("ys_log_probs") or ()
    words = [
        Word(word, confidence=math.exp(fmean(log_probs[token_range])))
        for word, token_range in (_group_tokens(tokens) if len(log_probs) == len(tokens) else ())
    ]
    if [word.word for word in words] != fields["text"].split():
        words = []
    confidence = math.exp(fmean(log_probs)) if log_probs else None
    hypothesis = build_hypothesis(fields["text"], words, "sherpa-onnx", confidence)
    # Emission times are not word boundaries: they only locate the utterance.
    start = end = None
    offset = fields.get("start_time", 0)
    if times := [_round_time(offset + time) for time in fields.get("timestamps") or ()]:
        start, end = times[0] - _EMISSION_MARGIN_SECONDS / 2, times[-1] + _EMISSION_MARGIN_SECONDS
    yield DecoderResult(hypothesis, start, end, TimeBase.STREAM, is_endpointed=True)


def _group_tokens(tokens: Sequence[str]) -> Iterator[tuple[str, slice]]:
    """Yield each word with its range of subword tokens. A leading space starts a word."""
    starts = [index for index, token in enumerate(tokens) if not index or token.startswith(" ")]
    for start, end in pairwise([*starts, len(tokens)]):
        if word := "".join(tokens[start:end]).strip():
            yield word, slice(start, end)


def _parse_whisper(fields: DecoderJson) -> Iterator[DecoderResult]:
    for segment in fields.get("segments", [fields]):
        words = _parse_whisper_words(segment.get("words") or [], segment["text"])
        log_prob = segment.get("avg_logprob")
        confidence = None if log_prob is None else math.exp(log_prob)
        hypothesis = build_hypothesis(segment["text"], words, "whisper", confidence)
        times = segment.get("start"), segment.get("end")  # optional in whisper.cpp's server output
        start, end = (None if time is None else _round_time(time) for time in times)
        yield DecoderResult(hypothesis, start, end, TimeBase.APPROXIMATE)


def _parse_whisper_words(entries: list[DecoderJson], text: str) -> list[Word]:
    """whisper.cpp's server lists subword tokens as words. These concatenate to the text."""
    tokens = [entry["word"] for entry in entries]
    if "".join(tokens).strip() != text.strip():
        tokens = [f" {token}" for token in tokens]
    words = []
    for word, token_range in _group_tokens(tokens):
        parts = entries[token_range]
        parts = [part for part in parts if any(map(str.isalnum, part["word"]))] or parts
        probabilities = [p["probability"] for p in parts if p.get("probability") is not None]
        confidence = fmean(probabilities) if probabilities else None
        words.append(Word(word, parts[0].get("start"), parts[-1].get("end"), confidence))
    return words


def _parse_whisper_cpp(fields: DecoderJson) -> Iterator[DecoderResult]:
    for segment in fields["transcription"]:
        tokens = [t for t in segment.get("tokens") or () if not _SPECIAL_TOKEN.fullmatch(t["text"])]
        groups = _group_tokens([token["text"] for token in tokens])
        words = [_build_whisper_cpp_word(word, tokens[token_range]) for word, token_range in groups]
        hypothesis = build_hypothesis(segment["text"], words, "whisper.cpp")
        start, end = _parse_offsets(segment) if "offsets" in segment else (None, None)
        yield DecoderResult(hypothesis, start, end, TimeBase.APPROXIMATE)


def _build_whisper_cpp_word(word: str, tokens: list[DecoderJson]) -> Word:
    # A punctuation token lasts until the next word, so it is excluded.
    tokens = [token for token in tokens if any(map(str.isalnum, token["text"]))] or tokens
    confidence = fmean(token["p"] for token in tokens) if "p" in tokens[0] else None
    if "offsets" not in tokens[0]:
        return Word(word, confidence=confidence)
    return Word(word, _parse_offsets(tokens[0])[0], _parse_offsets(tokens[-1])[1], confidence)


def _parse_offsets(entry: DecoderJson) -> tuple[float, float]:
    return _round_time(entry["offsets"]["from"] / 1000), _round_time(entry["offsets"]["to"] / 1000)


def _parse_native(fields: DecoderJson) -> Iterator[DecoderResult]:
    value = fields.get("hypothesis", fields)
    hypothesis = Hypothesis(value) if isinstance(value, str) else Hypothesis.from_dict(value)
    yield DecoderResult(hypothesis, *get_time_span(hypothesis.words), is_endpointed=True)


# The first format whose keys are all present is selected.
_FORMATS: list[tuple[set[str], str, Callable[[DecoderJson], Iterator[DecoderResult]]]] = [
    ({"hypothesis"}, "manifest", _parse_native),
    ({"b", "t"}, "PocketSphinx", _parse_pocketsphinx),
    ({"transcription"}, "whisper.cpp", _parse_whisper_cpp),
    ({"segments"}, "Whisper", _parse_whisper),
    ({"start", "end", "text"}, "faster-whisper", _parse_whisper),
    ({"tokens", "text"}, "sherpa-onnx", _parse_sherpa),
    ({"alternatives"}, "Vosk", _parse_vosk),
    ({"result"}, "Vosk", _parse_vosk),
    ({"text"}, "plain", _parse_native),
    ({"partial"}, "Vosk", lambda fields: iter(())),
]
