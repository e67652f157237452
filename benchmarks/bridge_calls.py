"""Real-time calls over the socket: the daemon on one core, and the C client's calls on another.

Each call has its own connection, streams 20 ms chunks continuously, and submits a menu trial
every 5 s. Exits 1 if the first --calls value misses a target.
"""

import itertools
import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import click
import numpy as np

from firmware_bridge.client import Client
from support.bridge_harness import (
    REPLAY_SOURCES,
    DaemonProcess,
    ReplayTrial,
    build_affinity_prefix,
    compile_c,
    read_memory_megabytes,
    read_replay_trials,
    run_replay,
)
from verifier import Grammar
from verifier.units import MAX_GRAMMAR_ENTRIES

PERIOD_SECONDS = 5
MAX_P99_MS, MAX_MEGABYTES, MAX_STARTUP_SECONDS = 10, 100, 1
TARGET_CALLS, TARGET_MEGABYTES = 480, 80
SEARCH_STEP, MAX_CALLS = 120, 4000


def read_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def build_large_grammars(words: list[str]) -> list[Grammar]:
    pairs = [f"{a} {b}" for a, b in itertools.product(words[:400], repeat=2)]
    return [
        Grammar.from_entries(random.Random(seed).sample(pairs, MAX_GRAMMAR_ENTRIES))
        for seed in range(4)
    ]


@contextmanager
def load_grammars_continuously(
    address: str, grammars: list[Grammar], trial: ReplayTrial
) -> Iterator[None]:
    """Load one large grammar after another, after all calls have started."""
    stop, load_seconds = threading.Event(), []

    def load_grammars() -> None:
        for grammar in itertools.cycle(grammars):
            if stop.wait(0 if load_seconds else PERIOD_SECONDS):
                return
            start_time = time.monotonic()
            with Client(address, grammar) as client:
                client.check(*trial)
            load_seconds.append(time.monotonic() - start_time)

    loader = threading.Thread(target=load_grammars)
    loader.start()
    yield
    stop.set()
    loader.join()
    print(f"loaded {len(load_seconds)} grammars of {MAX_GRAMMAR_ENTRIES:,} entries,", end=" ")
    print(f"{np.mean(load_seconds):.1f} s each, one after another during:")


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.option("--calls", "counts", type=int, multiple=True, default=[240, 480], show_default=True)
@click.option("--rounds", default=6, show_default=True, help="Utterances on each call.")
@click.option("--search/--no-search", default=True, help="Find the maximum call count.")
@click.option("--compile/--no-compile", "with_compile", default=True)
@click.option("--model", default="en", show_default=True)
def main(
    directory: Path, counts: list[int], rounds: int, search: bool, with_compile: bool, model: str
) -> None:
    trials = read_replay_trials(directory / "menu.pocketsphinx.jsonl")
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[-1:])

    def is_within_targets(call_count: int, grammars: list[Grammar] | None = None) -> bool:
        options = "--model", model, "--grammar", f"menu={directory}/menu.gram"
        with DaemonProcess(*options, core=cores[0]) as daemon:
            pid = daemon.process.pid
            command = [*build_affinity_prefix(cores[-1]), replay_program, daemon.address]
            command += [call_count, PERIOD_SECONDS * 1000]
            start_cpu_seconds = read_cpu_seconds(pid)
            with (
                load_grammars_continuously(daemon.address, grammars, trials[0])
                if grammars
                else nullcontext()
            ):
                results = run_replay([*command, rounds], trials, "menu")
                cpu_load = (read_cpu_seconds(pid) - start_cpu_seconds) / (rounds * PERIOD_SECONDS)
            peak_megabytes = read_memory_megabytes(pid, "VmHWM")
            file_megabytes = read_memory_megabytes(pid, "RssFile")
        p50, p99, max_ms = np.percentile([a.latency_seconds * 1000 for a in results], [50, 99, 100])
        failure_count = call_count * rounds - sum(result.status == "VFY_OK" for result in results)
        lag_ms = np.percentile([result.lag_seconds * 1000 for result in results], 99)
        print(
            f"{call_count:5} calls: p50 {p50:.2f} ms, p99 {p99:.2f} ms, max {max_ms:.1f} ms;"
            f" {failure_count} of {call_count * rounds} failed;"
            f" {cpu_load:.0%} of a core; peak {peak_megabytes:.1f} MB,"
            f" {file_megabytes:.1f} MB of it library files;"
            f" ready in {daemon.startup_seconds:.2f} s;"
            f" generator's p99 lag {lag_ms:.1f} ms",
            flush=True,
        )
        if call_count == TARGET_CALLS and peak_megabytes >= TARGET_MEGABYTES:
            print(f"      (the target of {TARGET_MEGABYTES} MB is missed)")
        meets_latency = p99 <= MAX_P99_MS and daemon.startup_seconds <= MAX_STARTUP_SECONDS
        return bool(meets_latency and not failure_count and peak_megabytes < MAX_MEGABYTES)

    with tempfile.TemporaryDirectory() as work_directory:
        replay_program = compile_c(REPLAY_SOURCES, Path(work_directory, "replay"))
        passed_counts = [call_count for call_count in counts if is_within_targets(call_count)]
        if with_compile:
            words = sorted(Grammar.load(directory / "directory.gram").words)
            is_within_targets(counts[0], build_large_grammars(words))
        if search:
            max_count = max(passed_counts, default=0)
            while max_count < MAX_CALLS and is_within_targets(max_count + SEARCH_STEP):
                max_count += SEARCH_STEP
            print(f"maximum calls within the targets, in steps of {SEARCH_STEP}: {max_count}")
    sys.exit(counts[0] not in passed_counts)


if __name__ == "__main__":
    main()
