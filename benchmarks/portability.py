"""Check a directory of trials on emulated ARM gateways, and on x86 without VNNI.

DIRECTORY holds TASK.DECODER.jsonl manifests and a TASK.gram for each task. Exits 1 unless, on each
machine, the self-tests pass, the same quantised cues give the same integer scores, and 99.9% of
decisions agree. Requires qemu-user, valgrind and `PYTHON=.venv/bin/python .ci/sysroots`.
"""

import shutil
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from support import portability_probe as probe
from support.bridge_harness import ReplayTrial, read_replay_trials
from support.portability import MACHINES, build_job, compare_results, run_on_machine
from verifier import Grammar


def read_tasks(directory: Path, limit: int | None) -> dict[str, list[ReplayTrial]]:
    tasks: dict[str, list[ReplayTrial]] = {}
    for manifest in sorted(directory.glob("*.*.jsonl")):
        grammar = Grammar.load(directory / f"{manifest.name.split('.')[0]}.gram")
        trials = read_replay_trials(manifest)
        stride = max(1, len(trials) // limit) if limit else 1
        tasks.setdefault(grammar.source, []).extend(trials[::stride][:limit])
    return tasks


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--limit", type=click.IntRange(1), help="Trials to take from each manifest.")
@click.option("--machine", "names", type=click.Choice(MACHINES), multiple=True, default=[*MACHINES])
def main(directory: Path, limit: int | None, names: Sequence[str]) -> None:
    for name in names:
        if not shutil.which(emulator := MACHINES[name].python[0]):
            raise click.UsageError(f"{name} needs {emulator}")
        if not Path(MACHINES[name].python[-1]).exists():
            raise click.UsageError(f"{name} needs a sysroot: run .ci/sysroots")
    if not (tasks := read_tasks(directory, limit)):
        raise click.UsageError(f"{directory} has no TASK.DECODER.jsonl")
    models = {model for name in names for model in MACHINES[name].models}
    jobs = {model: build_job(model, tasks) for model in models}
    native = {model: probe.run_job(job) for model, job in jobs.items()}
    print(
        f"native ({probe.describe_processor()}): {sum(map(len, tasks.values()))} trials", flush=True
    )

    def check_machine(name: str) -> bool:
        machine, start_time = MACHINES[name], time.monotonic()
        processor, results = run_on_machine(machine, [jobs[model] for model in machine.models])
        agreements = {
            m: compare_results(native[m], r) for m, r in zip(machine.models, results, strict=True)
        }
        lines = [f"  {model}: {agreement}" for model, agreement in agreements.items()]
        print(
            f"{name} ({processor}), {time.monotonic() - start_time:.0f} s",
            *lines,
            sep="\n",
            flush=True,
        )
        return all(agreement.is_acceptable for agreement in agreements.values())

    with ThreadPoolExecutor() as pool:
        sys.exit(not all(list(pool.map(check_machine, names))))


if __name__ == "__main__":
    main()
