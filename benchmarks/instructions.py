"""Count the instructions of menu checks on armv7 and aarch64, and estimate the calls per core.

python benchmarks/instructions.py TRIALS

Requires qemu-user and .ci/sysroots. The counts are exact; the calls rest on an assumed clock rate
and instructions per cycle, and omit the daemon's protocol work.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from support.bridge_harness import compile_c, read_replay_trials
from support.environment import REPOSITORY_ROOT
from support.portability import MACHINES
from verifier.units import SAMPLE_RATE

TRIAL_COUNT = 6
CHECK_PERIOD_SECONDS = 5
# Assumed: in-order cores at 1 GHz and 1.2 GHz, with 0.4 and 0.6 instructions per cycle.
INSTRUCTIONS_PER_SECOND = {"armv7": 1.0e9 * 0.4, "aarch64": 1.2e9 * 0.6}
BACKENDS = {"armv7": ["numpy"], "aarch64": ["numpy", "onnxruntime"]}
MODELS = ("en", "en-lite")
# The first pass fills the caches of pronunciations, and the markers enclose the second.
GUEST_PROGRAM = """
import contextlib, os, pickle, sys
from verifier import Verifier
grammar, configurations, trials = pickle.load(sys.stdin.buffer)
for model, backend in configurations:
    verifier = Verifier(model, grammar, backend=backend)
    for _ in range(2):
        for trial in trials:
            verifier.check(*trial)
        with contextlib.suppress(OSError):
            os.close(0x7E57)
"""


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    directory = Path(sys.argv[1])
    trials = read_replay_trials(directory / "menu.pocketsphinx.jsonl")
    trials = [tuple(trial[:2]) for trial in trials[:: len(trials) // TRIAL_COUNT][:TRIAL_COUNT]]
    audio_seconds = sum(len(samples) for samples, _ in trials) / SAMPLE_RATE
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": f"{REPOSITORY_ROOT}:{REPOSITORY_ROOT / 'models'}",
        "OPENBLAS_NUM_THREADS": "1",
    }
    print("| Processor | Model | Back end | Million instructions per second of audio | Calls |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as work_directory:
        source = Path(__file__).with_name("instruction_counter.c")
        plugin = compile_c([source], Path(work_directory, "counter.so"), "-shared", "-fPIC")
        for machine, backends in BACKENDS.items():
            configurations = [(model, backend) for model in MODELS for backend in backends]
            output = subprocess.check_output(
                [*MACHINES[machine].python, "-s", "-c", GUEST_PROGRAM],
                input=pickle.dumps((str(directory / "menu.gram"), configurations, trials)),
                env=environment | {"QEMU_PLUGIN": str(plugin)},
            )
            counts = list(map(int, output.split()))
            for (model, backend), start, end in zip(
                configurations, counts[::2], counts[1::2], strict=True
            ):
                check_seconds = (end - start) / TRIAL_COUNT / INSTRUCTIONS_PER_SECOND[machine]
                millions = (end - start) / audio_seconds / 1e6
                call_count = CHECK_PERIOD_SECONDS / check_seconds
                print(f"| {machine} | `{model}` | {backend} | {millions:.1f} | {call_count:.0f} |")


if __name__ == "__main__":
    main()
