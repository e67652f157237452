"""Checking and serving with no network, and every system call on a path or a socket traced."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from firmware_bridge.client import Client
from firmware_bridge.update import keys
from support.bridge import GRAMMAR_PATH, wait_until
from support.bridge_harness import DaemonProcess
from support.environment import (
    EXAMPLE_AUDIO_DIRECTORY,
    read_example_audio,
    require_condition,
    require_programs,
    run_cli,
)
from support.models import shift_thresholds
from verifier import Grammar, Model
from verifier_tools.runtime.parallel import DEFAULT_BATCH_SIZE

UNSHARE_NETWORK = ["unshare", "--map-root-user", "--net"]
# -D keeps the traced program a direct child of its caller, so that signals reach it.
STRACE = ["strace", "-D", "-ff", "-y", "--seccomp-bpf", "-e", "trace=%file,%network,io_uring_setup"]
# Any other system call is a side effect, even if it failed.
ALLOWED_SYSCALL = re.compile(
    r"(f?access(at2?)?|chdir|execve|getcwd|readlink(at)?|(newf|l)?stat(at|fs|x)?)\("
    r"|open(at)?\((?!.*O_(WRONLY|RDWR|CREAT|TRUNC))"
    r'|open(at)?\([^"]*"/dev/null"'
    r"|(accept4?|get(sock|peer)name|[gs]etsockopt|listen|recv(from|msg)|shutdown)\("
    r"|socket(pair)?\(AF_UNIX"
    r"|sendto\(.*, NULL, 0\) += "
    r"|\+\+\+|---"
)
# The semaphores of tqdm and joblib, and an empty directory that joblib creates.
LOCK_SYSCALL = re.compile(r'[^"]*"/dev/shm/(sem\.|joblib_memmapping_folder_)[^/"]*"')


class Tracer:
    """Wrap the Python executable, so that commands run under strace and without a network."""

    def __init__(self, directory):
        self._directory, self.python = directory, directory / "python"
        command = shlex.join(
            [*UNSHARE_NETWORK, *STRACE, "-o", f"{directory}/trace", sys.executable]
        )
        # An install compiles its bytecode beforehand, and a checkout does not.
        self.python.write_text(f'#!/bin/sh\nPYTHONDONTWRITEBYTECODE=1 exec {command} "$@"\n')
        self.python.chmod(0o755)

    def read_syscalls(self):
        def read_finished_traces():
            traces = [trace.read_text() for trace in self._directory.glob("trace.*")]
            return all(trace.endswith("+++\n") for trace in traces) and traces

        return "".join(wait_until(read_finished_traces)).splitlines()

    def find_side_effects(self, *allowed_paths):
        """Return system calls on the network, or on a socket or file outside `allowed_paths`."""
        return [
            c
            for c in self.read_syscalls()
            if not (ALLOWED_SYSCALL.match(c) or is_within_paths(c, allowed_paths))
        ]


def is_within_paths(syscall, paths):
    syscall_paths = re.findall(r'sun_path=@?"(.*?)"', syscall) or re.findall(r'"(.*?)"', syscall)
    return syscall_paths and all(
        any(Path(name).is_relative_to(path) for path in paths) for name in syscall_paths
    )


@pytest.fixture
def tracer(tmp_path_factory, monkeypatch):
    require_programs("unshare", "strace")
    require_condition(subprocess.run([*UNSHARE_NETWORK, "true"]).returncode == 0, "user namespaces")
    tracer = Tracer(tmp_path_factory.mktemp("trace"))
    monkeypatch.setattr(sys, "executable", str(tracer.python))
    # The verifier has to set it for itself, but an earlier test may have left it here.
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    return tracer


def test_check_has_no_side_effects(tracer):
    result = run_cli(
        "check", EXAMPLE_AUDIO_DIRECTORY / "seven.wav", "--text", "seven", "--grammar", GRAMMAR_PATH
    )
    assert result.returncode == 0, result.stderr
    assert any("onnxruntime_pybind11_state" in syscall for syscall in tracer.read_syscalls())
    assert tracer.find_side_effects() == []


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_check_manifest_creates_only_temporary_locks(tracer, tmp_path, jobs):
    row = {"audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / "no.wav"), "hypothesis": {"text": "no"}}
    (tmp_path / "calls.jsonl").write_text(f"{json.dumps(row)}\n" * (DEFAULT_BATCH_SIZE + 1))
    result = run_cli("check", "--manifest", tmp_path / "calls.jsonl", "--jobs", jobs)
    assert result.stdout.count("accept") == DEFAULT_BATCH_SIZE + 1, result.stderr
    side_effects = tracer.find_side_effects()
    assert [syscall for syscall in side_effects if not LOCK_SYSCALL.match(syscall)] == []
    created_paths = re.findall(r'"(/dev/shm/.*?)"', "".join(side_effects))
    wait_until(lambda: not any(map(os.path.exists, created_paths)))


def serve_calls(daemon):
    for grammar in ("call", Grammar.from_entries(["yes", "no", "seven"]), None):
        with Client(daemon.address, grammar) as client:
            assert client.check(read_example_audio("seven"), "seven").accepted
            assert not client.check(read_example_audio("seven"), "no").accepted
    assert daemon.get_status()["decisions"]["accept"] == 3


@pytest.mark.slow
def test_daemon_accesses_only_configured_sockets(tracer):
    with DaemonProcess("--grammar", f"call={GRAMMAR_PATH}") as daemon:
        serve_calls(daemon)
        assert daemon.stop() == 0
        assert any("daemon.compiler" in syscall for syscall in tracer.read_syscalls())
        assert (
            tracer.find_side_effects(daemon.socket_path, daemon.notify_socket.getsockname()) == []
        )


@pytest.mark.slow
def test_daemon_writes_only_to_state_and_record_directories(tracer, tmp_path, monkeypatch):
    key, model, state, record = (tmp_path / name for name in ("key", "new.uvm", "state", "record"))
    shift_thresholds(Model.load(), 1).save(model)
    public_key_path = keys.generate_key_pair(key)
    options = "--state", state, "--trust", public_key_path, "--record", record
    with DaemonProcess("--grammar", f"call={GRAMMAR_PATH}", *options) as daemon:
        monkeypatch.undo()  # `flash` runs on the operator's machine
        result = run_cli("flash", model, "--gateway", daemon.address, "--key", key)
        assert result.returncode == 0, result.stderr
        serve_calls(daemon)
        assert daemon.stop() == 0
        sockets = daemon.socket_path, daemon.notify_socket.getsockname()
    assert tracer.find_side_effects(*sockets, state, record) == []
    assert tracer.find_side_effects(*sockets, state)
    assert tracer.find_side_effects(*sockets, record)


@pytest.mark.parametrize(
    ("statement", "syscall"),
    [
        ("socket.socket()", "socket(AF_INET"),
        ("socket.socket(socket.AF_UNIX).connect_ex('other')", "connect("),
        ("open('log', 'a')", "openat("),
        ("threading.Thread(target=os.mkdir, args=['cache']).start()", "mkdir"),
        ("os.system('echo > log')", "openat("),
    ],
)
def test_tracer_detects_side_effect(tracer, tmp_path, statement, syscall):
    program = f"import os, socket, threading; {statement}"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    (effect,) = tracer.find_side_effects()
    assert effect.startswith(syscall)


def test_tracer_isolates_network_namespace(tracer):
    program = "import os; print(os.readlink('/proc/self/ns/net'), end='')"
    namespace = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert namespace.startswith("net:")
    assert namespace != os.readlink("/proc/self/ns/net")
