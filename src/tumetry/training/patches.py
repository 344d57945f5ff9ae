"""Random, augmented patches from cases that stay on disk, so that memory does not grow with their number."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from tumetry.core.grid import Box, Grid
from tumetry.imaging.regions import box_around, connected_pieces
from tumetry.io.atomic import replacing
from tumetry.nets.model import Channel
from tumetry.training.loop import DEVICE

_POINTS = 500


def cache_case(path: Path, channels: np.ndarray, shares: np.ndarray) -> None:
    """Store a case's inputs, then each class's share of each voxel, with places to centre patches on.

    The first row of places is in lesions, each equally often whatever its size. The second follows the uptake, so
    that a network also meets what is hot and normal.
    """
    rng, shape = np.random.default_rng(0), channels.shape[1:]
    weights = np.power(channels[0].ravel()[::7] - channels[0].min(), 4, dtype=float) + 1e-9
    bright = 7 * rng.choice(len(weights), _POINTS, p=weights / weights.sum())
    pieces = [p for share in shares for p in connected_pieces(np.flatnonzero(share > 0.3), Grid.axial(shape, 1.0))]
    marked = [rng.choice(pieces[n]) for n in rng.integers(len(pieces), size=_POINTS)] if pieces else bright
    places = np.stack(np.unravel_index(np.array([marked, bright]), shape), axis=-1)
    for file, array in ((path.with_suffix(".places"), places), (path, np.concatenate([channels, shares], dtype="f2"))):
        with replacing(file) as partial, partial.open("wb") as stream:
            np.save(stream, array, allow_pickle=False)


@dataclass(frozen=True)
class Patches:
    """`spacing_mm` keeps turns rigid. Sided organs must not be mirrored."""

    cases: Sequence[Path]
    channels: Sequence[Channel]
    patch: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    batch: int
    mirror: bool = True

    def __call__(self, rng: np.random.Generator) -> list[torch.Tensor]:
        drawn = torch.cat([self._draw(self.cases[int(rng.integers(len(self.cases)))], rng) for _ in range(self.batch)])
        shares = drawn[:, len(self.channels) :]
        most, labels = shares.max(dim=1)
        return [drawn[:, : len(self.channels)], (labels + 1) * (most > 1 - shares.sum(dim=1))]

    def _draw(self, path: Path, rng: np.random.Generator) -> torch.Tensor:
        case, patch = np.load(path, mmap_mode="r"), np.array(self.patch)
        shape, kind = np.array(case.shape[1:]), rng.choice(3, p=(0.5, 0.35, 0.15))
        place = np.load(path.with_suffix(".places"))[kind, rng.integers(_POINTS)] if kind < 2 else rng.integers(shape)
        centre = place + rng.uniform(-0.3, 0.3, 3) * (patch - 1)
        free = np.abs(shape - patch) / 2 + 0.15 * (patch - 1)  # as tiles do, a patch keeps mostly inside the scan
        centre = np.clip(centre, (shape - 1) / 2 - free, (shape - 1) / 2 + free)
        steps = self._turn(rng)
        reach = np.abs(steps) @ ((patch - 1) / 2)
        box = _cut(box_around(centre - reach, centre + reach, case.shape[1:]), place, rng)
        values = torch.from_numpy(case[:, *box].astype(np.float32)).to(DEVICE)
        for plane, channel in zip(values, self.channels, strict=False):
            _vary(plane, channel, rng)
        size = np.array(values.shape[1:])
        offset = (2 * (centre - [side.start for side in box]) + 1) / size - 1
        theta = np.c_[(steps * patch / size[:, None])[::-1, ::-1], offset[::-1]]
        grid = functional.affine_grid(values.new_tensor(theta[None]), [1, 1, *self.patch], align_corners=False)
        return functional.grid_sample(values[None], grid, align_corners=False)

    def _turn(self, rng: np.random.Generator) -> np.ndarray:
        """The case's voxels for one step along each axis of the patch."""
        flat, spacing_mm = self.patch[0] == 1, np.array(self.spacing_mm)
        wide = self.mirror and not flat and rng.random() < 0.5
        turn = Rotation.from_rotvec(rng.normal(0, (0.8 if wide else 0.15, 0.15 * (not flat), 0.15 * (not flat))))
        scale = np.exp(rng.normal(0, 0.14) + rng.normal(0, 0.06, 3)) * (rng.choice([-1, 1], 3) if self.mirror else 1)
        return turn.as_matrix() * scale * spacing_mm / spacing_mm[:, None]


def _cut(box: Box, place: np.ndarray, rng: np.random.Generator) -> Box:
    """Scans end anywhere. Cutting them at random stops a network from finding a lesion by where the edges are."""
    sides = []
    for side, at in zip(box, np.clip(place, [s.start for s in box], [s.stop - 1 for s in box]), strict=True):
        before, after = rng.uniform(0.3, 1.6, 2).clip(max=1) * (at - side.start, side.stop - 1 - at)
        sides.append(slice(at - round(before), at + round(after) + 1))
    return tuple(sides) if rng.random() < 0.5 else box


def _vary(values: torch.Tensor, channel: Channel, rng: np.random.Generator) -> None:
    """Another gain, contrast and noise, in place."""
    if channel.role == "prior":
        return
    if channel.normalisation == "log1p":
        values.expm1_().clamp_(min=0).pow_(rng.uniform(0.85, 1.15)).mul_(rng.lognormal(0, 0.3)).log1p_()
    elif channel.role == "suv":
        values.mul_(rng.lognormal(0, 0.15))
    else:
        values.mul_(rng.lognormal(0, 0.08)).add_(rng.normal(0, 5 / max(channel.sd, 50)))
    if rng.random() < 0.3:
        noise = torch.from_numpy(rng.standard_normal(values.shape, np.float32)).to(values.device)
        values.mul_(1 + noise * rng.uniform(0, 0.1))
