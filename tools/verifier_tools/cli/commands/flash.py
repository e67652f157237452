"""`verifier flash`: install a model on running gateways, confirm it, or roll it back."""

import json
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import click
from tqdm import tqdm

from firmware_bridge.client import Client
from firmware_bridge.transport.address import parse_address
from firmware_bridge.update.keys import SigningKey
from firmware_bridge.update.messages import MAX_TRIAL_SECONDS, UpdateOption
from verifier import Model
from verifier.errors import VerifierError
from verifier.text.language_tags import find_language_index
from verifier_tools.cli.options.inputs import FILE_PATH
from verifier_tools.deployment import fleet
from verifier_tools.deployment.gateway_update import (
    DEFAULT_RETRY_TIMEOUT,
    DEFAULT_TRIAL_SECONDS,
    GatewayUpdater,
    UpdatePackage,
)
from verifier_tools.runtime.terminal import escape_unprintable

BAR_DELAY = 0.3  # Seconds. Shorter transfers show no progress bar.


@click.command(context_settings={"show_default": True})
@click.argument("model", required=False)
@click.option(
    "--gateway",
    "gateways",
    metavar="ADDRESS",
    multiple=True,
    help="unix:PATH, tcp:HOST:PORT or DEVICE[:BAUD]. Repeat it for a fleet.",
)
@click.option("--gateways", "list_path", type=FILE_PATH, help="A file with one address per line.")
@click.option("--key", "key_path", type=FILE_PATH, help="Private key for the model and commands.")
@click.option("--trial", is_flag=True, help="Leave the model on trial, unconfirmed.")
@click.option(
    "--deadline",
    type=click.IntRange(1, MAX_TRIAL_SECONDS),
    default=DEFAULT_TRIAL_SECONDS,
    metavar="SECONDS",
    help="Trial period, after which an unconfirmed model is reverted.",
)
@click.option("--confirm", is_flag=True, help="Confirm the model on trial.")
@click.option("--rollback", is_flag=True, help="End a trial, or return to the previous model.")
@click.option(
    "--language",
    default="",
    metavar="TAG",
    help="The model to confirm or roll back, on a gateway that has several.",
)
@click.option("--force", is_flag=True, help="Allow a model that lacks a language, context or word.")
@click.option("--allow-older", is_flag=True, help="Allow a downgrade to an older signature.")
@click.option("--jobs", type=click.IntRange(1, 256), default=16, help="Gateways in parallel.")
@click.option(
    "--patience",
    "retry_timeout",
    type=click.IntRange(min=0),
    default=DEFAULT_RETRY_TIMEOUT,
    metavar="SECONDS",
    help="Timeout for reconnecting without progress.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON line per gateway.")
def command(
    model: str | None,
    gateways: tuple[str, ...],
    list_path: Path | None,
    key_path: Path | None,
    trial: bool,
    deadline: int,
    confirm: bool,
    rollback: bool,
    language: str,
    force: bool,
    allow_older: bool,
    jobs: int,
    retry_timeout: int,
    as_json: bool,
) -> None:
    """Install MODEL on running gateways, confirm it, or roll it back.

    MODEL is a file or a shipped model's name. Only missing sections are sent, and an interrupted
    transfer resumes. In a fleet, the first gateway is a canary: the rest follow if it succeeds.
    """
    if trial + confirm + rollback > 1:
        raise click.UsageError("pass only one of --trial, --confirm and --rollback")
    if model is None and not (confirm or rollback):
        raise click.UsageError("pass a MODEL, --confirm or --rollback")
    if model is not None and rollback:
        raise click.UsageError("--rollback takes no MODEL: it restores the previous model")
    if key_path is None and (model is None or allow_older):
        raise click.UsageError("--confirm, --rollback and --allow-older need --key")
    addresses = _collect_addresses(gateways, list_path)
    key = SigningKey(key_path) if key_path else None
    options = UpdateOption.HOLD * trial | UpdateOption.FORCE * force
    options = UpdateOption(options | UpdateOption.ALLOW_OLDER * allow_older)
    package = None
    if model is not None:
        package = UpdatePackage.from_model(Model.load(model), key, options, deadline)
        if language:
            find_language_index(language, [package.language], "update")

    def run_job(address: str) -> str:
        with _ProgressBar(address) as bar:
            updater = GatewayUpdater(partial(Client, address), key, retry_timeout, bar.set_progress)
            if package:
                return updater.flash_package(package)
            return updater.roll_back(language) if rollback else updater.confirm_trial(language)

    counts = Counter[str]()
    for result in fleet.run_on_fleet(addresses, run_job, jobs, use_canary=model is not None):
        counts[result.outcome] += 1
        if as_json:
            tqdm.write(json.dumps(result.to_fields()))
        elif len(addresses) == 1 and result.outcome != "ok":
            raise VerifierError(escape_unprintable(f"{result.address}: {result.message}"))
        else:
            tqdm.write(escape_unprintable(": ".join(result)))
        sys.stdout.flush()
    if counts["failed"]:
        raise VerifierError(", ".join(f"{counts[r]} {r}" for r in ("ok", "failed", "skipped")))


def _collect_addresses(gateways: tuple[str, ...], list_path: Path | None) -> list[str]:
    """Deduplicate by parsed address, so that no gateway is rolled back twice."""
    texts = [*gateways, *(fleet.read_addresses(list_path) if list_path else ())]
    if not texts:
        raise click.UsageError("pass --gateway ADDRESS or --gateways FILE")
    return list({parse_address(text): text for text in texts}.values())


class _ProgressBar(tqdm):  # type: ignore[misc]
    def __init__(self, address: str) -> None:
        byte_units = {"unit": "B", "unit_scale": True}
        super().__init__(desc=address, leave=False, disable=None, delay=BAR_DELAY, **byte_units)

    def set_progress(self, sent: int, total: int) -> None:
        self.total = total
        self.update(sent - self.n)
