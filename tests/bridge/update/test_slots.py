"""Trial periods, rollbacks and corrupt storage."""

import hashlib
import json
import shutil
import time

import pytest

from firmware_bridge.update import Updater, keys, signature
from firmware_bridge.update.messages import UpdateOption
from support.environment import REPOSITORY_ROOT
from support.update import build_small_model, get_identity, sign_model
from verifier import Model, selftest
from verifier.errors import VerifierError
from verifier.storage import container
from verifier.storage.sections import decode_json, encode_json

FIXTURES = REPOSITORY_ROOT / "tests/fixtures/format-1"


def corrupt_files(gateway, *names):
    for name in names:
        data = bytearray((gateway.state_path / name).read_bytes())
        data[100] ^= 1
        (gateway.state_path / name).write_bytes(data)
    gateway.restart()


def read_record(gateway):
    return json.loads((gateway.state_path / "record-1").read_bytes().splitlines()[1])


def write_record(gateway, fields):
    line = json.dumps(fields).encode()
    data = hashlib.sha256(line).hexdigest().encode() + b"\n" + line
    for name in ("record-1", "record-2"):
        (gateway.state_path / name).write_bytes(data)


@pytest.fixture
def flashed(gateway):
    """A gateway with model 1 in slot a, and model 2 active in slot b."""
    gateway.flash_model(build_small_model(1))
    gateway.flash_model(build_small_model(2))
    return gateway


def test_confirmed_model_survives_restart_without_initial_model(flashed):
    flashed.initial_path.unlink()
    flashed.restart()
    assert flashed.active_identity == get_identity(2)
    assert (flashed.status["slot"], flashed.status["previous"]) == ("b", get_identity(1))


def test_restart_ends_trial_and_keeps_fallback(flashed):
    flashed.flash_model(build_small_model(3), UpdateOption.HOLD)
    assert flashed.active_identity == flashed.status["trial"] == get_identity(3)
    flashed.restart()
    assert flashed.active_identity == get_identity(2)
    with pytest.raises(VerifierError, match=f"restarted while {get_identity(3)} was on trial"):
        flashed.confirm_trial()
    flashed.roll_back()
    assert flashed.active_identity == get_identity(1)


def test_deadline_ends_trial(flashed, monkeypatch):
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)
    flashed.flash_model(build_small_model(3), UpdateOption.HOLD, trial_seconds=30)
    now += 29
    flashed.updater.run_timers()
    assert (flashed.active_identity, flashed.status["trial_seconds_left"]) == (get_identity(3), 1)
    now += 2
    flashed.updater.run_timers()
    assert flashed.active_identity == get_identity(2)
    assert "not confirmed by its deadline" in flashed.status["reverted"]


def test_keyless_flash_may_be_retried_after_restart_on_trial(gateway):
    model = sign_model(build_small_model(1), gateway.key)
    gateway.flash_model(model, UpdateOption.HOLD, with_key=False)
    gateway.restart()
    assert gateway.flash_model(model, with_key=False) == 0
    gateway.restart()
    assert gateway.active_identity == get_identity(1)


def test_second_trial_is_rejected(flashed):
    flashed.flash_model(build_small_model(3), UpdateOption.HOLD)
    with pytest.raises(VerifierError, match="is on trial"):
        flashed.flash_model(build_small_model(4))
    flashed.confirm_trial()
    flashed.restart()
    assert flashed.active_identity == get_identity(3)


def test_corrupt_trial_file_is_not_confirmed(flashed):
    flashed.flash_model(build_small_model(3), UpdateOption.HOLD)
    (flashed.state_path / "incoming").write_bytes(build_small_model(3).to_bytes()[:-1])
    with pytest.raises(VerifierError, match="truncated"):
        flashed.confirm_trial()
    flashed.restart()
    assert (flashed.active_identity, flashed.status["previous"]) == (
        get_identity(2),
        get_identity(1),
    )


def test_rolled_back_model_is_never_restored(flashed):
    flashed.roll_back()
    with pytest.raises(VerifierError, match="no previous model"):
        flashed.roll_back()
    corrupt_files(flashed, "slot-a.uvm")
    assert flashed.active_identity is None


def test_corrupt_active_slot_falls_back_and_is_reported(flashed):
    corrupt_files(flashed, "slot-b.uvm")
    for _ in range(2):
        assert flashed.active_identity == get_identity(1)
        assert "slot b" in flashed.status["damage"]
        assert "fell back to slot a" in flashed.status["damage"]
        flashed.restart()
    flashed.flash_model(build_small_model(2))
    flashed.restart()
    assert flashed.active_identity == get_identity(2)
    assert (flashed.status["previous"], flashed.status["damage"]) == (get_identity(1), None)


def test_acoustic_model_failure_falls_back(flashed, monkeypatch):
    # An ONNX doc_string makes the network distinct from those that other tests have loaded.
    model = Model.load("en")
    flashed.flash_model(model.replace_sections({"network": model.sections["network"] + b"2\1s"}))
    monkeypatch.setenv("VERIFIER_BACKEND", "numpy")
    monkeypatch.setattr("verifier.acoustic.numpy_backend.MAX_NODES", 1)
    flashed.restart()
    assert flashed.active_identity == get_identity(2)
    assert "'network' does not run" in flashed.status["damage"]


@pytest.mark.parametrize("section", ["fusion", "spelling"])
def test_invalid_section_falls_back(flashed, section):
    # The hashes are valid, as they are for a model that a different release installed.
    sections = dict(build_small_model(2).sections)
    fusion = decode_json(sections["fusion"])
    fusion["alone"]["cues"][0] = "unknown_cue"
    sections[section] = encode_json(fusion if section == "fusion" else ["not", "rules"])
    (flashed.state_path / "slot-b.uvm").write_bytes(container.pack_sections(sections))
    fields = read_record(flashed)
    fields["active"]["digest"] = signature.compute_model_digest(sections).hex()
    write_record(flashed, fields)
    flashed.restart()
    assert flashed.active_identity == get_identity(1)
    corruption = flashed.status["damage"]
    assert f"'{section}' section" in corruption
    assert corruption.startswith("slot b") and corruption.endswith("fell back to slot a")


def test_record_keeps_format_1_keys(flashed):
    fields = read_record(flashed)
    expected = "format sequence active previous newest may_retry trial reverted damage"
    assert list(fields) == expected.split()
    assert list(fields["active"]) == ["name", "digest", "identity", "language"]


def test_callback_runs_once_per_model_change(gateway, monkeypatch):
    changes, set_model = [], gateway.set_model
    monkeypatch.setattr(gateway, "set_model", lambda m: (changes.append(m.identity), set_model(m)))
    gateway.restart()
    gateway.flash_model(build_small_model(1))
    gateway.updater.run_timers()
    gateway.roll_back()
    assert changes == [get_identity(0), get_identity(1), get_identity(0)]


def test_corrupt_fallback_is_reported_and_blocks_rollback(flashed):
    corrupt_files(flashed, "slot-a.uvm")
    assert "fallback in slot a is corrupt" in flashed.status["damage"]
    with pytest.raises(VerifierError, match="cannot roll back to slot a"):
        flashed.roll_back()
    assert flashed.active_identity == get_identity(2)


def test_slot_digest_mismatch_falls_back(flashed):
    (flashed.state_path / "slot-b.uvm").write_bytes(build_small_model(9).to_bytes())
    flashed.restart()
    assert flashed.active_identity == get_identity(1)


@pytest.mark.parametrize("names", ["slot-a.uvm slot-b.uvm", "record-1 record-2"])
def test_double_corruption_leaves_no_model_until_flash(flashed, names):
    corrupt_files(flashed, *names.split())
    assert flashed.active_identity is None
    assert "corrupt" in flashed.status["damage"]
    with pytest.raises(VerifierError, match="older than"):
        flashed.flash_model(
            sign_model(build_small_model(3), flashed.key, version=1), with_key=False
        )
    flashed.flash_model(build_small_model(3), UpdateOption.HOLD)
    flashed.restart()
    assert flashed.active_identity is None
    flashed.flash_model(build_small_model(3))
    flashed.restart()
    assert (flashed.active_identity, flashed.status["damage"]) == (get_identity(3), None)


def test_initial_model_is_restored_only_by_rollback(gateway):
    gateway.flash_model(build_small_model(1))
    corrupt_files(gateway, "slot-a.uvm")
    assert gateway.active_identity is None
    gateway.roll_back()
    assert gateway.active_identity == get_identity(0)


def test_corrupt_record_is_repaired_from_copy(flashed):
    for name in ("record-1", "record-2", "record-1"):
        corrupt_files(flashed, name)
        assert (flashed.active_identity, flashed.status["damage"]) == (get_identity(2), None)


def test_flashing_initial_model_pins_model(gateway):
    assert gateway.flash_model(build_small_model()) == 0
    gateway.initial_path.write_bytes(build_small_model(5).to_bytes())
    gateway.restart()
    assert gateway.active_identity == get_identity(0)


def test_newer_record_format_is_not_treated_as_corruption(gateway):
    write_record(gateway, {"format": 2})
    with pytest.raises(VerifierError, match="state directory has format 2"):
        gateway.restart()


def test_format_1_model_file_opens():
    model = Model.load(FIXTURES / "signed.uvm")
    selftest.run_selftest(model)
    public_keys = [keys.load_public_key(FIXTURES / "key.pub")]
    assert signature.verify_sections(model.sections, public_keys).version == 1_700_000_000_000_000


def test_format_1_state_directory_opens_and_accepts_flash(gateway):
    gateway.updater.close()
    shutil.copytree(FIXTURES / "state", gateway.state_path, dirs_exist_ok=True)
    gateway.restart()
    assert gateway.active_identity == Model.load(FIXTURES / "state" / "slot-b.uvm").identity
    assert (gateway.status["slot"], gateway.status["damage"]) == ("b", None)
    assert Model.load(FIXTURES / "state" / "incoming").identity in gateway.status["reverted"]
    gateway.roll_back()
    assert gateway.active_identity == Model.load(FIXTURES / "state" / "slot-a.uvm").identity
    gateway.flash_model(build_small_model(1))
    assert gateway.active_identity == get_identity(1)


def test_initial_model_runs_without_state_directory(gateway):
    updater = Updater(None, [], gateway.initial_path, list, print)
    assert updater.load_boot_model().identity == get_identity(0)
