"""Harness for bridge tests and benchmarks: daemon process, serial line and C replay client."""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

import firmware_bridge
from firmware_bridge.client import Client
from firmware_bridge.protocol import encodings, payloads
from firmware_bridge.transport.address import SERIAL_BITS_PER_BYTE
from verifier import Grammar, Hypothesis, Verdict, VerifierError
from verifier.verdict import CONFIDENCE_SCALE
from verifier_tools.formats.manifest import InvalidRow, read_manifest

C_DIRECTORY = Path(firmware_bridge.__file__).parent / "c"
C_CORE_SOURCES = [C_DIRECTORY / "vfy_codec.c", C_DIRECTORY / "vfy_client.c"]
C_POSIX_SOURCE = C_DIRECTORY / "vfy_posix.c"
REPLAY_SOURCES = [Path(__file__).with_name("bridge_replay.c"), *C_CORE_SOURCES, C_POSIX_SOURCE]
_C_WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
STRICT_C_FLAGS = ["-std=c99", *_C_WARNINGS]
PROCESS_TIMEOUT_SECONDS = 60
# Array sizes in vfy_verdict.
C_WORD_COUNT, C_MODEL_BYTES, C_BEST_BYTES, C_DIGITS_BYTES = 20, 50, 120, 40

ErrorInjector = Callable[[bytes], bytes]


class ReplayTrial(NamedTuple):
    samples: NDArray[Any]
    hypothesis: Hypothesis
    context: str | None = None


class ReplayResult(NamedTuple):
    trial_index: int
    status: str
    latency_seconds: float
    lag_seconds: float  # of the load generator, behind its schedule
    verdict: str  # in the format of `format_c_verdict`


def read_replay_trials(manifest_path: Path) -> list[ReplayTrial]:
    trials = []
    for row in read_manifest(manifest_path):
        if isinstance(row, InvalidRow):
            raise VerifierError(row.error)
        trials.append(ReplayTrial(row.read_samples(), row.hypothesis, row.context))
    return trials


def compile_c(sources: Sequence[Path], output: Path, *flags: str, compiler: str = "cc") -> Path:
    subprocess.run([compiler, "-O2", "-I", C_DIRECTORY, *sources, "-o", output, *flags], check=True)
    return output


class DaemonProcess:
    """`verifier serve` on a private socket. The constructor returns once it is ready."""

    def __init__(
        self, *options: object, core: int | None = None, program: Sequence[object] = ()
    ) -> None:
        self._directory = tempfile.TemporaryDirectory()  # socket paths have a length limit
        directory = Path(self._directory.name)
        self.socket_path, self.log_path = directory / "socket", directory / "log"
        self.address = f"unix:{self.socket_path}"
        self.notify_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notify_socket.bind(str(directory / "notify"))
        program = program or (sys.executable, "-m", "verifier_tools")
        command = [*program, "serve", "--socket", self.socket_path]
        self._command = [*build_affinity_prefix(core), *map(str, [*command, *options])]
        self.start()

    def start(self, **variables: str) -> None:
        environment = {**os.environ, "NOTIFY_SOCKET": self.notify_socket.getsockname(), **variables}
        start_time = time.monotonic()
        deadline = start_time + PROCESS_TIMEOUT_SECONDS
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self._command, env=environment, stderr=log)
        while self.process.poll() is None and time.monotonic() < deadline:
            is_readable = select.select([self.notify_socket], [], [], 0.1)[0]
            if is_readable and self.notify_socket.recv(99) == b"READY=1":
                self.startup_seconds = time.monotonic() - start_time
                return
        self.stop(signal.SIGKILL)
        raise RuntimeError(f"the daemon did not start:\n{self.log_path.read_text()}")

    def stop(self, signal_number: int = signal.SIGTERM) -> int:
        self.process.send_signal(signal_number)
        return self.process.wait(PROCESS_TIMEOUT_SECONDS)

    def get_status(self) -> dict[str, Any]:
        with Client(self.address) as client:
            return client.get_status()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        self.notify_socket.close()
        self._directory.cleanup()


def build_affinity_prefix(core: int | None) -> list[str]:
    return [] if core is None else ["taskset", "-c", str(core)]


def read_memory_megabytes(pid: int, field: str) -> float:
    """`field` is VmRSS for the resident set size, or VmHWM for its peak."""
    rows = dict(row.split(":", 1) for row in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(rows[field].split()[0]) * 1024 / 1e6


@contextmanager
def open_serial_pair(
    baud: int | None = None, inject_errors: ErrorInjector = bytes
) -> Iterator[tuple[str, str]]:
    """Yield the paths of two cross-connected pseudo-terminals, rate-limited to `baud` if given."""
    masters, terminals = zip(os.openpty(), os.openpty(), strict=True)
    stop_event, threads = threading.Event(), []
    for master, terminal in zip(masters, terminals, strict=True):
        tty.setraw(terminal)
        os.set_blocking(master, False)
    for source, sink in (masters, masters[::-1]):
        arguments = source, sink, baud, inject_errors, stop_event
        threads.append(threading.Thread(target=_relay_bytes, args=arguments, daemon=True))
        threads[-1].start()
    try:
        yield os.ttyname(terminals[0]), os.ttyname(terminals[1])
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()
        for fd in masters + terminals:
            os.close(fd)


def _relay_bytes(source, sink, baud, inject_errors, stop_event):
    """Simulate a UART with a 16-byte FIFO: a block arrives once its last byte is transmitted."""
    arrival_time = time.monotonic()
    while not stop_event.is_set():
        if not select.select([source], [], [], 0)[0]:
            if not select.select([source], [], [], 0.05)[0]:
                continue
            arrival_time = time.monotonic()
        data = os.read(source, 16 if baud else 4096)
        if baud:
            arrival_time += len(data) * SERIAL_BITS_PER_BYTE / baud
            time.sleep(max(0, arrival_time - time.monotonic()))
        data = inject_errors(data)
        while data and not stop_event.is_set():
            select.select([], [sink], [], 0.05)
            with suppress(BlockingIOError):
                data = data[os.write(sink, data) :]


def run_replay(
    command: Sequence[object], trials: Sequence[ReplayTrial], grammar: Grammar | str = ""
) -> list[ReplayResult]:
    """Run a bridge_replay command line, with a preloaded grammar's name or a Grammar to upload."""
    name, source = (grammar, "") if isinstance(grammar, str) else ("", grammar.source)
    fields = [name, source, len(trials), *(f for trial in trials for f in _iter_fields(trial))]
    script = b"".join(map(_encode_field, fields))
    output = subprocess.check_output(list(map(str, command)), input=script).decode()
    rows = (line.split("\t", 4) for line in output.splitlines())
    return [
        ReplayResult(int(index), status, int(latency_us) / 1e6, int(lag_us) / 1e6, verdict)
        for index, status, latency_us, lag_us, verdict in rows
    ]


def format_c_verdict(verdict: Verdict) -> str:
    """Format the fields that fit in a vfy_verdict, as bridge_replay prints them."""
    numbers = [
        verdict.accepted,
        payloads.DECISIONS.index(verdict.decision),
        payloads.REASONS.index(verdict.reason),
        verdict.confidence * CONFIDENCE_SCALE,
        verdict.best_confidence * CONFIDENCE_SCALE,
        verdict.score,
        verdict.threshold,
        len(verdict.words),
        *(word.confidence * CONFIDENCE_SCALE for word in verdict.words[:C_WORD_COUNT]),
    ]
    texts = verdict.model, verdict.best, verdict.digits, verdict.number
    sized_texts = zip(
        texts, (C_MODEL_BYTES, C_BEST_BYTES, C_DIGITS_BYTES, C_DIGITS_BYTES), strict=True
    )
    c_strings = [text if len(text.encode()) < capacity else "" for text, capacity in sized_texts]
    return "|".join([" ".join(f"{number:g}" for number in numbers), *c_strings])


def _iter_fields(trial):
    hypothesis = trial.hypothesis
    encoding, data = encodings.encode_samples(trial.samples)
    yield from (int(encoding), data, trial.context or "", hypothesis.decoder)
    yield from _flatten_item((hypothesis.text, None, None, hypothesis.confidence), hypothesis.words)
    for word in hypothesis.words:
        yield from _flatten_item((word.word, word.start, word.end, word.confidence), word.phones)
        for phone in word.phones:
            yield from _flatten_item((phone.phone, phone.start, phone.end, None))
    yield len(hypothesis.nbest)
    for entry in hypothesis.nbest:
        yield from _flatten_item((entry.text, None, None, entry.score), (), payloads.SCORE_DIGITS)


def _flatten_item(item, children=(), score_digits=payloads.CONFIDENCE_DIGITS):
    presence_mask, values = payloads.quantise_item(item, score_digits)
    return item[0], presence_mask, *values, len(children)


def _encode_field(field):
    """A number is its digits and a space. Text and audio are their size, a space, then bytes."""
    data = field.encode() if isinstance(field, str) else field
    return b"%d %b" % (len(data), data) if isinstance(data, bytes) else b"%d " % data
