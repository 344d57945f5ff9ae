"""Running a network over a volume in overlapping tiles."""

import itertools
import math

import numpy as np

from tumetry.nets.runtime import Network


def tile_starts(size: int, patch: int, overlap: float) -> list[int]:
    count = math.ceil((size - patch) / (patch * (1 - overlap))) + 1
    return np.rint(np.linspace(0, size - patch, count)).astype(int).tolist()


def blended_probabilities(network: Network, channels: np.ndarray, patch: tuple[int, ...], overlap: float) -> np.ndarray:
    """Class probabilities for (channel, ...) input. Tiles count most at their centres, where they see most."""
    shape = channels.shape[1:]
    padding = [(max(p - n, 0) // 2, max(p - n + 1, 0) // 2) for n, p in zip(shape, patch, strict=True)]
    channels = np.pad(channels, [(0, 0), *padding])
    z, y, x = (np.exp(-0.5 * (np.linspace(-1, 1, p, dtype=np.float32) / 0.4) ** 2) for p in patch)
    weight = z[:, None, None] * y[:, None] * x
    total, scores = np.zeros(channels.shape[1:], np.float32), np.zeros(0, np.float32)
    for corner in itertools.product(*(tile_starts(n, p, overlap) for n, p in zip(total.shape, patch, strict=True))):
        box = tuple(slice(start, start + p) for start, p in zip(corner, patch, strict=True))
        tile = network(np.ascontiguousarray(channels[(slice(None), *box)][None]))[0]
        if not scores.size:
            scores = np.zeros((len(tile), *total.shape), np.float32)
        for plane, part in zip(scores, tile, strict=True):
            plane[box] += part * weight
        total[box] += weight
    scores -= scores.max(axis=0)
    scores /= total
    np.exp(np.maximum(scores, -30, out=scores), out=scores)
    scores /= scores.sum(axis=0)
    return scores[(slice(None), *(slice(before, before + n) for (before, _), n in zip(padding, shape, strict=True)))]
