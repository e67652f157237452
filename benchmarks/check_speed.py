"""Compare the CPU time of a check with PocketSphinx's decoding of the same audio, on one thread.

Each comparison is the median of five runs, while PocketSphinx keeps the other cores busy.

python benchmarks/check_speed.py TRIALS
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing import Process
from pathlib import Path
from typing import Any

import numpy as np

from verifier import Grammar, Hypothesis, Model, Reason, Verifier, pipeline
from verifier.acoustic.active_span import compute_posteriors
from verifier.frontend.features import extract_features, validate_samples
from verifier.units import SAMPLE_RATE
from verifier_tools.dataset.decoding import PocketSphinxDecoder
from verifier_tools.formats.manifest import ManifestRow, read_manifest

Call = tuple[np.ndarray, Hypothesis]
BLOCK_SIZE = 40
RUN_COUNT = 5
TARGET_RATIOS = {"onnxruntime": 20, "numpy": 10}


def read_calls(directory: Path, task: str, correct_only: bool = False) -> list[Call]:
    rows = (
        r
        for r in read_manifest(directory / f"{task}.pocketsphinx.jsonl")
        if isinstance(r, ManifestRow)
    )
    return [
        (r.read_samples(), r.hypothesis) for r in rows if r.outcome == "correct" or not correct_only
    ]


def measure_cpu_cost(calls: Sequence[Call], *functions: Callable[..., Any]) -> list[float]:
    """Return ms per second of audio. Interleaving spreads load variation over all functions."""
    cpu_seconds = [0.0] * len(functions)
    for offset in range(0, len(calls), BLOCK_SIZE):
        for index, function in enumerate(functions):
            start = time.thread_time()
            for call in calls[offset : offset + BLOCK_SIZE]:
                function(*call)
            cpu_seconds[index] += time.thread_time() - start
    return [1000 * s * SAMPLE_RATE / sum(len(samples) for samples, _ in calls) for s in cpu_seconds]


def decode_forever(core: int, grammar: Grammar, calls: Sequence[Call]) -> None:
    os.sched_setaffinity(0, [core])
    decoder = PocketSphinxDecoder(grammar)
    for samples, _ in itertools.cycle(calls):
        decoder.decode_text(samples)


@contextmanager
def load_other_cores(grammar: Grammar, calls: Sequence[Call]) -> Iterator[None]:
    first_core, *other_cores = cores = sorted(os.sched_getaffinity(0))
    processes = [
        Process(target=decode_forever, args=(core, grammar, calls), daemon=True)
        for core in other_cores
    ]
    for process in processes:
        process.start()
    os.sched_setaffinity(0, [first_core])
    yield
    os.sched_setaffinity(0, cores)
    for process in processes:
        process.kill()


def compare_with_decoder(
    name: str, model: Model, grammar: Grammar, calls: Sequence[Call], backend: str = "onnxruntime"
) -> bool:
    verifier, decoder = Verifier(model, grammar, backend=backend), PocketSphinxDecoder(grammar)
    functions = verifier.check, lambda samples, _: decoder.decode_text(samples)
    runs = [measure_cpu_cost(calls, *functions) for _ in range(RUN_COUNT)]
    check_ms, decoder_ms = sorted(runs, key=lambda run: run[1] / run[0])[RUN_COUNT // 2]
    ratio = decoder_ms / check_ms
    suffix = "" if ratio >= TARGET_RATIOS[backend] else " (target missed)"
    print(
        f"| {name} | {backend} | {check_ms:.2f} | {decoder_ms:.1f} | 1/{ratio:.1f}{suffix} |",
        flush=True,
    )
    return not suffix


def concatenate_calls(calls: Sequence[Call], seconds: float) -> list[Call]:
    """Join `calls` into text-only utterances of at most `seconds` each."""
    long_calls, audio, words = [], [], []
    for samples, hypothesis in list(calls) * 4:
        if audio and sum(map(len, audio)) + len(samples) > seconds * SAMPLE_RATE:
            long_calls.append((np.concatenate(audio), Hypothesis(" ".join(words))))
            audio, words = [], []
        audio.append(samples)
        words.append(hypothesis.text)
    return long_calls[: max(3, int(200 / seconds))]


def print_stage_costs(model: Model, grammar: Grammar, calls: Sequence[Call]) -> None:
    verifier = Verifier(model, grammar)

    acoustic_model, pronouncer = verifier.acoustic_model, verifier.pronouncer
    tables, word_fusion = model.tables, model.fusions.word

    def run_stages(last_stage: int, samples: np.ndarray, hypothesis: Hypothesis) -> None:
        if last_stage < 2:
            features = extract_features(validate_samples(samples))
            if last_stage == 1:
                compute_posteriors(acoustic_model, model.skips_silence, features)
            return
        utterance = pipeline.align_utterance(
            samples,
            hypothesis,
            pronouncer,
            acoustic_model,
            neighbour_scorer=model.neighbour_scorer,
            skips_silence=model.skips_silence,
        )
        if last_stage == 2 or isinstance(utterance, Reason):
            return
        if last_stage == 5:
            compiled_grammar = verifier.compiled_grammar
            pipeline.collect_evidence(utterance, pronouncer, compiled_grammar, tables, word_fusion)
            return
        pipeline.score_prosody(utterance, tables)
        if last_stage == 4:
            pipeline.score_words(utterance, word_fusion)

    names = ("Features", "Acoustic model", "Forced alignment", "Prosody", "Word scores")
    names += ("Competitors", "Fusion and ranking")
    prefixes = [partial(run_stages, stage) for stage in range(len(names) - 1)]
    totals = measure_cpu_cost(calls, *prefixes, verifier.check)
    print("\n| Stage | ms per second |\n|---|---|")
    for name, milliseconds in zip(names, np.diff([0, *totals]), strict=True):
        print(f"| {name} | {milliseconds:.2f} |")


def print_command_costs(directory: Path) -> None:
    """Start each run from a small process, since a child inherits its parent's peak memory."""
    audio = Path(__file__).parent.parent / "examples" / "audio" / "yes.wav"
    timer_program = (
        "import json, resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss;"
        "print(json.dumps([time.perf_counter() - start, peak / 1024]))"
    )
    check = [sys.executable, "-c", timer_program, sys.executable, "-m", "verifier_tools", "check"]
    runs = {"One file": [audio, "--text", "yes"]}
    for task in ("menu", "directory"):
        manifest, grammar = directory / f"{task}.pocketsphinx.jsonl", directory / f"{task}.gram"
        count = len(manifest.read_text().splitlines())
        runs[f"{count:,} {task} trials"] = ["--manifest", manifest, "--grammar", grammar]
    print("\n| `verifier check` | Wall time, s | Peak memory, MB |\n|---|---|---|")
    for name, arguments in runs.items():
        measurements = [json.loads(subprocess.check_output([*check, *arguments])) for _ in range(3)]
        print("| {} | {:.2f} | {:.0f} |".format(name, *np.median(measurements, axis=0)))


def print_other_tasks(directory: Path, model: Model) -> None:
    word_list, numbers = (Grammar.load(directory / f"{t}.gram") for t in ("directory", "numbers"))
    compare_with_decoder(
        "directory trials", model, word_list, read_calls(directory, "directory")[:120]
    )
    digits = read_calls(directory, "digits", correct_only=True)
    compare_with_decoder("single digits, digit-loop grammar", model, numbers, digits)
    compare_with_decoder("numbers trials", model, numbers, read_calls(directory, "numbers"))
    for seconds in (10, 30, 60):
        calls = concatenate_calls(read_calls(directory, "numbers", correct_only=True), seconds)
        compare_with_decoder(f"digit strings of {seconds} s", model, numbers, calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--limit", type=int, help="take this many menu trials, and no other task")
    arguments = parser.parse_args()
    directory, model, lite_model = arguments.directory, Model.load(), Model.load("en-lite")
    menu, calls = Grammar.load(directory / "menu.gram"), read_calls(directory, "menu")
    calls = calls[: arguments.limit]
    print("| Audio | Back end | Check, ms per second | PocketSphinx | Ratio |")
    print("|---|---|---|---|---|", flush=True)
    with load_other_cores(menu, calls):
        results = [
            compare_with_decoder("menu trials", model, menu, calls, b) for b in TARGET_RATIOS
        ]
        for backend in TARGET_RATIOS:
            compare_with_decoder("menu trials, `en-lite`", lite_model, menu, calls, backend)
        if not arguments.limit:
            print_other_tasks(directory, model)
        print_stage_costs(model, menu, calls)
    if not arguments.limit:
        print_command_costs(directory)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
