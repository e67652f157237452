from pathlib import Path

import click

from firmware_bridge.transport.address import TcpAddress
from verifier_tools.cli.options import inputs, pbx
from verifier_tools.cli.options.metrics import metrics_option


@click.command("fastagi")
@pbx.gateway_option
@click.option(
    "--recordings",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Recording directory. Files outside it are never read.",
)
@pbx.grammar_option
@inputs.context_option
@inputs.language_option
@inputs.channel_option
@inputs.audio_format_option
@pbx.shadow_option
@metrics_option
@pbx.host_option
@click.option("--port", type=pbx.PORT_RANGE, default=4573, show_default=True)
def command(
    gateway: str,
    recordings: Path,
    grammar: Path | None,
    context: str | None,
    language: str | None,
    channel: int | None,
    audio_format: str | None,
    shadow: bool,
    metrics_address: TcpAddress | None,
    host: str,
    port: int,
) -> None:
    """Verify results for Asterisk's dialplan, over FastAGI.

    AGI(agi://127.0.0.1/verify,RECORDING,TEXT) sets VERIFIER_DECISION, VERIFIER_REASON,
    VERIFIER_BEST and the other VERIFIER_ variables. Without the arguments it reads
    RECOG_WAVEFORM_URI and RECOG_RESULT, which MRCPRecog sets.
    """
    from verifier_tools.cli.gateway_checker import resolve_gateway_grammar
    from verifier_tools.pbx import fastagi, hook, metrics

    daemon = hook.DaemonClient(gateway, shadow)
    turn = hook.TurnConfig(resolve_gateway_grammar(grammar), context, language)
    config = fastagi.FastAgiConfig(recordings.resolve(), turn, channel, audio_format)
    with (
        fastagi.FastAgiServer(config, daemon, host, port) as server,
        metrics.serve_hook_metrics(metrics_address, "fastagi", daemon),
    ):
        hook.announce_server(server.socket, "agi")
        server.serve_forever()
