"""Rewrite rules for number words that contradict the prosodic boundaries.

A rule is a pattern and its replacement, such as "TENS + UNIT" and "TENS y UNIT". Between words,
`|` requires a break, `+` a non-break, and a space neither. Within a word, `|` requires a break
before the next syllable and `.` only concatenates. A class name expands to each of its words.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from verifier.fixed_point import MAX_SCORE
from verifier.grouping.boundaries import Boundary

MAX_RULES = 2000
MAX_RULE_CHARACTERS = 200
_OPERATOR_AND_TERM = re.compile(r"([\s|+.]*)([^\s|+.]+)")


class NumberWord(NamedTuple):
    word: str
    boundaries: Sequence[Boundary]  # before each syllable
    has_implied_break: bool = False  # the text alone starts a new group at this word
    is_corrected: bool = False
    is_separated: bool = False  # the word starts a numeral, so no number continues into it


class _Condition(NamedTuple):
    word_index: int
    syllable_index: int
    is_break: bool


class _Rule(NamedTuple):
    pattern: tuple[str, ...]
    conditions: list[_Condition]
    replacement: list[NumberWord]


class CorrectionRules:
    def __init__(self, rules: Mapping[str, Any], count_syllables: Callable[[str], int]) -> None:
        # A word's form at the end of a group, such as "cien" for "ciento".
        self.final_forms: dict[str, str] = dict(rules.get("alone", {}))
        self._rules: dict[str, list[_Rule]] = {}
        self.vocabulary = set(self.final_forms.values())
        for count, (pattern, replacement) in enumerate(_expand_classes(rules)):
            if count >= MAX_RULES:
                raise ValueError(f"'corrections' expands to more than {MAX_RULES} rules")
            rule = _parse_rule(pattern, replacement, count_syllables)
            self._rules.setdefault(rule.pattern[0], []).append(rule)
            self.vocabulary.update(rule.pattern, [item.word for item in rule.replacement])

    def apply(self, recognised: Sequence[NumberWord]) -> tuple[list[NumberWord], int]:
        """Return the corrected words, and the minimum absolute boundary score of any correction."""
        words, start, min_score = list(recognised), 0, MAX_SCORE
        while start < len(words):
            stride = 1
            for pattern, conditions, replacement in self._rules.get(words[start].word, ()):
                span = words[start : start + len(pattern)]
                if tuple([item.word for item in span]) != pattern:
                    continue
                actual = [span[c.word_index].boundaries[c.syllable_index] for c in conditions]
                if all(b.is_break is c.is_break for b, c in zip(actual, conditions, strict=True)):
                    min_score = min(min_score, *(abs(boundary.score) for boundary in actual))
                    head, *tail = replacement
                    words[start : start + len(span)] = [span[0]._replace(word=head.word), *tail]
                    stride = len(replacement)
                    break
                # Words that would need correction within one group imply a break between them.
                for index in [start + c.word_index for c in conditions if not c.is_break]:
                    words[index] = words[index]._replace(has_implied_break=True)
            start += stride
        return words, min_score


def _expand_classes(rules: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    classes = {name: members.split() for name, members in rules.get("classes", {}).items()}
    for pattern, replacement in rules.get("corrections", ()):
        if (length := len(pattern) + len(replacement)) > MAX_RULE_CHARACTERS:
            raise ValueError(f"correction length {length} exceeds {MAX_RULE_CHARACTERS} characters")
        names = [term for _, term in _OPERATOR_AND_TERM.findall(pattern) if term in classes]
        for members in product(*(classes[name] for name in names)):
            bindings = dict(zip(names, members, strict=True))
            yield _substitute_terms(pattern, bindings), _substitute_terms(replacement, bindings)


def _substitute_terms(text: str, bindings: Mapping[str, str]) -> str:
    return "".join(op + bindings.get(term, term) for op, term in _OPERATOR_AND_TERM.findall(text))


def _parse_rule(pattern: str, replacement: str, count_syllables: Callable[[str], int]) -> _Rule:
    words, conditions = _parse_pattern(pattern, count_syllables)
    new_words, new_conditions = _parse_pattern(replacement, count_syllables)
    if not conditions or not new_words:
        raise ValueError(f"correction '{pattern}' needs a | or a +, and a non-empty replacement")
    items = []
    for index, word in enumerate(new_words):
        is_break = _Condition(index, 0, True) in new_conditions
        items.append(NumberWord(word, [Boundary(is_break=is_break)], is_break, is_corrected=True))
    return _Rule(tuple(words), conditions, items)


def _parse_pattern(
    pattern: str, count_syllables: Callable[[str], int]
) -> tuple[list[str], list[_Condition]]:
    word_terms: list[list[str]] = []
    conditions = []
    for operator, term in _OPERATOR_AND_TERM.findall(pattern):
        if " " in operator or not word_terms:
            word_terms.append([])
        if operator.strip() in ("|", "+"):
            syllable_index = sum(map(count_syllables, word_terms[-1]))
            conditions.append(_Condition(len(word_terms) - 1, syllable_index, "|" in operator))
        word_terms[-1].append(term)
    words = ["".join(terms) for terms in word_terms]
    if any(c.syllable_index >= count_syllables(words[c.word_index]) for c in conditions):
        raise ValueError(f"pattern '{pattern}' has a boundary after the end of a word")
    return words, conditions
