"""The Muon optimiser for convolutions. torch's takes only matrices, and needs bf16, which many CPUs emulate slowly."""

from collections.abc import Sequence
from typing import Any

import torch

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.775, 2.0315)  # Jordan et al. 2024


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonal factor of the momentum, scaled so that Adam's learning rates suit it."""

    def __init__(self, kernels: Sequence[torch.Tensor], weight_decay: float, half: bool) -> None:
        super().__init__(list(kernels), {"lr": 0.0})
        self.weight_decay, self.precision = weight_decay, torch.bfloat16 if half else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate = self.param_groups[0]["lr"]
        for kernel in (k for k in self.param_groups[0]["params"] if k.grad is not None):
            weights, gradient = kernel.movedim(1, -1), kernel.grad.movedim(1, -1).flatten(1)
            momentum = (
                self.state[kernel].setdefault("momentum", torch.zeros_like(gradient)).lerp_(gradient, 1 - _MOMENTUM)
            )
            update = _orthogonal(gradient.lerp(momentum, _MOMENTUM).to(self.precision)).reshape(weights.shape)
            weights.mul_(1 - rate * self.weight_decay).add_(update, alpha=-0.2 * rate * max(gradient.shape) ** 0.5)


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Five Newton-Schulz steps. In 32 bits they can act on the small Gram matrix alone, which is far cheaper."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    (a, b, c), matrix = _QUINTIC, matrix / matrix.norm().clamp(min=1e-7)
    if matrix.dtype == torch.bfloat16:
        for _ in range(5):
            gram = matrix @ matrix.T
            matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
        return matrix
    gram, total = matrix @ matrix.T, (one := torch.eye(len(matrix), device=matrix.device))
    for _ in range(5):
        factor = a * one + b * gram + c * gram @ gram
        gram, total = factor @ gram @ factor, factor @ total
    return total @ matrix
