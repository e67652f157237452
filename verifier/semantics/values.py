"""ECMAScript values, conversions, operators and the library functions that tags may call.

A number is a float, an array is a list, and None is both `undefined` and `null`.
"""

import math
import operator
import re
from collections.abc import Callable
from itertools import count
from typing import Any

MAX_VALUE_LENGTH = 10_000
MAX_RESULT_VALUES, MAX_RESULT_DEPTH = 1000, 20
_MAX_SAFE_INTEGER = 2**53
_DECIMAL = re.compile(r"\s*[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?\s*")


class ScriptError(Exception):
    """A run-time error. The message contains no values, which may be a caller's words."""


class ScriptObject(dict[str, Any]):
    """`sources` maps each property to the indices of the words that its value depends on."""

    def __init__(self) -> None:
        self.sources: dict[str, frozenset[int]] = {}


def to_boolean(value: Any) -> bool:
    return isinstance(value, dict | list) or (bool(value) and value == value)


def to_number(value: Any) -> float:
    if isinstance(value, str):
        return float(value) if _DECIMAL.fullmatch(value) else math.nan if value.strip() else 0.0
    return float(value) if isinstance(value, float | bool) else math.nan


def to_string(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise ScriptError("an object is used as a string or number; assign the variable first")
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value).replace("nan", "NaN")
    return "undefined" if value is None else str(value).lower()


def to_json(root: Any) -> Any:
    """Copy `root` to plain JSON values, with integral numbers as int."""
    value_counter = count(1)

    def convert_value(value: Any, depth: int) -> Any:
        if next(value_counter) > MAX_RESULT_VALUES or depth > MAX_RESULT_DEPTH:
            raise ScriptError(
                f"the result exceeds {MAX_RESULT_VALUES} values or {MAX_RESULT_DEPTH} levels"
            )
        if isinstance(value, dict):
            return {k: convert_value(v, depth + 1) for k, v in value.items() if v is not None}
        if isinstance(value, list):
            return [convert_value(item, depth + 1) for item in value]
        if isinstance(value, float):
            if not math.isfinite(value):
                raise ScriptError("the result contains a number that is not finite")
            return int(value) if value.is_integer() and abs(value) < _MAX_SAFE_INTEGER else value
        return value

    return convert_value(root, 0)


def get_type_name(value: Any) -> str:
    names = {str: "string", float: "number", bool: "boolean", type(None): "undefined"}
    return names.get(type(value), "object")


def _add_values(first: Any, second: Any) -> Any:
    if isinstance(first, str | dict | list) or isinstance(second, str | dict | list):
        return to_string(first) + to_string(second)
    return to_number(first) + to_number(second)


def _is_identical(first: Any, second: Any) -> bool:
    if isinstance(first, dict | list):
        return first is second
    return type(first) is type(second) and first == second


def _is_equal(first: Any, second: Any) -> bool:
    if type(first) is type(second):
        return _is_identical(first, second)
    return to_number(first) == to_number(second)


def _build_comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare_values(first: Any, second: Any) -> bool:
        if isinstance(first, str) and isinstance(second, str):
            return compare(first, second)
        return compare(to_number(first), to_number(second))

    return compare_values


def _parse_float(text: Any) -> float:
    match = _DECIMAL.match(to_string(text))
    return float(match[0]) if match else math.nan


def _parse_integer(text: Any, radix: Any = 10.0) -> float:
    if radix != 10:
        raise ScriptError("parseInt supports only radix 10")
    match = re.match(r"\s*[+-]?[0-9]+", to_string(text))
    return float(match[0]) if match else math.nan


def _get_substring(text: str, start: float, end: float = MAX_VALUE_LENGTH) -> str:
    return text[slice(*sorted([max(0, int(start)), max(0, int(end))]))]


def _concatenate_values(first: Any, *others: Any) -> Any:
    if not isinstance(first, list):
        return "".join(map(to_string, (first, *others)))
    return first + [v for other in others for v in (other if isinstance(other, list) else [other])]


def _push_items(array: list[Any], *items: Any) -> float:
    array.extend(items)
    return float(len(array))


def _join_items(array: list[Any], separator: str = ",") -> str:
    texts = list(map(to_string, array))
    if sum(map(len, texts)) + len(separator) * len(texts) > MAX_VALUE_LENGTH:
        raise ScriptError(f"a string exceeds the limit of {MAX_VALUE_LENGTH} characters")
    return separator.join(texts)


BINARY_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": _add_values,
    "-": lambda a, b: to_number(a) - to_number(b),
    "*": lambda a, b: to_number(a) * to_number(b),
    "/": lambda a, b: to_number(a) / to_number(b),
    "%": lambda a, b: math.fmod(to_number(a), to_number(b)),
    "==": _is_equal,
    "!=": lambda a, b: not _is_equal(a, b),
    "===": _is_identical,
    "!==": lambda a, b: not _is_identical(a, b),
    "<": _build_comparison(operator.lt),
    "<=": _build_comparison(operator.le),
    ">": _build_comparison(operator.gt),
    ">=": _build_comparison(operator.ge),
}
# A name that starts with "." is a method, whose first argument is the receiver.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "!": lambda value: not to_boolean(value),
    "-": lambda value: -to_number(value),
    "+": to_number,
    "typeof": get_type_name,
    "Number": to_number,
    "String": to_string,
    "parseFloat": _parse_float,
    "parseInt": _parse_integer,
    "Math.floor": lambda value: float(math.floor(to_number(value))),
    "Math.round": lambda value: float(math.floor(to_number(value) + 0.5)),
    ".charAt": lambda text, index: _get_substring(text, index, index + 1),
    ".concat": _concatenate_values,
    ".join": _join_items,
    ".push": _push_items,
    ".slice": lambda items, start, end=MAX_VALUE_LENGTH: items[int(start) : int(end)],
    ".substr": lambda text, start, size=MAX_VALUE_LENGTH: text[int(start) :][: max(0, int(size))],
    ".substring": _get_substring,
    ".toFixed": lambda number, digit_count=0: f"{number:.{min(int(digit_count), 20)}f}",
    ".toLowerCase": str.lower,
    ".toString": to_string,
    ".toUpperCase": str.upper,
}
