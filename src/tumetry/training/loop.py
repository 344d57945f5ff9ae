"""The training loop: a time budget, mixed precision, and checkpoints that survive a kill."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

Batch = Sequence[np.ndarray]
"""The network's input, then whatever else the loss takes."""

_CHECKPOINT_EVERY_S = 120


@dataclass(frozen=True)
class Schedule:
    minutes: float
    learning_rate: float = 4e-3
    weight_decay: float = 0.02
    seed: int = 0
    # Statistics from batches of two are noisy, so the end of training uses the running ones, as inference will.
    freeze_norm_after: float = 0.7

    def rate(self, step: int, done: float) -> float:
        return self.learning_rate * min((step + 1) / 50, 1.0, max(0.02, (1 - done) / 0.6))


def train(
    network: nn.Module,
    draw_batch: Callable[[np.random.Generator], Batch],
    loss_of: Callable[..., torch.Tensor],
    schedule: Schedule,
    checkpoint: Path,
    on_step: Callable[[int, float, float], None] = lambda step, done, loss: None,
) -> list[float]:
    """Train in place, resuming from `checkpoint` if it exists, and return each step's loss.

    Each batch is drawn from the seed and the step number, so a resumed run sees the same data.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    half = torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    network.to(device)
    for parameter in network.parameters():
        parameter.data = _channels_last(parameter.data)
    kernels, optimisers = _optimisers(network, schedule)
    losses: list[float] = []
    spent_s = 0.0
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=device, weights_only=True)
        network.load_state_dict(state["network"])
        for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        losses, spent_s = state["losses"], state["spent_s"]

    started, saved_s = time.monotonic() - spent_s, spent_s
    while (done := spent_s / (60 * schedule.minutes)) < 1:
        for module in network.modules():
            module.training = not (
                isinstance(module, nn.modules.batchnorm._BatchNorm) and done > schedule.freeze_norm_after
            )
        batch = draw_batch(np.random.default_rng([schedule.seed, len(losses)]))
        inputs, *targets = (torch.from_numpy(array).to(device) for array in batch)
        with torch.autocast(device.type, torch.bfloat16, enabled=half):
            scores = network(_channels_last(inputs))
        loss = loss_of(scores, *targets)
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        for kernel, matrix in kernels:
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.rate(len(losses), done)
            optimiser.step()
        losses.append(loss.item())
        spent_s = time.monotonic() - started
        on_step(len(losses), done, losses[-1])
        if spent_s - saved_s > _CHECKPOINT_EVERY_S or spent_s >= 60 * schedule.minutes:
            state = {"network": network.state_dict(), "optimisers": [o.state_dict() for o in optimisers]}
            partial = checkpoint.with_suffix(".partial")
            torch.save({**state, "losses": losses, "spent_s": spent_s}, partial)
            partial.replace(checkpoint)
            saved_s = spent_s
    network.cpu().eval()
    return losses


def _optimisers(
    network: nn.Module, schedule: Schedule
) -> tuple[list[tuple[torch.Tensor, torch.Tensor]], list[torch.optim.Optimizer]]:
    """Muon for the inner convolutions and AdamW for the rest. Muon takes matrices, so it gets views of the kernels."""
    inner = [p for p in network.parameters() if p.ndim > 2][1:-1]
    kernels: list[tuple[torch.Tensor, torch.Tensor]] = [(p, _as_matrix(p.data)) for p in inner if p.requires_grad]
    rest = [p for p in network.parameters() if p.requires_grad and not any(p is kernel for kernel in inner)]
    optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(rest, weight_decay=0.0)]
    if kernels:
        matrices = [matrix for _, matrix in kernels]
        optimisers.append(
            torch.optim.Muon(matrices, weight_decay=schedule.weight_decay, adjust_lr_fn="match_rms_adamw")
        )
    return kernels, optimisers


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.contiguous(memory_format=layouts.get(tensor.ndim, torch.contiguous_format))


def _as_matrix(kernel: torch.Tensor) -> torch.Tensor:
    return kernel.movedim(1, -1).reshape(len(kernel), -1)
