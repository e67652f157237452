"""Build the `common-words` section, from which a check takes each word's near misses."""

from collections import Counter
from collections.abc import Iterable

from verifier import VerifierError
from verifier.competitors.common_words import pack_common_words
from verifier.storage.sections import compress_section
from verifier.text.pronouncer import Pronouncer

# This many entries occupy about 1 MB when loaded.
MAX_PRONUNCIATIONS = 25_000


def build_common_words_section(transcripts: Iterable[str], pronouncer: Pronouncer) -> bytes:
    """Count the lexicon's words in distinct transcripts, so that a repeated prompt counts once."""
    word_counts = Counter(
        word for text in sorted(set(transcripts)) for word in pronouncer.normaliser.to_words(text)
    )
    counts: Counter[bytes] = Counter()
    for word, count in word_counts.items():
        if pronouncer.lookup_entries(word):
            counts.update({variant.phones: count for variant in pronouncer.pronounce_word(word)})
    if not counts:
        raise VerifierError("no word of the transcripts is in the lexicon")
    return pack_common_words_section(counts)


def pack_common_words_section(counts: Counter[bytes]) -> bytes:
    return compress_section(pack_common_words(dict(counts.most_common(MAX_PRONUNCIATIONS))))
