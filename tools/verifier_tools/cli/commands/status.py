import json

import click


@click.command("status")
@click.option(
    "--gateway", required=True, metavar="ADDRESS", help="unix:PATH, DEVICE[:BAUD] or tcp:HOST:PORT."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--prometheus", is_flag=True, help="Print Prometheus metrics.")
def command(gateway: str, as_json: bool, prometheus: bool) -> None:
    """Show a daemon's model, counters, latency and link errors."""
    from firmware_bridge.client import Client
    from firmware_bridge.daemon.status_metrics import format_prometheus_metrics
    from verifier_tools.formats.status_text import format_status_text

    if as_json and prometheus:
        raise click.UsageError("give --json or --prometheus, not both")
    with Client(gateway) as client:
        status = client.get_status()
    if as_json:
        click.echo(json.dumps(status))
    else:
        click.echo(format_prometheus_metrics(status) if prometheus else format_status_text(status))
