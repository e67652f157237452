"""The neural acoustic model in torch. Activations are [batch, channels, bands, time]."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from verifier.frontend.spectrum import MEL_BANDS
from verifier.units import SUBSAMPLING_FACTOR

# (bands, frames) of the 2-D kernels, for invariance to formant shifts. Each halves the bands.
FRONT_KERNELS = ((5, 3), (3, 3), (3, 1))
INPUT_SHIFT, INPUT_SCALE = 8.0, 0.3

Pair = tuple[int, int]


class Architecture(NamedTuple):
    front_channels: tuple[int, int, int]
    width: int
    dilations: tuple[Pair, ...]  # One pair for each residual block.


FULL = Architecture((32, 32, 48), 192, ((1, 1), (2, 1), (3, 1), (4, 2)))
SMALL = Architecture((8, 16, 24), 96, ((1, 2), (4, 3)))


class Layer(nn.Module):
    """A convolution with batch normalisation."""

    def __init__(
        self, inputs: int, outputs: int, taps: Pair, stride: Pair, padding: Pair, dilation: int = 1
    ) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(
            inputs, outputs, taps, stride, padding, (1, dilation), bias=False
        )
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(self.convolution(x))
        return y


class PhoneNet(nn.Module):
    """Maps log-mel frames to two distributions per output frame: current phone and phone onset.

    Index 0 is silence in the first, and "no onset" in the second.
    """

    def __init__(self, phone_count: int, architecture: Architecture = FULL) -> None:
        super().__init__()
        width = architecture.width
        self.front, inputs = nn.ModuleList(), 1
        for outputs, (bands, times) in zip(architecture.front_channels, FRONT_KERNELS, strict=True):
            # The first layer has no left padding, so output frame j is centred on frame 2j + 1.
            stride, padding = (1, times // 2) if self.front else (SUBSAMPLING_FACTOR, 0)
            self.front.append(
                Layer(inputs, outputs, (bands, times), (2, stride), (bands // 2, padding))
            )
            inputs = outputs
        remaining_bands = MEL_BANDS >> len(FRONT_KERNELS)
        self.front.append(Layer(inputs, width, (remaining_bands, 1), (1, 1), (0, 0)))
        dilations = [dilation for pair in architecture.dilations for dilation in pair]
        self.layers = nn.ModuleList(
            Layer(width, width, (1, 3), (1, 1), (0, d), d) for d in dilations
        )
        self.head = nn.Linear(width, 2 * phone_count)
        for kernel in self.parameters():
            if kernel.ndim == 4:
                kernel.data = kernel.data.to(memory_format=torch.channels_last)

    def forward(self, log_mel: Tensor) -> Tensor:
        """Map [batch, frames, bands] to log posteriors [batch, output frames, 2, phones]."""
        x = nn.functional.pad((log_mel + INPUT_SHIFT) * INPUT_SCALE, (0, 0, 0, 1))
        x = x.transpose(1, 2)[:, None].contiguous(memory_format=torch.channels_last)
        for layer in self.front:
            x = layer(x).relu_()
        for first, second in zip(self.layers[::2], self.layers[1::2], strict=True):
            x = (x + second(first(x).relu_())).relu_()
        logits: Tensor = self.head(x.permute(0, 2, 3, 1).flatten(1, 2))
        return logits.float().reshape(*logits.shape[:2], 2, -1).log_softmax(3)


@torch.no_grad()
def blend_networks(network: PhoneNet, other: PhoneNet, weight: float) -> None:
    """Move the weights of `network`, with normalisation folded in, by `weight` towards `other`."""
    for layer, other_layer in zip(network.modules(), other.modules(), strict=True):
        if isinstance(layer, Layer) and isinstance(other_layer, Layer):
            kernel, bias = fuse_conv_bn_eval(layer.convolution, layer.norm).parameters()
            other_kernel, other_bias = fuse_conv_bn_eval(
                other_layer.convolution, other_layer.norm
            ).parameters()
            layer.norm.reset_parameters()
            layer.convolution.weight.copy_(kernel.lerp(other_kernel, weight))
            layer.norm.bias.copy_(bias.lerp(other_bias, weight))
    network.head.weight.lerp_(other.head.weight, weight)
    network.head.bias.lerp_(other.head.bias, weight)
