"""Run the speed and accuracy benchmarks, on an idle machine. Exit 1 if one misses a target.

python benchmarks/all.py TRIALS
"""

import subprocess
import sys
from pathlib import Path

WITH_TRIALS = (
    "accuracy",
    "check_speed",
    "interfaces",
    "bridge_parity",
    "bridge_calls",
    "bridge_serial",
    "bulk",
    "footprint",
)
WITHOUT_TRIALS = ("bridge_long", "bridge_size", "flash_line", "flash_relay")

if len(sys.argv) != 2:
    sys.exit(__doc__)
failed_names = []
for name in WITH_TRIALS + WITHOUT_TRIALS:
    print(f"\n## {name}", flush=True)
    script = Path(__file__).with_name(f"{name}.py")
    if subprocess.call([sys.executable, script, *(sys.argv[1:] if name in WITH_TRIALS else ())]):
        failed_names.append(name)
sys.exit(f"missed or failed: {', '.join(failed_names)}" if failed_names else 0)
