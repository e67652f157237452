"""Text-only models, built from the language files, and models with a renamed language."""

from functools import cache

from verifier.selftest import regenerate_selftest
from verifier.storage.sections import decode_json, encode_json
from verifier_tools.training.base_model import create_base_model
from verifier_tools.training.grouping import load_language_data


def build_text_model(fields):
    return create_base_model("text", {"language": encode_json(fields)})


def rename_language(model, name):
    changes = {
        "language": encode_json(decode_json(model.sections["language"]) | {"name": name}),
        "about": encode_json(model.about | {"name": name}),
    }
    return regenerate_selftest(model.replace_sections(changes))


@cache
def load_spanish_text_model():
    return build_text_model(load_language_data("es"))
