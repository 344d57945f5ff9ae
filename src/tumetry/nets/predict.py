"""A trained or imported model's labels for one scan."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tumetry.core.grid import Grid, reorient
from tumetry.core.images import Image, LabelMap
from tumetry.nets.model import Model, ModelSpec
from tumetry.nets.prepare import main_role, prepare
from tumetry.nets.runtime import Network, choose_device, compile_network
from tumetry.nets.tiling import blended_planes

_OVERLAP = 0.5  # a quarter needs 30% fewer tiles, and costs about 0.01 in Dice
_SMALL_SCAN_PATCHES = 8


@dataclass(frozen=True)
class Inference:
    """`exact` is nnU-Net's own field of view, tiles and precision, with every fold."""

    exact: bool = False
    ensemble: bool = False
    mirror: bool = False
    device: str = "auto"


def predict(model: Model, images: Mapping[str, Image], stored_grid: Grid, how: Inference, fold: int = 0) -> LabelMap:
    """`images` are by role. The labels lie on the PET's lattice, or on the CT's for a model of CT alone."""
    spec = model.spec
    scan = prepare(spec, images, stored_grid, how.exact)
    # Averaging adds about 0.02 to a trained model's Dice, and on a small scan it takes only seconds.
    thorough = spec.kind == "trained" and scan.channels[0].size <= _SMALL_SCAN_PATCHES * math.prod(spec.patch)
    how = replace(how, mirror=True) if thorough else how
    network, to_scores = _ensemble(model, how, range(spec.folds) if how.exact or how.ensemble else [fold])
    everywhere = how.exact or thorough or spec.separate_head  # features of 0 would not mean background
    planes = blended_planes(network, scan.channels, spec.patch, _OVERLAP, wanted=None if everywhere else scan.wanted)
    labels = np.zeros(scan.grid.shape, np.min_scalar_type(max(label for label, _ in spec.labels)))
    for plane, scores in zip(labels[scan.seen][scan.body], _resized_planes(planes, scan.back), strict=False):
        plane[...] = _decide(to_scores(scores), spec)
    return LabelMap(*reorient(labels, scan.grid, images[main_role(spec)].grid), dict(spec.labels), "automatic")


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


def _ensemble(model: Model, how: Inference, folds: Sequence[int]) -> tuple[Network, Callable[[np.ndarray], np.ndarray]]:
    """The folds and mirror images as one network, and the step from its blended output to class scores.

    A separate head is linear, so it can wait until after blending and resizing. That way a hundred classes never
    exist for more than one plane.
    """
    spec, device = model.spec, choose_device(how.device)
    networks = [compile_network(model, fold, how.exact, device, fold != folds[0]) for fold in folds]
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
