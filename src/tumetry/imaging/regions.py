"""Boxes, neighbourhoods and connected pieces."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from tumetry.core.grid import Box, Grid

TOUCHING = np.ones((3, 3, 3), bool)
FWHM_PER_SIGMA = 2.354820045


def box_around(low: ArrayLike, high: ArrayLike, shape: tuple[int, ...]) -> Box:
    """The voxels from index `low` to `high` inclusive, clipped to the array."""
    starts, stops = np.clip(np.floor(low), 0, shape), np.clip(np.ceil(high) + 1, 0, shape)
    return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))


def bounding_box(mask: np.ndarray, margin: ArrayLike = 0) -> Box:
    """The box that holds a mask, or the whole array if the mask is empty."""
    plane = np.asarray(mask.any(axis=0))
    used = [np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))]
    if not len(used[0]):
        return tuple(slice(0, n) for n in mask.shape)
    return box_around(np.subtract([u[0] for u in used], margin), np.add([u[-1] for u in used], margin), mask.shape)


def local_mask(voxels: np.ndarray, grid: Grid, margin_mm: float = 0.0) -> tuple[Box, np.ndarray]:
    """Flat indices as a small mask, with the box that it fills."""
    index = np.array(np.unravel_index(voxels, grid.shape))
    margin = margin_mm / grid.spacing_mm
    box = box_around(index.min(axis=1) - margin, index.max(axis=1) + margin, grid.shape)
    mask = np.zeros([side.stop - side.start for side in box], bool)
    mask[tuple(index - np.array([[side.start] for side in box]))] = True
    return box, mask


def flat_voxels(mask: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """The inverse of `local_mask`."""
    index = tuple(along + side.start for along, side in zip(np.nonzero(mask), box, strict=True))
    return np.asarray(np.ravel_multi_index(index, shape))


def union(outlines: Iterable[np.ndarray]) -> np.ndarray:
    """Each is already sorted, so merging is much quicker than `np.unique`."""
    voxels = np.sort(np.concatenate([np.empty(0, int), *outlines]), kind="stable")
    return voxels[np.diff(voxels, prepend=-1) > 0]


def voxels_by_label(labels: np.ndarray) -> dict[int, np.ndarray]:
    voxels = np.flatnonzero(labels)
    return group_by(labels.ravel()[voxels], voxels)


def group_by(keys: np.ndarray, items: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(keys, kind="stable")
    found, starts = np.unique(keys[order], return_index=True)
    return dict(zip(found.tolist(), np.split(items[order], starts[1:]), strict=False))


def connected_pieces(voxels: np.ndarray, grid: Grid, structure: np.ndarray = TOUCHING) -> list[np.ndarray]:
    if not len(voxels):
        return []
    box, mask = local_mask(voxels, grid)
    return list(group_by(ndimage.label(mask, structure)[0][mask], flat_voxels(mask, box, grid.shape)).values())


def largest_piece(mask: np.ndarray) -> np.ndarray:
    pieces, count = ndimage.label(mask)
    return pieces == np.bincount(pieces[mask]).argmax() if count else mask


def smooth(values: np.ndarray, grid: Grid, fwhm_mm: ArrayLike) -> np.ndarray:
    sigma = np.asarray(fwhm_mm) / FWHM_PER_SIGMA / grid.spacing_mm
    return ndimage.gaussian_filter(values, sigma, output=np.float32, mode="nearest", truncate=3.0)


def longest_distance_mm(points_mm: np.ndarray) -> float:
    # No pair can beat one already found unless both lie far enough from the centre, which leaves few to compare.
    radii = np.linalg.norm(points_mm - points_mm.mean(axis=0), axis=1)
    found = np.linalg.norm(points_mm - points_mm[radii.argmax()], axis=1).max()
    far = points_mm[radii >= found - radii.max() - 1e-6] - points_mm.mean(axis=0)
    squares = (far**2).sum(axis=1)
    for start in range(0, len(far), 512):
        part = slice(start, start + 512)
        found = max(found, np.sqrt(max((squares[part, None] + squares - 2 * far[part] @ far.T).max(), 0)))
    return float(found)


def diameter_mm(voxels: np.ndarray, grid: Grid) -> float:
    """The longest distance between voxel centres, plus one voxel for their extent."""
    box, mask = local_mask(voxels, grid)
    for axis in range(3):  # a voxel between two others cannot be an end of the longest line
        mask = mask & ~ndimage.minimum_filter1d(mask, 3, axis, mode="constant")
    return longest_distance_mm(grid.crop(box).positions_mm(np.flatnonzero(mask))) + 10 * grid.voxel_ml ** (1 / 3)
