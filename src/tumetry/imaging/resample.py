"""Moving arrays between grids, by patient coordinates."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

from tumetry.core.grid import Grid
from tumetry.core.images import Image


def resample(image: Image, grid: Grid, outside: float = 0.0) -> Image:
    """Linear interpolation, which averages instead of skipping where the new voxels are larger."""
    mapping = np.linalg.inv(image.grid.affine) @ grid.affine
    if not _axis_aligned(mapping, grid):
        steps = np.linalg.norm(mapping[:3, :3], axis=1)
        if steps.max() > 1.5:
            coarser = image.grid.respaced(image.grid.spacing_mm * np.maximum(steps / 1.5, 1))
            image = resample(image, coarser, outside)
            mapping = np.linalg.inv(coarser.affine) @ grid.affine
        values = ndimage.affine_transform(
            image.values, mapping, output_shape=grid.shape, output=np.float32, order=1, mode="nearest"
        )
        covered = resample_labels(np.ones(image.grid.shape, np.uint8), image.grid, grid)
        return Image(np.where(covered, values, np.float32(outside)), grid, image.unit)

    weights = [_tent_weights(_positions(mapping, grid, a), mapping[a, a], image.grid.shape[a]) for a in range(3)]
    values = apply_weights(image.values, weights)
    for axis, matrix in enumerate(weights):
        np.moveaxis(values, axis, 0)[~matrix.any(axis=1)] = outside
    return Image(values, grid, image.unit)


def apply_weights(planes: Iterable[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each axis by its (new, old) matrix. It goes plane by plane, so a large CT is never copied whole."""
    deep, down, across = (None if m.shape[0] == m.shape[1] and (m == np.eye(len(m))).all() else m for m in weights)
    values = np.empty((weights[0].shape[1], len(weights[1]), len(weights[2])), np.float32)
    for index, plane in enumerate(planes):
        plane = plane.astype(np.float32, copy=False)
        plane = plane if down is None else down @ plane
        values[index] = plane if across is None else plane @ across.T
    return values if deep is None else (deep @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def resample_labels(labels: np.ndarray, source: Grid, grid: Grid) -> np.ndarray:
    """Nearest neighbour, with 0 outside the source."""
    mapping = np.linalg.inv(source.affine) @ grid.affine
    if not _axis_aligned(mapping, grid):
        return ndimage.affine_transform(labels, mapping, output_shape=grid.shape, order=0, mode="grid-constant")
    for axis in (2, 1, 0):
        nearest = np.floor(_positions(mapping, grid, axis) + 0.5 + 1e-4).astype(int)
        labels = labels.take(nearest, axis, mode="clip")
        np.moveaxis(labels, axis, 0)[(nearest < 0) | (nearest >= source.shape[axis])] = 0
    return labels


def _axis_aligned(mapping: np.ndarray, grid: Grid) -> bool:
    drift = np.abs(mapping[:3, :3] * (1 - np.eye(3))) @ np.array(grid.shape)
    return bool(drift.max() < 0.01)


def _positions(mapping: np.ndarray, grid: Grid, axis: int) -> np.ndarray:
    return mapping[axis, axis] * np.arange(grid.shape[axis]) + mapping[axis, 3]


def _tent_weights(positions: np.ndarray, step: float, size: int) -> np.ndarray:
    reach = max(1.0, 0.5 + abs(step) / 2)
    weights = np.clip(reach - np.abs(positions[:, None] - np.arange(size)), 0, 1)
    weights[(positions < -0.501) | (positions > size - 0.499)] = 0
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)).astype(np.float32)
