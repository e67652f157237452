"""`verifier flash` against real daemons."""

import json
import os
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
from click.testing import CliRunner

from firmware_bridge.client import Client, Refusal
from firmware_bridge.update.messages import RequestType
from support.bridge import GRAMMAR_PATH, wait_until
from support.bridge_harness import DaemonProcess, open_serial_pair
from support.environment import read_example_audio, require_programs, run_cli
from support.models import shift_thresholds
from support.update import build_small_model, create_key, get_identity, sign_model
from support.update_kills import run_kill_cycles
from verifier import Model, Verifier
from verifier.errors import VerifierError
from verifier.selftest import restrict_lexicon
from verifier_tools.cli.commands import flash as flash_command
from verifier_tools.deployment import fleet
from verifier_tools.deployment.gateway_update import GatewayUpdater, UpdatePackage


class Deployment:
    def __init__(self, directory):
        self.directory, self.key_path = directory, directory / "key"
        self.key = create_key(self.key_path)

    def save_model(self, model):
        model.save(path := self.directory / f"{model.identity}.uvm")
        return path

    def build_options(self, name="state", model=None):
        paths = "--state", self.directory / name, "--trust", f"{self.key_path}.pub"
        return "--model", self.save_model(model or build_small_model()), *paths

    def start_daemon(self, *options, name="state", model=None):
        return DaemonProcess(*self.build_options(name, model), *options)

    def run_flash(self, address, *arguments):
        """Run `flash` in this process. Return its output and its error message, if any."""
        arguments = [self.save_model(a) if isinstance(a, Model) else a for a in arguments]
        arguments += ["--key", self.key_path, *(["--gateway", address] if address else [])]
        result = CliRunner().invoke(flash_command.command, list(map(str, arguments)))
        assert result.exception is None or isinstance(result.exception, VerifierError)
        return result.stdout, result.exception and str(result.exception)


@pytest.fixture
def deployment(tmp_path):
    return Deployment(tmp_path)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.mark.slow
def test_flash_confirm_and_rollback_over_each_transport(deployment):
    tcp_address, flash = f"127.0.0.1:{find_free_port()}", deployment.run_flash
    first, second = build_small_model(1), build_small_model(2)
    with (
        open_serial_pair() as (serial_port, daemon_port),
        deployment.start_daemon("--listen", tcp_address, "--serial", daemon_port) as daemon,
    ):
        path = deployment.save_model(sign_model(first, deployment.key))
        process = run_cli("flash", path, "--gateway", f"tcp:{tcp_address}")
        assert (process.returncode, process.stderr) == (0, "")
        assert f"{first.identity} is live and confirmed" in process.stdout

        assert "is on trial" in flash(serial_port, second, "--trial")[0]
        assert f"trial {second.identity}" in run_cli("status", "--gateway", daemon.address).stdout
        assert "is confirmed" in flash(daemon.address, "--confirm")[0]
        daemon.stop()
        daemon.start()
        assert daemon.get_status()["model"] == second.identity

        assert f"rolled back to {first.identity}" in flash(serial_port, "--rollback")[0]
        assert daemon.get_status()["model"] == first.identity

        flash(daemon.address, second, "--trial", "--deadline", 1)
        wait_until(lambda: daemon.get_status()["update"]["reverted"])
        wait_until(lambda: daemon.get_status()["model"] == first.identity)
        assert "deadline" in flash(daemon.address, "--confirm")[1]


@pytest.mark.slow
def test_invalid_files_are_rejected_with_message(deployment, tmp_path):
    valid = sign_model(build_small_model(1), deployment.key).to_bytes()
    files = {
        "not signed": build_small_model(1).to_bytes(),
        "not trusted": sign_model(build_small_model(1), create_key(tmp_path / "other")).to_bytes(),
        "truncated": valid[:-1],
        "fails its hash": valid[:5000] + bytes([valid[5000] ^ 1]) + valid[5001:],
        "too large": valid + bytes(32 << 20),
        "format 2": valid[:8] + b"\2" + valid[9:],
    }
    with deployment.start_daemon() as daemon:
        for message, data in files.items():
            (tmp_path / "bad").write_bytes(data)
            process = run_cli("flash", tmp_path / "bad", "--gateway", daemon.address)
            assert (process.returncode, process.stderr.count("\n")) == (2, 1)
            assert message in process.stderr
        assert daemon.get_status()["model"] == get_identity(0)


@pytest.mark.slow
def test_flash_restores_gateway_without_model(deployment):
    audio, model = read_example_audio("yes"), Model.load("en")
    with deployment.start_daemon("--grammar", f"call={GRAMMAR_PATH}", model=model) as daemon:
        deployment.run_flash(daemon.address, "en")
        _, error = deployment.run_flash(daemon.address, restrict_lexicon(build_small_model(), []))
        assert "lacks the loaded grammars' words 'no', 'yes'" in error
        daemon.stop()
        (deployment.directory / "state" / "slot-a.uvm").write_bytes(b"")
        daemon.start()
        assert "slot a" in daemon.get_status()["update"]["damage"]
        with Client(daemon.address, "call") as client:
            with pytest.raises(Refusal, match="no model"):
                client.check(audio, "yes")
            assert deployment.run_flash(daemon.address, "en")[1] is None
            assert client.check(audio, "yes") == Verifier("en", GRAMMAR_PATH).check(audio, "yes")


def test_fleet_uses_canary_and_reports_each_gateway(deployment, tmp_path):
    absent, path = f"unix:{tmp_path}/absent", tmp_path / "gateways"

    def flash_fleet(*addresses):
        path.write_text("\n".join(addresses))
        output, error = deployment.run_flash(
            None, build_small_model(1), "--gateways", path, "--json"
        )
        rows = [json.loads(line) for line in output.splitlines()]
        assert all(list(row) == ["gateway", "result", "message"] for row in rows)
        return sorted((addresses.index(row["gateway"]), row["result"]) for row in rows), error

    with deployment.start_daemon(name="one") as one, deployment.start_daemon(name="two") as two:
        expected = [(0, "failed"), (1, "skipped")], "0 ok, 1 failed, 1 skipped"
        assert flash_fleet(absent, one.address) == expected
        assert one.get_status()["model"] == get_identity(0)
        expected = [(0, "ok"), (1, "failed"), (2, "ok")], "2 ok, 1 failed, 0 skipped"
        assert flash_fleet(one.address, absent, two.address, one.address) == expected
        assert flash_fleet(one.address, two.address) == ([(0, "ok"), (1, "ok")], None)
        deployment.run_flash(absent, "--rollback", "--gateway", two.address)
        assert one.get_status()["model"] == get_identity(1)
        assert two.get_status()["model"] == get_identity(0)


def test_fleet_runs_in_parallel_after_canary():
    barrier = threading.Barrier(3, timeout=30)

    def run_job(address):
        return "alone" if address == "first" else str(barrier.wait())

    outcomes = list(fleet.run_on_fleet(["first", "a", "b", "c"], run_job, 3, use_canary=True))
    assert sorted(result.message for result in outcomes) == ["0", "1", "2", "alone"]


def test_gateway_list_accepts_bom_comments_and_crlf(tmp_path):
    path = tmp_path / "gateways"
    path.write_bytes(b"\xef\xbb\xbf# north\r\n\r\n unix:/a  # one\r\n/dev/b")
    assert fleet.read_addresses(path) == ["unix:/a", "/dev/b"]
    path.write_text("unix:/a\nhost7\n")
    with pytest.raises(VerifierError, match="line 2: 'host7'"):
        fleet.read_addresses(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("en", "pass --gateway"),
        ("--gateway unix:x", "pass a MODEL"),
        ("--gateway unix:x --rollback", "need --key"),
        ("en --gateway unix:x --rollback", "takes no MODEL"),
        ("en --gateway unix:x --trial --confirm", "only one of"),
    ],
)
def test_usage_errors(arguments, message):
    assert message in CliRunner().invoke(flash_command.command, arguments).stderr


@pytest.mark.parametrize(("flash_count", "grammar"), [(100, None), (5, GRAMMAR_PATH)])
@pytest.mark.slow
def test_flashes_during_calls_lose_no_verdict(deployment, flash_count, grammar):
    base, audio = restrict_lexicon(Model.load("en"), ["yes", "no"]), read_example_audio("yes")
    models = [shift_thresholds(base, offset) for offset in range(5)]
    expected = {model.identity: Verifier(model, grammar).check(audio, "yes") for model in models}
    assert len({verdict.threshold for verdict in expected.values()}) == len(models)
    finished, latest = threading.Event(), [None, None]

    def run_calls(address, caller):
        with Client(address, grammar and "call", timeout=60) as client:
            while not finished.wait(0.005):
                verdict = client.check(audio, "yes")
                assert verdict == expected[verdict.model]
                latest[caller] = verdict.model

    options, key = ["--grammar", f"call={grammar}"] if grammar else [], deployment.key
    with deployment.start_daemon(*options, model=models[0]) as daemon, ThreadPoolExecutor() as pool:
        callers = [pool.submit(run_calls, daemon.address, caller) for caller in range(2)]
        try:
            for number in range(1, flash_count + 1):
                model = models[number % len(models)]
                package = UpdatePackage.from_model(model, key)
                GatewayUpdater(partial(Client, daemon.address), key).flash_package(package)
                wait_until(lambda model=model: latest == [model.identity] * 2)
        finally:
            finished.set()
            for caller in callers:
                caller.result()


@pytest.mark.slow
def test_chunks_stay_small_during_calls(deployment):
    model, sizes = restrict_lexicon(Model.load("en"), ["yes"]), []

    class SharedClient(Client):
        def send_update(self, request, timeout):
            self.check(read_example_audio("yes"), "yes")
            sizes.extend([len(request)] * (request[0] == RequestType.WRITE))
            return super().send_update(request, timeout)

    padded, key = model.replace_sections({"unknown": bytes(1280)}), deployment.key
    with deployment.start_daemon(model=model) as daemon, SharedClient(daemon.address) as link:
        GatewayUpdater(lambda: nullcontext(link), key).flash_package(
            UpdatePackage.from_model(padded, key)
        )
    assert sizes == [9 + 128] * 10


@pytest.mark.slow
def test_sigkill_leaves_old_or_new_model(tmp_path):
    assert run_kill_cycles(build_small_model(), 5, tmp_path).total() == 5


@pytest.mark.slow
def test_full_tmpfs_rejects_flash_and_allows_rollback(deployment):
    require_programs("unshare", "mount")
    if subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs user namespaces to mount a tmpfs")
    (disk := deployment.directory / "disk").mkdir()
    size = 3 * len(build_small_model().to_bytes()) + 100_000
    socket_path = deployment.directory / "s"
    flash = partial(deployment.run_flash, f"unix:{socket_path}")
    serve = [sys.executable, "-m", "verifier_tools", "serve", "--socket", socket_path]
    script = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    options = deployment.build_options("disk/state")
    daemon = subprocess.Popen(["unshare", "-rm", "sh", "-c", script, disk, *serve, *options])
    try:
        wait_until(socket_path.exists)
        for offset in (1, 2):
            assert flash(build_small_model(offset))[1] is None
        padding = {"unknown": random.Random(0).randbytes(200_000)}
        assert "No space left" in flash(build_small_model().replace_sections(padding))[1]
        mount_path = f"/proc/{daemon.pid}/root{disk}"
        assert "incoming" not in os.listdir(f"{mount_path}/state")
        with pytest.raises(OSError, match="No space"), open(f"{mount_path}/filler", "wb") as filler:
            filler.write(bytes(size))
        assert f"rolled back to {get_identity(1)}" in flash("--rollback")[0]
    finally:
        daemon.kill()
        daemon.wait()
