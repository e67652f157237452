import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

MAP_ROWS_SCRIPT = """
from verifier_tools.runtime.parallel import map_rows
results = map_rows(abs, range(10**9), None, jobs=2)
"""
LOAD_BATCHES_SCRIPT = """
from types import SimpleNamespace
import numpy as np
from verifier_tools.training.network.batches import load_batches
example = SimpleNamespace(log_mel=np.zeros((256, 32)), frame_labels=np.zeros(128), phones=[0])
results = load_batches(SimpleNamespace(sample=lambda *_: example), range(1000))
"""
KILL_SELF_SCRIPT = """
import os, signal
for _ in results:
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize(
    ("module", "script"),
    [
        ("joblib", MAP_ROWS_SCRIPT),
        pytest.param("torch", LOAD_BATCHES_SCRIPT, marks=pytest.mark.slow),
    ],
    ids=["rows", "batches"],
)
def test_workers_exit_when_parent_is_killed(module, script):
    pytest.importorskip(module)
    command = [sys.executable, "-c", script + KILL_SELF_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as parent:
        try:
            # EOF occurs only when every process that inherited stdout has exited.
            parent.communicate(timeout=45)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGTERM)
    assert parent.returncode == -signal.SIGKILL
