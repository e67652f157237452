"""`verifier serve` as a process, over real sockets and pseudo-terminals."""

import json
import random
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from firmware_bridge.client import Client, Failure, Refusal, Unreachable
from firmware_bridge.daemon.status_metrics import format_prometheus_metrics
from firmware_bridge.protocol.framing import encode_frame
from firmware_bridge.protocol.messages import HEADER, MessageKind
from support.bridge import GRAMMAR_PATH, make_varied_trials, wait_until
from support.bridge_harness import DaemonProcess, open_serial_pair
from support.environment import REPOSITORY_ROOT, read_example_audio, require_programs, run_cli
from support.line_simulator import BitErrors
from support.update import create_key
from verifier import Grammar, Verifier, VerifierError
from verifier_tools.formats.manifest import read_manifest

YES = read_example_audio("yes")


@pytest.fixture(scope="module")
def local_verifier():
    return Verifier(None, GRAMMAR_PATH)


@pytest.fixture(scope="module")
def daemon():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = f"127.0.0.1:{probe.getsockname()[1]}"
    options = "--listen", port, "--grammar", f"call={GRAMMAR_PATH}"
    with open_serial_pair() as ttys, DaemonProcess("--serial", ttys[1], *options) as daemon:
        daemon.serial_address, daemon.tcp_address = ttys[0], f"tcp:{port}"
        yield daemon


@pytest.mark.parametrize("attribute", ["address", "serial_address"])
@pytest.mark.parametrize(
    "grammar", ["call", Grammar.load(GRAMMAR_PATH), Grammar.from_entries(["no", "yes"]), None]
)
def test_client_verdicts_match_local_verifier(daemon, attribute, grammar):
    verifier = Verifier(None, GRAMMAR_PATH if grammar == "call" else grammar)
    float_trial = (YES * np.float64(0.7 / 32768), "yes")
    with Client(getattr(daemon, attribute), grammar) as client:
        for trial in [*make_varied_trials(), float_trial]:
            assert client.check(*trial) == verifier.check(*trial)
        assert not client.shadow


def test_client_recovers_from_serial_bit_errors(local_verifier):
    grammar = Grammar.parse(GRAMMAR_PATH.read_text() + "// padding\n" * 500)
    bit_errors = BitErrors(random.Random(0), 2e-5)
    with (
        open_serial_pair(inject_errors=bit_errors) as (client_tty, daemon_tty),
        DaemonProcess("--serial", daemon_tty) as daemon,
        Client(f"{client_tty}:3000000", grammar, timeout=30) as client,
    ):
        for trial in make_varied_trials():
            assert client.check(*trial) == local_verifier.check(*trial)
        assert daemon.get_status()["link_errors"]["resends_asked"]


def test_client_checks_60_second_utterance(daemon, local_verifier):
    samples = np.resize(np.r_[YES, np.ones(100_000, np.int16)], 480_000)
    with Client(daemon.address, "call", timeout=30) as client:
        assert client.check(samples, "yes") == local_verifier.check(samples, "yes")


def test_client_is_thread_safe(daemon, local_verifier):
    trials = make_varied_trials() * 3
    with Client(daemon.address, "call") as client, ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda trial: client.check(*trial), trials))
    assert verdicts == [local_verifier.check(*trial) for trial in trials]


def test_client_errors_name_cause(daemon):
    with Client(daemon.address, "menu") as client, pytest.raises(Refusal, match="'menu'") as raised:
        client.check(YES, "yes")
    assert raised.value.failure is Failure.UNKNOWN_GRAMMAR
    with Client(daemon.address, Grammar.from_entries(["日本"])) as client:
        with pytest.raises(Refusal, match="日本"):
            client.check(YES, "yes")
        with pytest.raises(VerifierError, match="limit is 60 s"):
            client.check(np.zeros(480_001, np.int16), "yes")


def test_tcp_carries_status_and_updates_but_no_audio(daemon, local_verifier):
    with Client(daemon.tcp_address) as client:
        assert client.get_status()["model"] == local_verifier.model.identity
        assert b"trusts no key" in client.send_update(b"x" * 4096, 30)
        with pytest.raises(Refusal, match="only status and flashing"):
            client.check(YES, "yes")


def test_stalled_client_does_not_block_others(daemon, local_verifier):
    with socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(str(daemon.socket_path))
        hello = encode_frame(HEADER.pack(MessageKind.HELLO, 0, 0) + b"\1")
        stalled.sendall(hello * 20_000 + b"\5half")
        wait_until(lambda: daemon.get_status()["link_errors"]["dropped_replies"])
        with Client(daemon.address, "call") as client:
            assert client.check(YES, "yes") == local_verifier.check(YES, "yes")


@pytest.mark.slow
def test_socket_has_group_mode_and_existing_paths_survive(daemon, tmp_path):
    assert stat.S_IMODE(daemon.socket_path.stat().st_mode) == 0o660
    file_path = tmp_path / "notes"
    file_path.write_text("keep")
    for path, cause in ((daemon.socket_path, "another program"), (file_path, "not a socket")):
        result = run_cli("serve", "--socket", path, "--model", "en-lite")
        assert (result.returncode, cause in result.stderr) == (2, True)
    assert file_path.read_text() == "keep"
    assert daemon.get_status()["model"]


def test_daemon_with_key_does_not_load_cryptography_before_update(tmp_path):
    create_key(tmp_path / "key")
    with DaemonProcess("--state", tmp_path / "state", "--trust", tmp_path / "key.pub") as daemon:
        mappings = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    assert ("numpy" in mappings, "cryptography" in mappings) == (True, False)


def test_status_formats_report_counts(local_verifier):
    with DaemonProcess("--shadow") as daemon, Client(daemon.address) as client:
        verdict = client.check(YES, "yes")
        assert (verdict, client.shadow) == (Verifier().check(YES, "yes"), True)
        client.check(YES[:0], "yes")
        status, text, metrics = (
            run_cli("status", "--gateway", daemon.address, *flags).stdout
            for flags in (["--json"], [], ["--prometheus"])
        )
        assert "yes" not in daemon.log_path.read_text()
    status = json.loads(status)
    assert (sum(status["decisions"].values()), status["reasons"]["empty_audio"]) == (2, 1)
    assert 0 < status["latency_ms"]["p50"] <= status["latency_ms"]["p99"]
    assert local_verifier.model.identity in text
    assert "empty audio 1" in text
    assert 'verifier_reasons_total{reason="empty_audio"} 1\n' in metrics
    assert "verifier_shadow 1\n" in metrics
    del status["languages"]  # as an older daemon reports it
    assert r'{model="a\"b\\"} 1' in format_prometheus_metrics(status | {"model": 'a"b\\'})


@pytest.mark.slow
def test_daemon_handles_restart_signals_and_watchdog(local_verifier):
    with DaemonProcess() as daemon, Client(daemon.address, Grammar.load(GRAMMAR_PATH)) as client:
        expected = client.check(YES, "yes")
        daemon.stop(signal.SIGKILL)
        with pytest.raises(Unreachable):
            client.check(YES, "yes")
        daemon.start(WATCHDOG_USEC="10000000")
        assert client.check(YES, "yes") == expected
        assert daemon.notify_socket.recv(99) == b"WATCHDOG=1"
        daemon.process.send_signal(signal.SIGSTOP)
        with pytest.raises(Unreachable, match="did not respond"):
            client.send_update(b"x", timeout=0.1)
        daemon.process.send_signal(signal.SIGCONT)
        assert daemon.stop() == 0
        assert not daemon.socket_path.exists()
        assert "Traceback" not in daemon.log_path.read_text()


@pytest.mark.slow
def test_serial_port_reopens_after_hotplug(tmp_path):
    device, address = tmp_path / "ttyUSB0", f"{tmp_path}/ttyUSB0:115200"
    with DaemonProcess("--serial", device, "--model", "en-lite") as daemon:
        for _ in range(2):
            wait_until(lambda: "No such file" in daemon.get_status()["lines"][address])
            with open_serial_pair() as (client_tty, daemon_tty), Client(client_tty) as client:
                device.symlink_to(daemon_tty)
                wait_until(lambda: daemon.get_status()["lines"][address] == "open")
                assert client.get_status()["model"].startswith("en-lite@")
                device.unlink()
        wait_until(lambda: daemon.get_status()["link_errors"]["line_losses"] == 2)


def test_recordings_are_private_capped_and_readable(tmp_path):
    directory, long_audio = tmp_path / "calls", np.resize(YES, 400_000)
    with DaemonProcess("--record", directory, "--record-limit", 2) as daemon:
        with Client(daemon.address, timeout=30) as client:
            client.check(*make_varied_trials()[0])
            for _ in range(3):
                client.check(long_audio, "yes")
        assert "limit" in wait_until(lambda: daemon.get_status()["recording"]["trouble"])
    rows = list(read_manifest(directory / "manifest.jsonl"))
    assert len(rows) == 3
    assert np.array_equal(rows[0].read_samples(), make_varied_trials()[0].samples)
    assert rows[0].hypothesis.words[0].phones == make_varied_trials()[0].hypothesis.words[0].phones
    assert sum(path.stat().st_size for path in directory.iterdir()) <= 2_000_000
    assert not any(path.stat().st_mode & 0o077 for path in [directory, *directory.iterdir()])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serve", "at least one"),
        ("serve --socket {}/s --grammar menu", "NAME=FILE"),
        ("serve --socket {}/s --grammar menu={}/none", "cannot read the grammar"),
        ("serve --listen 7000", "HOST:PORT"),
        ("status --gateway unix:{}/none", "cannot reach"),
    ],
)
def test_invalid_arguments_exit_with_cause(tmp_path, arguments, cause):
    result = run_cli(*arguments.replace("{}", str(tmp_path)).split())
    assert (result.returncode, cause in result.stderr) == (2, True)


@pytest.mark.slow
def test_updatable_gateway_starts_with_uncompilable_grammar(tmp_path):
    (tmp_path / "words").write_text("日本\n")
    grammar = "--grammar", f"invalid={tmp_path}/words"
    result = run_cli("serve", "--socket", tmp_path / "s", *grammar)
    assert (result.returncode, "日本" in result.stderr) == (2, True)
    run_cli("model", "keygen", tmp_path / "key")
    update_options = "--state", tmp_path / "state", "--trust", tmp_path / "key.pub"
    with DaemonProcess(*grammar, *update_options) as daemon:
        assert daemon.get_status()["broken_grammars"] == ["invalid"]
        with Client(daemon.address, "invalid") as client, pytest.raises(Refusal, match="日本"):
            client.check(YES, "yes")


def test_systemd_unit_is_valid_and_sandboxed():
    require_programs("systemd-analyze")
    unit = REPOSITORY_ROOT / "deploy/verifier.service"
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=15", unit]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, f"{unit}:" in result.stderr) == (0, False)
