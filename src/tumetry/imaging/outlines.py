"""Turning outlines drawn on one grid into voxels of another."""

from collections.abc import Sequence

import numpy as np

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.imaging.regions import box_around, flat_voxels, local_mask
from tumetry.imaging.resample import resample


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
