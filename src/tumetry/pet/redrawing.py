"""Outlines from a reader's clicks: a missed lesion, and one lesion that should be two."""

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.images import Image
from tumetry.imaging.basins import find_basins, join_basins
from tumetry.imaging.regions import box_around, local_mask, smooth
from tumetry.pet.detect import Landscape

_AIM_MM = 5.0
_REACHES_MM = (30, 70, 160)


def territory_at(suv: Image, point_mm: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The basins of the uptake under a click, joined as detection joins them. None of `taken` is in it."""
    centre = suv.grid.to_index(point_mm)
    territory = np.empty(0, int)
    for reach_mm in _REACHES_MM:
        reach = reach_mm / suv.grid.spacing_mm
        box = box_around(centre - reach, centre + reach, suv.grid.shape)
        local, clicked = suv.grid.crop(box), suv.values[tuple(np.rint(centre).astype(int))]
        land = Landscape(suv, np.ones(local.shape, bool), local, max(0.2 * float(clicked), 1e-3))
        basins, grid = land.basins, land.level.grid
        aim = grid.to_index(point_mm)
        near = np.zeros(grid.shape, bool)
        near[box_around(aim - _AIM_MM / grid.spacing_mm + 0.5, aim + _AIM_MM / grid.spacing_mm - 0.5, grid.shape)] = 1
        peaks = np.ravel_multi_index(tuple(np.rint(suv.grid.to_index(land.peaks_mm)).astype(int).T), suv.grid.shape)
        free = ~np.isin(peaks, taken)
        if not len(aimed := np.flatnonzero(near.take(basins.voxels) & free[basins.basin_of])):
            break
        own = basins.basin_of[aimed[land.level.values.take(basins.voxels[aimed]).argmax()]]
        groups = join_basins(basins, np.where(free & (basins.heights >= 0.6 * basins.heights[own]), 0, -1), 0.41, 0.6)
        territory = np.setdiff1d(land.territories(np.where(groups == groups[own], 0, -1))[0], taken)
        values = suv.values.take(territory)
        core = suv.grid.positions_mm(territory[values >= 0.5 * values.max(initial=0)])
        if np.abs(core - point_mm).max(initial=0) < reach_mm - suv.grid.spacing_mm.max():
            break
    if not len(territory):
        raise InputError("there is no peak of uptake here that is not already outlined.", "Use the brush instead.")
    return territory


def second_side(suv: Image, voxels: np.ndarray, points_mm: np.ndarray) -> np.ndarray:
    """Which voxels go with the second point. The cut follows the valley between the two, or else lies halfway."""
    box, mask = local_mask(voxels, suv.grid, 8)
    basins = find_basins(smooth(suv.values[box], suv.grid.crop(box), 4.0), mask)
    distances = np.linalg.norm(suv.grid.positions_mm(voxels)[:, None] - points_mm, axis=2)
    first, second = basins.basin_of[distances.argmin(axis=0)]
    nearer = distances[:, 1] < distances[:, 0]
    if first == second:
        return nearer
    groups = np.arange(len(basins.peaks))
    for pair in basins.pairs:
        if set(groups[pair]) != {groups[first], groups[second]}:
            groups[groups == groups[pair[0]]] = groups[pair[1]]
    own = groups[basins.basin_of]
    return np.where(own == groups[first], False, (own == groups[second]) | nearer)
