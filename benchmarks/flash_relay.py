"""Verdict latency of one continuous G.711 call while the C client updates on its 115200-baud line.

The compiled client and the daemon's core run in virtual time, in 5 ms steps. Latency therefore
covers queueing and transmission, but not the check itself. Exits 1 if a verdict is lost, or if
p99 latency leaves under CHECK_MS of the 100 ms target.
"""

import random
import sys
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

import click
import numpy as np

from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.update.keys import SigningKey
from support.line_simulator import load_c_client
from support.update import build_small_model, create_key, sign_model
from support.update_simulator import C_UPDATE_SOURCE, UpdateSimulation
from verifier import Model
from verifier_tools.deployment.gateway_update import GatewayUpdater, UpdatePackage

TARGET_MS, CHECK_MS = 100, 25
PHASE_MS = 60_000  # of the phases that transfer no model


def run_phases(simulation: UpdateSimulation, key: SigningKey, byte_count: int) -> bool:
    def build_model(seed: int) -> Model:
        extra = random.Random(seed).randbytes(byte_count)
        return build_small_model().replace_sections({"extra": extra})

    def repeat_action(action) -> None:
        end_ms = simulation.now_ms + PHASE_MS
        while simulation.now_ms < end_ms:
            action()

    def push_package() -> None:
        status = simulation.install_package(sign_model(build_model(1), key).to_bytes())
        if (status, simulation.run_command("confirm")) != ("VFY_OK", "VFY_OK"):
            raise RuntimeError(f"the update failed: {status}, {simulation.get_error()}")

    def relay_flash() -> None:
        sender = GatewayUpdater(lambda: nullcontext(simulation), key)
        sender.flash_package(UpdatePackage.from_model(build_model(2), key))
        sender = GatewayUpdater(lambda: nullcontext(simulation), key)
        sender.roll_back()

    phases = {
        "call alone": lambda: repeat_action(simulation.poll_updater),
        "continuous status": lambda: repeat_action(simulation.get_status),
        "install and confirm": push_package,
        "relayed flash, rollback": relay_flash,
    }
    is_met = True
    for name, run_phase in phases.items():
        simulation.latencies_ms.clear()
        simulation.outcome_counts.clear()
        start_ms = simulation.now_ms
        run_phase()
        counts = simulation.outcome_counts
        lost_count = counts.total() - counts["VFY_OK"]
        p50, p99, max_ms = np.percentile(simulation.latencies_ms, [50, 99, 100])
        print(
            f"{name:23} {(simulation.now_ms - start_ms) / 1000:6.1f} s, {counts.total()} verdicts, "
            f"{lost_count} lost; p50 {p50:.0f} ms, p99 {p99:.0f} ms, max {max_ms:.0f} ms"
        )
        is_met &= not lost_count and p99 + CHECK_MS < TARGET_MS
    return is_met


@click.command(help=__doc__)
@click.option("--bytes", "byte_count", default=200_000, show_default=True, help="Per update.")
def main(byte_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        key, model_path = create_key(directory / "key"), directory / "initial.uvm"
        model_path.write_bytes(build_small_model().to_bytes())
        config = DaemonConfig(model_path, (), directory / "state", (directory / "key.pub",))
        simulation = UpdateSimulation(load_c_client(directory, C_UPDATE_SOURCE), config)
        with closing(simulation.gateway):
            sys.exit(not run_phases(simulation, key, byte_count))


if __name__ == "__main__":
    main()
