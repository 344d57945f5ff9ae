"""Where voxels are in the patient."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tumetry.core.errors import InputError

Box = tuple[slice, ...]

MAX_VOXELS = 1_200_000_000  # over twice a total-body CT of 512 x 512 x 2,000
MAX_SIDE = 10_000


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse an image past the stated limits, before anything is allocated for it."""
    if min(shape) < 1 or max(shape) > MAX_SIDE or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"an image of {' x '.join(map(str, shape))} voxels is outside the limits "
            f"(1 to {MAX_SIDE:,} a side, {MAX_VOXELS:,} in all).",
            "Check that the file is intact, or crop it.",
        )


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel lattice. `affine` takes an array index (i, j, k, 1) to LPS millimetres (x, y, z, 1).

    In a canonical grid the array axes run towards the head, the back and the patient's left.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    frame_of_reference: str = ""

    def __post_init__(self) -> None:
        check_size(self.shape)
        if not np.isfinite(self.affine).all() or self.voxel_ml < 1e-12:
            raise InputError("the image has no usable voxel size or orientation.", "Export it again with its geometry.")

    @classmethod
    def axial(cls, shape: tuple[int, ...], spacing_mm: ArrayLike, origin_mm: ArrayLike = (0, 0, 0)) -> Grid:
        """A canonical, untilted grid. Spacing is in array order; the origin is LPS."""
        affine = np.eye(4)
        affine[:3, :3] = np.eye(3)[::-1] * np.asarray(spacing_mm, float)
        affine[:3, 3] = origin_mm
        return cls(tuple(map(int, shape)), affine)

    @property
    def spacing_mm(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def to_patient(self, index: ArrayLike) -> np.ndarray:
        return np.asarray(index, float) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, point_mm: ArrayLike) -> np.ndarray:
        return (np.asarray(point_mm, float) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def positions_mm(self, voxels: np.ndarray) -> np.ndarray:
        """LPS positions of voxels given by flat index."""
        return self.to_patient(np.stack(np.unravel_index(voxels, self.shape), axis=-1))

    def contains(self, point_mm: ArrayLike, margin_mm: float = 0.0) -> np.ndarray:
        index, margin = self.to_index(point_mm), margin_mm / self.spacing_mm
        return ((index >= margin - 0.5) & (index <= np.array(self.shape) - 0.5 - margin)).all(axis=-1)

    def corners_mm(self) -> np.ndarray:
        return self.to_patient(list(itertools.product(*[(0, n - 1) for n in self.shape])))

    def same_voxels(self, other: Grid) -> bool:
        return self.shape == other.shape and np.allclose(self.corners_mm(), other.corners_mm(), atol=0.02, rtol=0)

    def overlaps(self, other: Grid) -> bool:
        """Whether about a third of either field of view lies in the other."""
        lattice = (np.array(list(np.ndindex(10, 10, 10))) + 0.5) / 10
        pairs = ((self, other), (other, self))
        return any(b.contains(a.to_patient(lattice * a.shape - 0.5)).mean() >= 0.3 for a, b in pairs)

    def crop(self, box: Box) -> Grid:
        affine = self.affine.copy()
        affine[:3, 3] = self.to_patient([side.start for side in box])
        return Grid(tuple(int(side.stop - side.start) for side in box), affine, self.frame_of_reference)

    def respaced(self, spacing_mm: ArrayLike, count: Callable[[float], int] = lambda n: math.ceil(n - 1e-3)) -> Grid:
        """The same field of view, about the same centre, with another voxel size."""
        scale = np.asarray(spacing_mm, float) / self.spacing_mm
        shape = np.array([max(1, count(n)) for n in self.shape / scale])
        affine = self.affine.copy()
        affine[:3, :3] *= scale
        affine[:3, 3] = self.to_patient((np.array(self.shape) - 1 - (shape - 1) * scale) / 2)
        return Grid(tuple(map(int, shape)), affine, self.frame_of_reference)


def oriented_like(code: str) -> Grid:
    """A grid with the axes of a NIfTI file whose orientation is `code`, such as RAS."""
    directions = ["LPSRAI".find(letter) for letter in code.upper()[::-1]]
    if -1 in directions or sorted(direction % 3 for direction in directions) != [0, 1, 2]:
        raise InputError(f"{code} is not an orientation.", "Give one letter for each axis, such as RAS, LAS or LPS.")
    affine = np.eye(4)
    affine[:3, :3] = np.c_[np.eye(3), -np.eye(3)][:, directions]
    return Grid((1, 1, 1), affine)


def reorient(values: np.ndarray, grid: Grid, like: Grid | None = None, copy: bool = True) -> tuple[np.ndarray, Grid]:
    """Flip and permute the axes to run as those of `like` do, or canonically. No value changes."""
    wanted = np.eye(3)[::-1] if like is None else like.affine[:3, :3] / like.spacing_mm
    alignment = wanted.T @ (grid.affine[:3, :3] / grid.spacing_mm)
    order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(alignment[range(3), axes]).sum())
    values, affine = values.transpose(order), grid.affine[:, [*order, 3]]
    for axis, source in enumerate(order):
        if alignment[axis, source] < 0:
            values = np.flip(values, axis)
            affine[:, 3] += affine[:, axis] * (values.shape[axis] - 1)
            affine[:, axis] *= -1
    return np.ascontiguousarray(values) if copy else values, Grid(values.shape, affine, grid.frame_of_reference)
