"""The detector of "A Deep Learning-Aided Automated Method for Calculating Metabolic Tumor Volume in Diffuse Large
B-Cell Lymphoma": remove four organs, then threshold the rest of the body at 41% of its hottest voxel."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tumetry.core.images import Image
from tumetry.core.lesions import Focus, Reference
from tumetry.core.organs import Organ
from tumetry.imaging.basins import join_basins
from tumetry.imaging.regions import connected_pieces
from tumetry.pet.anatomy import AVID_ORGANS, Anatomy
from tumetry.pet.detect import NORMAL_UPTAKE, Landscape

_CANDIDATE_ML, _LESION_ML = 1.0, 2.0
_ORGAN_GROWTH_MM = 24.0
_FLOOR_WITHOUT_LIVER_SUV = 2.5


@dataclass(frozen=True, eq=False)
class UreterZone:
    """A box that tapers from the kidneys to the bladder. Each end is (low, high) in LPS, on one plane."""

    top: np.ndarray
    base: np.ndarray

    @classmethod
    def between(cls, kidneys_mm: np.ndarray, bladder_mm: np.ndarray, slice_mm: float) -> "UreterZone":
        middle = bladder_mm.mean(axis=0)
        sides = [kidneys_mm[side, 0] for side in (kidneys_mm[:, 0] < middle[0], kidneys_mm[:, 0] >= middle[0])]
        left_right = [side.mean() if len(side) else middle[0] for side in sides]
        top = np.c_[left_right, [kidneys_mm[:, 1].min(), kidneys_mm[:, 1].max()], [kidneys_mm[:, 2].max()] * 2]
        off_plane = np.abs(bladder_mm[:, 2] - middle[2])
        plane = bladder_mm[off_plane <= off_plane.min() + slice_mm / 2]
        base = np.array([plane.min(axis=0), plane.max(axis=0)])
        base[:, 2] = middle[2]
        return cls(top, base)

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        up = (points_mm[:, 2] - self.base[0, 2]) / max(self.top[0, 2] - self.base[0, 2], 1e-6)
        low, high = (self.base[end, :2] + up[:, None] * (self.top - self.base)[end, :2] for end in (0, 1))
        return (up >= 0) & (up <= 1) & ((points_mm[:, :2] >= low) & (points_mm[:, :2] <= high)).all(axis=1)


def detect_by_whole_body_threshold(suv: Image, anatomy: Anatomy, liver: Reference | None) -> list[Focus]:
    floor = liver.suv_mean + 2 * liver.suv_sd if liver else _FLOOR_WITHOUT_LIVER_SUV
    least_maximum = floor + 0.5 * liver.suv_mean if liver else 1.4 * floor
    land = Landscape(suv, np.ones(anatomy.grid.shape, bool), anatomy.grid, 0.5 * floor)
    foci = _fitted_organs(suv, anatomy, land)
    basins = land.territories(join_basins(land.basins, np.zeros(len(land.peaks_mm), int), 1.0, 0.9))
    if not basins:
        return foci
    voxels = np.concatenate(list(basins.values()))
    basin_of = np.repeat(list(basins), [len(basin) for basin in basins.values()])
    values = suv.values.take(voxels)
    free = (values >= floor) & ~np.isin(voxels, np.concatenate([np.empty(0, int), *(f.territory for f in foci)]))
    voxels, values, basin_of = voxels[free], values[free], basin_of[free]
    zone = _zone(anatomy)

    def screen(piece: np.ndarray) -> str:
        if len(piece) * suv.grid.voxel_ml < _LESION_ML:
            return "under 2 mL"
        return "ureter zone" if zone and zone.holds(suv.grid.positions_mm(piece)).mean() >= 0.5 else ""

    while len(values) and values.max() >= least_maximum:
        hottest, above = values.argmax(), values >= 0.41 * values.max()
        pieces = connected_pieces(np.sort(voxels[above]), suv.grid)
        first = next(piece for piece in pieces if voxels[hottest] in piece)
        settled = not screen(first)
        for piece in pieces if settled else [first]:
            if len(piece) * suv.grid.voxel_ml > _CANDIDATE_ML:
                territory = [basins[basin] for basin in np.unique(basin_of[np.isin(voxels, piece)])]
                own = np.intersect1d(np.concatenate(territory), voxels)
                foci.append(Focus(own, edge=piece, reason=screen(piece)))
        if settled:
            break
        rest = ~np.isin(basin_of, basin_of[np.isin(voxels, first)])
        voxels, values, basin_of = voxels[rest], values[rest], basin_of[rest]
    return foci


def _fitted_organs(suv: Image, anatomy: Anatomy, land: Landscape) -> list[Focus]:
    """An organ takes the basins that peak in it, out to a limited distance. So it stops at a valley of uptake."""
    odds = anatomy.at_peaks(land.peaks_mm)
    owner = np.where(odds[:, list(AVID_ORGANS)].sum(axis=1) >= 0.5, odds[:, list(AVID_ORGANS)].argmax(axis=1), -1)
    foci = []
    for number, territory in land.territories(owner).items():
        organ = AVID_ORGANS[number]
        reach = 2 * np.rint(_ORGAN_GROWTH_MM / anatomy.grid.spacing_mm).astype(int) + 1
        near = ndimage.maximum_filter(anatomy.probabilities[organ], reach)
        territory = territory[anatomy.at(near, suv.grid.positions_mm(territory)) > 0.2]
        if len(territory):
            foci.append(Focus(territory, reason=NORMAL_UPTAKE[organ]))
    return foci


def _zone(anatomy: Anatomy) -> UreterZone | None:
    if Organ.KIDNEY not in anatomy.voxels or Organ.BLADDER not in anatomy.voxels:
        return None
    kidneys, bladder = (anatomy.grid.positions_mm(anatomy.voxels[organ]) for organ in (Organ.KIDNEY, Organ.BLADDER))
    return UreterZone.between(kidneys, bladder, anatomy.grid.spacing_mm[0])
