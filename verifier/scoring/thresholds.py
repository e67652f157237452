"""Score calibration and decision thresholds, tunable per context."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from verifier.alignment.segments import LENGTH_CLASSES
from verifier.errors import HypothesisError
from verifier.fixed_point import MAX_SCORE, MIN_SCORE
from verifier.prosody.tables import ANTI_MODELS
from verifier.storage.sections import parse_integers
from verifier.verdict import Decision

SLOPE_BITS = 10
# The stored keys of the scalar settings, in field order.
_SCALAR_KEYS = ("offset", "confirm_band", "slope", "intercept")


@dataclass(frozen=True)
class ThresholdSettings:
    """In 1/256 nat, except `slope` (Q10). A threshold above MAX_SCORE rejects everything."""

    table: tuple[tuple[int, ...], ...]  # [1, 2, 3+ syllables][most likely anti-model]
    offset: int = 0
    confirm_band: int = 0  # width of the score range below the threshold that gives "confirm"
    slope: int = 1 << SLOPE_BITS
    intercept: int = 0

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        table = parse_integers(fields["table"], [LENGTH_CLASSES, len(ANTI_MODELS)], 4 * MAX_SCORE)
        values = [fields[key] for key in _SCALAR_KEYS]
        scalars = parse_integers(values, [len(values)], 4 * MAX_SCORE)
        return cls(tuple(map(tuple, table.tolist())), *scalars.tolist())

    def to_fields(self) -> dict[str, Any]:
        scalars = self.offset, self.confirm_band, self.slope, self.intercept
        return {"table": self.table, **dict(zip(_SCALAR_KEYS, scalars, strict=True))}

    def calibrate_score(self, score: int) -> int:
        return min(max((score * self.slope >> SLOPE_BITS) + self.intercept, MIN_SCORE), MAX_SCORE)

    def get_threshold(self, length_class: int, anti_model: int) -> int:
        return self.table[length_class][anti_model] + self.offset

    def make_decision(self, score: int, threshold: int) -> Decision:
        if score >= threshold:
            return Decision.ACCEPT
        return Decision.CONFIRM if score >= threshold - self.confirm_band else Decision.REJECT


@dataclass(frozen=True)
class Thresholds:
    default: ThresholdSettings
    contexts: Mapping[str, ThresholdSettings]

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        contexts = {n: ThresholdSettings.from_fields(s) for n, s in fields["contexts"].items()}
        return cls(ThresholdSettings.from_fields(fields["default"]), contexts)

    def to_fields(self) -> dict[str, Any]:
        contexts = {name: settings.to_fields() for name, settings in self.contexts.items()}
        return {"default": self.default.to_fields(), "contexts": contexts}

    def get_settings(self, context: str | None) -> ThresholdSettings:
        """Raise for an unknown `context`, which would otherwise get a different error budget."""
        if not context or not self.contexts:
            return self.default
        if context not in self.contexts:
            names = ", ".join(sorted(self.contexts))
            raise HypothesisError(f"the model has no context '{context}'; it has {names}")
        return self.contexts[context]
