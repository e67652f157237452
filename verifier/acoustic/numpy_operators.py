"""The ONNX operators that exported networks use, in numpy, with onnxruntime's rounding.

A builder takes a node's constant inputs, then its attributes by name, and returns a function of the
node's other inputs. Integer products are summed in float32, which is exact below 2^24.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray

MAX_CHANNELS = 1024
MAX_KERNEL_EXTENT = 32
# A convolution unfolds this many values at a time, so that long audio needs no more memory.
BLOCK_VALUES = 1 << 17
# Arrays, because numpy would convert a scalar on every call.
_MIN_LEVEL, _MAX_LEVEL = np.array(0, np.float32), np.array(255, np.float32)

Operation = Callable[..., ndarray]


def _round_to_uint8(values: ndarray, zero_point: float) -> ndarray:
    """Round half to even, add `zero_point` and clamp to 0..255. Overwrites `values`."""
    np.rint(values, values)
    if zero_point:
        values += zero_point
    return values.clip(_MIN_LEVEL, _MAX_LEVEL, values).astype(np.uint8)


def _build_integer_product(
    input_zero: ndarray, weights: ndarray, weight_zero: ndarray, bias: ndarray, scale: ndarray
) -> Operation:
    """Return ((x - input_zero) @ weights + bias) * scale, for `weights` [inputs, outputs]."""
    if weights.dtype != np.int8 or weight_zero.any() or weights.shape[1] > MAX_CHANNELS:
        raise ValueError(f"expected symmetric int8 weights with at most {MAX_CHANNELS} outputs")
    # Converting on each call costs a few percent of the product, and needs a quarter of the memory.
    matrix = np.ascontiguousarray(weights)
    offset = (bias.reshape(-1) - input_zero.item() * weights.sum(0, np.int64)).astype(np.float32)
    scale = scale.reshape(-1)

    def compute_product(x: ndarray) -> ndarray:
        rows = x.astype(np.float32, order="C").reshape(-1, len(matrix))
        sums: ndarray = rows.dot(matrix.astype(np.float32))
        sums += offset
        sums *= scale
        return sums

    return compute_product


def _build_quantised_convolution(
    input_scale: ndarray,
    input_zero: ndarray,
    kernel: ndarray,
    kernel_scale: ndarray,
    kernel_zero: ndarray,
    output_scale: ndarray,
    output_zero: ndarray,
    bias: ndarray,
    *,
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
) -> Operation:
    """Arrays are [1, channels, height, width], with channels last in memory."""
    output_channels, channels, kernel_height, kernel_width = kernel.shape
    top, left, bottom, right = pads
    (stride_y, stride_x), (dilation_y, dilation_x) = strides, dilations
    extent_y, extent_x = (kernel_height - 1) * dilation_y + 1, (kernel_width - 1) * dilation_x + 1
    if min(pads) < 0 or top + bottom >= extent_y or left + right >= extent_x:
        raise ValueError(f"pads {pads} are negative or enlarge the input")
    if not all(0 < n <= MAX_KERNEL_EXTENT for n in (*strides, *dilations, extent_y, extent_x)):
        raise ValueError(f"a stride, dilation or kernel extent is outside 1..{MAX_KERNEL_EXTENT}")
    weights = kernel.transpose(2, 3, 1, 0).reshape(-1, output_channels)
    scale = input_scale.item() * kernel_scale / output_scale.item()
    compute_product = _build_integer_product(input_zero, weights, kernel_zero, bias, scale)
    padding_value, zero_point = input_zero.item(), output_zero.item()

    def convolve_windows(windows: ndarray) -> ndarray:
        return _round_to_uint8(compute_product(windows), zero_point)

    def apply_convolution(x: ndarray) -> ndarray:
        batch_size, input_channels, height, width = x.shape
        if batch_size != 1 or input_channels != channels or x.dtype != np.uint8:
            raise ValueError(f"expected uint8 [1, {channels}, *, *], got {x.dtype} {x.shape}")
        padded_height, padded_width = top + height + bottom, left + width + right
        padded = np.zeros((padded_height, padded_width, channels), np.uint8)
        if padding_value:
            padded.fill(padding_value)
        padded[top : top + height, left : left + width] = x.transpose(0, 2, 3, 1)
        rows = (padded_height - extent_y) // stride_y + 1
        columns = (padded_width - extent_x) // stride_x + 1
        y_step, x_step = padded_width * channels, channels
        shape = rows, columns, kernel_height, kernel_width, channels
        steps = y_step * stride_y, x_step * stride_x, y_step * dilation_y, x_step * dilation_x, 1
        # Unlike as_strided, this constructor checks that the view lies within the buffer.
        windows: ndarray = ndarray(shape, np.uint8, padded, 0, steps)
        if windows.size <= BLOCK_VALUES:
            output = convolve_windows(windows)
        else:
            # With one row, time is the horizontal axis.
            windows = windows[0] if rows == 1 else windows
            length = max(1, BLOCK_VALUES * len(windows) // windows.size)
            starts = range(0, len(windows), length)
            output = np.concatenate([convolve_windows(windows[i : i + length]) for i in starts])
        return output.reshape(1, rows, columns, output_channels).transpose(0, 3, 1, 2)

    return apply_convolution


def _build_quantised_addition(
    a_scale: ndarray,
    a_zero: ndarray,
    b_scale: ndarray,
    b_zero: ndarray,
    output_scale: ndarray,
    output_zero: ndarray,
) -> Operation:
    """Tabulate all sums, since onnxruntime's two fused multiply-adds need float64 to reproduce."""
    a_ratio, b_ratio = (s.reshape(()) / output_scale.item() for s in (a_scale, b_scale))
    offset = output_zero.item() - (a_ratio * a_zero.item() + b_ratio * b_zero.item())
    levels = np.arange(256, dtype=np.float64)
    b_terms = (levels * b_ratio + offset).astype(np.float32)
    sums = (levels[:, None] * a_ratio + b_terms).astype(np.float32)
    table = _round_to_uint8(sums, 0).ravel()

    def add_tensors(a: ndarray, b: ndarray) -> ndarray:
        if a.shape != b.shape:
            raise ValueError(f"cannot add shapes {a.shape} and {b.shape}")
        indices = a.astype(np.uint16)
        indices <<= 8
        indices |= b
        return table.take(indices.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)

    return add_tensors


def _build_quantised_gemm(
    input_scale: ndarray,
    input_zero: ndarray,
    weights: ndarray,
    weight_scale: ndarray,
    weight_zero: ndarray,
    bias: ndarray,
) -> Operation:
    scale = input_scale.item() * weight_scale
    return _build_integer_product(input_zero, weights, weight_zero, bias, scale)


def _build_gemm(weights: ndarray, bias: ndarray) -> Operation:
    if weights.ndim != 2 or weights.shape[1] > MAX_CHANNELS:
        raise ValueError(f"expected a weight matrix with at most {MAX_CHANNELS} outputs")
    return lambda x: x @ weights + bias.reshape(weights.shape[1])


def _build_quantisation(scale: ndarray, zero_point: ndarray) -> Operation:
    return lambda x: _round_to_uint8(x / scale.item(), zero_point.item())


def _build_dequantisation(scale: ndarray, zero_point: ndarray) -> Operation:
    return lambda x: (x.astype(np.float32) - zero_point.item()) * scale.item()


def _build_log_softmax(*, axis: Sequence[int] = (-1,)) -> Operation:
    (axis_index,) = axis

    def compute_log_softmax(x: ndarray) -> ndarray:
        shifted: ndarray = x - np.maximum.reduce(x, axis_index, keepdims=True)
        shifted -= np.log(np.add.reduce(np.exp(shifted), axis_index, keepdims=True))
        return shifted

    return compute_log_softmax


BUILDERS: dict[str, Callable[..., Operation]] = {
    "Clip": lambda minimum: lambda x: np.maximum(x, minimum.item()),
    "DequantizeLinear": _build_dequantisation,
    "Gemm": _build_gemm,
    "Identity": lambda: lambda x: x,
    "LogSoftmax": _build_log_softmax,
    "Mul": lambda factor: lambda x: x * factor.item(),
    "QGemm": _build_quantised_gemm,
    "QLinearAdd": _build_quantised_addition,
    "QLinearConv": _build_quantised_convolution,
    "QuantizeLinear": _build_quantisation,
    "Reshape": lambda shape: lambda x: x.reshape(shape),
    "Sum": lambda term: lambda x: x + term.item(),
    "Transpose": lambda *, perm: lambda x: x.transpose(perm),
}
# The positions of the inputs that are not constants, where these are not just the first.
VARIABLE_POSITIONS = {"QLinearAdd": [0, 3]}
