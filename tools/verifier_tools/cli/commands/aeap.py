import os
from contextlib import ExitStack, closing
from pathlib import Path

import click

from firmware_bridge.transport.address import TcpAddress
from verifier_tools.cli.options import inputs, pbx
from verifier_tools.cli.options.languages import parse_values_by_language
from verifier_tools.cli.options.metrics import metrics_option

MAX_DEFAULT_JOBS = 4


@click.command("aeap", context_settings={"show_default": True})
@pbx.gateway_option
@click.option("--decoder", type=click.Choice(["pocketsphinx"]), help="The default decoder.")
@click.option(
    "--upstream",
    "upstreams",
    metavar="[LANGUAGE=]ws://HOST:PORT",
    multiple=True,
    callback=parse_values_by_language,
    help="Decode with this vosk-server instead. Repeat it for several languages.",
)
@click.option("--grammar", metavar="NAME", help="Default grammar: a preloaded or builtin: name.")
@inputs.context_option
@inputs.language_option
@click.option(
    "--pause",
    type=click.FloatRange(0.3, 5),
    default=0.8,
    metavar="SECONDS",
    help="The pause that ends a turn.",
)
@click.option(
    "--prompts",
    type=click.Path(file_okay=False, path_type=Path),
    multiple=True,
    default=("/usr/share/asterisk/sounds", "/var/lib/asterisk/sounds"),
    help="A directory of the prompts that SPEECH_ENGINE(prompt) names. Repeatable.",
)
@inputs.pronunciations_option
@click.option(
    "--jobs",
    type=click.IntRange(1, 64),
    default=min(os.cpu_count() or 1, MAX_DEFAULT_JOBS),
    help="PocketSphinx processes.",
)
@pbx.shadow_option
@metrics_option
@pbx.host_option
@click.option("--port", type=pbx.PORT_RANGE, default=9099)
def command(
    gateway: str,
    decoder: str | None,
    upstreams: dict[str, str],
    grammar: str | None,
    context: str | None,
    language: str | None,
    pause: float,
    prompts: tuple[Path, ...],
    pronunciations: Path | None,
    jobs: int,
    shadow: bool,
    metrics_address: TcpAddress | None,
    host: str,
    port: int,
) -> None:
    """Serve Asterisk as a speech engine: decode live audio, and return verified results."""
    import asyncio

    from verifier_tools.pbx import aeap_decoders, aeap_server, hook, metrics

    if "" in upstreams and (decoder or pronunciations):
        raise click.UsageError("--upstream excludes --decoder and --pronunciations")
    daemon = hook.DaemonClient(gateway, shadow)
    decoders: dict[str, aeap_decoders.Decoder] = {
        tag: aeap_decoders.VoskDecoder(url) for tag, url in upstreams.items()
    }
    if "" not in decoders:
        decoders[""] = aeap_decoders.PocketSphinxPool(jobs, pronunciations)
    directories = [Path(os.path.abspath(directory)) for directory in prompts]
    turn = hook.TurnConfig(grammar, context, language)
    server = aeap_server.AeapServer(daemon, decoders, turn, pause, directories)
    with ExitStack() as stack, metrics.serve_hook_metrics(metrics_address, "aeap", daemon):
        for pool in decoders.values():
            stack.enter_context(closing(pool))
        asyncio.run(server.run(host, port))
