"""Moving arrays between grids, by patient coordinates."""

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
    planes = np.empty((image.grid.shape[0], *grid.shape[1:]), np.float32)
    for index, plane in enumerate(image.values):  # plane by plane, so that a large CT is never copied whole
        planes[index] = weights[1] @ plane.astype(np.float32, copy=False) @ weights[2].T
    values = (weights[0] @ planes.reshape(len(planes), -1)).reshape(grid.shape)
    for axis, matrix in enumerate(weights):
        np.moveaxis(values, axis, 0)[~matrix.any(axis=1)] = outside
    return Image(values, grid, image.unit)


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
