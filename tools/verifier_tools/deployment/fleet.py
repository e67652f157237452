"""Running one update job on many gateways."""

from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Literal, NamedTuple

from firmware_bridge.transport.address import parse_address
from verifier.errors import VerifierError
from verifier.storage.textfile import read_text

MAX_LIST_BYTES = 4 << 20


class GatewayResult(NamedTuple):
    address: str
    outcome: Literal["ok", "failed", "skipped"]
    message: str

    def to_fields(self) -> dict[str, str]:
        """Return the documented keys of `flash --json`."""
        return {"gateway": self.address, "result": self.outcome, "message": self.message}


def read_addresses(path: Path) -> list[str]:
    """Read one address per line. An invalid line fails before any gateway is contacted."""
    addresses = []
    text = read_text(path, MAX_LIST_BYTES, "gateway list", VerifierError)
    for line_number, line in enumerate(text.splitlines(), 1):
        if address := line.partition("#")[0].strip():
            try:
                parse_address(address)
            except VerifierError as error:
                raise VerifierError(f"{path}, line {line_number}: {error}") from None
            addresses.append(address)
    if not addresses:
        raise VerifierError(f"the gateway list {path} contains no address")
    return addresses


def run_on_fleet(
    addresses: Sequence[str], job: Callable[[str], str], max_parallel: int, *, use_canary: bool
) -> Iterator[GatewayResult]:
    """Yield results as they complete. With `use_canary`, a failed first gateway skips the rest."""

    def run_job(address: str) -> GatewayResult:
        try:
            return GatewayResult(address, "ok", job(address))
        except (VerifierError, OSError) as error:
            return GatewayResult(address, "failed", str(error))

    if use_canary:
        canary, *addresses = addresses
        yield (result := run_job(canary))
        if result.outcome != "ok":
            yield from (GatewayResult(other, "skipped", f"{canary} failed") for other in addresses)
            return
    if addresses:
        # ThreadPool's daemon threads do not block Ctrl-C, and a job is safe to interrupt.
        with ThreadPool(min(max_parallel, len(addresses))) as pool:
            yield from pool.imap_unordered(run_job, addresses)
