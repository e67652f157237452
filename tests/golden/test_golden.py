import json
import math
import platform
from pathlib import Path

import pytest

from support.golden import COLLECTORS, collect_outputs

SLOW_GROUPS = ("evaluation", "gateway")
# Unquantised cues and posteriors are float32, whose rounding depends on the SIMD kernels.
RELATIVE_TOLERANCE = 1e-4


def find_differences(expected, actual, key_path="", compares_numbers=True):
    """Yield the key path of each value of `expected` that is missing or changed in `actual`."""
    if type(expected) is not type(actual):
        yield f"{key_path}: expected {expected!r}, got {actual!r}"
    elif isinstance(expected, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(
                    value, actual[key], f"{key_path}/{key}", compares_numbers
                )
            else:
                yield f"{key_path}/{key}: missing"
    elif isinstance(expected, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(*pair, f"{key_path}/{index}", compares_numbers)
    elif not is_equal(expected, actual, compares_numbers):
        yield f"{key_path}: expected {expected!r}, got {actual!r}"


def is_equal(expected, actual, compares_numbers):
    if type(expected) in (int, float) and not compares_numbers:
        return True
    if isinstance(expected, float):
        return math.isclose(expected, actual, rel_tol=RELATIVE_TOLERANCE)
    return expected == actual


@pytest.mark.parametrize(
    "group",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW_GROUPS)) for name in COLLECTORS],
)
def test_outputs_match_release(group):
    expected = json.loads(Path(__file__).with_name(f"{group}.json").read_text())
    # The files were recorded on x86-64, and scores differ slightly on other architectures.
    is_x86 = platform.machine() == "x86_64"
    assert list(find_differences(expected, collect_outputs(group), compares_numbers=is_x86)) == []


@pytest.mark.parametrize(
    ("actual", "difference_count"),
    [
        ({"rows": [{"score": 1, "confidence": 0.5, "added": 0}], "added": 0}, 0),
        ({"rows": [{"score": 2, "confidence": 0.501}]}, 2),
        ({"rows": [{"score": True, "confidence": "0.5"}]}, 2),
        ({"rows": [{"score": 1}]}, 1),
        ({"rows": []}, 1),
    ],
)
def test_find_differences_allows_only_added_keys(actual, difference_count):
    expected = {"rows": [{"score": 1, "confidence": 0.5}]}
    assert len(list(find_differences(expected, actual))) == difference_count
