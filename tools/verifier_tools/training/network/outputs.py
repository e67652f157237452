"""Change the phone set of a model's `network` section."""

import numpy as np
import onnx
from onnx import numpy_helper

from verifier.units import Doubles

# The export's seven-bit weights.
MAX_WEIGHT = 64


def mix_outputs(section: bytes, weights: Doubles) -> bytes:
    """Return a network whose logit for phone i is the sum over j of weights[i, j] * logit j."""
    model = onnx.load_from_string(section)
    nodes, tensors = model.graph.node, {tensor.name: tensor for tensor in model.graph.initializer}
    head = next(node for node in nodes if node.op_type == "QGemm")
    operands = head.input[3:7]
    matrix, scales, _, bias = (numpy_helper.to_array(tensors[name]) for name in operands)
    # The frame outputs are followed by the onset outputs.
    mixing = scales[:, None] * np.kron(np.eye(2), weights.T)
    matrix, bias = matrix @ mixing, bias @ mixing
    scales = np.abs(matrix).max(axis=0) / MAX_WEIGHT
    values = [
        np.rint(matrix / scales).astype(np.int8),
        scales.astype(np.float32),
        np.zeros(len(scales), np.int8),
        np.rint(bias / scales).astype(np.int32),
    ]
    shape_name = [node for node in nodes if node.op_type == "Reshape"][-1].input[1]
    values.append(np.array([-1, 2, len(weights)], np.int64))
    for name, value in zip([*operands, shape_name], values, strict=True):
        tensors[name].CopyFrom(numpy_helper.from_array(value, name))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(weights)
    return bytes(model.SerializeToString())
