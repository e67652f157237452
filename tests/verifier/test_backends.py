import os
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.environment import EXAMPLE_AUDIO_DIRECTORY, REPOSITORY_ROOT, read_example_audio
from support.models import load_model
from verifier import Verifier, VerifierError
from verifier.acoustic import numpy_backend
from verifier.acoustic.numpy_backend import NumpyAcousticModel
from verifier.acoustic.numpy_operators import BUILDERS
from verifier.acoustic.onnx_graph import parse_graph
from verifier.errors import ModelError
from verifier.model import create_acoustic_model

RELEASED_PATH = REPOSITORY_ROOT / "tests/fixtures/format-1/network.uvm"
NETWORK = load_model(RELEASED_PATH).sections["network"]
PHONE_COUNT = 40
BACKENDS = ("numpy", "onnxruntime")


def make_log_mel(frame_count):
    return np.random.default_rng(0).normal(-6, 3, (frame_count, 32)).astype(np.float32)


# 701 frames span several convolution blocks.
@pytest.mark.parametrize("frame_count", [2, 3, 50, 701])
@pytest.mark.parametrize("name", ["en", RELEASED_PATH])
def test_backends_compute_equal_posteriors(name, frame_count):
    actual, expected = (
        create_acoustic_model(load_model(name), b).compute_log_posteriors(make_log_mel(frame_count))
        for b in BACKENDS
    )
    # One activation that differs by one level would exceed this tolerance.
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["en", "en-lite", RELEASED_PATH])
def test_backends_give_equal_verdicts(name):
    verifiers = [Verifier(load_model(name), ["yes", "no", "seven"], backend=b) for b in BACKENDS]
    for audio in map(read_example_audio, ("yes", "seven", "digits")):
        actual, expected = (verifier.check(audio, "seven") for verifier in verifiers)
        assert actual == expected


def test_numpy_backend_needs_under_10_mb_for_60_seconds():
    network, log_mel = create_acoustic_model(load_model(), "numpy"), make_log_mel(6000)
    tracemalloc.start()
    network.compute_log_posteriors(log_mel)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10_000_000


def test_backend_selection_prefers_argument_then_environment(monkeypatch):
    def get_backend_name(backend=None):
        return Verifier(load_model(), backend=backend).acoustic_model.backend_name

    monkeypatch.delenv("VERIFIER_BACKEND", raising=False)
    assert get_backend_name() == "onnxruntime"
    monkeypatch.setenv("VERIFIER_BACKEND", "numpy")
    assert (get_backend_name(), get_backend_name("onnxruntime")) == BACKENDS
    with pytest.raises(VerifierError, match="unknown back end 'torch'"):
        get_backend_name("torch")
    monkeypatch.delenv("VERIFIER_BACKEND")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert get_backend_name() == "numpy"
    with pytest.raises(VerifierError, match="'onnxruntime' is not installed"):
        get_backend_name("onnxruntime")


def test_backend_option_avoids_onnx_imports():
    audio_path = EXAMPLE_AUDIO_DIRECTORY / "yes.wav"
    arguments = "check", audio_path, "--text", "yes", "--backend", "numpy"
    result = subprocess.run(
        [sys.executable, "-m", "verifier_tools", *arguments],
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
    )
    packages = {line.split()[-1].split(".")[0] for line in result.stderr.splitlines()}
    assert result.stdout.startswith("accept")
    assert packages & {"numpy", "onnx", "onnxruntime", "google"} == {"numpy"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "field 7 occurs 0 times"),
        (b"not onnx", "unknown wire type"),
        (NETWORK[:-1000], "truncated"),
        (b"\x08" + b"\xff" * 11, "exceeds 10 bytes"),
        (b"\x08\x00" * 200_000, "more than 262144 fields"),
        (b"\x3a\x07\x2a\x05\x42\x01w\x6a\x00", "'w' refers to data outside"),
        (NETWORK.replace(b"LogSoftmax", b"RandomLike"), "no operator 'RandomLike'"),
        (NETWORK.replace(b"strides", b"unknown"), "QLinearConv node.*unknown"),
    ],
    ids=range(8),
)
def test_malformed_file_is_rejected(content, message):
    with pytest.raises(ModelError, match=message):
        NumpyAcousticModel(content, PHONE_COUNT)


def find_node(graph, operator):
    return next(node for node in graph.nodes if node.operator == operator)


def set_attribute(graph, **attributes):
    find_node(graph, "QLinearConv").attributes.update(attributes)


def set_constant(graph, operator, index, value):
    graph.constants[find_node(graph, operator).inputs[index]] = np.array(value, np.float32)


@pytest.mark.parametrize(
    ("edit_graph", "message"),
    [
        (lambda g: set_attribute(g, pads=[0, 1 << 40, 0, 0]), "enlarge the input"),
        (lambda g: set_attribute(g, pads=[0, -1, 0, 0]), "negative"),
        (lambda g: set_attribute(g, strides=[1, 0]), "outside 1..32"),
        (lambda g: set_attribute(g, dilations=[1, 1 << 40]), "outside 1..32"),
        (lambda g: set_attribute(g, strides=[1, 1]), r"shape is \(2, 40, 3\)"),
        (lambda g: set_constant(g, "QLinearConv", 6, 0), "divide by zero"),
        (lambda g: set_constant(g, "Mul", 1, 3e38), "overflow"),
        (lambda g: set_constant(g, "Sum", 1, [[[1]], [[2]]]), "size 1"),
        (lambda g: g.nodes.reverse(), "undefined"),
        (lambda g: g.nodes.extend(g.nodes[:1] * 256), "the limits are 256"),
        (lambda g: g.constants.pop(g.nodes[0].inputs[1]), r"inputs \[0, 1\] are not constants"),
    ],
)
def test_invalid_graph_is_rejected(monkeypatch, edit_graph, message):
    graph = parse_graph(NETWORK)
    edit_graph(graph)
    monkeypatch.setattr(numpy_backend, "parse_graph", lambda _: graph)
    with pytest.raises(ModelError, match=message):
        NumpyAcousticModel(b"", PHONE_COUNT)


def test_activation_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(numpy_backend, "MAX_ACTIVATIONS_PER_FRAME", 1000)
    with pytest.raises(ModelError, match="over 1000 activations"):
        NumpyAcousticModel(NETWORK, PHONE_COUNT)


# The nodes are at the start of the file.
@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 5000), st.integers(0, 255))
def test_corrupt_byte_raises_model_error_or_gives_finite_posteriors(offset, byte):
    with suppress(ModelError):
        network = NumpyAcousticModel(NETWORK[:offset] + bytes([byte]) + NETWORK[offset + 1 :], 40)
        assert np.isfinite(network.compute_log_posteriors(make_log_mel(9))).all()


def test_quantised_addition_rounds_half_to_even_and_saturates():
    scales_and_zeros = map(np.array, np.float32([0.5, 0, 2, 128, 1, 0]))
    a, b = np.uint8([[1, 3, 10, 255], [128, 128, 0, 255]]).reshape(2, 1, 4, 1, 1)
    assert BUILDERS["QLinearAdd"](*scales_and_zeros)(a, b).ravel().tolist() == [0, 2, 0, 255]
