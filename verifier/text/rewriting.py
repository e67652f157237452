"""Rewrite rules from written forms to spoken readings. docs/text.md defines the syntax."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice, product, zip_longest
from typing import Any, NamedTuple

from verifier.errors import ModelError
from verifier.text.numerals import Reading, TokenReadings

# Bounds the readings of a sequence of tokens that is one alternative of a choice.
MAX_COMBINATIONS = 24
CACHE_SIZE, MAX_CACHED_CHARACTERS = 1024, 8
_TEMPLATE_PART = re.compile(r"\{(\d+):(\w+)\}|[(|)]|[^\s(|)]+")

# A token with no readings means that the converter does not apply to the text.
Converter = Callable[[str], Sequence[TokenReadings]]


class _Call(NamedTuple):
    group: int
    convert: Converter


class _Choice(NamedTuple):
    alternatives: list[list["str | _Call | _Choice"]]


class RuleSet:
    """Ordered (pattern, template) pairs. `pattern` is one regular expression for all of them."""

    def __init__(
        self,
        rules: Sequence[Sequence[str]],
        macros: Mapping[str, str],
        converters: Mapping[str, Converter],
        fallback_pattern: str = r"[\s\S]",
    ) -> None:
        self.vocabulary: set[str] = set()
        self._converters = dict(converters)
        self._expand_cached = lru_cache(CACHE_SIZE)(self._expand_text)
        # By the index of the empty group that ends the rule: the preceding index, and the template.
        self._templates: dict[int, tuple[int, _Choice]] = {}
        patterns = [expand_macros(pattern, macros) for pattern, _ in rules]
        alternatives = [f"(?:{pattern})(?P<rule{i}>)" for i, pattern in enumerate(patterns)]
        self.pattern = re.compile("|".join([*alternatives, fallback_pattern]), re.IGNORECASE)
        offset = 0
        for index, (_, template) in enumerate(rules):
            end = self.pattern.groupindex[f"rule{index}"]
            parts = _TEMPLATE_PART.finditer(template)
            self._templates[end] = offset, self._parse_choice(parts, end - offset, "")
            offset = end

    def expand_match(self, match: re.Match[str]) -> list[TokenReadings] | None:
        """Return None if `match` is of the fallback pattern."""
        if match.lastindex not in self._templates:
            return None
        offset, template = self._templates[match.lastindex]
        return _expand_choice(template, (match[0], *match.groups()[offset:]))

    def expand_text(self, text: str) -> list[TokenReadings]:
        is_short = len(text) <= MAX_CACHED_CHARACTERS
        return self._expand_cached(text) if is_short else self._expand_text(text)

    def _expand_text(self, text: str) -> list[TokenReadings]:
        expansions = map(self.expand_match, self.pattern.finditer(text))
        return [token for tokens in expansions for token in ([()] if tokens is None else tokens)]

    def _parse_choice(self, parts: Iterator[re.Match[str]], group_count: int, end: str) -> _Choice:
        choice = _Choice([[]])
        for part in parts:
            if part[0] == end:
                return choice
            if part[0] == "|":
                choice.alternatives.append([])
            elif part[0] == "(":
                choice.alternatives[-1].append(self._parse_choice(parts, group_count, ")"))
            elif part[1] and int(part[1]) < group_count and part[2] in self._converters:
                choice.alternatives[-1].append(_Call(int(part[1]), self._converters[part[2]]))
            elif part[0][0] in "{)":
                raise ValueError(f"'{part[0]}' is undefined in template '{part.string}'")
            else:
                choice.alternatives[-1].append(part[0])
                self.vocabulary.add(part[0])
        if end:
            raise ValueError("a template has an unclosed '('")
        return choice


def parse_written_forms(
    fields: Mapping[str, Any], builtins: Mapping[str, Converter], fallback_pattern: str
) -> RuleSet:
    """Return the top-level rules. A set can call only earlier sets, so expansion terminates."""
    converters, vocabulary = dict(builtins), set()
    try:
        macros = fields.get("macros", {})
        for name, rules in fields.get("sets", {}).items():
            rule_set = RuleSet(rules, macros, converters)
            converters[name] = rule_set.expand_text
            vocabulary |= rule_set.vocabulary
        top_level = RuleSet(fields.get("rules", ()), macros, converters, fallback_pattern)
    except (AttributeError, KeyError, TypeError, ValueError, re.error) as error:
        raise ModelError(f"the language's 'written_forms' is not valid: {error}") from None
    top_level.vocabulary |= vocabulary
    return top_level


def expand_macros(pattern: str, macros: Mapping[str, str]) -> str:
    return re.sub(r"%(\w+)%", lambda match: f"(?:{macros[match[1]]})", pattern)


def combine_tokens(tokens: Sequence[TokenReadings]) -> list[Reading]:
    """Return the readings of consecutive tokens as those of one token, the default first."""
    return [tuple(chain(*parts)) for parts in islice(product(*tokens), MAX_COMBINATIONS)]


def _expand_choice(choice: _Choice, groups: Sequence[str | None]) -> list[TokenReadings]:
    sequences = []
    for alternative in choice.alternatives:
        tokens: list[TokenReadings] = []
        for part in alternative:
            if isinstance(part, str):
                tokens.append(((part,),))
            elif isinstance(part, _Choice):
                tokens += _expand_choice(part, groups)
            elif text := groups[part.group]:
                tokens += part.convert(text)
        sequences.append(tokens)
    if len(sequences) == 1:
        return sequences[0]
    # Every alternative's first reading precedes any second, as a grammar uses only the first few.
    readings = chain.from_iterable(zip_longest(*map(combine_tokens, sequences)))
    return [tuple(reading for reading in dict.fromkeys(readings) if reading is not None)]
