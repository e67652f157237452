"""Rebuild a trainable network from a model's int8 `network` section."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from verifier.frontend.spectrum import MEL_BANDS
from verifier.units import Floats
from verifier_tools.training.network import layers

# Batch normalisation leaves a kernel's scale free. This one suits the optimiser's step size.
KERNEL_RMS = 0.08


@torch.no_grad()
def restore_network(section: bytes, log_mel: Tensor) -> layers.PhoneNet:
    """Return a network with the same outputs, and batch statistics measured on `log_mel`."""
    graph = onnx.load_from_string(section).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    convolutions = [node for node in graph.node if node.op_type == "QLinearConv"]
    weights = [_dequantise_weights(node, constants, 8, 0) for node in convolutions]
    weights[0] = _extract_first_kernel(*weights[0])
    front_count = len(layers.FRONT_KERNELS) + 1
    first, second, third, width = (len(bias) for _, bias in weights[:front_count])
    dilations = [_get_dilation(node) for node in convolutions[front_count:]]
    pairs = tuple(zip(dilations[::2], dilations[1::2], strict=True))
    head = next(node for node in graph.node if node.op_type == "QGemm")
    head_matrix, head_bias = _dequantise_weights(head, constants, 6, 1)
    network = layers.PhoneNet(
        len(head_bias) // 2, layers.Architecture((first, second, third), width, pairs)
    )
    network.head.weight.copy_(torch.from_numpy(head_matrix.T))
    network.head.bias.copy_(torch.from_numpy(head_bias))
    hooks = []
    for layer, (kernel, bias) in zip([*network.front, *network.layers], weights, strict=True):
        assert isinstance(layer, layers.Layer)
        hooks.append(_restore_layer(layer, torch.from_numpy(kernel.swapaxes(2, 3)), bias))
    network.eval()(log_mel)
    for hook in hooks:
        hook.remove()
    return network


def _restore_layer(
    layer: layers.Layer, kernel: Tensor, bias: Floats
) -> torch.utils.hooks.RemovableHandle:
    """Set the kernel, and return the hook that sets the normalisation at the next forward pass."""
    scales = kernel.square().mean((1, 2, 3)).sqrt().clamp(min=1e-12) / KERNEL_RMS
    layer.convolution.weight.copy_(kernel / scales[:, None, None, None])

    def set_statistics(norm: torch.nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.weight.copy_(scales * (norm.running_var + norm.eps).sqrt())
        norm.bias.copy_(scales * norm.running_mean + torch.from_numpy(bias))

    return layer.norm.register_forward_pre_hook(set_statistics)


def _dequantise_weights(
    node: onnx.NodeProto, constants: dict[str, np.ndarray], bias_index: int, output_axis: int
) -> tuple[Floats, Floats]:
    input_scale, weights, scales, bias = (constants[node.input[i]] for i in (1, 3, 4, bias_index))
    scaled = (weights.swapaxes(output_axis, -1) * scales).swapaxes(output_axis, -1)
    return scaled.astype(np.float32), (bias * input_scale * scales).astype(np.float32)


def _extract_first_kernel(banded: Floats, bias: Floats) -> tuple[Floats, Floats]:
    """Invert the export's banded first layer, from the rows of its second output band."""
    channel_count, band_count = len(bias) // (MEL_BANDS // 2), layers.FRONT_KERNELS[0][0]
    rows = slice(channel_count, 2 * channel_count)
    return banded[rows, :band_count].transpose(0, 3, 2, 1) / layers.INPUT_SCALE, bias[rows]


def _get_dilation(node: onnx.NodeProto) -> int:
    return int(helper.get_node_attr_value(node, "dilations")[0])
