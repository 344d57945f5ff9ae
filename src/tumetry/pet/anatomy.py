"""Where the organs are, from the built-in network or from an imported organ mask."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from scipy import ndimage

from tumetry.core.grid import Grid
from tumetry.core.images import Image, LabelMap
from tumetry.core.organs import ORGAN_NAMES, Organ
from tumetry.imaging.regions import bounding_box, voxels_by_label
from tumetry.imaging.resample import resample, resample_labels
from tumetry.nets.model import Model
from tumetry.nets.runtime import Network, compile_network
from tumetry.nets.tiling import blended_planes

AVID_ORGANS = (Organ.BRAIN, Organ.HEART, Organ.KIDNEY, Organ.BLADDER)
_LEAST_ML = {Organ.LIVER: 150, Organ.LUNG: 200, Organ.HEART: 80, Organ.KIDNEY: 40, Organ.BRAIN: 30}
# How far above another organ's centre each organ's centre can be, from a child to a tall adult, with partial views.
_HEIGHT_ABOVE_MM = {
    Organ.BRAIN: {Organ.LIVER: (170, 700), Organ.LUNG: (70, 520)},
    Organ.HEART: {Organ.LIVER: (-25, 230), Organ.LUNG: (-170, 70)},
    Organ.KIDNEY: {Organ.LIVER: (-380, 55), Organ.LUNG: (-520, -30)},
    Organ.BLADDER: {Organ.LIVER: (-480, -110), Organ.LUNG: (-650, -190)},
    Organ.SPLEEN: {Organ.LIVER: (-160, 130)},
}


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The probability of each `Organ` on a coarse grid round the body, and the SUV on that grid."""

    suv: Image
    probabilities: np.ndarray

    @classmethod
    def of_organs(cls, organs: LabelMap) -> "Anatomy":
        """Enough to tell regions of the body by, from a stored organ map. It has no uptake."""
        steps = np.maximum(np.rint(10 / organs.grid.spacing_mm), 1).astype(int)
        labels = organs.values[:: steps[0], :: steps[1], :: steps[2]]
        grid = Grid(labels.shape, organs.grid.affine * [*steps, 1])
        return cls(Image(np.zeros(grid.shape), grid, "SUV"), labels == np.arange(len(Organ)).reshape(-1, 1, 1, 1))

    @property
    def grid(self) -> Grid:
        return self.suv.grid

    @cached_property
    def labels(self) -> np.ndarray:
        return self.probabilities.argmax(axis=0).astype(np.uint8)

    @cached_property
    def voxels(self) -> dict[int, np.ndarray]:
        return voxels_by_label(self.labels)

    @cached_property
    def spans_mm(self) -> dict[int, np.ndarray]:
        """Each organ's lowest and highest LPS coordinates, ignoring stray voxels."""
        return {n: np.percentile(self.grid.positions_mm(v), [0.5, 99.5], axis=0) for n, v in self.voxels.items()}

    def volume_ml(self, organ: Organ) -> float:
        return len(self.voxels.get(organ, ())) * self.grid.voxel_ml

    def at_peaks(self, points_mm: np.ndarray) -> np.ndarray:
        """Probabilities (point, organ). The hotter of the eight voxels round a peak speak for it."""
        index = self.grid.to_index(points_mm)
        corners = np.floor(index)[:, None] + np.array(list(np.ndindex(2, 2, 2)))
        nearness = (1.1 - np.abs(corners - index[:, None])).prod(axis=2)
        z, y, x = np.clip(corners, 0, np.subtract(self.grid.shape, 1)).astype(int).transpose(2, 0, 1)
        weights = nearness * np.maximum(self.suv.values[z, y, x], 0.01).astype(float) ** 3
        return (self.probabilities[:, z, y, x] * weights).sum(axis=2).T / weights.sum(axis=1, keepdims=True)

    def at(self, field: np.ndarray, points_mm: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(field, self.grid.to_index(points_mm).T, order=1, mode="nearest")

    def organ_map(self, grid: Grid) -> LabelMap:
        labels = np.where(self.labels == Organ.LESION, 0, self.labels)
        return LabelMap(resample_labels(labels, self.grid, grid), grid, ORGAN_NAMES, "automatic")


def find_anatomy(suv: Image, model: Model, organs: LabelMap | None = None) -> Anatomy:
    coarse = resample(suv, suv.grid.respaced(np.array(model.spec.spacing_mm)))
    coarse = coarse.crop(bounding_box(ndimage.minimum_filter(coarse.values, 2) > 0.15, margin=2))
    coarse = replace(coarse, values=np.maximum(coarse.values, 0))
    anatomy = _classify(coarse, model)
    _drop_impossible(anatomy)
    if organs is not None:
        _defer_to(anatomy, resample_labels(organs.values, organs.grid, coarse.grid))
    return Anatomy(coarse, anatomy.probabilities)


# Full precision, so that a scan gives the same lesions on every CPU. Compiled once for each process.
_network = lru_cache(maxsize=1)(partial(compile_network, frugal=True))


def _classify(suv: Image, model: Model) -> Anatomy:
    tile = np.clip(
        -(-np.array(suv.grid.shape) // 16) * 16, model.spec.least_patch or model.spec.patch, model.spec.patch
    )
    planes = blended_planes(
        partial(_two_looks, _network(model)), np.log1p(suv.values)[None], tuple(tile.tolist()), 0.25, 0.2
    )
    probabilities = np.empty((len(Organ), *suv.grid.shape), np.float32)
    for index, scores in enumerate(planes):
        odds = np.exp(np.maximum(scores - scores.max(axis=0), -30))
        probabilities[:, index] = odds / odds.sum(axis=0)
    return Anatomy(suv, probabilities)


def _two_looks(network: Network, tile: np.ndarray) -> np.ndarray:
    """The network strides over pairs of voxels, so a scan that is moved by one voxel gets a second opinion."""
    scores = network(tile)
    shifted = network(np.pad(tile, [(0, 0)] * 2 + [(1, 0)] * 3)[..., :-1, :-1, :-1].copy())
    shared = scores[..., :-1, :-1, :-1]
    shared += shifted[..., 1:, 1:, 1:]
    shared /= 2
    return scores


def _drop_impossible(anatomy: Anatomy) -> None:
    """Uptake that only looks like an organ may be tumour. A body has one heart, and it lies above the liver."""
    heights: dict[Organ, float] = {}
    for organ in (Organ.LIVER, Organ.LUNG, *_HEIGHT_ABOVE_MM):
        mask = anatomy.labels == organ
        if not mask.any():
            continue
        # Pieces under two voxels apart are one organ, parted by noise or a fissure.
        pieces, _ = ndimage.label(ndimage.maximum_filter(mask, 3))
        sizes = np.bincount(pieces[mask])
        z_mm = np.bincount(pieces[mask], anatomy.grid.positions_mm(np.flatnonzero(mask))[:, 2]) / np.maximum(sizes, 1)
        possible = sizes > 0
        for other, (low, high) in _HEIGHT_ABOVE_MM.get(organ, {}).items():
            if other in heights:
                possible &= (z_mm - heights[other] > low) & (z_mm - heights[other] < high)
        main = int((sizes * possible).argmax())
        if possible[main]:
            reach_mm = {Organ.KIDNEY: 260, Organ.LUNG: 200, Organ.LIVER: 110}.get(organ, 45)
            possible &= np.abs(z_mm - z_mm[main]) < reach_mm
            if sizes[possible].sum() * anatomy.grid.voxel_ml >= _LEAST_ML.get(organ, np.inf):
                heights[organ] = float(np.average(z_mm, weights=sizes * possible))
        if organ in AVID_ORGANS or organ in (Organ.LIVER, Organ.SPLEEN):
            _unassign(anatomy, organ, (pieces > 0) & ~possible[pieces])


def _defer_to(anatomy: Anatomy, given: np.ndarray) -> None:
    """An imported mask decides where its organs are. The network still says what is tumour inside them."""
    probabilities = anatomy.probabilities
    for organ in (*AVID_ORGANS, Organ.LIVER, Organ.SPLEEN, Organ.LUNG, Organ.AORTA):
        if not (inside := given == organ).any():
            continue
        # Uptake spills past the CT's edge, and organs move between the CT and the PET.
        _unassign(anatomy, organ, ~ndimage.maximum_filter(inside, 9))
        lesion = probabilities[Organ.LESION, inside] * (organ not in AVID_ORGANS)
        probabilities[:, inside] = 0
        probabilities[organ, inside], probabilities[Organ.LESION, inside] = 1 - lesion, lesion


def _unassign(anatomy: Anatomy, organ: Organ, where: np.ndarray) -> None:
    heir = Organ.LESION if organ in AVID_ORGANS else Organ.OTHER
    anatomy.probabilities[heir, where] += anatomy.probabilities[organ, where]
    anatomy.probabilities[organ, where] = 0
