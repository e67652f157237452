"""Export the trained network as int8 ONNX."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch.nn import Conv2d, Module
from torch.nn.utils import fuse_conv_bn_eval

from verifier.acoustic.onnx_backend import INPUT_NAME
from verifier.acoustic.posteriors import LOG_FLOOR
from verifier.frontend.spectrum import MEL_BANDS
from verifier.units import Floats
from verifier_tools.training.network import layers

OPSET, IR_VERSION = 17, 8
# onnxruntime computes with channels last, and cancels these transposes.
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
# Outlying activations are clipped, which leaves more quantisation levels for the rest.
CALIBRATION_PERCENTILE = 99.999
# The inputs of onnxruntime's QGemm that come before its output's scale and zero point.
QGEMM_OPERANDS = 7


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        name = f"n{len(self.nodes)}"
        names = [i if isinstance(i, str) else self._add_constant(i) for i in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def add_layer(self, x: str, layer: Module) -> str:
        """`x` is [1, channels, time, bands]."""
        fused, kernel, bias = _fuse_batch_norm(layer)
        shape = {"strides": fused.stride[::-1], "dilations": fused.dilation[::-1]}
        return self.add_node("Conv", x, kernel, bias, pads=fused.padding[::-1] * 2, **shape)

    def add_first_layer(self, x: str, layer: Module) -> str:
        """Take [frames, bands] and treat the bands as input channels.

        onnxruntime gathers a one-channel input bytewise, which costs more than a banded kernel.
        """
        fused, kernel, bias = _fuse_batch_norm(layer)
        channels, _, times, taps = kernel.shape
        bands, margin = MEL_BANDS // fused.stride[0], taps // 2
        banded = np.zeros((bands, channels, MEL_BANDS + 2 * margin, times, 1), np.float32)
        for band in range(bands):
            lowest = band * fused.stride[0]
            banded[band, :, lowest : lowest + taps] = kernel.transpose(0, 3, 2, 1)
        banded = banded[:, :, margin:-margin].reshape(-1, MEL_BANDS, times, 1) * layers.INPUT_SCALE
        x = self.add_node("Reshape", x, [1, -1, 1, MEL_BANDS])
        x = self.add_node("Transpose", x, perm=TO_NCHW)
        shape = {"strides": [fused.stride[1], 1], "pads": [0, 0, 1, 0]}
        x = self.add_node("Relu", self.add_node("Conv", x, banded, np.tile(bias, bands), **shape))
        x = self.add_node("Transpose", x, perm=TO_NHWC)
        x = self.add_node("Reshape", x, [1, -1, bands, channels])
        return self.add_node("Transpose", x, perm=TO_NCHW)

    def _add_constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _fuse_batch_norm(layer: Module) -> tuple[Conv2d, Floats, Floats]:
    """Return the fused convolution, its kernel as [outputs, inputs, times, bands], and its bias."""
    assert isinstance(layer, layers.Layer)
    fused = fuse_conv_bn_eval(layer.convolution, layer.norm)
    kernel, bias = (parameter.detach().numpy() for parameter in fused.parameters())
    return fused, kernel.swapaxes(2, 3), bias


def export_float_onnx(net: layers.PhoneNet) -> onnx.ModelProto:
    """Map [frames, bands] to floored log posteriors [2, phones, output frames]."""
    graph, phones = _GraphBuilder(), net.head.out_features // 2
    add_node = graph.add_node
    x = add_node("Sum", INPUT_NAME, np.float32(layers.INPUT_SHIFT))
    first, *others = net.front
    x = graph.add_first_layer(x, first)
    for layer in others:
        x = add_node("Relu", graph.add_layer(x, layer))
    for first, second in zip(net.layers[::2], net.layers[1::2], strict=True):
        inner = graph.add_layer(add_node("Relu", graph.add_layer(x, first)), second)
        x = add_node("Relu", add_node("Add", x, inner))
    x = add_node("Reshape", add_node("Transpose", x, perm=TO_NHWC), [-1, net.head.in_features])
    x = add_node("Gemm", x, net.head.weight.detach().numpy().T, net.head.bias.detach().numpy())
    x = add_node("LogSoftmax", add_node("Reshape", x, [-1, 2, phones]), axis=2)
    x = add_node("Transpose", add_node("Clip", x, np.float32(LOG_FLOOR)), perm=[1, 2, 0])
    inputs = [helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, ["frames", MEL_BANDS])]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, [2, phones, "steps"])]
    return helper.make_model(
        helper.make_graph(graph.nodes, "phones", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )


def export_int8_onnx(net: layers.PhoneNet, calibration: Sequence[Floats]) -> bytes:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import quantization

    batches = iter(calibration)

    class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Floats] | None:
            return next(({INPUT_NAME: log_mel} for log_mel in batches), None)

    logging.disable(logging.WARNING)
    # The calibrator prints to stdout, which belongs to the command's result.
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(None):
        source, target = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(export_float_onnx(net), source)
        quantization.quantize_static(
            source,
            target,
            CalibrationReader(),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Gemm", "Add", "Relu", "Reshape", "Transpose"],
            per_channel=True,
            # Seven-bit weights cannot saturate the 16-bit sums of x86 without VNNI.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=quantization.CalibrationMethod.Percentile,
            extra_options={"CalibPercentile": CALIBRATION_PERCENTILE},
        )
        logging.disable(logging.NOTSET)
        model = onnx.load(target)
    # Without an output scale, QGemm returns floats. Eight bits are too few for a logit.
    nodes = {node.op_type: node for node in model.graph.node}
    del nodes["QGemm"].input[QGEMM_OPERANDS:], nodes["DequantizeLinear"].input[1:]
    nodes["DequantizeLinear"].op_type = "Identity"
    del model.graph.value_info[:]
    return bytes(model.SerializeToString())
