"""An imported model's labels for one scan."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tumetry.core.errors import InputError
from tumetry.core.grid import Box, Grid, oriented_like, reorient
from tumetry.core.images import Image, LabelMap
from tumetry.imaging.regions import bounding_box
from tumetry.imaging.resample import apply_weights, resample
from tumetry.nets.model import Model, ModelSpec
from tumetry.nets.prepare import normaliser, resize_weights
from tumetry.nets.runtime import Network, choose_device, compile_network
from tumetry.nets.tiling import blended_planes

_OVERLAP, _EXACT_OVERLAP = 0.25, 0.5
_BODY_MARGIN_MM = 10.0
_BODY_ABOVE = {"suv": 0.15, "ct": -500.0}


@dataclass(frozen=True)
class Inference:
    """`exact` is nnU-Net's own field of view, tiles and precision, with every fold."""

    exact: bool = False
    ensemble: bool = False
    mirror: bool = False
    device: str = "auto"


def predict(model: Model, images: Mapping[str, Image], stored_grid: Grid, how: Inference) -> LabelMap:
    """`images` are by role. The labels lie on the PET's lattice, or on the CT's for a model of CT alone."""
    spec = model.spec
    roles = [channel.role for channel in spec.channels]
    if missing := set(roles) - set(images):
        raise InputError(
            f"the model {spec.name} needs a {missing.pop().upper()}, and this study has none.", "Give one with --ct."
        )
    main = "suv" if "suv" in roles else "ct"
    like = _network_axes(spec, stored_grid if main == "suv" else images["ct"].grid)
    inputs = {}
    for role in dict.fromkeys([main, *roles]):
        image = (
            images[role]
            if images[role].grid.same_voxels(images[main].grid)
            else resample(images[role], images[main].grid, -1000)
        )
        inputs[role], grid = reorient(image.values, image.grid, like, copy=False)

    # nnU-Net sees only the box of nonzero voxels. Sizes and statistics follow from that box, whatever is cropped later.
    nonzero = np.logical_or.reduce([values != 0 for values in inputs.values()])
    seen = bounding_box(nonzero)
    filled = (
        ndimage.binary_fill_holes(nonzero[seen])
        if any(c.normalisation == "zscore-nonzero" for c in spec.channels)
        else None
    )
    del nonzero
    shape, spacing_mm = grid.crop(seen).shape, grid.spacing_mm
    new_spacing_mm = np.array([wanted or own for wanted, own in zip(spec.spacing_mm, spacing_mm, strict=True)])
    new_shape = grid.crop(seen).respaced(new_spacing_mm, round).shape
    body = (
        tuple(slice(0, n) for n in shape) if how.exact else _body_box(inputs[main][seen], _BODY_ABOVE[main], spacing_mm)
    )
    back = [
        m[side]
        for m, side in zip(
            resize_weights(new_shape, shape, (new_spacing_mm, spacing_mm), spec, True), body, strict=True
        )
    ]
    tiled = tuple(
        slice(0, n) if how.exact else _widened(_used(m), p, n)
        for m, p, n in zip(back, spec.patch, new_shape, strict=True)
    )
    there = [
        m[side]
        for m, side in zip(
            resize_weights(shape, new_shape, (spacing_mm, new_spacing_mm), spec, False), tiled, strict=True
        )
    ]

    channels = np.empty((len(roles), *(len(matrix) for matrix in there)), np.float32)
    for values, channel in zip(channels, spec.channels, strict=True):
        image_values = inputs[channel.role][seen]
        _resize_into(values, image_values, normaliser(channel, image_values, filled), there)
    del inputs, image_values
    network, to_scores = _ensemble(model, how)
    planes = blended_planes(network, channels, spec.patch, _EXACT_OVERLAP if how.exact else _OVERLAP)
    labels = np.zeros(grid.shape, np.min_scalar_type(max(label for label, _ in spec.labels)))
    resized = _resized_planes(planes, [matrix[:, side] for matrix, side in zip(back, tiled, strict=True)])
    for plane, scores in zip(labels[seen][body], resized, strict=False):
        plane[...] = _decide(to_scores(scores), spec)
    return LabelMap(*reorient(labels, grid, images[main].grid), dict(spec.labels), "automatic")


def _network_axes(spec: ModelSpec, stored: Grid) -> Grid:
    axes = stored if spec.orientation == "stored" else oriented_like(spec.orientation)
    return Grid((1, 1, 1), axes.affine[:, [*spec.transpose, 3]])


def _body_box(values: np.ndarray, above: float, spacing_mm: np.ndarray) -> Box:
    """Thin things, such as the table and streaks in the air, do not count as body."""
    step = np.maximum(np.rint(5 / spacing_mm), 1).astype(int)
    solid = ndimage.minimum_filter(values[:: step[0], :: step[1], :: step[2]] > above, 3)
    box = bounding_box(solid, 1 + _BODY_MARGIN_MM / (spacing_mm * step))
    return tuple(
        slice(side.start * n, min(side.stop * n, size)) for side, n, size in zip(box, step, values.shape, strict=True)
    )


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


def _resized_planes(planes: Iterable[np.ndarray], weights: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Scores at the scan's own resolution, one plane at a time."""
    held: dict[int, np.ndarray] = {}
    numbered = enumerate(planes)
    same = all(m.shape[0] == m.shape[1] and np.array_equal(m, np.eye(len(m))) for m in weights[1:])
    for row in weights[0]:
        needed = np.flatnonzero(row).tolist()
        while needed[-1] not in held:
            held.update([next(numbered)])
            held = {z: plane for z, plane in held.items() if z >= needed[0]}
        plane = sum((row[z] * held[z] for z in needed[1:]), row[needed[0]] * held[needed[0]])
        yield plane if same else weights[1] @ plane @ weights[2].T


def _decide(scores: np.ndarray, spec: ModelSpec) -> np.ndarray:
    if not spec.region_order:
        return scores[1] > scores[0] if len(scores) == 2 else scores.argmax(axis=0)
    labels = np.zeros(scores.shape[1:], int)
    for label, region in zip(spec.region_order, scores, strict=True):
        labels[region > 0] = label
    return labels


def _ensemble(model: Model, how: Inference) -> tuple[Network, Callable[[np.ndarray], np.ndarray]]:
    """The folds and mirror images as one network, and the step from its blended output to class scores.

    A separate head is linear, so it can wait until after blending and resizing. That way a hundred classes never
    exist for more than one plane.
    """
    spec, device = model.spec, choose_device(how.device)
    folds = range(spec.folds if how.exact or how.ensemble else 1)
    networks = [compile_network(model, fold, how.exact, device) for fold in folds]
    axes = [axis + 2 for axis in spec.mirror_axes] if how.mirror else []
    flips = [flip for count in range(len(axes) + 1) for flip in itertools.combinations(axes, count)]

    def mirrored(network: Network, batch: np.ndarray) -> np.ndarray:
        if len(flips) == 1:
            return network(batch)
        return np.asarray(sum(np.flip(network(np.ascontiguousarray(np.flip(batch, f))), f) / len(flips) for f in flips))

    def together(batch: np.ndarray) -> np.ndarray:
        outputs = [mirrored(network, batch) for network in networks]
        return (
            outputs[0]
            if len(outputs) == 1
            else np.concatenate(outputs, 1)
            if spec.separate_head
            else np.sum(outputs, 0)
        )

    if not spec.separate_head:
        return together, lambda scores: scores
    heads = [np.load(model.head(fold), allow_pickle=False) for fold in folds]
    matrix, bias = np.hstack([head[:, :-1] for head in heads]), np.sum([head[:, -1] for head in heads], axis=0)
    return together, lambda features: np.tensordot(matrix, features, 1) + bias[:, None, None]
