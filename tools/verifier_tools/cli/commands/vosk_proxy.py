from pathlib import Path

import click

from firmware_bridge.transport.address import TcpAddress
from verifier_tools.cli.options import inputs, pbx
from verifier_tools.cli.options.metrics import metrics_option
from verifier_tools.formats.audio import SUPPORTED_SAMPLE_RATES


def _validate_marker(_context: click.Context, _option: click.Parameter, word: str) -> str:
    if not word.strip() or '"' in word:
        raise click.BadParameter(f"{word!r} is blank or has a quotation mark, which a PBX ignores")
    return word


@click.command("vosk-proxy", context_settings={"show_default": True})
@pbx.gateway_option
@click.option("--upstream", default="ws://127.0.0.1:2700", help="vosk-server URL.")
@pbx.grammar_option
@inputs.context_option
@inputs.language_option
@click.option(
    "--sample-rate",
    type=click.IntRange(SUPPORTED_SAMPLE_RATES[0], SUPPORTED_SAMPLE_RATES[-1]),
    default=8000,
    help="The server's sample rate, for calls that send no config.",
)
@click.option(
    "--reject-word",
    default="__reject__",
    callback=_validate_marker,
    help="Replaces a rejected result.",
)
@click.option(
    "--confirm-word",
    default="__confirm__",
    callback=_validate_marker,
    help="Prefixes a confirm result.",
)
@click.option(
    "--partials",
    is_flag=True,
    help="Forward partial results, which are not verified.",
)
@pbx.shadow_option
@metrics_option
@pbx.host_option
@click.option("--port", type=pbx.PORT_RANGE, default=2701)
def command(
    gateway: str,
    upstream: str,
    grammar: Path | None,
    context: str | None,
    language: str | None,
    sample_rate: int,
    reject_word: str,
    confirm_word: str,
    partials: bool,
    shadow: bool,
    metrics_address: TcpAddress | None,
    host: str,
    port: int,
) -> None:
    """Proxy a PBX's connections to vosk-server, and verify each final result."""
    from verifier_tools.cli.gateway_checker import resolve_gateway_grammar
    from verifier_tools.pbx import hook, metrics, vosk_call, vosk_proxy

    daemon = hook.DaemonClient(gateway, shadow)
    turn = hook.TurnConfig(resolve_gateway_grammar(grammar), context, language)
    config = vosk_call.VoskProxyConfig(
        upstream, turn, sample_rate, reject_word, confirm_word, partials
    )
    with (
        vosk_proxy.create_proxy_server(config, daemon, host, port) as server,
        metrics.serve_hook_metrics(metrics_address, "vosk-proxy", daemon),
    ):
        hook.announce_server(server.socket, "ws")
        server.serve_forever()
