"""Normalising and resizing an image as nnU-Net does."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from tumetry.nets.model import Channel, ModelSpec

_THICK_RATIO = 3


def normaliser(
    channel: Channel, image: np.ndarray, nonzero: np.ndarray | None
) -> Callable[[np.ndarray, tuple], np.ndarray]:
    """A function of a part of `image` and its index. Statistics come from the whole, as they did in training."""
    kind, centre, spread = channel.normalisation, channel.mean, channel.sd
    if kind.startswith("zscore"):
        planes = (
            [plane[inside] for plane, inside in zip(image, nonzero, strict=True)]
            if nonzero is not None and kind != "zscore"
            else image
        )
        count = max(sum(plane.size for plane in planes), 1)
        centre = sum(plane.sum(dtype=float) for plane in planes) / count
        spread = np.sqrt(sum(np.square(plane - np.float32(centre)).sum(dtype=float) for plane in planes) / count)
    elif kind == "unit-range":
        centre, spread = float(image.min()), float(image.max()) - float(image.min())
    elif kind == "rgb":
        spread = 255.0

    def normalise(part: np.ndarray, index: tuple) -> np.ndarray:
        part = part.astype(np.float32)
        part = np.clip(part, channel.low, channel.high) if kind == "fixed" else part
        part = (part - np.float32(centre)) / np.float32(max(spread, 1e-8))
        return part * nonzero[index] if kind == "zscore-nonzero" and nonzero is not None else part

    return normalise


def resize_weights(
    shape: Sequence[int],
    new_shape: Sequence[int],
    spacings_mm: tuple[np.ndarray, np.ndarray],
    spec: ModelSpec,
    scores: bool,
) -> list[np.ndarray]:
    """Spline interpolation is linear and separable, so it is one matrix for each axis."""
    order, thick_order = spec.resampling_orders[2:] if scores else spec.resampling_orders[:2]
    thick = _thick_axis(*spacings_mm, spec.separate_thick_axis)
    weights = []
    for axis, (old, new) in enumerate(zip(shape, new_shape, strict=True)):
        matrix = np.eye(old)
        if old != new:
            degree = thick_order if axis == thick else order
            matrix = ndimage.zoom(matrix, (new / old, 1), order=degree, mode="nearest", grid_mode=True)
        weights.append(np.where(np.abs(matrix) < 1e-7, 0, matrix).astype(np.float32))
    return weights


def _thick_axis(spacing_mm: np.ndarray, new_spacing_mm: np.ndarray, forced: bool | None) -> int | None:
    """The one axis, if any, whose slices are so thick that nnU-Net does not interpolate across them."""
    uneven = (
        [s for s in (spacing_mm, new_spacing_mm) if s.max() / s.min() > _THICK_RATIO]
        if forced is None
        else [spacing_mm] * forced
    )
    axes = np.flatnonzero(np.isclose(uneven[0], uneven[0].max(), rtol=1e-6)) if uneven else np.empty(0)
    return int(axes[0]) if len(axes) == 1 else None
