"""Watershed basins of a few voxels in a large image: each voxel climbs to its peak."""

import itertools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Basins:
    """`voxels` and `peaks` are flat indices. `pairs` of basins meet at `saddles`, highest first."""

    voxels: np.ndarray
    basin_of: np.ndarray
    peaks: np.ndarray
    heights: np.ndarray
    pairs: np.ndarray
    saddles: np.ndarray


def find_basins(level: np.ndarray, region: np.ndarray) -> Basins:
    voxels = np.flatnonzero(region)
    shape = np.add(level.shape, 2)
    padded = np.ravel_multi_index(tuple(np.add(np.unravel_index(voxels, level.shape), 1)), tuple(shape))
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    own = level.ravel()[voxels]
    heights = np.full(shape.prod(), -np.inf, np.float32)
    heights[padded] = own
    numbers = np.full(shape.prod(), -1, np.int32)
    numbers[padded] = np.arange(len(voxels))

    # Ties go to the later voxel, so a plateau drains one way and no path loops.
    best, step = np.full(len(voxels), -np.inf, np.float32), np.zeros(len(voxels), np.int64)
    for offset in np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ strides:
        neighbour = heights[padded + offset]
        np.putmask(step, neighbour >= best, offset)
        np.maximum(best, neighbour, out=best)
    parent = numbers[padded + step]
    tops = np.flatnonzero(step == 0)
    while not np.array_equal(higher := parent[parent], parent):
        parent = higher
    basin_of = np.searchsorted(tops, parent)

    keys, levels = [], []
    for stride in strides:
        beside = numbers[padded + stride]
        border = np.flatnonzero((beside >= 0) & (basin_of != basin_of[beside]))
        here, there = basin_of[border], basin_of[beside[border]]
        keys.append(np.minimum(here, there) * len(tops) + np.maximum(here, there))
        levels.append(np.minimum(own[border], own[beside[border]]))
    key, saddle = np.concatenate(keys), np.concatenate(levels)
    order = np.argsort(-saddle, kind="stable")
    highest = order[np.sort(np.unique(key[order], return_index=True)[1])]
    pairs = np.stack(np.divmod(key[highest], max(len(tops), 1)), axis=1)
    return Basins(voxels, basin_of, voxels[tops], own[tops], pairs, saddle[highest])


def join_basins(basins: Basins, kinds: np.ndarray, of_higher: float, of_lower: float) -> np.ndarray:
    """For each basin, the highest basin of its group.

    Neighbours of one kind join where their saddle reaches `of_higher` x the higher peak or `of_lower` x the lower.
    A negative kind joins nothing.
    """
    leader, heights = list(range(len(kinds))), basins.heights.tolist()

    def lead(basin: int) -> int:
        while leader[basin] != basin:
            leader[basin] = basin = leader[leader[basin]]
        return basin

    first, second = kinds[basins.pairs.T]
    alike = (first == second) & (first >= 0)
    for (a, b), saddle in zip(basins.pairs[alike].tolist(), basins.saddles[alike].tolist(), strict=True):
        low, high = sorted((lead(a), lead(b)), key=heights.__getitem__)
        if saddle >= min(of_higher * heights[high], of_lower * heights[low]):
            leader[low] = high
    return np.array([lead(basin) for basin in range(len(kinds))], int)
