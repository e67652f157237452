"""Kill a daemon with SIGKILL at random times during model updates and rollbacks."""

import random
import signal
import threading
from collections import Counter
from functools import partial

from firmware_bridge.client import Client
from firmware_bridge.update import keys
from firmware_bridge.update.messages import UpdateOption, UpdateRejectedError
from support.bridge_harness import DaemonProcess
from support.models import shift_thresholds
from verifier import VerifierError
from verifier_tools.deployment.gateway_update import GatewayUpdater, UpdatePackage

# Spans several complete jobs, so that a kill can occur at any point of one.
MAX_UPTIME_SECONDS = 1.0
MODEL_COUNT = 4


def run_kill_cycles(base_model, kill_count, work_directory):
    """Count kills by the interrupted job and the model that was active after the restart."""
    key_path, initial_path = work_directory / "key", work_directory / "initial.uvm"
    public_key_path = keys.generate_key_pair(key_path)
    key, rng, counts = keys.SigningKey(key_path), random.Random(0), Counter()
    models = [shift_thresholds(base_model, offset) for offset in range(1, MODEL_COUNT + 1)]
    base_model.save(initial_path)
    options = "--state", work_directory / "state", "--trust", public_key_path
    with DaemonProcess("--model", initial_path, *options) as daemon:
        create_updater = partial(
            GatewayUpdater, partial(Client, daemon.address), key, retry_timeout=0
        )
        for _ in range(kill_count):
            status = daemon.get_status()["update"]
            old, previous = status["confirmed"], status["previous"]
            timer = threading.Timer(rng.uniform(0, MAX_UPTIME_SECONDS), daemon.process.kill)
            timer.start()
            try:
                while True:
                    model = rng.choice([model for model in models if model.identity != old])
                    job = rng.choice(["flash", "trial"] + ["rollback"] * bool(previous))
                    if job == "rollback":
                        new = base_model.identity if previous == "initial" else previous
                        create_updater().roll_back()
                        old, previous = new, None
                    elif job == "flash":
                        new = model.identity
                        create_updater().flash_package(UpdatePackage.from_model(model, key))
                        old, previous = new, old
                    else:
                        new = old
                        package = UpdatePackage.from_model(model, key, UpdateOption.HOLD)
                        create_updater().flash_package(package)
                        create_updater().roll_back()
            except UpdateRejectedError:
                raise
            except VerifierError:
                timer.join()
            if daemon.process.wait() != -signal.SIGKILL:
                raise RuntimeError(f"daemon exited before SIGKILL:\n{daemon.log_path.read_text()}")
            daemon.start()
            status = daemon.get_status()
            if status["model"] not in (old, new) or status["update"]["damage"]:
                raise RuntimeError(f"expected model {old} or {new} after {job}, got {status}")
            counts[f"{job}, then the {'old' if status['model'] == old else 'new'} model"] += 1
    return counts
