"""Options for error costs, and for rates such as 5%."""

import math

import click

from verifier_tools.tuning.costs import COST_FIELDS, ErrorCosts

MIN_COST, MAX_COST = 1e-3, 1e3


def _parse_costs(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> ErrorCosts:
    costs: dict[str, float] = {}
    for pair in (pair for value in values for pair in value.split(",")):
        kind, _, number = (part.strip() for part in pair.lower().partition("="))
        if kind not in COST_FIELDS:
            raise click.BadParameter(f"{pair!r} is not KIND=N ({', '.join(COST_FIELDS)})")
        if kind in costs:
            raise click.BadParameter(f"duplicate KIND '{kind}'")
        costs[kind] = _parse_float(number)
        if not MIN_COST <= costs[kind] <= MAX_COST:
            raise click.BadParameter(f"{pair!r}: N must be from {MIN_COST:g} to {MAX_COST:g}")
    return ErrorCosts(**{COST_FIELDS[kind]: cost for kind, cost in costs.items()})


def _parse_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def parse_rate(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    """Parse "5%" or "0.05". "1" is ambiguous, and is rejected."""
    if text is None:
        return None
    rate = _parse_float(text[:-1]) / 100 if text.endswith("%") else _parse_float(text)
    if not 0 < rate < 1:
        raise click.BadParameter(f"{text!r} is not a rate between 0 and 1, such as 5% or 0.05")
    return rate


costs_option = click.option(
    "--cost",
    "costs",
    multiple=True,
    callback=_parse_costs,
    metavar="KIND=N",
    help="Cost of rejecting a correct hypothesis, or of accepting a substitution, oov or noise.  "
    f"[default: {','.join(f'{kind}={cost:g}' for kind, cost in ErrorCosts().to_dict().items())}]",
)
