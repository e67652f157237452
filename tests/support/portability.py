"""Run checks on emulated ARM gateways and on x86 without VNNI, and compare with this machine."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from operator import ne
from pathlib import Path
from typing import NamedTuple

from support import portability_probe as probe
from support.bridge_harness import ReplayTrial
from support.environment import REPOSITORY_ROOT
from support.portability_probe import ProbeJob, ProbeResult
from verifier import Grammar, Model, Verifier

SYSROOTS = REPOSITORY_ROOT / "build" / "sysroots"
DECISIONS_PER_DIFFERENCE = 1000


class Machine(NamedTuple):
    python: list[str]
    models: tuple[str, ...] = ("en", "en-lite")


def build_qemu_command(emulator: str, cpu: str, sysroot: Path) -> list[str]:
    return [emulator, "-cpu", cpu, "-L", str(sysroot), str(sysroot / "usr/bin/python3")]


MACHINES = {
    "aarch64": Machine(build_qemu_command("qemu-aarch64", "cortex-a53", SYSROOTS / "arm64")),
    "armv7": Machine(build_qemu_command("qemu-arm", "cortex-a7", SYSROOTS / "armhf")),
    # Valgrind's processor has AVX2 and nothing later.
    "no-vnni": Machine(["valgrind", "--tool=none", "--quiet", sys.executable]),
}


class Agreement(NamedTuple):
    selftest_error: str | None
    cue_vector_count: int
    integer_mismatch_count: int
    check_count: int
    decision_mismatch_count: int
    score_mismatch_count: int
    max_score_difference: int  # 1/256 nat

    @property
    def is_acceptable(self) -> bool:
        is_exact = self.cue_vector_count > 0 and not self.integer_mismatch_count
        is_close = self.decision_mismatch_count * DECISIONS_PER_DIFFERENCE <= self.check_count
        return is_exact and is_close and not self.selftest_error

    def __str__(self) -> str:
        return (
            f"{self.selftest_error or 'self-test passes'}; "
            f"{self.integer_mismatch_count} of {self.cue_vector_count} integer scores differ; "
            f"{self.decision_mismatch_count} of {self.check_count} decisions differ; "
            f"{self.score_mismatch_count} end-to-end scores differ, "
            f"by at most {self.max_score_difference}/256 nat"
        )


def build_job(name: str, tasks: dict[str, list[ReplayTrial]]) -> ProbeJob:
    """Collect the trials that the model can score, with their cues as computed on this machine."""
    model = Model.load(name)
    job = ProbeJob(name, {}, [])
    for source, trials in tasks.items():
        if not model.has_network:
            # It rejects the others before scoring, which would count as agreement.
            trials = [t for t in trials if any(word.phones for word in t.hypothesis.words)]
        job.tasks[source] = [(t.samples, t.hypothesis, t.context) for t in trials]
        verifier = Verifier(model, Grammar.parse(source))
        for trial in trials:
            if result := verifier.run_check(trial.samples, trial.hypothesis).fusion_result:
                index = model.fusions.list_fusions().index(result.fusion)
                job.cues.append((index, result.quantised_cues))
    return job


def run_on_machine(machine: Machine, jobs: Sequence[ProbeJob]) -> tuple[str, list[ProbeResult]]:
    """Return the processor description that `machine` reports, and its results."""
    output = subprocess.check_output(
        [*machine.python, "-s", probe.__file__],
        input=pickle.dumps([tuple(job) for job in jobs]),
        # The host's library settings do not apply to the emulated machine.
        env={
            "PATH": os.environ["PATH"],
            "PYTHONPATH": f"{REPOSITORY_ROOT}:{REPOSITORY_ROOT / 'models'}",
            "OPENBLAS_NUM_THREADS": "1",
        },
    )
    processor, results = pickle.loads(output)
    return processor, [ProbeResult(*result) for result in results]


def compare_results(native: ProbeResult, remote: ProbeResult) -> Agreement:
    differences = [abs(a - b) for a, b in zip(native.scores, remote.scores, strict=True)]
    return Agreement(
        remote.selftest_error,
        len(native.integer_scores),
        sum(map(ne, native.integer_scores, remote.integer_scores)),
        len(native.decisions),
        sum(map(ne, native.decisions, remote.decisions)),
        sum(map(bool, differences)),
        max(differences, default=0),
    )
