"""The option that enables the HTTP endpoints /metrics and /healthz."""

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from firmware_bridge.transport.address import TcpAddress


def _parse_address(
    ctx: click.Context, param: click.Parameter, value: str | None
) -> "TcpAddress | None":
    from firmware_bridge.transport.address import TcpAddress

    return None if value is None else TcpAddress.parse(value)


metrics_option = click.option(
    "--metrics",
    "metrics_address",
    metavar="HOST:PORT",
    callback=_parse_address,
    help="Serve /metrics and /healthz over HTTP, without authentication.",
)
