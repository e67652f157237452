"""Options shared by the PBX hooks."""

import click

from verifier_tools.cli.options.inputs import FILE_PATH

PORT_RANGE = click.IntRange(0, 65535)
gateway_option = click.option("--gateway", required=True, metavar="unix:PATH", help="The daemon.")
grammar_option = click.option(
    "--grammar", type=FILE_PATH, help="Default grammar: a file, or a preloaded grammar's name."
)
shadow_option = click.option(
    "--shadow", is_flag=True, help="Report verdicts but apply none, even if the daemon is down."
)
host_option = click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Listen address. Clients are not authenticated.",
)
