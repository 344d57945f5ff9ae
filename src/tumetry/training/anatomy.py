"""The simulated patches that the built-in anatomy network learns from."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from tumetry.core.errors import InputError
from tumetry.core.organs import ORGAN_NAMES, Organ
from tumetry.nets.model import Channel, ModelSpec
from tumetry.nets.torch_graph import GraphNetwork
from tumetry.simulate.body import BODY_SPACING_MM
from tumetry.training.loop import DEVICE
from tumetry.training.networks import CompactUNet
from tumetry.training.scanners import Dice, scan

Body = tuple[torch.Tensor, torch.Tensor]
"""The true SUV of a whole body, and its `Organ` labels."""

SPACING_MM = 6.0
SPEC = ModelSpec(
    name="anatomy",
    kind="anatomy",
    channels=(Channel(role="suv", normalisation="log1p"),),
    spacing_mm=(SPACING_MM, SPACING_MM, SPACING_MM),
    patch=(208, 80, 112),
    least_patch=(48, 48, 64),
    close_up=True,
    labels=tuple(ORGAN_NAMES.items()),
    source="PET simulated round the autoPET organ maps",
    licence="see card.md",
)
# The network takes a scan of any size in one pass, so it must not come to rely on one shape.
_PATCHES = ((160, 48, 64), (96, 48, 64), (160, 48, 64), (96, 48, 64), (80, 48, 80), (112, 64, 80), (48, 48, 64))
_CROWD_MM = 50.0
_ON_GPU = DEVICE.type == "cuda"
_BATCH_VOXELS, _BODIES_KEPT = (8_000_000, 2500) if _ON_GPU else (620_000, 300)


def new_network() -> CompactUNet:
    network = CompactUNet(3, 1, len(Organ), (32, 64, 96, 128))
    network.head.bias.data[Organ.LESION] = -3  # tumour is rare
    return network


@torch.no_grad()
def start_from(network: CompactUNet, weights: Path) -> None:
    """A stored kernel has its batch norm folded in. Each is brought back to one size, so that one rate suits all."""
    stored = GraphNetwork(weights)
    layers = {node.name.split("/")[1]: stored.weights_of(node) for node in stored.convolutions()}
    try:
        for name, (kernel, bias) in layers.items():
            if name == "head":
                network.head.load_state_dict({"weight": kernel, "bias": bias})
                continue
            convolution, norm, _ = network.get_submodule(name).children()
            scale = (0.12 if kernel.shape[1] > 1 else 0.3) / kernel.flatten(1).square().mean(1).sqrt().clamp(min=1e-4)
            convolution.load_state_dict({"weight": kernel * scale[:, None, None, None, None]})
            norm.load_state_dict(norm.state_dict() | {"running_var": scale**2, "bias": bias})
    except (AttributeError, RuntimeError, ValueError) as error:
        raise InputError("it is not a network of the built-in model's shape.", "Leave out --from.", weights) from error


class Batches:
    """Patches of the latest bodies. `order` starts work on another, and training goes on while it is made."""

    def __init__(self, order: Callable[[], "Future[Body]"], workers: int) -> None:
        self._order, self._most_pending = order, 2 * workers
        self._pending = deque(order() for _ in range(self._most_pending))
        self._bodies: deque[Body] = deque(maxlen=_BODIES_KEPT)

    def __call__(self, rng: np.random.Generator) -> list[torch.Tensor]:
        """Inputs, labels, and the two weights of `anatomy_loss`."""
        while self._pending and (self._pending[0].done() or not self._bodies):
            suv, labels = self._pending.popleft().result()
            self._bodies.append((suv.to(DEVICE, copy=True), labels.to(DEVICE, copy=True)))
        for _ in range(min(self._most_pending - len(self._pending), 2 if _ON_GPU else rng.integers(2))):
            self._pending.append(self._order())
        patch = _PATCHES[rng.integers(len(_PATCHES))]
        chosen = rng.integers(len(self._bodies), size=max(_BATCH_VOXELS // int(np.prod(patch)), 1))
        return draw_batch([self._bodies[n] for n in chosen], patch, rng)


def draw_batch(bodies: list[Body], patch: tuple[int, ...], rng: np.random.Generator) -> list[torch.Tensor]:
    dice = Dice((len(bodies), *patch), SPACING_MM)
    tracer, tumour, labels, ends_mm = warped_views(bodies, dice, rng)
    suv, seen = scan(tracer, ends_mm, dice)

    # Detection asks about peaks, so they count most. Weighting by the input alone keeps the scores calibrated.
    prominent = suv > 1.2 * dice.blur(suv, dice.uniform(25, 25)) + 0.3
    peaks = prominent & (suv >= _highest_nearby(suv))
    labels = torch.where(tumour > torch.where(peaks, 0.1, 0.45), Organ.LESION, labels) * seen
    sampled = torch.rand_like(suv) < (suv * 0.1).clamp(0.01, 0.35)
    weights = sampled + 1.5 * prominent + 6 * peaks
    # A bulky tumour has dozens of peaks, which must not drown out a small one's only peak.
    energy, own_share = peaks * suv**2, (0.94 * SPACING_MM / _CROWD_MM) ** 3
    alone = (own_share * energy / dice.blur(energy, dice.uniform(_CROWD_MM, _CROWD_MM)).clamp(min=1e-9)).clamp(0.25, 1)
    lesion_weights = (peaks * alone + 0.005 * weights) / (2.5e-5 * suv.numel())
    return [suv.log1p()[:, None], labels, weights, lesion_weights]


def _highest_nearby(values: torch.Tensor) -> torch.Tensor:
    for axis in (1, 2, 3):
        values = values.maximum(values.roll(1, axis)).maximum(values.roll(-1, axis))
    return values


def warped_views(bodies: list[Body], dice: Dice, rng: np.random.Generator) -> list[torch.Tensor]:
    """Patches that are resized, turned and bent, so that no drawn shape stays regular.

    Gives the tracer, each voxel's share of tumour, the other labels, and where each scan begins and ends.
    """
    length_mm = dice.sides[0] * dice.spacing_mm
    placed = [_placement(np.array(suv.shape) * BODY_SPACING_MM, length_mm, rng) for suv, _ in bodies]
    matrices, ends_mm = (
        torch.tensor(np.array(part), dtype=torch.float32).to(DEVICE) for part in zip(*placed, strict=True)
    )
    sway, wrinkle = dice.uniform(2, 12), dice.uniform(0.5, 3.5)
    axes = [line + sway * dice.field(130) + wrinkle * dice.field(32) for line in (dice.z, dice.y, dice.x)]
    m = matrices[:, None, None, None]
    places = sum((axis[..., None] * m[..., n] for n, axis in enumerate(axes)), m[..., 3])
    views = []
    for (suv, labels), grid in zip(bodies, places[:, None], strict=True):
        smooth = torch.stack([suv, labels == Organ.LESION]).float()[None]
        nearest = functional.grid_sample(labels.float()[None, None], grid, "nearest", align_corners=False)
        views.append(torch.cat([functional.grid_sample(smooth, grid, "bilinear", "border", False), nearest], 1))
    tracer, tumour, organs = torch.cat(views).unbind(1)
    return [tracer, tumour, (organs * (organs != Organ.LESION)).long(), ends_mm]


def _placement(extent_mm: np.ndarray, length_mm: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The matrix from millimetres in a patch to `grid_sample`'s places in a body, and the scan's ends in the patch."""
    size = rng.uniform(0.55, 0.85) if rng.random() < 0.06 else rng.uniform(0.88, 1.12)  # children too
    steps = Rotation.from_rotvec(rng.normal(0, (0.09, 0.05, 0.06))).as_matrix() / (size * rng.uniform(0.92, 1.08, 3))
    half_mm = extent_mm[0] / 2 / steps[0, 0]
    bottom, top = -half_mm + 15, half_mm - rng.choice([0, 130, 260], p=(0.5, 0.35, 0.15)) * rng.random() - 10
    if rng.random() < (0.45 if length_mm < 600 else 0.1):  # a few beds only
        beds_mm = length_mm * rng.uniform(0.45, 1)
        bottom = rng.uniform(bottom, max(top - beds_mm, bottom))
        top = min(top, bottom + beds_mm)
    slack_mm = abs(top - bottom - length_mm) / 2 + 25
    middle = (bottom + top) / 2 + np.clip(rng.uniform(-1.3, 1.3), -1, 1) * slack_mm * rng.uniform(0.8, 1)
    centre = rng.normal((middle * steps[0, 0], 0.03 * extent_mm[1], 0), (0, 20, 22))
    return (np.c_[steps, centre] / (extent_mm[:, None] / 2))[::-1], np.array([bottom, top]) - middle
