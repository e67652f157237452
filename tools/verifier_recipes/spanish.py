"""Build `es-numbers`: Spanish number rules with the boundary classifier trained on English."""

from collections.abc import Mapping
from statistics import mean
from typing import Any

from verifier import Model, selftest
from verifier.fixed_point import MAX_SCORE
from verifier.storage.sections import compress_section, encode_json
from verifier.text import lexicon
from verifier.text.language import Language
from verifier_tools.training.base_model import create_base_model
from verifier_tools.training.grouping import load_language_data

NAME = "es-numbers"


def build_spanish_model(english_grouping_fields: Mapping[str, Any]) -> Model:
    language = load_language_data(f"{NAME}-language")
    # No Spanish durations are available, so every phone gets the English mean.
    mean_duration = round(mean(english_grouping_fields["phone_milliseconds"]))
    grouping = {
        **english_grouping_fields,
        "phone_milliseconds": [mean_duration] * len(Language(language).phones),
        "rules": load_language_data(NAME),
    }
    entries = {word: [phones] for word, phones in load_language_data("es-lexicon").items()}
    sections = {
        "language": encode_json(language),
        "grouping": encode_json(grouping),
        "lexicon": compress_section(lexicon.pack_entries(entries)),
    }
    return selftest.regenerate_selftest(create_base_model(NAME, sections, threshold=MAX_SCORE + 1))
