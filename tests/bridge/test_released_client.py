"""The C client of release 0.1.0, compiled from the git history, against the current daemon."""

import subprocess
from dataclasses import replace

import pytest

from support import bridge_harness
from support.bridge import GRAMMAR_PATH, make_varied_trials
from support.bridge_harness import DaemonProcess, ReplayTrial, open_serial_pair, run_replay
from support.environment import REPOSITORY_ROOT, read_example_audio, require_programs
from verifier import Grammar, Hypothesis, Verifier

RELEASE_COMMIT = "77ba76f"
SOURCE_PATHS = [
    "benchmarks/bridge_replay.c",
    *(f"firmware_bridge/c/vfy_{name}.c" for name in ("client", "codec", "posix")),
    "firmware_bridge/c/verifier.h",
]
RELEASED_ARRAY_SIZES = {"WORD_COUNT": 16, "MODEL_BYTES": 32, "BEST_BYTES": 36, "DIGITS_BYTES": 20}
# The newer reasons, and what a released client receives instead.
RELEASED_REASONS = {"echo": "no_speech", "unknown_symbol": "unknown_word"}
RELEASED_REASONS |= {"out_of_grammar": "rival_better"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    require_programs("cc", "git")
    directory = tmp_path_factory.mktemp("released")
    for path in SOURCE_PATHS:
        command = ["git", "-C", REPOSITORY_ROOT, "show", f"{RELEASE_COMMIT}:{path}"]
        if (result := subprocess.run(command, capture_output=True)).returncode:
            pytest.skip(f"requires commit {RELEASE_COMMIT}, which this checkout's history lacks")
        (directory / path.rpartition("/")[2]).write_bytes(result.stdout)
    subprocess.run(["cc", *directory.glob("*.c"), "-o", directory / "replay"], check=True)
    return directory / "replay"


def format_released_verdict(verdict):
    reason = type(verdict.reason)(RELEASED_REASONS.get(verdict.reason, verdict.reason))
    text = bridge_harness.format_c_verdict(replace(verdict, reason=reason))
    return text.rpartition("|")[0]  # the release has no `number`


def test_released_client_receives_library_verdicts(program, monkeypatch):
    for name, size in RELEASED_ARRAY_SIZES.items():
        monkeypatch.setattr(bridge_harness, f"C_{name}", size)
    trials = make_varied_trials()
    trials += [ReplayTrial(read_example_audio("yes"), Hypothesis(t)) for t in ("yeah", "5 ≥ 4")]
    verifier = Verifier(grammar=GRAMMAR_PATH)
    verdicts = [verifier.check(*trial) for trial in trials]
    assert any(verdict.accepted for verdict in verdicts)
    assert any(verdict.reason in RELEASED_REASONS for verdict in verdicts)
    expected = [("VFY_OK", format_released_verdict(verdict)) for verdict in verdicts]
    options = "--model=en", "--model=es", f"--grammar=call={GRAMMAR_PATH}"
    with open_serial_pair() as ports, DaemonProcess(*options, "--serial", ports[1]) as daemon:
        for address, grammar in ((daemon.address, "call"), (ports[0], Grammar.load(GRAMMAR_PATH))):
            results = run_replay([program, address], trials, grammar)
            assert [(result.status, result.verdict) for result in results] == expected
        [result] = run_replay([program, daemon.address], trials[:1], "other")
        assert result.status == "VFY_UNKNOWN_GRAMMAR"
        # A released client can select a language through its grammar.
        [result] = run_replay([program, daemon.address], trials[1:2], "builtin:boolean?language=es")
        assert (result.status, "|es@" in result.verdict) == ("VFY_OK", True)
