"""Power loss and a full disk at every storage operation."""

import pytest

from firmware_bridge.update.messages import UpdateOption
from firmware_bridge.update.state_directory import StateDirectory
from support.power_loss import Journal, read_directory, simulate_power_loss, write_directory
from support.update import build_small_model, get_identity
from verifier.errors import VerifierError


def start_trial(gateway):
    gateway.flash_model(build_small_model(3), UpdateOption.HOLD)


# Name: (prior flash count, setup step, job, offset of the model expected after a restart).
JOBS = {
    "first flash": (0, None, lambda gateway: gateway.flash_model(build_small_model(3)), 3),
    "second flash": (1, None, lambda gateway: gateway.flash_model(build_small_model(3)), 3),
    "flash over the fallback": (
        2,
        None,
        lambda gateway: gateway.flash_model(build_small_model(3)),
        3,
    ),
    "trial": (2, None, start_trial, 2),
    "confirm": (2, start_trial, lambda gateway: gateway.confirm_trial(), 3),
    "roll back a trial": (2, start_trial, lambda gateway: gateway.roll_back(), 2),
    "roll back": (2, None, lambda gateway: gateway.roll_back(), 1),
    "roll back to the initial model": (1, None, lambda gateway: gateway.roll_back(), 0),
}


def run_with_journal(monkeypatch, action, **options):
    journal = Journal(**options)
    monkeypatch.setattr("firmware_bridge.update.state_directory.os", journal)
    action()
    return journal


def prepare_job(gateway, name):
    flash_count, setup_step, job, final_offset = JOBS[name]
    for offset in range(1, flash_count + 1):
        gateway.flash_model(build_small_model(offset))
    if setup_step:
        setup_step(gateway)
    return job, get_identity(flash_count), get_identity(final_offset)


def iterate_crash_states(start, operations):
    for count in range(len(operations) + 1):
        for files in simulate_power_loss(start, operations[:count], seed=count):
            yield count == len(operations), files


def check_power_losses(gateway, monkeypatch, name):
    job, old, new = prepare_job(gateway, name)
    start = read_directory(gateway.state_path)
    operations = run_with_journal(monkeypatch, lambda: job(gateway)).operations
    # The journal must have recorded every write.
    assert read_directory(gateway.state_path) in simulate_power_loss(start, operations)
    outcomes = {}

    def boot_from(files):
        write_directory(gateway.state_path, files)
        recovery = run_with_journal(monkeypatch, gateway.restart).operations
        assert gateway.status["damage"] is None
        outcomes[frozenset(files.items())] = gateway.active_identity
        return recovery

    for finished, files in iterate_crash_states(start, operations):
        if frozenset(files.items()) not in outcomes:
            recovery = boot_from(files)
            first_boot = gateway.active_identity
            for _, second_crash in iterate_crash_states(files, recovery):
                if frozenset(second_crash.items()) not in outcomes:
                    boot_from(second_crash)
                assert outcomes[frozenset(second_crash.items())] == first_boot
        assert outcomes[frozenset(files.items())] in ({new} if finished else {old, new})
    assert set(outcomes.values()) == {old, new}


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.slow
def test_power_loss_during_job_or_recovery_boots_old_or_new_model(gateway, monkeypatch, name):
    check_power_losses(gateway, monkeypatch, name)


@pytest.mark.parametrize("unsynced", ["incoming slot-a.uvm", "record-1 record-2"])
@pytest.mark.slow
def test_simulation_detects_missing_sync(gateway, monkeypatch, unsynced):
    sync = StateDirectory.sync
    monkeypatch.setattr(StateDirectory, "sync", lambda d, name: name in unsynced or sync(d, name))
    with pytest.raises(AssertionError):
        check_power_losses(gateway, monkeypatch, "first flash")


def test_flash_completes_after_power_loss(gateway, monkeypatch):
    job, _, new = prepare_job(gateway, "flash over the fallback")
    start = read_directory(gateway.state_path)
    operations = run_with_journal(monkeypatch, lambda: job(gateway)).operations
    for count in range(len(operations)):
        files = simulate_power_loss(start, operations[:count], seed=count)[-1]
        write_directory(gateway.state_path, files)
        gateway.restart()
        job(gateway)
        gateway.restart()
        assert gateway.active_identity == new


@pytest.mark.parametrize("failure_count", [1, 10**9], ids=["transient", "permanent"])
@pytest.mark.parametrize("name", ["first flash", "flash over the fallback", "confirm", "roll back"])
@pytest.mark.slow
def test_full_disk_leaves_old_or_new_model(gateway, monkeypatch, name, failure_count):
    job, old, new = prepare_job(gateway, name)
    start, setup_step = read_directory(gateway.state_path), JOBS[name][1]
    rejection_count = 0
    for first_failure in range(run_with_journal(monkeypatch, lambda: job(gateway)).attempts):
        write_directory(gateway.state_path, start)
        run_with_journal(monkeypatch, gateway.restart)
        if setup_step:
            setup_step(gateway)
        try:
            failures = {"fail_from": first_failure, "fail_for": failure_count}
            run_with_journal(monkeypatch, lambda: job(gateway), **failures)
            allowed = {new}
        except VerifierError as error:
            assert "No space left on device" in str(error)
            allowed = {old, new}
            rejection_count += 1
        assert gateway.active_identity in allowed
        run_with_journal(monkeypatch, gateway.restart, fail_from=0)
        assert gateway.active_identity in allowed
        assert gateway.status["damage"] is None
        run_with_journal(monkeypatch, lambda: gateway.flash_model(build_small_model(4)))
        assert gateway.active_identity == get_identity(4)
    assert rejection_count
