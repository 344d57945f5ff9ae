"""From a scan to a network's input, as nnU-Net does it. Training and inference both come through here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tumetry.core.errors import InputError
from tumetry.core.grid import Box, Grid, oriented_like, reorient
from tumetry.core.images import Image
from tumetry.imaging.regions import bounding_box
from tumetry.imaging.resample import apply_weights, resample
from tumetry.nets.model import Channel, ModelSpec

_THICK_RATIO = 3
_BODY_MARGIN_MM = 10.0
_NEVER_AIR = {"suv": 1.0, "ct": np.inf}  # a small lesion in cold fat is no solid body, but must be looked at
_BODY_ABOVE = {"suv": 0.15, "ct": -500.0}


@dataclass(frozen=True, eq=False)
class Prepared:
    """`grid` is the scan's, in the network's axis order. `there` resizes its box `seen` to `channels`, with a matrix
    for each axis, and `back` resizes scores to the box `body` inside that. `wanted` marks the voxels of `channels`
    that are near the body, unless all are."""

    channels: np.ndarray
    grid: Grid
    seen: Box
    body: Box
    there: list[np.ndarray]
    back: list[np.ndarray]
    wanted: np.ndarray | None

    def alike(self, image: Image) -> np.ndarray:
        """Another image, such as a mask, at the places of `channels`."""
        return apply_weights(
            resample(Image(*reorient(image.values, image.grid, self.grid), ""), self.grid).values[self.seen], self.there
        )


def main_role(spec: ModelSpec) -> str:
    return "suv" if any(channel.role == "suv" for channel in spec.channels) else "ct"


def check_inputs(spec: ModelSpec, images: Mapping[str, Image]) -> None:
    if "ct" not in images and spec.needs_ct:
        raise InputError(f"the model {spec.name} needs a CT, and this study has none.", "Give one with --ct.")


def prepare(spec: ModelSpec, images: Mapping[str, Image], stored_grid: Grid, whole: bool = False) -> Prepared:
    """Unless `whole`, only the body and what fills a tile round it are kept."""
    check_inputs(spec, images)
    main, inputs = main_role(spec), {}
    like = _network_axes(spec, stored_grid if main == "suv" else images["ct"].grid)
    for role in dict.fromkeys([main, *(channel.role for channel in spec.channels)]):
        image = images[role]
        if not image.grid.same_voxels(images[main].grid):
            image = resample(image, images[main].grid, -1000 if role == "ct" else 0)
        inputs[role], grid = reorient(image.values, image.grid, like, copy=False)
    # nnU-Net sees only the box of nonzero voxels. Sizes and statistics follow from that box, whatever is cropped later.
    nonzero = np.logical_or.reduce([values != 0 for values in inputs.values()])
    seen, masked = bounding_box(nonzero), any(c.normalisation == "zscore-nonzero" for c in spec.channels)
    filled = ndimage.binary_fill_holes(nonzero[seen]) if masked else None
    del nonzero
    shape, spacing_mm = grid.crop(seen).shape, grid.spacing_mm
    new_spacing_mm = np.array([wanted or own for wanted, own in zip(spec.spacing_mm, spacing_mm, strict=True)])
    new_shape = grid.crop(seen).respaced(new_spacing_mm, round).shape
    outline = None if whole else _Outline(inputs[main][seen], main, spacing_mm)
    body = outline.box() if outline else tuple(slice(0, n) for n in shape)
    back = resize_weights(new_shape, shape, (new_spacing_mm, spacing_mm), spec, True)
    there = resize_weights(shape, new_shape, (spacing_mm, new_spacing_mm), spec, False)
    for axis, size in enumerate(new_shape):
        tiled = slice(0, size) if whole else _widened(_used(back[axis][body[axis]]), spec.patch[axis], size)
        there[axis], back[axis] = there[axis][tiled], back[axis][body[axis], tiled]
    channels = np.empty((len(spec.channels), *map(len, there)), np.float32)
    for values, channel in zip(channels, spec.channels, strict=True):
        _resize_into(values, inputs[channel.role][seen], normaliser(channel, inputs[channel.role][seen], filled), there)
    return Prepared(channels, grid, seen, body, there, back, outline.near(there) if outline else None)


def _network_axes(spec: ModelSpec, stored: Grid) -> Grid:
    axes = stored if spec.orientation == "stored" else oriented_like(spec.orientation)
    return Grid((1, 1, 1), axes.affine[:, [*spec.transpose, 3]])


def body_box(values: np.ndarray, role: str, spacing_mm: np.ndarray) -> Box:
    return _Outline(values, role, spacing_mm).box()


class _Outline:
    """The body, at about every 5 mm. Thin things, such as the table and streaks in the air, do not count."""

    def __init__(self, values: np.ndarray, role: str, spacing_mm: np.ndarray) -> None:
        self._step = step = np.maximum(np.rint(5 / spacing_mm), 1).astype(int)
        self._sample, self._role, self._shape = values[:: step[0], :: step[1], :: step[2]], role, values.shape
        self._solid = ndimage.minimum_filter(self._sample > _BODY_ABOVE[role], 3)
        self._margin = 1 + _BODY_MARGIN_MM / (spacing_mm * step)

    def box(self) -> Box:
        sides = zip(bounding_box(self._solid, self._margin), self._step, self._shape, strict=True)
        return tuple(slice(side.start * n, min(side.stop * n, size)) for side, n, size in sides)

    def near(self, there: list[np.ndarray]) -> np.ndarray:
        tissue = self._solid | (self._sample > _NEVER_AIR[self._role])
        near = ndimage.maximum_filter(tissue, 2 * np.ceil(self._margin).astype(int) + 1)
        for axis, (matrix, n) in enumerate(zip(there, self._step, strict=True)):
            near = near.take(matrix.argmax(axis=1) // n, axis)
        return near


def _used(weights: np.ndarray) -> slice:
    columns = np.flatnonzero(weights.any(axis=0))
    return slice(int(columns[0]), int(columns[-1]) + 1)


def _widened(side: slice, patch: int, size: int) -> slice:
    """A tile is filled with real surroundings, not with padding, wherever the scan has them."""
    length = min(max(side.stop - side.start, patch), size)
    start = min(max((side.start + side.stop - length) // 2, 0), size - length)
    return slice(start, start + length)


def _resize_into(
    out: np.ndarray, image: np.ndarray, normalise: Callable[[np.ndarray, tuple], np.ndarray], weights: list[np.ndarray]
) -> None:
    deep, rows, columns = map(_used, weights)
    limits = [np.inf, -np.inf]

    def planes() -> Iterator[np.ndarray]:
        for index in ((z, rows, columns) for z in range(deep.start, deep.stop)):
            plane = normalise(image[index], index)
            limits[:] = min(limits[0], plane.min()), max(limits[1], plane.max())
            yield plane

    resized = apply_weights(planes(), [matrix[:, _used(matrix)] for matrix in weights])
    np.clip(resized, *limits, out=out)  # splines overshoot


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
        part = np.log1p(np.maximum(part, 0)) if kind == "log1p" else part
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
