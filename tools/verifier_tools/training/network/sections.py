"""From examples to a model's `network` section."""

import copy
from pathlib import Path

import numpy as np
import torch

from verifier.units import Floats
from verifier_tools.training.network.batches import ExampleSource
from verifier_tools.training.network.export import export_int8_onnx
from verifier_tools.training.network.layers import Architecture, PhoneNet, blend_networks
from verifier_tools.training.network.restore import restore_network
from verifier_tools.training.network.train import Schedule, train_network

CALIBRATION_EXAMPLES = 128


def train_network_section(
    start: Architecture | bytes,
    examples: ExampleSource,
    schedule: Schedule,
    checkpoint: Path | None,
    initial_weight: float = 0,
) -> bytes:
    """Train from random weights, or fine-tune the `network` section `start`. Return int8 ONNX.

    A fine-tuned network is averaged with `start`, whose share is `initial_weight`.
    """
    torch.manual_seed(0)
    log_mels = _sample_calibration(examples)
    if isinstance(start, bytes):
        network = restore_network(start, torch.from_numpy(np.stack(log_mels)))
    else:
        network = PhoneNet(examples.phone_count, start)
    initial = copy.deepcopy(network)
    train_network(network, examples, schedule, checkpoint)
    if isinstance(start, bytes):
        blend_networks(network, initial, initial_weight)
    return export_int8_onnx(network, log_mels)


def average_network_sections(first: bytes, second: bytes, examples: ExampleSource) -> bytes:
    """Return the mean of two networks that were fine-tuned from the same one."""
    log_mels = _sample_calibration(examples)
    batch = torch.from_numpy(np.stack(log_mels))
    network = restore_network(first, batch)
    blend_networks(network, restore_network(second, batch), 0.5)
    return export_int8_onnx(network, log_mels)


def _sample_calibration(examples: ExampleSource) -> list[Floats]:
    rng = np.random.default_rng(0)
    return [examples.sample(0, rng, False).log_mel for _ in range(CALIBRATION_EXAMPLES)]
