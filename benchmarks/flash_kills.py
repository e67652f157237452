"""Kill the daemon with SIGKILL at random times during model updates and rollbacks.

usage: python benchmarks/flash_kills.py [KILLS]
"""

import sys
import tempfile
from pathlib import Path

from support.update_kills import run_kill_cycles
from verifier import Model

kill_count = int(sys.argv[1]) if sys.argv[1:] else 200
with tempfile.TemporaryDirectory() as directory:
    counts = run_kill_cycles(Model.load("en"), kill_count, Path(directory))
for outcome, count in sorted(counts.items()):
    print(f"{count:4}  killed in a {outcome}")
print(f"{counts.total()} kills: the old or new model was active after each, with no corrupt slot")
