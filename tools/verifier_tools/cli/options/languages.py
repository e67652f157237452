"""Options that have a value per language."""

import os

import click

from verifier.text.language_tags import get_primary_subtag, is_language_tag


def parse_values_by_language(
    _context: click.Context, _option: click.Parameter, arguments: tuple[str, ...]
) -> dict[str, str]:
    """Parse `[LANGUAGE=]VALUE`. The keys are primary subtags, or "" for a plain value."""
    values: dict[str, str] = {}
    for argument in arguments:
        tag, _, value = argument.partition("=")
        if not (value and is_language_tag(tag)) or os.path.exists(argument):
            tag, value = "", argument
        if (language := get_primary_subtag(tag)) in values:
            raise click.BadParameter(f"{values[language]} and {value} are for the same language")
        values[language] = value
    return values
