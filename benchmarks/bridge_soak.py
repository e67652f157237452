"""Menu trials through the compiled C client and the daemon's core, over a simulated serial line.

First, four channels share a line on which bytes are flipped, dropped, repeated and inserted while
both ends reboot at random. Then one call runs at a bit error rate of 1e-5 at 115200 baud, with each
size of resend buffer. Exits 1 on an incorrect verdict, a hang, growth in memory, or under 99.9% of
verdicts with the largest buffer.
"""

import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click

from firmware_bridge.daemon.config import DaemonConfig
from support.bridge_harness import read_memory_megabytes, read_replay_trials
from support.line_simulator import BitErrors, ByteErrors, LineSimulation, load_c_client
from support.soak import GRAMMAR_NAME, build_soak_cases, run_soak
from verifier import Verifier

ERRORS_PER_BYTE = 1e-4
REBOOTS_PER_TICK = 2e-4
BIT_ERROR_RATE = 1e-5
MAX_GROWTH_MEGABYTES = 2


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.option("--utterances", default=100_000, show_default=True)
@click.option("--bit-error-utterances", default=20_000, show_default=True)
@click.option("--resend", "sizes", multiple=True, default=[0, 1024, 2048, 4096], show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(
    directory: Path, utterances: int, bit_error_utterances: int, sizes: list[int], seed: int
) -> None:
    grammar, rng = directory / "menu.gram", random.Random(seed)
    trials = read_replay_trials(directory / "menu.pocketsphinx.jsonl")
    cases = build_soak_cases(trials, Verifier(None, grammar))
    config = DaemonConfig(grammars=((GRAMMAR_NAME, grammar),))
    with tempfile.TemporaryDirectory() as work_directory:
        client = load_c_client(Path(work_directory))

    simulation = LineSimulation(client, config, baud=921_600)
    simulation.uplink.inject_errors = ByteErrors(rng, ERRORS_PER_BYTE)
    # The downlink carries far fewer bytes.
    simulation.downlink.inject_errors = ByteErrors(rng, 10 * ERRORS_PER_BYTE)
    counts, rss_mb = Counter(), []
    for _ in range(10):
        counts += run_soak(
            simulation,
            cases,
            rng,
            utterances // 10,
            channel_count=4,
            reboot_probability=REBOOTS_PER_TICK,
        )
        rss_mb.append(read_memory_megabytes(os.getpid(), "VmRSS"))
    print(f"byte errors and reboots, {counts.total()} utterances: {dict(counts)}")
    print(f"  link errors: {simulation.gateway.get_status()['link_errors']}")
    print(f"  resident after a tenth {rss_mb[0]:.1f} MB, at the end {rss_mb[-1]:.1f} MB")
    simulation.gateway.close()

    success_rate = 1.0
    for size in sorted(sizes):
        simulation = LineSimulation(client, config)
        for wire in (simulation.uplink, simulation.downlink):
            wire.inject_errors = BitErrors(rng, BIT_ERROR_RATE)
        size_counts = run_soak(simulation, cases, rng, bit_error_utterances, resend_bytes=size)
        success_rate, counts = size_counts["same"] / size_counts.total(), counts + size_counts
        print(f"bit errors, {size} B buffer: {success_rate:.3%} {dict(size_counts)}", flush=True)
        simulation.gateway.close()
    has_leak = rss_mb[-1] - rss_mb[0] > MAX_GROWTH_MEGABYTES
    sys.exit(bool(counts["WRONG"] or counts["HANG"] or has_leak or success_rate < 0.999))


if __name__ == "__main__":
    main()
