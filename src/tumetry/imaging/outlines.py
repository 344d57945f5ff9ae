"""Turning outlines drawn on one grid into voxels of another."""

from collections.abc import Sequence

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.grid import MAX_SIDE, Grid
from tumetry.core.images import Image
from tumetry.imaging.regions import box_around, flat_voxels, local_mask
from tumetry.imaging.resample import resample

_WIDEST_BRUSH_MM = 60


def fill_polygons(polygons: Sequence[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Pixels whose centres lie inside an odd number of the (row, column) polygons, so inner ones are holes."""
    crossings = np.zeros((shape[0], shape[1] + 1), np.int32)
    for start in polygons:
        end = np.roll(start, -1, axis=0)
        rows = np.arange(max(0, np.ceil(start[:, 0].min())), min(shape[0], start[:, 0].max())).astype(int)
        row, edge = np.nonzero((start[:, 0] <= rows[:, None]) != (end[:, 0] <= rows[:, None]))
        share = (rows[row] - start[edge, 0]) / (end[edge, 0] - start[edge, 0])
        columns = start[edge, 1] + share * (end[edge, 1] - start[edge, 1])
        np.add.at(crossings, (rows[row], np.clip(np.ceil(columns), 0, shape[1]).astype(int)), 1)
    return crossings.cumsum(axis=1)[:, :-1] % 2 == 1


def stroke(grid: Grid, points_mm: np.ndarray, radius_mm: float, axis: int | None = None) -> np.ndarray:
    """The voxels that a brush sweeps through the points. With `axis` it is a disc in one slice, and else a ball."""
    if not (0 <= radius_mm <= _WIDEST_BRUSH_MM and 0 < len(points_mm) <= 5000 and np.isfinite(points_mm).all()):
        raise InputError("that is not a brush stroke.", f"Give points, and a radius of up to {_WIDEST_BRUSH_MM} mm.")
    path, spacing_mm = grid.to_index(points_mm), grid.spacing_mm
    reach = radius_mm / spacing_mm
    if axis is not None:
        path[:, axis], reach[axis] = np.rint(path[0, axis]), 0
    box = box_around(path.min(axis=0) - reach, path.max(axis=0) + reach, grid.shape)
    path -= [side.start for side in box]
    mask = np.zeros([side.stop - side.start for side in box], bool)
    for start, end in zip(path, [*path[1:], path[-1]], strict=True):
        near = box_around(np.minimum(start, end) - reach, np.maximum(start, end) + reach, mask.shape)
        offsets = [(index - at) * mm for index, at, mm in zip(np.ogrid[near], start, spacing_mm, strict=True)]
        step = (end - start) * spacing_mm
        along = np.clip(sum(o * s for o, s in zip(offsets, step, strict=True)) / max(step @ step, 1e-9), 0, 1)
        mask[near] |= sum((o - along * s) ** 2 for o, s in zip(offsets, step, strict=True)) <= radius_mm**2
        # A brush that is thinner than a voxel still leaves an unbroken line.
        under = np.rint(np.linspace(start, end, int(min(np.abs(end - start).max(), MAX_SIDE)) + 2)).astype(int)
        mask[tuple(under[((under >= 0) & (under < mask.shape)).all(axis=1)].T)] = True
    return flat_voxels(mask, box, grid.shape)


def place(voxels: np.ndarray, source: Grid, grid: Grid) -> tuple[np.ndarray, float]:
    """The voxels of `grid` that an outline covers, and the share of the outline that lies outside `grid`.

    Between unlike grids the best-covered voxels are kept until the outline's volume is reached. That keeps small
    lesions, which a vote at one half would shrink or lose.
    """
    if source.same_voxels(grid) or not len(voxels):
        return voxels, 0.0
    index = grid.to_index(source.positions_mm(voxels))
    nearest = np.floor(index + 0.5).astype(int)
    inside = ((nearest >= 0) & (nearest < grid.shape)).all(axis=1)
    outside = float(1 - inside.mean())
    same_size = abs(source.voxel_ml / grid.voxel_ml - 1) < 1e-3
    if not inside.any() or (same_size and np.abs(index - nearest).max() < 0.1):
        return np.unique(np.ravel_multi_index(tuple(nearest[inside].T), grid.shape)), outside

    reach = source.spacing_mm.max() / grid.spacing_mm + 1
    box = box_around(nearest[inside].min(axis=0) - reach, nearest[inside].max(axis=0) + reach, grid.shape)
    source_box, mask = local_mask(voxels, source)
    pad = int(np.ceil(2 * grid.spacing_mm.max() / source.spacing_mm.min()))
    padded = source.crop(tuple(slice(side.start - pad, side.stop + pad) for side in source_box))
    cover = resample(Image(np.pad(mask, pad).view(np.uint8), padded, "1"), grid.crop(box)).values
    count = max(1, round(inside.sum() * source.voxel_ml / grid.voxel_ml))
    best = np.argsort(-cover.round(5), axis=None, kind="stable")[:count]
    chosen = np.zeros(cover.shape, bool)
    chosen.ravel()[best[cover.ravel()[best] > 0]] = True
    chosen[tuple(nearest[inside][0] - [side.start for side in box])] |= not chosen.any()
    return flat_voxels(chosen, box, grid.shape), outside
