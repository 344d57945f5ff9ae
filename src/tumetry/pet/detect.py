"""Finding foci at the PET's own resolution, and telling disease from normal uptake."""

import numpy as np
from scipy import ndimage

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.lesions import Focus, Reference
from tumetry.core.organs import Organ
from tumetry.imaging.basins import Basins, find_basins, join_basins
from tumetry.imaging.regions import box_around, group_by, smooth
from tumetry.imaging.resample import resample_labels
from tumetry.nets.model import Model
from tumetry.pet import close_up
from tumetry.pet.anatomy import AVID_ORGANS, Anatomy
from tumetry.pet.confidence import Peaks, confidence
from tumetry.pet.tissue import fat_share

COUNTED_FROM = 0.5
DOUBTFUL = (0.25, 0.8)
NORMAL_UPTAKE = {
    Organ.BRAIN: "brain",
    Organ.HEART: "heart",
    Organ.KIDNEY: "kidney",
    Organ.BLADDER: "bladder",
    Organ.URETER: "ureter",
    Organ.BOWEL: "bowel",
    Organ.HEAD_NECK_GLAND: "tonsil, larynx or gland",
    Organ.BROWN_FAT: "brown fat",
    Organ.MUSCLE: "muscle or joint",
    Organ.GENITAL: "testis, ovary or uterus",
    Organ.SKIN_CONTAMINATION: "injection site or urine on the skin",
}
_SMOOTHING_FWHM_MM = 6.0
_TYPICAL_LIVER_SUV = 2.2
_DIRECTIONS = np.array([d / np.linalg.norm(d) for d in np.array(list(np.ndindex(3, 3, 3))) - 1.0 if d.any()])


class Landscape:
    """The lightly smoothed uptake, divided into basins inside a region that may be on a coarser grid."""

    def __init__(self, suv: Image, region: np.ndarray, region_grid: Grid, lowest_suv: float) -> None:
        corners = suv.grid.to_index(region_grid.corners_mm())
        self._box = box_around(corners.min(axis=0) - 1, corners.max(axis=0) + 1, suv.grid.shape)
        self._shape = suv.grid.shape
        self.body = body = suv.crop(self._box)
        self.level = Image(smooth(body.values, body.grid, _SMOOTHING_FWHM_MM), body.grid, "SUV")
        near = resample_labels(region, region_grid, body.grid)
        self.basins: Basins = find_basins(self.level.values, near & (self.level.values > lowest_suv))
        self.peaks_mm = body.grid.positions_mm(self.basins.peaks)

    def territories(self, groups: np.ndarray) -> dict[int, np.ndarray]:
        """The voxels of each group of basins, as flat indices into the whole PET. Group -1 is left out."""
        group_of = groups[self.basins.basin_of]
        index = np.unravel_index(self.basins.voxels[group_of >= 0], self.level.grid.shape)
        whole = np.ravel_multi_index(
            tuple(i + side.start for i, side in zip(index, self._box, strict=True)), self._shape
        )
        return group_by(group_of[group_of >= 0], np.asarray(whole))

    def surroundings(self, radius_mm: float) -> np.ndarray:
        """The upper quartile of the uptake on a sphere round each peak."""
        index = self.level.grid.to_index(self.peaks_mm[:, None] + radius_mm * _DIRECTIONS)
        around = ndimage.map_coordinates(self.level.values, np.moveaxis(index, 2, 0), order=1, mode="nearest")
        return np.sort(around, axis=1)[:, 19]

    def core_means(self, anatomy: Anatomy, field: np.ndarray) -> np.ndarray:
        """The mean of a field over each basin's voxels above half its height, weighted by how far above."""
        basins = self.basins
        weights = self.level.values.take(basins.voxels) / basins.heights[basins.basin_of] - 0.5
        core = weights > 0
        values = anatomy.at(field, self.level.grid.positions_mm(basins.voxels[core]))
        return np.bincount(basins.basin_of[core], values * weights[core]) / np.bincount(
            basins.basin_of[core], weights[core]
        )


def uptake_scale(liver: Reference | None) -> float:
    """Floors follow the liver, so that a scan with a wrong or unusual calibration shows the same foci."""
    return float(np.clip(liver.suv_mean / _TYPICAL_LIVER_SUV, 0.5, 2.0)) if liver else 1.0


def survey(suv: Image, anatomy: Anatomy, scale: float) -> Landscape:
    """The basins round whatever stands out, or looks like tumour to the network."""
    coarse, suspicious = anatomy.suv.values, anatomy.probabilities[Organ.LESION] > 0.1
    stands_out = coarse > np.minimum(1.4 * ndimage.uniform_filter(coarse, 7) + 0.6 * scale, 3.5 * scale)
    return Landscape(suv, ndimage.maximum_filter(suspicious | stands_out, 7), anatomy.grid, 0.5 * scale)


def detect(suv: Image, anatomy: Anatomy, liver: Reference | None, ct: Image | None, model: Model) -> list[Focus]:
    """Every focus that stands out. Those of normal uptake carry a reason."""
    scale = uptake_scale(liver)
    land = survey(suv, anatomy, scale)
    heights, odds = land.basins.heights / scale, anatomy.at_peaks(land.peaks_mm)
    in_core = land.core_means(anatomy, anatomy.probabilities[Organ.LESION])
    if model.spec.close_up and (asked := close_up.worth_a_look(odds, heights)).any():
        cubes = close_up.close_ups(land.body, anatomy, land.peaks_mm[asked], scale)
        odds[asked] = close_up.second_look(model, cubes, odds[asked])
        in_core[asked] = np.maximum(in_core, odds[:, Organ.LESION])[asked]
    _weigh_with_ct(odds, in_core, land, ct, 2 * scale)
    near, far = (land.surroundings(radius_mm) / scale for radius_mm in (12, 30))
    index = suv.grid.to_index(land.peaks_mm) + 0.5
    from_edge_mm = (np.minimum(index, suv.grid.shape - index) * suv.grid.spacing_mm).min(axis=1)
    sds = (land.basins.heights - liver.suv_mean) / max(liver.suv_sd, 1e-6) if liver else np.full(len(odds), np.inf)
    belief = confidence(Peaks(odds, heights, near, far, from_edge_mm, sds))

    normal = np.array(list(NORMAL_UPTAKE))
    likeliest = normal[odds[:, normal].argmax(axis=1)]
    explained = odds[:, normal].sum(axis=1) > (1 - odds[:, Organ.LESION]) / 2
    # A basin that the network calls tumour belongs to a lesion even where it is too faint to start one.
    diseased = np.maximum(belief, in_core) >= COUNTED_FROM
    doubted = ~explained & (belief >= DOUBTFUL[0])
    kinds = np.where(diseased, Organ.LESION, np.where(explained, likeliest, np.where(doubted, Organ.OTHER, -1)))
    lesions = join_basins(land.basins, np.where(diseased, 0, -1), of_higher=0.41, of_lower=0.6)
    # A doubtful peak stays apart from the normal uptake round it, so that a reader can count it alone.
    apart = np.where((belief >= DOUBTFUL[0]) & (kinds >= 0), kinds + len(Organ), kinds)
    others = join_basins(land.basins, np.where(diseased, -1, apart), of_higher=0.0, of_lower=0.0)
    groups = np.where(diseased, lesions, others)

    sureness = np.zeros(len(groups))
    np.maximum.at(sureness, groups, belief)
    conspicuous = (heights > 3.2) & ((heights > 1.3 * far + 0.8) | np.isin(kinds, AVID_ORGANS))
    listed = (kinds >= 0) & ((sureness >= DOUBTFUL[0]) | (conspicuous & ~diseased))
    avid = anatomy.probabilities[[*AVID_ORGANS, Organ.URETER]].sum(axis=0)
    foci = []
    for group, territory in land.territories(np.where(listed[groups], groups, -1)).items():
        counted = diseased[group] and sureness[group] >= COUNTED_FROM
        if counted:
            outside_organs = anatomy.at(avid, suv.grid.positions_mm(territory)) < 0.6
            territory = territory[outside_organs] if outside_organs.any() else territory
        reason = "" if counted else NORMAL_UPTAKE.get(kinds[group], "too faint to call")
        foci.append(Focus(territory, reason=reason, confidence=round(float(sureness[group]), 3)))
    return foci


def _weigh_with_ct(odds: np.ndarray, in_core: np.ndarray, land: Landscape, ct: Image | None, least_suv: float) -> None:
    """On PET alone brown fat looks like a chain of nodes. On CT one is fat and the other is not."""
    for basin in np.flatnonzero((odds[:, Organ.BROWN_FAT] > 0.02) & (land.basins.heights > least_suv)):
        if (share := fat_share(ct, land.peaks_mm[basin])) is not None:
            odds[basin, Organ.BROWN_FAT] *= np.exp(np.interp(share, [0.05, 0.3, 0.7], [-2.5, 0, 3.5]))
            in_core[basin] = min(in_core[basin] / odds[basin].sum(), 1)
            odds[basin] /= odds[basin].sum()


def focus_near(suv: Image, points_mm: np.ndarray, reach_mm: float) -> Focus | None:
    """The highest peak within reach of any of the points, with its basin, however faint. None if no peak is there."""
    index, margin = suv.grid.to_index(points_mm), (reach_mm + 20) / suv.grid.spacing_mm
    box = box_around(index.min(axis=0) - margin, index.max(axis=0) + margin, suv.grid.shape)
    if any(side.stop <= side.start for side in box):
        return None
    local = suv.grid.crop(box)
    land = Landscape(suv, np.ones(local.shape, bool), local, 0.0)
    sample = points_mm[:: len(points_mm) // 3000 + 1]
    near = np.array([np.linalg.norm(sample - peak, axis=1).min() <= reach_mm for peak in land.peaks_mm], bool)
    if not near.any():
        return None
    groups = join_basins(land.basins, np.where(near, 0, -1), of_higher=0.6, of_lower=1.0)
    best = groups[(land.basins.heights * near).argmax()]
    return Focus(land.territories(np.where(groups == best, 0, -1))[0])
