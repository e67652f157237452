"""The armv7 image under qemu-user, with no ARM file outside it. `make gateway-image` builds it."""

import subprocess

import pytest

from firmware_bridge.client import Client
from support.bridge import GRAMMAR_PATH
from support.bridge_harness import (
    REPLAY_SOURCES,
    DaemonProcess,
    ReplayTrial,
    compile_c,
    run_replay,
)
from support.environment import (
    REPOSITORY_ROOT,
    read_example_audio,
    require_condition,
    require_programs,
    run_cli,
)
from support.models import load_model, shift_thresholds
from support.update import create_key
from verifier import Grammar, Hypothesis, Verifier

IMAGE_PATH = REPOSITORY_ROOT / "build/verifier-armv7.squashfs"
COMPILER = "arm-linux-gnueabihf-gcc"
EMULATOR = ("qemu-arm", "-cpu", "cortex-a7")
# Cues are floating point, so a score can differ between processors. In 1/256 nat.
SCORE_TOLERANCE = 64

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    require_condition(IMAGE_PATH.exists(), "the output of `make gateway-image`")
    require_programs("unsquashfs", COMPILER, EMULATOR[0])
    root = tmp_path_factory.mktemp("image") / "root"
    subprocess.run(["unsquashfs", "-quiet", "-no-progress", "-d", root, IMAGE_PATH], check=True)
    return ["env", f"VERIFIER_EMULATOR={' '.join(EMULATOR)}", root / "bin/verifier"]


def test_image_lists_only_included_commands(program):
    commands = subprocess.check_output([*program, "--help"], text=True).partition("Commands:")[2]
    assert [line.split()[0] for line in commands.strip().splitlines()] == ["serve", "status"]


def test_image_checks_flashes_and_rolls_back(program, tmp_path):
    samples, grammar = read_example_audio("seven"), Grammar.load(GRAMMAR_PATH)
    trials = [ReplayTrial(samples, Hypothesis(text)) for text in ("seven", "six")]
    c_client = compile_c(REPLAY_SOURCES, tmp_path / "replay", "-static", compiler=COMPILER)
    model, new_model = load_model(), shift_thresholds(load_model(), 1)
    new_model.save(tmp_path / "new.uvm")
    create_key(tmp_path / "key")
    options = "--state", tmp_path / "state", "--trust", tmp_path / "key.pub"

    def assert_c_verdicts(expected_model):
        results = run_replay([*EMULATOR, c_client, daemon.address], trials, grammar)
        assert [result.status for result in results] == ["VFY_OK"] * len(trials)
        assert [result.verdict.startswith("1 ") for result in results] == [True, False]
        assert all(expected_model.identity in result.verdict for result in results)

    def run_flash(argument):
        result = run_cli("flash", argument, "--gateway", daemon.address, "--key", tmp_path / "key")
        assert result.returncode == 0, result.stderr + daemon.log_path.read_text()

    options += "--grammar", "pin=builtin:digits?length=4"
    with DaemonProcess(*options, program=program) as daemon:
        assert_c_verdicts(model)
        with Client(daemon.address, grammar) as client:
            for trial in trials:
                actual, expected = client.check(*trial), Verifier(model, grammar).check(*trial)
                assert (actual.reason, actual.best) == (expected.reason, expected.best)
                assert actual.score == pytest.approx(expected.score, abs=SCORE_TOLERANCE)
        run_flash(tmp_path / "new.uvm")
        assert daemon.stop() == 0
        daemon.start()
        assert_c_verdicts(new_model)
        run_flash("--rollback")
        assert_c_verdicts(model)
        status = subprocess.check_output([*program, "status", "--gateway", daemon.address])
        assert model.identity in status.decode()
