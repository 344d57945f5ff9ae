"""Running a network over a volume in overlapping tiles. Every model goes through here."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from tumetry.nets.runtime import Network


def tile_starts(wanted: ArrayLike, patch: int, overlap: float) -> list[int]:
    """Evenly spaced tiles over the wanted stretch of one axis. A lone tile is centred on it, if there is room."""
    if not len(used := np.flatnonzero(wanted)):
        return []
    length = max(used[-1] + 1 - used[0], patch)
    first = np.clip((used[0] + used[-1] + 1 - length) // 2, 0, np.size(wanted) - length)
    count = math.ceil((length - patch) / (patch * (1 - overlap))) + 1
    return np.unique(first + np.rint(np.linspace(0, length - patch, count)).astype(int)).tolist()


def tile_corners(wanted: np.ndarray, patch: tuple[int, ...], overlap: float) -> list[tuple[int, int, int]]:
    """Each layer of tiles is only as wide and as thick as what it holds, so a head needs fewer than a chest."""
    corners = []
    for z in tile_starts(wanted.any(axis=(1, 2)), patch[0], overlap):
        layer = np.asarray(wanted[z : z + patch[0]].any(axis=0))
        for x in tile_starts(layer.any(axis=0), patch[2], overlap):
            corners += [(z, y, x) for y in tile_starts(layer[:, x : x + patch[2]].any(axis=1), patch[1], overlap)]
    return corners


def blended_planes(
    network: Network,
    channels: np.ndarray,
    patch: tuple[int, ...],
    overlap: float,
    sigma: float = 1 / 8,
    wanted: np.ndarray | None = None,
) -> Iterator[np.ndarray]:
    """The (class, row, column) scores of each plane of a (channel, ...) volume, in order.

    Tiles are weighted by a Gaussian of `sigma` patches, because they see most at their centres. A plane is given up
    as soon as its last tile is done, so only one layer of tiles is ever held. Outside `wanted`, scores may be 0.
    """
    shape = channels.shape[1:]
    padding = [(max(p - n, 0) // 2, max(p - n + 1, 0) // 2) for n, p in zip(shape, patch, strict=True)]
    wanted = np.pad(np.ones(shape, bool) if wanted is None or not wanted.any() else wanted, padding)
    if np.any(padding):
        channels = np.pad(channels, [(0, 0), *padding])
    deep, down, across = (np.exp(-0.5 * ((np.arange(p, dtype="f") - p // 2) / (sigma * p)) ** 2) for p in patch)
    bell, corners = down[:, None] * across, tile_corners(wanted, patch, overlap)
    layers = {z: np.zeros(wanted.shape[1:], np.float32) for z, _, _ in corners}
    for z, y, x in corners:
        layers[z][y : y + patch[1], x : x + patch[2]] += bell
    rows, columns = (slice(before, before + n) for (before, _), n in zip(padding[1:], shape[1:], strict=True))
    planes: dict[int, np.ndarray] = {}
    done = padding[0][0]
    for (z, y, x), following in zip(corners, [*(z for z, _, _ in corners[1:]), len(wanted)], strict=True):
        window = np.s_[..., y : y + patch[1], x : x + patch[2]]
        tile = network(np.ascontiguousarray(channels[None, :, z : z + patch[0]][window]))[0]
        overlapping = [at for at in range(z + 1 - patch[0], z + patch[0]) if at in layers]
        for index, share in enumerate(deep, z):
            if index not in planes:
                planes[index] = np.zeros((len(tile), *wanted.shape[1:]), np.float32)
            total = sum(deep[index - at] * layers[at][window] for at in overlapping if 0 <= index - at < patch[0])
            planes[index][window] += tile[:, index - z] * (bell * share / total)
        while done < min(following, padding[0][0] + shape[0]):
            plane = planes.pop(done) if done in planes else np.zeros((len(tile), *wanted.shape[1:]), np.float32)
            yield plane[:, rows, columns]
            done += 1
