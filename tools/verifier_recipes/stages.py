"""What the recipes share: their directory arguments, and the cache of stage outputs."""

from collections.abc import Callable
from pathlib import Path

import click

from verifier.storage.atomic import write_atomically


def run_stage(work_directory: Path, name: str, build: Callable[[], bytes]) -> bytes:
    """Return the stage's output. `build` runs only if `work_directory` has no file `name`."""
    path = work_directory / name
    if not path.exists():
        write_atomically(path, build())
    return path.read_bytes()


def add_directory_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Add CORPUS SPEECH WORK_DIRECTORY OUTPUT. All but WORK_DIRECTORY must exist."""
    for name in reversed(("corpus", "speech", "work_directory", "output")):
        path_type = click.Path(exists=name != "work_directory", file_okay=False, path_type=Path)
        command = click.argument(name, type=path_type)(command)
    return command
