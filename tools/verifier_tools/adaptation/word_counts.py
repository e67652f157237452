"""Interpolate a model's word counts, the prior of each word's near misses, with a site's."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from verifier import Model
from verifier.competitors.common_words import CommonWords
from verifier.storage.sections import decompress_section
from verifier_tools.adaptation.rows import get_speaker
from verifier_tools.formats.manifest import ManifestRow
from verifier_tools.training.common_words import pack_common_words_section

# A model stores no word that fewer speakers said: it might be a caller's name or address.
MIN_WORD_SPEAKERS = 3
# The total of the site's counts, relative to that of the model's.
SITE_COUNT_RATIO = 2.0


def read_word_counts(model: Model) -> dict[bytes, float]:
    """Return the count of each common phone string; none if the model has no such section."""
    if "common-words" not in model.sections:
        return {}
    data = decompress_section(model.sections["common-words"])
    return CommonWords(data, len(model.language.phones)).to_counts()


def add_word_counts(model: Model, rows: Iterable[ManifestRow]) -> Model:
    """Count each word of the transcripts once per speaker."""
    speakers, pronouncer = defaultdict(set), model.pronouncer
    for row in rows:
        for word in pronouncer.normaliser.to_words(row.text or ""):
            speakers[word].add(get_speaker(row))
    site_counts = {w: len(s) for w, s in speakers.items() if len(s) >= MIN_WORD_SPEAKERS}
    if not (site_counts and (model_counts := read_word_counts(model))):
        return model
    scale = SITE_COUNT_RATIO * sum(model_counts.values()) / sum(site_counts.values())
    counts = Counter({phones: round(count) for phones, count in model_counts.items()})
    for word, count in site_counts.items():
        variants = pronouncer.pronounce_word(word)
        counts.update({variant.phones: max(1, round(scale * count)) for variant in variants})
    return model.replace_sections({"common-words": pack_common_words_section(counts)})
