"""Reads the nodes and constants of an untrusted ONNX file, without the onnx or protobuf packages.

Field numbers are those of onnx.proto. A malformed file raises ValueError.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

MAX_VARINTS = 1 << 18
MAX_RANK = 4

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES_BY_WIRE_TYPE = {1: 8, 5: 4}
_MODEL_GRAPH = 7
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_OUTPUT = 1, 5, 12
_VALUE_NAME = 1
_NODE_INPUT, _NODE_OUTPUT, _NODE_OPERATOR, _NODE_ATTRIBUTE = 1, 2, 4, 5
_ATTRIBUTE_NAME, _ATTRIBUTE_INT, _ATTRIBUTE_INTS = 1, 3, 8
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_FLOATS, _TENSOR_INT32S, _TENSOR_INT64S = 1, 2, 4, 5, 7
_TENSOR_NAME, _TENSOR_RAW, _TENSOR_EXTERNAL = 8, 9, 13
_DTYPE_BY_TENSOR_TYPE = {1: "<f4", 2: "u1", 3: "i1", 6: "<i4", 7: "<i8"}

# Each field's payloads. A varint stays encoded, so that packed and unpacked lists read alike.
_Message = defaultdict[int, list[memoryview]]


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, list[int]]  # empty for a value that is not an integer


class Graph(NamedTuple):
    nodes: list[Node]
    constants: dict[str, np.ndarray]
    output: str


def parse_graph(onnx_bytes: bytes) -> Graph:
    reader = _Reader()
    model = reader.read_message(memoryview(onnx_bytes))
    graph = reader.read_message(_get_single(model, _MODEL_GRAPH))
    return Graph(
        [reader.read_node(data) for data in graph[_GRAPH_NODE]],
        dict(map(reader.read_tensor, graph[_GRAPH_INITIALIZER])),
        _get_text(reader.read_message(_get_single(graph, _GRAPH_OUTPUT)), _VALUE_NAME),
    )


def _get_single(message: _Message, field: int) -> memoryview:
    if len(message[field]) != 1:
        raise ValueError(f"ONNX field {field} occurs {len(message[field])} times, expected once")
    return message[field][0]


def _get_text(message: _Message, field: int) -> str:
    return str(_get_single(message, field), "utf-8")


class _Reader:
    """Counts varints, which bounds the time and memory that a file can cost."""

    def __init__(self) -> None:
        self._varint_count = 0

    def read_varint(self, data: memoryview, offset: int) -> tuple[int, int]:
        """Return the unsigned value at `offset`, and the offset after it."""
        self._varint_count += 1
        if self._varint_count > MAX_VARINTS:
            raise ValueError(f"the ONNX file has more than {MAX_VARINTS} fields")
        value = 0
        for index, byte in enumerate(data[offset : offset + 10]):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, offset + index + 1
        raise ValueError("an ONNX varint is truncated or exceeds 10 bytes")

    def read_message(self, data: memoryview) -> _Message:
        message: _Message = defaultdict(list)
        end = 0
        while end < len(data):
            key, start = self.read_varint(data, end)
            field, wire_type = divmod(key, 8)
            if wire_type == _VARINT:
                end = self.read_varint(data, start)[1]
            elif wire_type == _LENGTH_DELIMITED:
                length, start = self.read_varint(data, start)
                end = start + length
            elif wire_type in _FIXED_BYTES_BY_WIRE_TYPE:
                end = start + _FIXED_BYTES_BY_WIRE_TYPE[wire_type]
            else:
                raise ValueError(f"ONNX field {field} has unknown wire type {wire_type}")
            if end > len(data):
                raise ValueError(f"ONNX field {field} is truncated")
            message[field].append(data[start:end])
        return message

    def read_integers(self, *payloads: memoryview) -> list[int]:
        values = []
        for data in payloads:
            offset = 0
            while offset < len(data):
                value, offset = self.read_varint(data, offset)
                values.append(value - (value >> 63 << 64))
        return values

    def read_node(self, data: memoryview) -> Node:
        node = self.read_message(data)
        attributes = {
            _get_text(a, _ATTRIBUTE_NAME): self.read_integers(
                *a[_ATTRIBUTE_INT], *a[_ATTRIBUTE_INTS]
            )
            for a in map(self.read_message, node[_NODE_ATTRIBUTE])
        }
        inputs = [str(name, "utf-8") for name in node[_NODE_INPUT]]
        operator, output = _get_text(node, _NODE_OPERATOR), _get_text(node, _NODE_OUTPUT)
        return Node(operator, inputs, output, attributes)

    def read_tensor(self, data: memoryview) -> tuple[str, np.ndarray]:
        tensor = self.read_message(data)
        name, shape = _get_text(tensor, _TENSOR_NAME), self.read_integers(*tensor[_TENSOR_DIMS])
        if tensor[_TENSOR_EXTERNAL]:
            raise ValueError(f"tensor {name!r} refers to data outside the model file")
        (tensor_type,) = self.read_integers(_get_single(tensor, _TENSOR_TYPE))
        if tensor_type not in _DTYPE_BY_TENSOR_TYPE:
            raise ValueError(f"tensor {name!r} has unsupported data type {tensor_type}")
        dtype = _DTYPE_BY_TENSOR_TYPE[tensor_type]
        values: Any
        if tensor[_TENSOR_RAW]:
            values = np.frombuffer(_get_single(tensor, _TENSOR_RAW), dtype)
        elif tensor[_TENSOR_FLOATS]:
            values = np.frombuffer(b"".join(tensor[_TENSOR_FLOATS]), dtype)
        else:
            integers = self.read_integers(*tensor[_TENSOR_INT32S], *tensor[_TENSOR_INT64S])
            values = np.array(integers, dtype)
        if len(shape) > MAX_RANK or not 0 < values.size == math.prod(shape):
            raise ValueError(f"tensor {name!r} has {values.size} values for shape {shape[:9]}")
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise ValueError(f"tensor {name!r} has a value that is not finite")
        return name, values.reshape(shape)
