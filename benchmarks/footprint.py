"""Print the gateway image's size and the daemon's peak resident memory, against their targets.

python benchmarks/footprint.py TRIALS

The daemon runs natively, since an emulator's memory would be counted with it. Each call streams
from the C client and submits a menu trial every 5 s. Exits 1 if a target is missed.
"""

import compileall
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from bridge_calls import PERIOD_SECONDS, build_large_grammars
from firmware_bridge.client import Client
from support.bridge_harness import (
    REPLAY_SOURCES,
    DaemonProcess,
    compile_c,
    read_memory_megabytes,
    read_replay_trials,
    run_replay,
)
from support.environment import REPOSITORY_ROOT, run_cli
from support.languages import rename_language
from support.models import shift_thresholds
from support.update import create_key
from verifier import Grammar, Model
from verifier.storage.sections import compress_section, decompress_section

ROUND_COUNT = 2
SAMPLING_SECONDS = 0.01


def read_total_megabytes(pid: int) -> float:
    """Return the resident memory of `pid`, plus the anonymous memory of its children."""
    total = read_memory_megabytes(pid, "VmRSS")
    with suppress(OSError, KeyError):  # a thread or child has exited
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(read_memory_megabytes(int(c), "RssAnon") for c in path.read_text().split())
    return total


def measure_peak_megabytes(
    trials_directory: Path,
    work_directory: Path,
    backend: str,
    call_count: int,
    action: Callable[[str], object] = str,
    second_model: Path | str | None = None,
) -> float:
    """Run the calls, and meanwhile `action` with the daemon's address."""
    trials = read_replay_trials(trials_directory / "menu.pocketsphinx.jsonl")[:200]
    options = ["--backend", backend, "--grammar", f"menu={trials_directory}/menu.gram"]
    options += ["--state", tempfile.mkdtemp(dir=work_directory)]
    options += ["--trust", work_directory / "key.pub"]
    options += ["--model", "en", "--model", second_model] if second_model else []
    with DaemonProcess(*options) as daemon, ThreadPoolExecutor() as pool:
        command = [work_directory / "replay", daemon.address, call_count, PERIOD_SECONDS * 1000]
        calls = pool.submit(run_replay, [*command, ROUND_COUNT], trials, "menu")
        time.sleep(PERIOD_SECONDS)
        action_future, peak = pool.submit(action, daemon.address), 0.0
        while not (calls.done() and action_future.done()):
            peak = max(peak, read_total_megabytes(daemon.process.pid))
            time.sleep(SAMPLING_SECONDS)
        action_future.result()
        if failures := Counter(r.status for r in calls.result() if r.status != "VFY_OK"):
            print(f"{call_count} calls, {backend}: failures {failures}", file=sys.stderr)
        return max(peak, read_memory_megabytes(daemon.process.pid, "VmHWM"))


def flash_model(directory: Path, address: str) -> None:
    arguments = directory / "new.uvm", "--key", directory / "key", "--gateway", address
    run_cli("flash", *arguments).check_returncode()


def load_grammar(grammar: Grammar, address: str) -> None:
    with Client(address, grammar) as client:
        client.check([0.0] * 800, "yes")


def check_language(trials_directory: Path, language: str, address: str) -> None:
    """Fill the model's caches. The last hypothesis is in no lexicon, so it loads G2P."""
    trials = read_replay_trials(trials_directory / "menu.pocketsphinx.jsonl")[:50]
    with Client(address, "menu") as client:
        for trial in trials:
            client.check(trial.samples, trial.hypothesis.text, language=language)
        client.check(trials[0].samples, "zorblat", language=language)


def build_second_english() -> Model:
    """Return `en` as language `xx`, with a lexicon and a network that it cannot share with `en`."""
    model = Model.load()
    lexicon = decompress_section(model.sections["lexicon"]).partition(b"\n")[2]
    network = model.sections["network"] + b"2\1x"  # an ONNX doc_string field
    changes = {"lexicon": compress_section(lexicon), "network": network}
    return rename_language(model.replace_sections(changes), "xx")


def measure_rows(trials_directory: Path, directory: Path) -> Iterator[tuple[str, float, int]]:
    """Yield a label, megabytes and a target."""
    words = sorted(Grammar.load(trials_directory / "directory.gram").words)
    compile_c(REPLAY_SOURCES, directory / "replay")
    create_key(directory / "key")
    shift_thresholds(Model.load(), 1).save(directory / "new.uvm")
    build_second_english().save(directory / "xx.uvm")
    measure = partial(measure_peak_megabytes, trials_directory, directory)
    flash, load = (
        partial(flash_model, directory),
        partial(load_grammar, build_large_grammars(words)[0]),
    )
    yield "30 calls, numpy", measure("numpy", 30), 55
    yield "30 calls, numpy, during a flash", measure("numpy", 30, flash), 70
    yield "30 calls, numpy, while 100,000 entries load", measure("numpy", 30, load), 128
    for backend in ("numpy", "onnxruntime"):
        baseline = measure(backend, 30, partial(check_language, trials_directory, "en"))
        for language, model in (("es", "es"), ("xx", directory / "xx.uvm")):
            peak = measure(backend, 30, partial(check_language, trials_directory, language), model)
            label = "`es`" if language == "es" else "a copy of `en`"
            yield f"Added by {label} as a second model, {backend}", peak - baseline, 15
    for backend in ("numpy", "onnxruntime"):
        yield f"480 calls, {backend}", measure(backend, 480), 80


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    trials_directory, image = Path(sys.argv[1]), REPOSITORY_ROOT / "build/verifier-armv7.squashfs"
    if not image.exists():
        subprocess.run(["make", "-C", REPOSITORY_ROOT, "gateway-image"], check=True)
    # An installation has bytecode. Compiling at start-up would leave garbage in the heap.
    for package in ("firmware_bridge", "tools", "verifier"):
        compileall.compile_dir(REPOSITORY_ROOT / package, quiet=1)
    rows = [("Image, compressed", image.stat().st_size / 1e6, 24)]
    with tempfile.TemporaryDirectory() as name:
        rows += measure_rows(trials_directory, Path(name))
    print("| | MB | Target |\n|---|---|---|")
    for label, megabytes, target in rows:
        print(f"| {label} | {megabytes:.1f} | {target}{' (missed)' * (megabytes > target)} |")
    sys.exit(any(megabytes > target for _, megabytes, target in rows))


if __name__ == "__main__":
    main()
