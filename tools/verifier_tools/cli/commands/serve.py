import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from verifier_tools.cli.options.languages import parse_values_by_language
from verifier_tools.cli.options.metrics import metrics_option

if TYPE_CHECKING:
    from firmware_bridge.transport.address import TcpAddress

from verifier_tools.cli.options.backend import backend_option

PATH = click.Path(path_type=Path)
MEGABYTES = click.IntRange(2, 1_000_000)
repeatable_option = partial(click.option, multiple=True)
size_option = partial(click.option, type=MEGABYTES, metavar="MB", show_default=True)


def _parse_grammars(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> tuple[tuple[str, Path], ...]:
    grammars: dict[str, Path] = {}
    for value in values:
        name, _, path = (value, "", value) if value.startswith("builtin:") else value.partition("=")
        if not name or not path or name.startswith("#"):
            raise click.BadParameter(f"{value!r} is not NAME=FILE, or NAME starts with #")
        if name in grammars:
            raise click.BadParameter(f"duplicate grammar name {name!r}")
        grammars[name] = Path(path)
    return tuple(grammars.items())


@click.command("serve")
@repeatable_option("--socket", "sockets", type=PATH, help="Unix socket to listen on.")
@repeatable_option("--serial", "devices", metavar="DEVICE[:BAUD]", help="Serial port.")
@repeatable_option(
    "--listen", "tcp_ports", metavar="HOST:PORT", help="TCP port for status and updates; no audio."
)
@repeatable_option(
    "--model",
    "models",
    metavar="FILE",
    help="Model file or name, one per language; the first is the default.  [default: en]",
)
@backend_option
@repeatable_option(
    "--grammar", "grammars", metavar="NAME=FILE", callback=_parse_grammars, help="Load at start-up."
)
@repeatable_option(
    "--pronunciations",
    metavar="[LANGUAGE=]FILE",
    callback=parse_values_by_language,
    help="Extra words, in CMUdict format.",
)
@click.option("--shadow", is_flag=True, help="Shadow mode: clients ignore the verdicts.")
@click.option("--state", type=PATH, metavar="DIR", help="State directory for flashed models.")
@repeatable_option("--trust", type=PATH, metavar="KEY.pub", help="Public key for model updates.")
@click.option("--record", type=PATH, metavar="DIR", help="Save checked audio and a manifest.")
@size_option("--record-limit", default=1000, help="Recording stops at this directory size.")
@repeatable_option(
    "--record-except", "unrecorded_contexts", metavar="CONTEXT", help="Never record this context."
)
@size_option("--buffer", default=32, help="Total buffer for the audio and requests of all calls.")
@size_option("--memory-limit", help="Refuse a grammar that needs more resident memory in total.")
@metrics_option
def command(
    sockets: tuple[Path, ...],
    devices: tuple[str, ...],
    tcp_ports: tuple[str, ...],
    models: tuple[str, ...],
    grammars: tuple[tuple[str, Path], ...],
    pronunciations: dict[str, str],
    shadow: bool,
    state: Path | None,
    trust: tuple[Path, ...],
    record: Path | None,
    record_limit: int,
    unrecorded_contexts: tuple[str, ...],
    buffer: int,
    memory_limit: int | None,
    metrics_address: "TcpAddress | None",
) -> None:
    """Run the verification daemon on sockets and serial ports.

    --socket, --serial, --listen, --model, --grammar, --pronunciations, --trust and --record-except
    may be repeated.
    SIGHUP reloads the --grammar and --pronunciations files.
    """
    from firmware_bridge.daemon.config import MEGABYTE, DaemonConfig
    from firmware_bridge.daemon.server import run_daemon
    from firmware_bridge.transport.address import SerialAddress, TcpAddress

    if not (sockets or devices or tcp_ports):
        raise click.UsageError("give at least one --socket, --serial or --listen")
    logging.basicConfig(level=logging.INFO, format="%(levelname)s: %(message)s")
    paths = {language: Path(path) for language, path in pronunciations.items()}
    config = DaemonConfig(
        model=next(iter(models), None),
        additional_models=models[1:],
        grammars=grammars,
        pronunciations=paths.pop("", None),
        pronunciations_by_language=tuple(paths.items()),
        state_directory=state,
        trusted_keys=trust,
        shadow=shadow,
        buffer_bytes=buffer * MEGABYTE,
        memory_limit_bytes=memory_limit and memory_limit * MEGABYTE,
        record_directory=record,
        record_limit_bytes=record_limit * MEGABYTE,
        unrecorded_contexts=frozenset(unrecorded_contexts),
    )
    serial_addresses = [SerialAddress.parse(device) for device in devices]
    tcp_addresses = [TcpAddress.parse(port) for port in tcp_ports]
    run_daemon(config, sockets, serial_addresses, tcp_addresses, metrics_address)
