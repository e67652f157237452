"""The model's `tables` section: phone durations, prosodic densities and phone edit costs."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any, Self

from verifier.alignment.segments import LENGTH_CLASSES
from verifier.storage.sections import parse_integers
from verifier.text.language import Language
from verifier.units import Ints

ANTI_MODELS = ("substitution", "oov", "noise")
PROSODIC_FEATURES = ("duration", "energy", "voicing", "vowel", "pitch")
BIN_COUNT = 10
# Per feature and phone class. Duration: length class, last syllable, successor. Others: two flags.
CONTEXT_COUNTS = (LENGTH_CLASSES * 2 * 3, 4, 4, 4, 4)
MAX_EDIT_COST = 60
COST_PER_NAT = 6
# Stored key -> maximum magnitude, in the order of the fields of ProsodyTables.
_STORED_KEYS = {
    "mean_duration": 60_000,
    "mean_duration_by_stress": 60_000,
    "duration_limits": 60_000,
    "prior_odds": 1 << 15,
    "density_ratios": 1 << 15,
    "edit_costs": MAX_EDIT_COST,
}


def count_density_rows(language: Language) -> int:
    return language.class_count * sum(CONTEXT_COUNTS) * BIN_COUNT


@dataclass(frozen=True)
class ProsodyTables:
    mean_duration: Ints  # milliseconds, [phones]
    mean_duration_by_stress: Ints  # [unstressed or stressed, phones]
    duration_limits: Ints  # [any, fast or slow rate; minimum or maximum; phones]
    prior_odds: Ints  # log prior odds of each phone against its anti-phone, in 1/256 nat
    density_ratios: Ints  # log likelihood ratios in 1/256 nat, [rows, anti-models]
    edit_costs: Ints  # [recognised, reference]; row 0 is deletion and column 0 is insertion

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any], language: Language) -> Self:
        count = len(language.phones)
        density_shape = [count_density_rows(language), len(ANTI_MODELS)]
        shapes = [count], [2, count], [3, 2, count], [count], density_shape, [count, count]
        layout = zip(_STORED_KEYS.items(), shapes, strict=True)
        tables = cls(*(parse_integers(fields[k], shape, limit) for (k, limit), shape in layout))
        min_duration = min(tables.mean_duration.min(), tables.mean_duration_by_stress.min())
        if min_duration < 1:
            raise ValueError(f"mean duration {min_duration} ms is not positive")
        if tables.edit_costs.min() < 0:
            raise ValueError(f"edit cost {tables.edit_costs.min()} is negative")
        return tables

    def to_fields(self) -> dict[str, Ints]:
        return dict(zip(_STORED_KEYS, astuple(self), strict=True))
