"""A labelled corpus of synthetic speech and noise, built once per test process."""

import csv
import io
import json
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr

from support.environment import require_programs, run_cli
from verifier import Grammar
from verifier_tools.augmentation import tones
from verifier_tools.evaluation.trials import COLUMNS, DECISIONS, OUTCOMES, RECORD_DTYPE, TrialTable
from verifier_tools.formats import manifest as manifests

GRAMMAR_PHRASES = ("yes", "no", "help", "seven", "cancel", "billing", "operator", "talk to sales")
OUT_OF_GRAMMAR_PHRASES = (
    "guess",
    "snow",
    "eleven",
    "pencil",
    "what",
    "elevator",
    "hello",
    "hold on please",
)
FLITE_VOICES = ("kal", "kal16", "awb", "rms", "slt")
ESPEAK_VOICES = ("en-us", "en-us+m3", "en-us+f2", "en-gb+m1", "en-us+f4")
NOISE_COUNT = 60
_CORPUS_DIRECTORY = tempfile.TemporaryDirectory(prefix="calls-")


@dataclass(frozen=True)
class CallCorpus:
    """Shared by all tests: treat the files as read-only."""

    recordings: Path  # a directory of WAV files
    transcripts: Path  # CSV: file, text, speaker, context
    grammar: Path
    manifest: Path  # with PocketSphinx's hypotheses, and outcomes


@cache
def build_call_corpus():
    """Ten voices; two calls per grammar phrase and one per other phrase. Contexts are a and b."""
    require_programs("flite", "espeak-ng")
    from verifier_tools.dataset.decoding import PocketSphinxDecoder

    names = "calls", "transcripts.csv", "menu.txt", "calls.jsonl"
    corpus = CallCorpus(*(Path(_CORPUS_DIRECTORY.name, name) for name in names))
    corpus.recordings.mkdir()
    corpus.grammar.write_text("\n".join(GRAMMAR_PHRASES) + "\n")
    decoder = PocketSphinxDecoder(Grammar.from_entries(GRAMMAR_PHRASES))
    rng, rows = np.random.default_rng(0), []
    for index, (speaker, text, waveform) in enumerate(_generate_waveforms(rng)):
        path, samples = corpus.recordings / f"call-{index:03}.wav", _simulate_channel(waveform, rng)
        soundfile.write(path, samples, 8000)
        hypothesis = decoder.decode(samples)
        error_type = "substitution" if text in GRAMMAR_PHRASES else "oov" if text else "noise"
        outcome = "correct" if text and hypothesis.text == text else error_type
        labels = text, outcome, speaker, "ab"[rng.integers(2)], corpus.grammar
        rows.append(manifests.ManifestRow(path.stem, path, 0.0, None, None, hypothesis, *labels))
    manifests.write_manifest(corpus.manifest, rows)
    with corpus.transcripts.open("w", newline="") as file:
        table = [(row.audio.name, row.text or "[noise]", row.speaker, row.context) for row in rows]
        csv.writer(file).writerows([("file", "text", "speaker", "context"), *table])
    return corpus


def _generate_waveforms(rng):
    for voice in (*FLITE_VOICES, *ESPEAK_VOICES):
        for text in (*GRAMMAR_PHRASES, *OUT_OF_GRAMMAR_PHRASES):
            waveform = synthesise_speech(voice, text)
            yield from [(voice, text, waveform)] * (2 if text in GRAMMAR_PHRASES else 1)
    for index in range(NOISE_COUNT):
        length = rng.integers(3000, 7000)
        if index % 4 == 0:
            waveform = tones.generate_tone(rng.choice(tones.TONE_KINDS), length, rng)
        else:
            noise, window = rng.normal(size=length), np.hanning(rng.integers(3, 12))
            envelope = np.sin(np.linspace(0, np.pi * rng.integers(1, 4), length)) ** 2
            waveform = np.convolve(noise, window, "same") * envelope
        yield f"noise-{index}", "", waveform


def synthesise_speech(voice, text):
    if voice in FLITE_VOICES:
        command = ["flite", "-voice", voice, "-t", text, "-o", "/dev/stdout"]
    else:
        command = ["espeak-ng", "-v", voice, "-s", "150", "--stdout", text]
    waveform, rate = soundfile.read(io.BytesIO(subprocess.check_output(command)))
    return soxr.resample(waveform, rate, 8000)


def _simulate_channel(waveform, rng):
    padded = np.pad(waveform / np.abs(waveform).max(), 800)
    white_noise = rng.normal(size=len(padded)) * padded.std() * 10 ** (-rng.uniform(10, 40) / 20)
    return ((padded + white_noise) * rng.uniform(3000, 14000)).astype(np.int16)


def read_json_rows(manifest):
    """Return the rows as JSON objects with absolute paths."""
    rows = manifests.read_manifest(manifest)
    return [json.loads(manifests.format_manifest_line(row)) for row in rows]


def write_json_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run_cli_json(*args):
    """Run a command with --json, assert success, and return the parsed lines."""
    process = run_cli(*args, "--json")
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


def make_trial_table(is_correct, contexts=("",), **columns):
    """By default, trials are scored, in the first threshold class, and have distinct speakers."""
    count = len(is_correct)
    margin = np.asarray(columns.setdefault("margin", columns.get("raw_score", np.zeros(count))))
    defaults = {
        "outcome": np.where(is_correct, OUTCOMES.index("correct"), OUTCOMES.index("oov")),
        "decision": np.where(margin >= 0, DECISIONS.index("accept"), DECISIONS.index("reject")),
        "confidence": 1 / (1 + np.exp(-margin / 256)),
        "speaker": np.arange(count),
    } | dict.fromkeys(("reason", "context", "length_class", "anti_model"), 0)
    table = np.zeros(count, RECORD_DTYPE)
    for name, (_, default) in COLUMNS.items():
        table[name] = (defaults | columns).get(name, default)
    return TrialTable(table, contexts, frozenset({""}))
