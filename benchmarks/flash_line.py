"""Time whole `verifier flash` commands over a serial line paced at 115200 baud.

usage: python benchmarks/flash_line.py
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from firmware_bridge.transport.address import SERIAL_BITS_PER_BYTE
from firmware_bridge.update import keys
from support.bridge_harness import DaemonProcess, open_serial_pair
from support.models import shift_thresholds
from verifier import Model
from verifier.storage.sections import decode_json, encode_json
from verifier_tools.deployment.inspection import compare_models

BAUD = 115_200
GRAMMAR_PATH = Path(__file__).parents[1] / "examples" / "call.gram"
THRESHOLD_SECONDS, TABLE_SECONDS, MIN_EFFICIENCY = 2, 10, 0.9
# The sections that training replaces, other than the thresholds.
TRAINED_SECTIONS = ("about", "tables", "fusion")


def simulate_retraining(model: Model) -> Model:
    """Change the content of each trained section, keeping about the same size."""
    marker = {"benchmark": random.random()}
    changed = {
        name: encode_json(decode_json(model.sections[name]) | marker) for name in TRAINED_SECTIONS
    }
    return shift_thresholds(model.replace_sections(changed), 1)


def main(directory: Path) -> bool:
    public_key_path, full_model = keys.generate_key_pair(directory / "key"), Model.load("en")
    tuned_model = shift_thresholds(full_model, 1)
    steps = {
        "full model over lite": full_model,
        "new thresholds": tuned_model,
        "new tables": simulate_retraining(tuned_model),
    }
    active_model, seconds, efficiencies = Model.load("en-lite"), {}, {}
    options = "--model", "en-lite", "--state", directory / "state", "--trust", public_key_path
    options += "--grammar", f"call={GRAMMAR_PATH}"
    with (
        open_serial_pair(BAUD) as (client_port, daemon_port),
        DaemonProcess(*options, "--serial", f"{daemon_port}:{BAUD}") as daemon,
    ):
        for name, model in steps.items():
            model.save(directory / "new.uvm")
            flash = [
                "flash",
                directory / "new.uvm",
                "--gateway",
                client_port,
                "--key",
                directory / "key",
            ]
            start_time = time.monotonic()
            subprocess.check_output([sys.executable, "-m", "verifier_tools", *flash])
            seconds[name] = time.monotonic() - start_time
            if daemon.get_status()["model"] != model.identity:
                raise RuntimeError(f"{name}: the gateway is not running {model.identity}")
            payload, active_model = compare_models(active_model, model)["bytes_to_flash"], model
            efficiencies[name] = payload * SERIAL_BITS_PER_BYTE / BAUD / seconds[name]
            print(
                f"{name:21} {payload:9,} bytes {seconds[name]:7.2f} s "
                f"{efficiencies[name]:6.1%} of line"
            )
    targets = {
        f"{MIN_EFFICIENCY:.0%} of the line": efficiencies["full model over lite"] >= MIN_EFFICIENCY,
        f"thresholds in {THRESHOLD_SECONDS} s": seconds["new thresholds"] <= THRESHOLD_SECONDS,
        f"tables in {TABLE_SECONDS} s": seconds["new tables"] <= TABLE_SECONDS,
    }
    for target, is_met in targets.items():
        print(f"{target}: {'is_met' if is_met else 'MISSED'}")
    return all(targets.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work_directory:
        sys.exit(not main(Path(work_directory)))
