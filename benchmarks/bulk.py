"""Time and memory of `import`, `check`, `eval` and `train` on 10,000 and 100,000 utterances.

    python benchmarks/bulk.py TRIALS [--utterances N] [--jobs N]

The menu trials are repeated as a directory of recordings, each with a Vosk result and a row in
one table of transcripts. Memory is the peak of the resident sets of the command and its workers
added together, read from /proc. Exits 1 if a target is missed.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import soundfile

from verifier.units import SAMPLE_RATE
from verifier_tools.formats.manifest import ManifestRow, read_manifest

MAX_MEGABYTES = 1000
# Ten times the utterances may take this many times as long.
MAX_GROWTH = 12
POLL_SECONDS = 0.1


def write_call_files(directory: Path, trials: list[ManifestRow], count: int) -> None:
    """Write `count` recordings. Repeats are hard links, which use no disk space."""
    (directory / "calls").mkdir(parents=True)
    with (directory / "transcripts.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "text", "speaker"])
        for index, row in enumerate(islice(cycle(trials), count)):
            audio, original = (directory / f"calls/{n}.wav" for n in (index, index % len(trials)))
            if audio == original:
                soundfile.write(audio, row.read_samples(), SAMPLE_RATE)
                audio.with_suffix(".json").write_text(format_vosk_result(row))
            else:
                os.link(original, audio)
                os.link(original.with_suffix(".json"), audio.with_suffix(".json"))
            writer.writerow([audio.name, row.text or "[noise]", row.speaker])


def format_vosk_result(row: ManifestRow) -> str:
    words = [
        {"word": word.word, "start": word.start, "end": word.end, "conf": word.confidence}
        for word in row.hypothesis.words
    ]
    return json.dumps({"result": words, "text": row.hypothesis.text})


def read_resident_bytes(pid: int) -> int:
    """Include descendants. Shared pages count once per process, so this is an upper bound."""
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children_paths = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for path in children_paths for child in path.read_text().split()]
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(read_resident_bytes, children))
    return 0


def measure_command(
    arguments: list[str | Path], output: Path, expected_line_count: int | None
) -> tuple[float, float]:
    """Return the wall time in seconds and the peak memory in megabytes."""
    start_time, peak_bytes = time.monotonic(), 0
    with output.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "verifier_tools", *arguments], stdout=file
        )
        while process.poll() is None:
            peak_bytes = max(peak_bytes, read_resident_bytes(process.pid))
            time.sleep(POLL_SECONDS)
    seconds = time.monotonic() - start_time
    with output.open() as file:
        if process.returncode or expected_line_count not in (None, sum(1 for _ in file)):
            sys.exit(f"{arguments[0]} failed, or did not print {expected_line_count} lines")
    return seconds, peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=Path)
    parser.add_argument("--utterances", type=int, default=100_000)
    parser.add_argument("--jobs")
    options = parser.parse_args()
    rows = read_manifest(options.trials / "menu.pocketsphinx.jsonl")
    trials = [row for row in rows if isinstance(row, ManifestRow)]
    common_options = ["--grammar", options.trials / "menu.gram"] + ["--jobs", options.jobs] * bool(
        options.jobs
    )
    baseline_seconds: dict[str, float] = {}
    has_failed = False
    for count in (options.utterances // 10, options.utterances):
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_call_files(directory, trials, count)
            manifest = directory / "import.jsonl"
            for command, arguments, expected_line_count in (
                (
                    "import",
                    [directory / "calls", "--transcripts", directory / "transcripts.csv"],
                    count,
                ),
                ("check", ["--manifest", manifest, "--json"], count),
                ("eval", [manifest], None),
                ("train", [manifest, "-o", directory / "trained.uvm"], None),
            ):
                output = directory / f"{command}.jsonl"
                seconds, megabytes = measure_command(
                    [command, *arguments, *common_options], output, expected_line_count
                )
                growth = seconds / baseline_seconds.setdefault(command, seconds)
                print(
                    f"{command:7}{count:8,} {seconds:7.1f} s ({growth:4.1f}x) {megabytes:5.0f} MB"
                )
                has_failed |= megabytes > MAX_MEGABYTES or growth > MAX_GROWTH
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
