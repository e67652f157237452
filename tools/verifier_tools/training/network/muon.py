"""The Muon optimiser for convolution kernels: momentum, orthogonalised by Newton-Schulz.

torch's own Muon computes in bfloat16, which takes seconds per update on a CPU that lacks it.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
# The root mean square of an update, per unit of learning rate: about that of AdamW's.
UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], weight_decay: float) -> None:
        # Kernels of one shape form a group, and are orthogonalised in one batch.
        by_shape = defaultdict(list)
        for kernel in kernels:
            by_shape[kernel.shape].append(kernel)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            kernels = group["params"]
            gradients = torch.stack([kernel.grad for kernel in kernels])
            state = self.state[kernels[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 1 - MOMENTUM)
            matrices = orthogonalise_matrices(gradients.lerp(momentum, MOMENTUM).flatten(2))
            step_size = group["lr"] * UPDATE_RMS * max(matrices.shape[1:]) ** 0.5
            for kernel, update in zip(kernels, matrices.reshape(gradients.shape), strict=True):
                kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=step_size)


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of each of [count, rows, columns] to about 1."""
    x = matrices.bfloat16() if matrices.is_cuda else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
