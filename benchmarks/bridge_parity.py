"""Check each trial by each client and transport. Exit 1 if a verdict differs from the local one.

The Python client's verdicts are compared in full, and the C client's in every vfy_verdict field.
"""

import os

# As in the daemon: BLAS rounds differently on more threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import sys
import tempfile
from pathlib import Path

import click

from firmware_bridge.client import Client
from support.bridge_harness import (
    REPLAY_SOURCES,
    DaemonProcess,
    compile_c,
    format_c_verdict,
    open_serial_pair,
    read_replay_trials,
    run_replay,
)
from verifier import Grammar, Verifier


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="en", show_default=True)
def main(directory: Path, model: str) -> None:
    trial_count = mismatch_count = 0
    with (
        tempfile.TemporaryDirectory() as work_directory,
        open_serial_pair() as (client_port, daemon_port),
        DaemonProcess("--serial", daemon_port, "--model", model) as daemon,
    ):
        replay_program = compile_c(REPLAY_SOURCES, Path(work_directory, "replay"))
        for manifest in sorted(directory.glob("*.*.jsonl")):
            grammar = Grammar.load(directory / f"{manifest.name.split('.')[0]}.gram")
            trials, verifier = read_replay_trials(manifest), Verifier(model, grammar)
            expected_verdicts = [verifier.check(*trial) for trial in trials]
            counts = {}
            for transport, address in (("socket", daemon.address), ("serial", client_port)):
                with Client(address, grammar) as client:
                    pairs = zip(trials, expected_verdicts, strict=True)
                    counts[f"Python {transport}"] = sum(client.check(*t) != v for t, v in pairs)
                results = zip(
                    run_replay([replay_program, address], trials, grammar),
                    expected_verdicts,
                    strict=True,
                )
                counts[f"C {transport}"] = sum(a.verdict != format_c_verdict(v) for a, v in results)
            print(f"{manifest.name}: {len(trials)} trials; differing: {counts}", flush=True)
            trial_count, mismatch_count = (
                trial_count + len(trials),
                mismatch_count + sum(counts.values()),
            )
    print(f"{trial_count} trials by 2 clients and 2 transports: {mismatch_count} verdicts differ")
    sys.exit(bool(mismatch_count or not trial_count))


if __name__ == "__main__":
    main()
