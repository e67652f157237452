"""One live call of menu trials on a pseudo-terminal paced at 115200 baud.

The hypothesis, with its phones and N-best list, is submitted immediately after the last chunk of
audio. Exits 1 if any verdict takes over 50 ms.
"""

import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from firmware_bridge.transport.address import DEFAULT_BAUD
from support.bridge_harness import (
    REPLAY_SOURCES,
    DaemonProcess,
    compile_c,
    open_serial_pair,
    read_replay_trials,
    run_replay,
)
from verifier.units import SAMPLE_RATE

MAX_MS = 50


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, path_type=Path))
@click.option("--utterances", default=30, show_default=True)
def main(directory: Path, utterances: int) -> None:
    trials = read_replay_trials(directory / "menu.pocketsphinx.jsonl")[:utterances]
    period_ms = 1000 * max(len(trial.samples) for trial in trials) // SAMPLE_RATE + 40
    with (
        tempfile.TemporaryDirectory() as work_directory,
        open_serial_pair(DEFAULT_BAUD) as (client_port, daemon_port),
        DaemonProcess("--serial", daemon_port, "--grammar", f"menu={directory}/menu.gram"),
    ):
        replay_program = compile_c(REPLAY_SOURCES, Path(work_directory, "replay"))
        results = run_replay(
            [replay_program, client_port, 1, period_ms, utterances], trials, "menu"
        )
    failure_count = utterances - sum(result.status == "VFY_OK" for result in results)
    p50, max_ms = np.percentile([result.latency_seconds * 1000 for result in results], [50, 100])
    print(f"{utterances} utterances: p50 {p50:.1f} ms, max {max_ms:.1f} ms; {failure_count} failed")
    sys.exit(bool(failure_count or max_ms > MAX_MS))


if __name__ == "__main__":
    main()
