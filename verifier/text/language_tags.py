"""BCP 47 language tags. Two tags match if their primary subtags do, in any letter case."""

import re
from collections.abc import Sequence

from verifier.errors import LanguageError

_TAG_PATTERN = re.compile(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8}){0,8}")


def get_primary_subtag(tag: str) -> str:
    return re.split("[-_]", tag.strip(), maxsplit=1)[0].lower()


def is_language_tag(text: str) -> bool:
    return bool(_TAG_PATTERN.fullmatch(text.strip()))


def find_language_index(tag: str, model_languages: Sequence[str], subject: str = "request") -> int:
    """Return the index of the model for `tag`. `subject` is the tag's source, for the error.

    A sole model whose language name is not a tag matches every tag.
    """
    subtags = list(map(get_primary_subtag, model_languages))
    if (subtag := get_primary_subtag(tag)) in subtags:
        return subtags.index(subtag)
    if len(subtags) == 1 and not is_language_tag(subtags[0]):
        return 0
    owner = "model's" if len(subtags) == 1 else "models'"
    names = " and ".join(f"'{name}'" for name in model_languages)
    raise LanguageError(f"the {subject}'s language is {tag[:40]!r}, the {owner} {names}")
