"""Derive a model for a new language from a source model, through the file's `source_phones`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from verifier import Model, VerifierError
from verifier.prosody.tables import ANTI_MODELS, BIN_COUNT, CONTEXT_COUNTS
from verifier.scoring.thresholds import Thresholds
from verifier.storage.sections import decode_json, encode_json
from verifier.text.language import SILENCE, Language
from verifier.units import Doubles, Ints
from verifier_tools.training.counts import estimate_edit_costs
from verifier_tools.training.network.outputs import mix_outputs

# Each of a phone's source phones has this weight relative to the one listed before it.
SOURCE_WEIGHT_RATIO = 0.6


def build_phone_weights(fields: Mapping[str, Any], source: Language) -> Doubles:
    """Return [phones of the language `fields`, phones of `source`]. Each row sums to 1."""
    language, sources = Language(fields), fields.get("source_phones")
    weights = np.zeros((len(language.phones), len(source.phones)))
    weights[SILENCE, SILENCE] = 1
    for row, phone in zip(weights[1:], language.phones[1:], strict=True):
        symbols = sources.get(phone) if isinstance(sources, dict) else None
        if not (isinstance(symbols, str) and symbols.split()):
            raise VerifierError(
                f"'source_phones' of language '{language.name}' must map '{phone}' to a string "
                f"of its nearest phones in '{source.name}': {' '.join(source.phones[1:])}"
            )
        for rank, source_id in enumerate(source.parse_phones(symbols.split())[0]):
            row[source_id] += SOURCE_WEIGHT_RATIO**rank
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def map_model(source: Model, target: Model) -> Model:
    """Return `target` with the network, tables, fusions and thresholds of `source`, untrained."""
    weights = build_phone_weights(decode_json(target.sections["language"]), source.language)
    thresholds = Thresholds(source.thresholds.default, {})
    sections = {
        "fusion": source.sections["fusion"],
        "thresholds": encode_json(thresholds.to_fields()),
    }
    sections["network"] = mix_outputs(source.sections["network"], weights)
    sections["tables"] = encode_json(_map_tables(source, target.language, weights))
    about = {key: value for key, value in source.about.items() if key == "share_wrong"}
    sections["about"] = encode_json(about | target.about | {"adapted": {"from": source.identity}})
    return target.replace_sections(sections)


def _map_tables(source: Model, language: Language, weights: Doubles) -> dict[str, Ints]:
    tables = source.tables.to_fields()
    for key in ("mean_duration", "mean_duration_by_stress", "duration_limits", "prior_odds"):
        tables[key] = np.rint(tables[key] @ weights.T).astype(int)
    # The densities of a phone class are those of the source class that has the most weight in it.
    votes = np.zeros((language.class_count, source.language.class_count))
    classes = np.ix_(language.phone_class[1:], source.language.phone_class[1:])
    np.add.at(votes, classes, weights[1:, 1:])
    ends = np.cumsum(CONTEXT_COUNTS) * source.language.class_count * BIN_COUNT
    blocks = [
        block.reshape(source.language.class_count, -1)[votes.argmax(axis=1)].ravel()
        for block in np.split(tables["density_ratios"], ends[:-1])
    ]
    tables["density_ratios"] = np.concatenate(blocks).reshape(-1, len(ANTI_MODELS))
    return tables | {"edit_costs": estimate_edit_costs(language, [])}
