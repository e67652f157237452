"""Repository paths, the CLI runner, and checks for optional system dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

REPOSITORY_ROOT = Path(__file__).parents[2]
EXAMPLE_AUDIO_DIRECTORY = REPOSITORY_ROOT / "examples" / "audio"


def require_condition(is_met, description):
    """Skip the test unless `is_met`. Under CI=true, which installs every dependency, fail it."""
    if not is_met:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"requires {description}")


def require_programs(*names):
    missing_names = [name for name in names if not shutil.which(name)]
    require_condition(not missing_names, ", ".join(missing_names))


def run_cli(*args, timeout=300, **options):
    command = [sys.executable, "-m", "verifier_tools", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def read_example_audio(name):
    return soundfile.read(EXAMPLE_AUDIO_DIRECTORY / f"{name}.wav", dtype="int16")[0]
