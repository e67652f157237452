"""The part of portability.py that runs on each machine. It may import only `verifier` and numpy.

It reads a pickled list of jobs from standard input, and writes their results the same way.
"""

import pickle
import platform
import sys
from typing import Any, NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from verifier import Grammar, Hypothesis, Model, Verifier, VerifierError, selftest
from verifier.units import Ints


class ProbeJob(NamedTuple):
    model: str
    # A grammar's source, with the arguments of each check under it.
    tasks: dict[str, list[tuple[Any, Hypothesis, str | None]]]
    # An index into `list_fusions()`, with quantised cues for it.
    cues: list[tuple[int, Ints]]


class ProbeResult(NamedTuple):
    selftest_error: str | None
    integer_scores: list[int]
    decisions: list[str]
    scores: list[int]


def run_job(job: ProbeJob) -> ProbeResult:
    model, selftest_error = Model.load(job.model), None
    try:
        selftest.run_selftest(model)
    except VerifierError as error:
        selftest_error = str(error)
    fusions = model.fusions.list_fusions()
    integer_scores = [int(fusions[index].compute_scores(cues)) for index, cues in job.cues]
    verdicts = []
    for source, trials in job.tasks.items():
        verifier = Verifier(model, Grammar.parse(source))
        verdicts += [verifier.check(*trial) for trial in trials]
    decisions = [str(verdict.decision) for verdict in verdicts]
    return ProbeResult(
        selftest_error, integer_scores, decisions, [verdict.score for verdict in verdicts]
    )


def describe_processor() -> str:
    """The architecture, and the instruction sets that choose onnxruntime's int8 kernels."""
    extensions = [name for name in ("AVX2", "AVX512VNNI", "ASIMDDP") if __cpu_features__[name]]
    return " ".join([platform.machine(), *extensions])


if __name__ == "__main__":
    results = [tuple(run_job(ProbeJob(*job))) for job in pickle.load(sys.stdin.buffer)]
    pickle.dump((describe_processor(), results), sys.stdout.buffer)
