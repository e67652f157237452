"""The int8 neural acoustic model, run by numpy alone from the stored ONNX graph."""

from typing import NamedTuple

import numpy as np

from verifier.acoustic.numpy_operators import BUILDERS, VARIABLE_POSITIONS, Operation
from verifier.acoustic.onnx_backend import INPUT_NAME
from verifier.acoustic.onnx_graph import Graph, parse_graph
from verifier.errors import ModelError
from verifier.frontend.spectrum import MEL_BANDS
from verifier.units import SUBSAMPLING_FACTOR, Floats

MAX_NODES = 256
MAX_WEIGHTS = 8_000_000
# Summed over all nodes, per input frame. `en` has about 3,000.
MAX_ACTIVATIONS_PER_FRAME = 16_384
PROBE_FRAME_COUNT = 4

_GRAPH_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError)


class _Step(NamedTuple):
    operation: Operation
    inputs: list[str]
    output: str
    expired_inputs: list[str]  # which no later step reads


class NumpyAcousticModel:
    backend_name = "numpy"
    requires_phone_times = False

    def __init__(self, onnx_bytes: bytes, phone_count: int) -> None:
        self._phone_count = phone_count
        try:
            graph = parse_graph(onnx_bytes)
            with np.errstate(all="raise", under="ignore"):
                self._steps, self._output = _compile_graph(graph), graph.output
        except _GRAPH_ERRORS as error:
            raise ModelError(f"model section 'network' does not run: {error}") from None
        self.compute_log_posteriors(np.zeros((PROBE_FRAME_COUNT, MEL_BANDS), np.float32))

    def compute_log_posteriors(self, log_mel: Floats) -> Floats:
        try:
            with np.errstate(all="raise", under="ignore"):
                outputs = self._run_steps(log_mel)
        except _GRAPH_ERRORS as error:
            raise ModelError(f"model section 'network' does not run: {error}") from None
        expected_shape = 2, self._phone_count, len(log_mel) // SUBSAMPLING_FACTOR
        if outputs.shape != expected_shape:
            raise ModelError(f"network output shape is {outputs.shape}, expected {expected_shape}")
        return np.ascontiguousarray(outputs, np.float32)

    def _run_steps(self, log_mel: Floats) -> np.ndarray:
        values: dict[str, np.ndarray] = {INPUT_NAME: log_mel}
        activation_budget = MAX_ACTIVATIONS_PER_FRAME * len(log_mel)
        for operation, inputs, output, expired_inputs in self._steps:
            values[output] = operation(*map(values.__getitem__, inputs))
            activation_budget -= values[output].size
            if activation_budget < 0:
                raise ValueError(f"it has over {MAX_ACTIVATIONS_PER_FRAME} activations per frame")
            for name in expired_inputs:
                del values[name]
        return values[self._output]


def _compile_graph(graph: Graph) -> list[_Step]:
    nodes, constants, _ = graph
    weight_count = sum(constants[i].size for node in nodes for i in node.inputs if i in constants)
    if len(nodes) > MAX_NODES or weight_count > MAX_WEIGHTS:
        raise ValueError(
            f"it has {len(nodes)} nodes and {weight_count} weights; "
            f"the limits are {MAX_NODES} and {MAX_WEIGHTS}"
        )
    last_readers = {name: node for node in nodes for name in node.inputs}
    steps, defined_names = [], {INPUT_NAME}
    for node in nodes:
        if node.operator not in BUILDERS:
            raise ValueError(f"the numpy back end has no operator {node.operator!r}")
        positions = [index for index, name in enumerate(node.inputs) if name not in constants]
        inputs = [node.inputs[index] for index in positions]
        try:
            if positions != VARIABLE_POSITIONS.get(node.operator, [0]):
                raise ValueError(f"inputs {positions} are not constants")
            if not defined_names.issuperset(inputs) or node.output in defined_names:
                raise ValueError("an input is undefined, or the output is already defined")
            arguments = [constants[name] for name in node.inputs if name in constants]
            operation = BUILDERS[node.operator](*arguments, **node.attributes)
        except _GRAPH_ERRORS as error:
            raise ValueError(f"{node.operator} node {node.output!r}: {error}") from None
        defined_names.add(node.output)
        expired_inputs = [name for name in set(inputs) if last_readers[name] is node]
        steps.append(_Step(operation, inputs, node.output, expired_inputs))
    return steps
