"""Spanish numbers for the grouping benchmark and tests, as synthetic speech or spliced prompts.

No decoder runs. Each case specifies a decoder output: correct, or with one of the paper's errors.
"""

import ctypes
import ctypes.util
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, c_char, c_int, c_short, c_size_t, c_uint, c_void_p
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from support.grouping import trim_silence
from verifier import Hypothesis, Word
from verifier.units import SAMPLE_RATE
from verifier_tools.training.grouping import load_language_data

PROMPT_DIRECTORY = Path("/usr/share/asterisk/sounds/es_MX_f_Allison/digits")
PROMPT_NAMES = {"cien": "hundred", "ciento": "100-and", "y": "and"}
VOICES = ("es", "es+f2", "es-419", "es-419+f4", "es+m3")
WORDS_PER_MINUTE = (130, 160, 190)
PAUSE_SECONDS = (0.15, 0.3, 0.5)  # inserted at each comma
_WORD_EVENT, _SYNCHRONOUS, _RATE = 1, 2, 1


class NumberCase(NamedTuple):
    rule: str
    reference: str  # a comma is a prosodic break
    # One item per reference word: "a/b" is two words, and "-" extends the previous word.
    decoder_output: str
    digits: str


class TimedSpeech(NamedTuple):
    samples: np.ndarray
    spans: list[tuple[float, float]]


def generate_cases() -> Iterator[NumberCase]:
    values = load_language_data("es-numbers")["values"]
    for multiplier, tens, unit in (
        ("tres", "setenta", "cinco"),
        ("ocho", "cuarenta", "nueve"),
        ("cuatro", "noventa", "uno"),
        ("dos", "treinta", "seis"),
    ):
        t, n, u = values[multiplier], values[tens], values[unit]
        hundreds, split_form = f"{multiplier}cientos", f"{multiplier}/cientos"
        rules = {
            "305 or 300-5": [
                (f"{hundreds} {unit}", f"{split_form} {unit}", f"{t}0{u}"),
                (f"{hundreds}, {unit}", f"{split_form} {unit}", f"{t}00-{u}"),
                (f"{hundreds} {unit}", f"{hundreds} {unit}", f"{t}0{u}"),
                (f"{hundreds}, {unit}", f"{hundreds} {unit}", f"{t}00-{u}"),
            ],
            "cientos or ciento": [
                (f"{hundreds} {unit}", f"{multiplier}/ciento {unit}", f"{t}0{u}"),
                (f"{multiplier}, ciento {unit}", f"{multiplier} cientos {unit}", f"{t}-10{u}"),
                (f"{multiplier}, ciento {unit}", f"{multiplier} ciento {unit}", f"{t}-10{u}"),
            ],
            "-enta y or -enta": [
                (f"{tens} y {unit}", f"{tens} - {unit}", f"{n + u}"),
                (f"{tens}, {unit}", f"{tens}/y {unit}", f"{n}-{u}"),
                (f"{tens} y {unit}", f"{tens} y {unit}", f"{n + u}"),
                (f"{tens}, {unit}", f"{tens} {unit}", f"{n}-{u}"),
            ],
            "cien dos or cientos": [
                (hundreds, f"{multiplier}/cien/dos", f"{t}00"),
                (f"{multiplier}, cien, dos", f"{multiplier} cientos -", f"{t}-100-2"),
                (hundreds, split_form, f"{t}00"),
                (f"{multiplier}, cien, dos", f"{multiplier} cien dos", f"{t}-100-2"),
            ],
        }
        yield from (NumberCase(rule, *case) for rule, rows in rules.items() for case in rows)


def build_hypothesis(case: NumberCase, speech: TimedSpeech) -> Hypothesis:
    """Divide each reference word's span among its decoder words, by letter count."""
    words: list[Word] = []
    for item, (start, end) in zip(case.decoder_output.split(), speech.spans, strict=True):
        if item == "-":
            words[-1] = Word(words[-1].word, words[-1].start, end)
            continue
        parts = item.split("/")
        letters = np.cumsum([0, *map(len, parts)])
        edges = (start + (end - start) * letters / letters[-1]).tolist()
        words += [Word(part, *span) for part, span in zip(parts, pairwise(edges), strict=True)]
    return Hypothesis(" ".join(word.word for word in words), tuple(words))


def splice_prompts(reference: str, pause_seconds: float) -> TimedSpeech:
    """Concatenate one speaker's isolated-word prompts. Only the pauses mark groups."""
    values, segments, spans, time = load_language_data("es-numbers")["values"], [], [], 0.0
    for word in reference.split():
        name = PROMPT_NAMES.get(word.rstrip(",")) or values[word.rstrip(",")]
        samples = trim_silence(soundfile.read(PROMPT_DIRECTORY / f"{name}.wav")[0], 0.03)
        spans.append((time, time + len(samples) / SAMPLE_RATE))
        padding = round(pause_seconds * SAMPLE_RATE) * word.endswith(",")
        segments.append(np.pad(samples, (0, padding)))
        time += len(segments[-1]) / SAMPLE_RATE
    return TimedSpeech(np.concatenate(segments), spans)


def synthesise_speech(reference: str, voice: str, words_per_minute: int) -> TimedSpeech:
    """Synthesise with eSpeak NG's intonation. Its library reports the word start times."""
    espeak, sample_rate = _load_espeak()
    chunks, starts = [], {}

    @CFUNCTYPE(c_int, POINTER(c_short), c_int, POINTER(_Event))
    def collect_chunk(wave, count, events):
        chunks.append(np.array(wave[:count], float))
        while (event := events[0]).type:
            if event.type == _WORD_EVENT and event.length:
                starts.setdefault(event.text_position, event.milliseconds / 1000)
            events = ctypes.cast(ctypes.addressof(event) + ctypes.sizeof(event), type(events))
        return 0

    espeak.espeak_SetSynthCallback(collect_chunk)
    espeak.espeak_SetVoiceByName(voice.encode())
    espeak.espeak_SetParameter(_RATE, words_per_minute, 0)
    text = reference.encode()
    espeak.espeak_Synth(text, c_size_t(len(text) + 1), 0, 1, 0, 0, None, None)
    samples = soxr.resample(np.concatenate(chunks) / 32768, sample_rate, SAMPLE_RATE)
    spans = []
    for start, end in pairwise([*starts.values(), len(samples) / SAMPLE_RATE]):
        first = round(start * SAMPLE_RATE)
        length = np.flatnonzero(np.abs(samples[first : round(end * SAMPLE_RATE) - 80]) > 1e-3)[-1]
        spans.append((start, start + length / SAMPLE_RATE))
    return TimedSpeech(samples, spans)


class _Event(ctypes.Structure):
    """`espeak_EVENT` of speak_lib.h."""

    _fields_ = (
        ("type", c_int),
        ("identifier", c_uint),
        ("text_position", c_int),
        ("length", c_int),
        ("milliseconds", c_int),
        ("sample", c_int),
        ("user_data", c_void_p),
        ("name", c_char * 8),
    )


@cache
def _load_espeak() -> tuple[ctypes.CDLL, int]:
    espeak = ctypes.CDLL(ctypes.util.find_library("espeak-ng"))
    return espeak, espeak.espeak_Initialize(_SYNCHRONOUS, 0, None, 0)
