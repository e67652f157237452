"""vfy_update.c against the daemon: on a simulated line, and as the relay example on a pty."""

import json
import random
import subprocess
from contextlib import nullcontext

import pytest

from firmware_bridge.client import Client, Refusal
from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.update.signature import compute_model_digest
from support.bridge import wait_until
from support.bridge_harness import (
    C_CORE_SOURCES,
    STRICT_C_FLAGS,
    DaemonProcess,
    compile_c,
    open_serial_pair,
)
from support.c_footprint import TARGET_FLAGS
from support.environment import REPOSITORY_ROOT, require_programs, run_cli
from support.line_simulator import ByteErrors, load_c_client
from support.update import build_small_model, create_key, get_identity, sign_model
from support.update_simulator import C_UPDATE_SOURCE, ULAW, UpdateSimulation
from verifier.storage.sections import encode_json
from verifier_tools.deployment.gateway_update import GatewayUpdater, UpdatePackage

OK, REJECTED = "VFY_OK", "VFY_UPDATE_REJECTED"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_programs("cc")
    return load_c_client(tmp_path_factory.mktemp("c"), C_UPDATE_SOURCE)


@pytest.fixture
def key(tmp_path):
    return create_key(tmp_path / "key")


@pytest.fixture
def config(tmp_path, key):
    (tmp_path / "initial.uvm").write_bytes(build_small_model().to_bytes())
    return DaemonConfig(tmp_path / "initial.uvm", (), tmp_path / "state", (tmp_path / "key.pub",))


@pytest.fixture
def simulation(request, library, config):
    simulation = UpdateSimulation(library, config, has_call=getattr(request, "param", False))
    yield simulation
    simulation.gateway.close()


def build_model(extra_bytes):
    return build_small_model(1).replace_sections({"extra": random.Random(1).randbytes(extra_bytes)})


def test_install_starts_trial_and_confirm_needs_no_key(simulation, key):
    # The escaped name spans several status parts.
    about = encode_json(build_small_model(1).about | {"name": "é" * 30 + ',"'})
    model = sign_model(build_small_model(1).replace_sections({"about": about}), key)
    assert simulation.install_package(model.to_bytes()) == OK
    assert bytes(simulation.updater.digest) == compute_model_digest(model.sections)
    status = simulation.get_status()
    assert (status["model"], status["update"]["trial"]) == (model.identity, model.identity)
    assert status.keys() == simulation.gateway.get_status().keys()
    assert simulation.run_command("confirm") == OK
    assert simulation.get_status()["update"]["confirmed"] == model.identity
    assert (simulation.install_package(model.to_bytes()), simulation.updater.on_trial) == (OK, 0)


def test_rollback_needs_signer_only_outside_trial(simulation, key):
    data = sign_model(build_small_model(1), key).to_bytes()
    assert (simulation.install_package(data), simulation.updater.on_trial) == (OK, 1)
    assert simulation.run_command("rollback") == OK
    assert simulation.get_status()["model"] == get_identity(0)
    assert (simulation.install_package(data), simulation.run_command("confirm")) == (OK, OK)
    assert simulation.run_command("rollback") == REJECTED
    assert simulation.get_error() == "a rollback needs --key"
    assert simulation.run_command("rollback", key) == OK
    assert simulation.get_status()["model"] == get_identity(0)


def test_trial_only_package_needs_signer(simulation, key):
    assert (
        simulation.install_package(sign_model(build_model(0), key, trial_only=True).to_bytes())
        == OK
    )
    assert simulation.run_command("confirm") == simulation.run_command("rollback") == REJECTED
    assert simulation.run_command("confirm", key) == OK


def test_invalid_package_is_rejected_with_cause(simulation, key, tmp_path):
    model = build_model(300)
    data = sign_model(model, key).to_bytes()
    packages = {
        "truncated": data[:500],
        "not a model file": bytes(1000),
        "not signed": model.to_bytes(),
        "not trusted": sign_model(model, create_key(tmp_path / "other")).to_bytes(),
        "fails its hash": data.replace(model.sections["extra"], bytes(300)),
    }
    for cause, package in packages.items():
        assert simulation.install_package(package) == REJECTED
        assert cause in simulation.get_error()
    assert simulation.get_status()["model"] == get_identity(0)


def test_status_reports_required_capacity(simulation):
    text = simulation.ffi.new("char[]", b"previous")
    simulation.library.vfy_update_get_status(simulation.updater, text, len(text), 1000)
    assert simulation.wait_for_result() == "VFY_OUT_OF_RANGE"
    assert simulation.ffi.string(text) == b""
    assert simulation.updater.response_size > 200


def test_operation_times_out_without_responses(simulation):
    simulation.downlink.inject_errors = lambda data: b""
    assert simulation.run_command("confirm") == "VFY_TIMEOUT"


@pytest.mark.parametrize("name", ["confirm", "rollback"])
def test_command_applies_once_after_lost_response(simulation, key, name):
    for offset in (1, 2):
        simulation.run_command("confirm")
        assert (
            simulation.install_package(sign_model(build_small_model(offset), key).to_bytes()) == OK
        )
    lost_responses = []

    def drop_first_response_after_trial(data):
        if lost_responses or simulation.gateway.get_status()["update"]["trial"]:
            return data
        lost_responses.append(data)
        return b""

    simulation.downlink.inject_errors = drop_first_response_after_trial
    assert (simulation.run_command(name, key), len(lost_responses)) == (OK, 1)
    expected_identity = get_identity(2 if name == "confirm" else 1)
    assert simulation.get_status()["update"]["confirmed"] == expected_identity


def test_install_survives_byte_errors_and_reboot(simulation, key):
    rng, model = random.Random(1), sign_model(build_model(20_000), key)
    simulation.uplink.inject_errors = ByteErrors(rng, 2e-4)
    simulation.downlink.inject_errors = ByteErrors(rng, 2e-3)
    simulation.start_install(model.to_bytes())
    while not 0 < (simulation.gateway.get_status()["update"]["bytes_awaited"] or 0) < 10_000:
        assert simulation.poll_updater() == "VFY_PENDING"
    simulation.reboot_client()
    assert simulation.install_package(model.to_bytes()) == OK
    status = simulation.get_status()
    assert status["model"] == model.identity
    assert status["link_errors"]["damaged_frames"] > 0


@pytest.mark.parametrize("simulation", [True], indirect=True)
def test_verdict_latency_is_bounded_during_updates(simulation, key):
    assert simulation.install_package(sign_model(build_model(6000), key).to_bytes()) == OK
    assert simulation.run_command("rollback") == OK
    sender = GatewayUpdater(lambda: nullcontext(simulation), key)
    assert "confirmed" in sender.flash_package(UpdatePackage.from_model(build_model(9000), key))
    for _ in range(10):
        simulation.get_status()
    assert simulation.outcome_counts.keys() == {OK}
    assert len(simulation.latencies_ms) > 10
    assert max(simulation.latencies_ms) <= 75  # virtual time, which excludes the check


def test_updater_links_without_c_library(tmp_path):
    require_programs("arm-none-eabi-gcc")
    flags = [*TARGET_FLAGS, *STRICT_C_FLAGS, "-Wl,-e,vfy_update_poll"]
    sources = [*C_CORE_SOURCES, C_UPDATE_SOURCE]
    assert compile_c(sources, tmp_path / "elf", *flags, compiler="arm-none-eabi-gcc").exists()


@pytest.mark.slow
def test_relay_example_carries_flash_status_and_rollback_during_call(config, tmp_path):
    require_programs("cc")
    assert run_cli("export-c", tmp_path / "vfy").returncode == 0
    sources = [REPOSITORY_ROOT / "examples/update_relay.c", *tmp_path.glob("vfy/*.c")]
    flags = [*STRICT_C_FLAGS, "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-O0"]
    program = compile_c(sources, tmp_path / "relay", *flags)
    model, log_path = build_model(3000), tmp_path / "verdicts"
    (tmp_path / "new.uvm").write_bytes(model.to_bytes())
    (tmp_path / "audio").write_bytes(ULAW)
    options = "--model", config.model, "--state", config.state_directory
    options += "--trust", *config.trusted_keys

    def read_verdicts():
        return [line.split("\t") for line in log_path.read_text().split("\n")[:-1]]

    def run_command(*arguments):
        result = run_cli(*arguments, "--gateway", f"unix:{socket_path}")
        assert result.returncode == 0, result.stderr
        return result.stdout

    def wait_for_model(identity):
        wait_until(lambda: any(row[2] == identity for row in read_verdicts()[-1:]))

    with (
        open_serial_pair(115_200) as ports,
        DaemonProcess(*options, "--serial", ports[1]) as daemon,
        (tmp_path / "audio").open("rb") as audio,
        log_path.open("w") as log,
    ):
        socket_path = daemon.socket_path.with_name("relay")
        relay = subprocess.Popen([program, ports[0], socket_path, "yes"], stdin=audio, stdout=log)
        try:
            wait_for_model(get_identity(0))
            run_command("flash", tmp_path / "new.uvm", "--key", tmp_path / "key")
            wait_for_model(model.identity)
            assert json.loads(run_command("status", "--json"))["model"] == model.identity
            run_command("flash", "--rollback", "--key", tmp_path / "key")
            wait_for_model(get_identity(0))
            with Client(f"unix:{socket_path}") as client, pytest.raises(Refusal, match="relay"):
                client.check([0.0] * 80, "yes")
        finally:
            relay.kill()
            relay.wait()
    assert {row[0] for row in read_verdicts()} == {OK}
