"""Running a network over a volume in overlapping tiles. Every model goes through here."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from tumetry.nets.runtime import Network


def tile_starts(size: int, patch: int, overlap: float) -> list[int]:
    count = math.ceil((size - patch) / (patch * (1 - overlap))) + 1
    return np.rint(np.linspace(0, size - patch, count)).astype(int).tolist()


def blended_planes(
    network: Network, channels: np.ndarray, patch: tuple[int, ...], overlap: float, sigma: float = 1 / 8
) -> Iterator[np.ndarray]:
    """The (class, row, column) scores of each plane of a (channel, ...) volume, in order.

    Tiles are weighted by a Gaussian of `sigma` patches, because they see most at their centres. A plane is given up
    as soon as its last tile is done, so only one layer of tiles is ever held.
    """
    shape = channels.shape[1:]
    padding = [(max(p - n, 0) // 2, max(p - n + 1, 0) // 2) for n, p in zip(shape, patch, strict=True)]
    if np.any(padding):
        channels = np.pad(channels, [(0, 0), *padding])
    sizes: tuple[int, ...] = channels.shape[1:]
    starts = [tile_starts(n, p, overlap) for n, p in zip(sizes, patch, strict=True)]
    deep, down, across = (_shares(n, p, at, sigma) for n, p, at in zip(sizes, patch, starts, strict=True))
    rows, columns = (slice(before, before + n) for (before, _), n in zip(padding[1:], shape[1:], strict=True))
    planes: dict[int, np.ndarray] = {}
    for z, following in itertools.pairwise([*starts[0], sizes[0]]):
        for y, x in itertools.product(*starts[1:]):
            window = np.s_[..., y : y + patch[1], x : x + patch[2]]
            tile = network(np.ascontiguousarray(channels[None, :, z : z + patch[0]][window]))[0]
            weight = down[y][:, None] * across[x]
            for offset, share in enumerate(deep[z]):
                if z + offset not in planes:
                    planes[z + offset] = np.zeros((len(tile), *sizes[1:]), np.float32)
                planes[z + offset][window] += tile[:, offset] * (weight * share)
        for index in range(z, following):
            plane = planes.pop(index)
            if 0 <= index - padding[0][0] < shape[0]:
                yield plane[:, rows, columns]


def _shares(size: int, patch: int, starts: list[int], sigma: float) -> dict[int, np.ndarray]:
    """Each tile's weights along one axis, scaled so that they sum to 1 at every voxel."""
    bell, total = np.exp(-0.5 * ((np.arange(patch) - patch // 2) / (sigma * patch)) ** 2), np.zeros(size)
    for start in starts:
        total[start : start + patch] += bell
    return {start: (bell / total[start : start + patch]).astype(np.float32) for start in starts}
