"""The training loop: a time budget, mixed precision, several processes, and checkpoints that survive a kill."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn

from tumetry.core.errors import InputError
from tumetry.io.atomic import replacing
from tumetry.training.muon import Muon

Batch = Sequence[np.ndarray | torch.Tensor]
"""The network's input, then whatever else the loss takes."""

RANK, PROCESSES = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))  # set by torchrun
DEVICE = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
_CHECKPOINT_EVERY_S = 60


@dataclass(frozen=True)
class Schedule:
    """With `steps`, time does not matter, and a seed gives the same network again."""

    minutes: float
    steps: int | None = None
    seed: int = 0
    optimiser: str = "muon"
    learning_rate: float = 4e-3
    final_rate: float = 0.02
    weight_decay: float = 0.02

    def done(self, step: int, spent_s: float) -> float:
        return step / self.steps if self.steps else spent_s / (60 * self.minutes)

    def rate(self, step: int, done: float) -> float:
        warm = max((step + 1) / 50, 10 * done)
        return self.learning_rate * min(warm, 1.0, max(self.final_rate, (1 - done) / 0.6))


@contextmanager
def leader_first() -> Iterator[None]:
    """Under torchrun the other processes wait, and then find the block's work done."""
    if PROCESSES > 1 and not distributed.is_initialized():
        cuda = DEVICE.type == "cuda"
        distributed.init_process_group(
            "nccl" if cuda else "gloo", timeout=timedelta(days=2), device_id=DEVICE if cuda else None
        )
    if RANK:
        distributed.barrier()
    yield
    if PROCESSES > 1 and not RANK:
        distributed.barrier()


def train(
    network: nn.Module,
    draw_batch: Callable[[np.random.Generator], Batch],
    loss_of: Callable[..., torch.Tensor],
    schedule: Schedule,
    checkpoint: Path,
    on_step: Callable[[int, float, float], None] = lambda step, done, loss: None,
    freeze_norm_after: float = 0.7,
) -> list[float]:
    """Train in place, resuming from `checkpoint` if it exists, and return each step's loss.

    Each batch is drawn from the seed and the step number, so a resumed run sees the same data. Statistics from small
    batches are noisy, so from `freeze_norm_after` of the way batch norm uses the running ones, as inference will.
    """
    half = torch.cuda.is_bf16_supported() if DEVICE.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    network.to(DEVICE)
    for parameter in network.parameters():
        parameter.data = _channels_last(parameter.data)
    optimisers = _optimisers(network, schedule, half)
    losses: list[float] = []
    spent_s = 0.0
    with leader_first():
        if checkpoint.exists():
            state = torch.load(checkpoint, map_location=DEVICE, weights_only=True)
            network.load_state_dict(state["network"])
            for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
                optimiser.load_state_dict(saved)
            losses, spent_s = state["losses"], state["spent_s"]
    shared = nn.parallel.DistributedDataParallel(network, find_unused_parameters=True) if PROCESSES > 1 else network
    started, saved_s = time.monotonic() - spent_s, spent_s
    while (done := schedule.done(len(losses), spent_s)) < 1:
        for module in shared.modules():
            module.training = not (isinstance(module, nn.modules.batchnorm._BatchNorm) and done >= freeze_norm_after)
        rng = np.random.default_rng([schedule.seed, len(losses), RANK])
        inputs, *targets = (torch.as_tensor(array, device=DEVICE) for array in draw_batch(rng))
        torch.manual_seed(rng.integers(2**31))
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=half):
            scores = shared(_channels_last(inputs))
        loss = loss_of(scores, *targets)
        network.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(network.parameters(), 2.0).isfinite():
            raise InputError("training diverged.", "Train again with a lower --learning-rate.")
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = schedule.rate(len(losses), done)
            optimiser.step()
        losses.append(loss.item())
        spent_s = _leaders(time.monotonic() - started)
        on_step(len(losses), done, losses[-1])
        if not RANK and (spent_s - saved_s > _CHECKPOINT_EVERY_S or schedule.done(len(losses), spent_s) >= 1):
            state = {"network": network.state_dict(), "optimisers": [o.state_dict() for o in optimisers]}
            with replacing(checkpoint) as partial:
                torch.save({**state, "losses": losses, "spent_s": spent_s}, partial)
            saved_s = spent_s
    network.cpu().eval()
    return losses


def _leaders(value: float) -> float:
    """Every process must stop at the same step, so all go by one clock."""
    shared = torch.tensor(value, dtype=torch.float64, device=DEVICE)
    if PROCESSES > 1:
        distributed.broadcast(shared, 0)
    return shared.item()


def _optimisers(network: nn.Module, schedule: Schedule, half: bool) -> list[torch.optim.Optimizer]:
    free, decay = [p for p in network.parameters() if p.requires_grad], schedule.weight_decay
    if schedule.optimiser == "adam":
        return [torch.optim.Adam(free, weight_decay=decay)]
    if schedule.optimiser == "sgd":
        return [torch.optim.SGD(free, momentum=0.99, nesterov=True, weight_decay=decay)]
    inner = [p for p in free if p.ndim > 2][1:-1]
    rest = torch.optim.AdamW([p for p in free if not any(p is kernel for kernel in inner)], weight_decay=0.0)
    return [rest, Muon(inner, decay, half)] if inner else [rest]


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.contiguous(memory_format=layouts.get(tensor.ndim, torch.contiguous_format))
