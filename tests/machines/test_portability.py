from pathlib import Path

import pytest

from support import portability
from support import portability_probe as probe
from support.bridge import GRAMMAR_PATH
from support.bridge_harness import ReplayTrial
from support.environment import read_example_audio, require_condition, require_programs
from support.models import build_timed_hypothesis
from support.portability import MACHINES, compare_results
from support.portability_probe import ProbeResult
from verifier import Hypothesis

HYPOTHESES = [
    ("yes", "yes"),
    ("yes", "no"),
    ("no", "no"),
    ("seven", "seven"),
    ("seven", "six"),
    ("digits", "four one five nine"),
    ("digits", "four one nine nine"),
]
PROCESSORS = {"aarch64": "aarch64", "armv7": "armv7l", "no-vnni": "x86_64 AVX2"}


@pytest.fixture(scope="module")
def tasks():
    timed = [
        ReplayTrial(
            read_example_audio(name), build_timed_hypothesis(read_example_audio(name), text)
        )
        for name, text in HYPOTHESES
    ]
    text_only = [
        ReplayTrial(read_example_audio("noise"), Hypothesis("yes")),
        ReplayTrial(read_example_audio("seven"), Hypothesis("seven")),
    ]
    return {GRAMMAR_PATH.read_text(): timed + text_only, "yes\nno\nsix\nseven\n": timed[:5]}


@pytest.mark.slow
@pytest.mark.parametrize("name", MACHINES)
def test_emulated_machine_matches_scores_and_decisions(name, tasks):
    machine = MACHINES[name]
    require_condition(Path(machine.python[-1]).exists(), "the output of .ci/sysroots")
    require_programs(machine.python[0])
    jobs = [portability.build_job(model, tasks) for model in machine.models]
    processor, results = portability.run_on_machine(machine, jobs)
    assert processor == PROCESSORS[name]
    for job, result in zip(jobs, results, strict=True):
        agreement = compare_results(probe.run_job(job), result)
        assert agreement.is_acceptable, f"{job.model}: {agreement}"
        assert agreement.cue_vector_count >= len(HYPOTHESES)
        assert set(result.decisions) == {"accept", "reject"}


def make_result(selftest_error=None, integer_scores=(5, -7), reject_count=0):
    decisions = ["reject"] * reject_count + ["accept"] * (1000 - reject_count)
    return ProbeResult(selftest_error, list(integer_scores), decisions, [0] * 1000)


@pytest.mark.parametrize(
    ("remote", "is_acceptable"),
    [
        (make_result(), True),
        (make_result(reject_count=1), True),
        (make_result(reject_count=2), False),
        (make_result(integer_scores=(5, -8)), False),
        (make_result(selftest_error="posteriors differ"), False),
    ],
)
def test_agreement_allows_only_one_decision_per_thousand(remote, is_acceptable):
    assert compare_results(make_result(), remote).is_acceptable is is_acceptable


def test_agreement_requires_scores():
    assert not compare_results(
        make_result(integer_scores=()), make_result(integer_scores=())
    ).is_acceptable
