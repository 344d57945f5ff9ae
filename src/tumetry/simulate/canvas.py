"""Drawing shapes into a label array. Points are (up, back, left) in millimetres from the first voxel."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from tumetry.core.grid import Box
from tumetry.imaging.regions import box_around


def wander(points: ArrayLike, jitter_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth path that strays from the line through the points."""
    path = ndimage.zoom(np.asarray(points, float), (2, 1), order=1, mode="nearest")
    return ndimage.zoom(path + rng.normal(0, jitter_mm, path.shape), (2, 1), order=2, mode="nearest")


class Canvas:
    """Shapes are painted only over the labels in `over`, or over anything if that is None."""

    def __init__(self, shape: tuple[int, ...], spacing_mm: float) -> None:
        self.labels = np.zeros(shape, np.uint8)
        self.spacing_mm = spacing_mm

    def window(self, low_mm: np.ndarray, high_mm: np.ndarray) -> tuple[Box, list[np.ndarray]]:
        box = box_around(low_mm / self.spacing_mm, high_mm / self.spacing_mm, self.labels.shape)
        return box, [(axis * self.spacing_mm).astype(np.float32) for axis in np.ogrid[box]]

    def paint(self, label: int, mask: np.ndarray, over: Iterable[int] | None = None, box: Box = ()) -> None:
        view = self.labels[box]
        if over is not None:
            allowed = np.zeros(256, bool)
            allowed[list(over)] = True
            mask = mask & allowed[view]
        view[mask] = label

    def ellipsoid(self, label: int, centre: ArrayLike, radii: ArrayLike, over: Iterable[int] | None = None) -> None:
        middle, reach = np.asarray(centre, float), np.maximum(np.full(3, radii), 0.7 * self.spacing_mm)
        box, axes = self.window(middle - reach, middle + reach)
        distance = sum(((axis - m) / r) ** 2 for axis, m, r in zip(axes, middle, reach, strict=True))
        self.paint(label, np.asarray(distance) <= 1, over, box)

    def tube(self, label: int, points: ArrayLike, radii: ArrayLike, over: Iterable[int] | None = None) -> None:
        """A chain of rounded cones, with one radius or one for each point."""
        path = np.asarray(points, np.float32)
        widths = np.maximum(np.full(len(path), radii), 0.65 * self.spacing_mm).tolist()
        for (start, first), (end, last) in pairwise(zip(path, widths, strict=True)):
            reach, step = max(first, last), end - start
            box, axes = self.window(np.minimum(start, end) - reach, np.maximum(start, end) + reach)
            z, y, x = (axis - s for axis, s in zip(axes, start, strict=True))
            along = np.clip((z * step[0] + y * step[1] + x * step[2]) / (step @ step + 1e-6), 0, 1)
            distance = (z - along * step[0]) ** 2 + (y - along * step[1]) ** 2 + (x - along * step[2]) ** 2
            self.paint(label, distance <= (first + along * (last - first)) ** 2, over, box)
