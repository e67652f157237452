"""Checking through a running daemon, for `check --gateway`."""

from pathlib import Path
from typing import Self

import click

from firmware_bridge.client import Client
from verifier import Grammar, Verdict, VerifierError
from verifier_tools.formats.audio import Pcm
from verifier_tools.formats.manifest import ManifestRow


def resolve_gateway_grammar(path: Path | None) -> Grammar | str | None:
    """Load `path`, unless it is a stem that names no file: that is a preloaded grammar's name."""
    if path is None:
        return None
    return path.name if str(path) == path.stem and not path.is_file() else Grammar.load(path)


class GatewayChecker:
    """Keeps one connection open at a time, which is the limit of a serial port."""

    def __init__(self, address: str, grammar: Path | None) -> None:
        self._address = address
        self._clients = {grammar: Client(address, resolve_gateway_grammar(grammar))}
        self._active_client = self._clients[grammar]

    def __enter__(self) -> Self:
        self._active_client.get_status()  # Report a connection error once, not for every row.
        if self._active_client.shadow:
            click.echo("The gateway is in shadow mode: its clients ignore verdicts.", err=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._active_client.close()

    def __call__(self, row: ManifestRow, samples: Pcm) -> Verdict:
        if row.prompt:
            raise VerifierError("the daemon takes no prompt: remove 'prompt_filepath' or --gateway")
        if row.grammar not in self._clients:
            self._clients[row.grammar] = Client(self._address, resolve_gateway_grammar(row.grammar))
        if self._clients[row.grammar] is not self._active_client:
            self._active_client.close()
            self._active_client = self._clients[row.grammar]
        return self._active_client.check(
            samples,
            row.hypothesis,
            row.context,
            caller_level=row.caller_level,
            language=row.language,
        )
