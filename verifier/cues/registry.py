"""The cue registry. Cues that share computation are registered by one function."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from verifier.evidence import Evidence

CueFamily = Literal[
    "acoustic", "competition", "decoder", "densities", "phone_loop", "lexical", "rate"
]
CueFunction = Callable[[Evidence], Sequence[float]]


class Cue(NamedTuple):
    compute: CueFunction
    output_index: int
    family: CueFamily

    @property
    def description(self) -> str:
        return self.compute.__doc__ or ""


# Models store these names, so a name's meaning must never change.
CUES: dict[str, Cue] = {}


def register_cues(*names: str, family: CueFamily) -> Callable[[CueFunction], CueFunction]:
    def decorator(function: CueFunction) -> CueFunction:
        for index, name in enumerate(names):
            if name in CUES:
                raise ValueError(f"cue '{name}' is already registered")
            CUES[name] = Cue(function, index, family)
        return function

    return decorator


def compute_cues(evidence: Evidence, names: Sequence[str]) -> list[float]:
    """Return the values of `names`, calling each required function once and no others."""
    outputs: dict[CueFunction, Sequence[float]] = {}
    values = []
    for name in names:
        function, index, _ = CUES[name]
        if function not in outputs:
            outputs[function] = function(evidence)
        values.append(outputs[function][index])
    return values


def list_cues(*families: CueFamily) -> list[str]:
    return [name for name, cue in CUES.items() if cue.family in families]
