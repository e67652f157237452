"""Wall time for one utterance through each interface, from small grammars to the largest.

python benchmarks/interfaces.py TRIALS
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np
import soundfile

from check_speed import Call, concatenate_calls, measure_cpu_cost, read_calls
from firmware_bridge.client import Client
from support.bridge_harness import (
    REPLAY_SOURCES,
    DaemonProcess,
    ReplayTrial,
    compile_c,
    open_serial_pair,
    run_replay,
)
from verifier import Grammar, Model, Verifier
from verifier.units import MAX_GRAMMAR_ENTRIES, SAMPLE_RATE
from verifier_tools.formats.manifest import ManifestRow, write_manifest

COLUMNS = ("Compile, s", "Python", "Command", "Socket", "C, socket", "C, serial")
BUILTIN_NAMES = ("boolean", "digits", "number", "currency", "date", "time", "phone", "alphanumeric")
MAX_BUILTIN_COMPILE_SECONDS = 0.5
MAX_BUILTIN_COST_RATIO = 2
DIRECTORY_SIZE = 10_000


def build_srgs_directory(names: Sequence[str]) -> Grammar:
    items = "".join(
        f"<item>{escape(name)}<tag>out.extension={index}</tag></item>\n"
        for index, name in enumerate(names)
    )
    return Grammar.parse(
        '<grammar root="name" tag-format="semantics/1.0">'
        f'<rule id="name"><one-of>{items}</one-of></rule></grammar>'
    )


def compare_builtins(model: Model, directory: Path, call_count: int | None) -> bool:
    """Print CPU costs relative to the digit loop's on the same calls; return whether on target.

    Each built-in has its own copy of the model, so that it shares no cache of pronunciations.
    """
    calls = read_calls(directory, "numbers")[:call_count]
    loop = Verifier(model, directory / "numbers.gram")
    print("| Built-in | Compile, s | Check, relative to the digit loop |\n|---|---|---|")
    checks, compile_times = [loop.check], []
    for name in BUILTIN_NAMES:
        model_copy, start = Model(model.sections), time.thread_time()
        compiled = model_copy.compile_grammar(Grammar.load(f"builtin:{name}"))
        compile_times.append(time.thread_time() - start)
        checks.append(Verifier(model_copy, compiled).check)
    measure_cpu_cost(calls[-1:], *checks)  # warm-up
    loop_cost, *costs = measure_cpu_cost(calls, *checks)
    for name, seconds, cost in zip(BUILTIN_NAMES, compile_times, costs, strict=True):
        print(f"| {name} | {seconds:.2f} | {cost / loop_cost:.2f} |")
    return (
        max(compile_times) < MAX_BUILTIN_COMPILE_SECONDS
        and max(costs) <= MAX_BUILTIN_COST_RATIO * loop_cost
    )


def generate_workloads(directory: Path) -> Iterator[tuple[str, Grammar, list[Call]]]:
    tasks = ("menu", "directory", "numbers")
    menu, word_list, numbers = (Grammar.load(directory / f"{task}.gram") for task in tasks)
    words = word_list.entries
    word_indices = np.random.default_rng(0).integers(len(words), size=(2 * MAX_GRAMMAR_ENTRIES, 2))
    pairs = list(dict.fromkeys(f"{words[a]} {words[b]}" for a, b in word_indices))
    largest = Grammar.from_entries([*words, *pairs][:MAX_GRAMMAR_ENTRIES])
    yield "One word of 8", menu, read_calls(directory, "menu")
    yield "One word of 2,000", word_list, read_calls(directory, "directory")
    yield "One word of 100,000 entries", largest, read_calls(directory, "directory")
    names = build_srgs_directory(largest.entries[:DIRECTORY_SIZE])
    yield "One name of 10,000, SRGS", names, read_calls(directory, "directory")
    for name in BUILTIN_NAMES:
        task = "menu" if name == "boolean" else "numbers"
        yield f"builtin:{name}", Grammar.load(f"builtin:{name}"), read_calls(directory, task)
    yield "A phone number", numbers, read_calls(directory, "numbers")
    correct_calls = read_calls(directory, "numbers", correct_only=True)
    yield "A minute of digits", numbers, concatenate_calls(correct_calls, 60)


def measure_calls(check: Callable[..., object], calls: Sequence[Call]) -> float:
    check(*calls[0])  # warm-up, in which a client uploads its grammar
    start = time.perf_counter()
    for call in calls:
        check(*call)
    return (time.perf_counter() - start) / len(calls)


def measure_command(grammar: Grammar, calls: Sequence[Call], work_directory: Path) -> float:
    """Use one worker, and amortise start-up and grammar compilation over `calls`."""
    audio, manifest, source = (work_directory / f"calls.{end}" for end in ("wav", "jsonl", "gram"))
    soundfile.write(audio, np.concatenate([samples for samples, _ in calls]), SAMPLE_RATE)
    boundaries = np.cumsum([0] + [len(samples) for samples, _ in calls]) / SAMPLE_RATE
    rows = (
        ManifestRow(
            str(i), audio, boundaries[i], boundaries[i + 1] - boundaries[i], hypothesis=hypothesis
        )
        for i, (_, hypothesis) in enumerate(calls)
    )
    write_manifest(manifest, rows)
    source.write_text(grammar.source, encoding="utf-8")
    command = [sys.executable, "-m", "verifier_tools", "check", "--jobs", "1"]
    start = time.perf_counter()
    subprocess.check_output([*command, "--manifest", manifest, "--grammar", source])
    return (time.perf_counter() - start) / len(calls)


def measure_c_client(
    replay_program: Path, address: str, grammar: Grammar, calls: Sequence[Call]
) -> float:
    """Return the mean seconds from the end of the audio to the verdict."""
    results = run_replay([replay_program, address], [ReplayTrial(*call) for call in calls], grammar)
    if error_statuses := {result.status for result in results} - {"VFY_OK"}:
        sys.exit(f"the C client failed with {error_statuses}")
    return float(np.mean([result.latency_seconds for result in results]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--builtins", type=int, metavar="CALLS", help="Only the built-ins' targets."
    )
    arguments = parser.parse_args()
    directory = arguments.directory
    is_on_target = compare_builtins(Model.load(), directory, arguments.builtins)
    if arguments.builtins:
        sys.exit(not is_on_target)
    print()
    print("| Utterance, ms | " + " | ".join(COLUMNS) + " |\n" + "|---" * (len(COLUMNS) + 1) + "|")
    with (
        tempfile.TemporaryDirectory() as work_directory,
        open_serial_pair() as (client_port, daemon_port),
        DaemonProcess("--serial", daemon_port) as daemon,
    ):
        replay_program = compile_c(REPLAY_SOURCES, Path(work_directory, "replay"))
        model = Model.load()
        for name, grammar, calls in generate_workloads(directory):
            start = time.perf_counter()
            verifier = Verifier(model, grammar)
            compile_seconds = time.perf_counter() - start
            durations = [measure_calls(verifier.check, calls)]
            durations.append(measure_command(grammar, calls, Path(work_directory)))
            with Client(daemon.address, grammar) as client:
                durations.append(measure_calls(client.check, calls))
            for address in (daemon.address, client_port):
                durations.append(measure_c_client(replay_program, address, grammar, calls))
            cells = " | ".join(f"{1000 * seconds:.1f}" for seconds in durations)
            print(f"| {name} | {compile_seconds:.2f} | {cells} |", flush=True)
    sys.exit(not is_on_target)


if __name__ == "__main__":
    main()
