"""Normal uptake to compare lesions with: liver, blood pool, spleen and marrow."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from tumetry.core.images import Image
from tumetry.core.lesions import Reference
from tumetry.core.organs import Organ
from tumetry.imaging.regions import bounding_box, box_around, largest_piece
from tumetry.pet.anatomy import Anatomy

LIVER_RADIUS_MM = 15.0
BLOOD_RADIUS_MM, BLOOD_LENGTH_MM = 5.0, 20.0


def liver_reference(suv: Image, anatomy: Anatomy, lesion_voxels: np.ndarray | None = None) -> Reference | None:
    """A 3 cm sphere deep in the right lobe, clear of lesions and of the scan's edge."""
    liver = (anatomy.labels == Organ.LIVER) & (anatomy.probabilities[Organ.LESION] < 0.1)
    if np.count_nonzero(liver) * anatomy.grid.voxel_ml < 150:
        return None
    if lesion_voxels is not None:
        index = np.rint(anatomy.grid.to_index(suv.grid.positions_mm(lesion_voxels))).astype(int)
        liver[tuple(np.clip(index, 0, np.subtract(liver.shape, 1)).T)] = False
    box = bounding_box(liver)
    depth_mm = ndimage.distance_transform_edt(np.pad(liver[box], 1), anatomy.grid.spacing_mm)[1:-1, 1:-1, 1:-1]
    clearance_mm = LIVER_RADIUS_MM + anatomy.grid.spacing_mm.max() / 2
    if depth_mm.max() < clearance_mm:
        return None
    # The middle of all the deepest places moves less from scan to scan than the single deepest.
    points = anatomy.grid.crop(box).positions_mm(
        np.flatnonzero(largest_piece(depth_mm >= max(depth_mm.max() - 6, clearance_mm)))
    )
    centre = points[np.linalg.norm(points - points.mean(axis=0) - (-6, 0, 0), axis=1).argmin()]
    return liver_sphere(suv, centre)


def liver_sphere(suv: Image, centre_mm: np.ndarray) -> Reference | None:
    return _reference(suv, centre_mm, LIVER_RADIUS_MM, lambda offset: np.linalg.norm(offset, axis=1) <= LIVER_RADIUS_MM)


def blood_pool_reference(suv: Image, anatomy: Anatomy) -> Reference | None:
    """A cylinder 1 cm across and 2 cm long in the descending thoracic aorta, away from hot neighbours."""
    if anatomy.volume_ml(Organ.AORTA) < 10 or anatomy.volume_ml(Organ.LUNG) < 300:
        return None
    box = bounding_box(anatomy.labels == Organ.AORTA, 3)
    aorta = anatomy.probabilities[Organ.AORTA][box]
    fit = ndimage.gaussian_filter(aorta, (1.8, 0.7, 0.7), mode="constant")
    values = anatomy.suv.values[box]
    spill = ndimage.maximum_filter(values, 5) / max(float(np.median(values[aorta >= aorta.max() / 2])), 0.01)
    best = np.unravel_index((fit / np.maximum(spill, 1.4)).argmax(), fit.shape)
    if fit[best] < 0.4:
        return None
    near = box_around(np.subtract(best, 1), np.add(best, 1), fit.shape)
    centre = anatomy.grid.crop(box).crop(near).to_patient(ndimage.center_of_mass(fit[near] ** 4))
    radius_mm = max(BLOOD_RADIUS_MM, 0.71 * suv.grid.spacing_mm[1:].max())

    def inside(offset: np.ndarray) -> np.ndarray:
        return (np.hypot(offset[:, 0], offset[:, 1]) <= radius_mm) & (np.abs(offset[:, 2]) <= BLOOD_LENGTH_MM / 2)

    return _reference(suv, centre, BLOOD_LENGTH_MM, inside)


def organ_suv_mean(anatomy: Anatomy, organ: Organ, least_ml: float = 15) -> float | None:
    """The mean away from the organ's blurred edge."""
    core = ndimage.binary_erosion(anatomy.labels == organ)
    return float(anatomy.suv.values[core].mean()) if core.sum() * anatomy.grid.voxel_ml >= least_ml else None


def _reference(
    suv: Image, centre_mm: np.ndarray, reach_mm: float, inside: Callable[[np.ndarray], np.ndarray]
) -> Reference | None:
    centre, reach = suv.grid.to_index(centre_mm), reach_mm / suv.grid.spacing_mm + 1
    local = suv.crop(box_around(centre - reach, centre + reach, suv.grid.shape))
    values = local.values.ravel()[inside(local.grid.positions_mm(np.arange(local.values.size)) - centre_mm)]
    if len(values) < 2 or values.mean() <= 0:
        return None
    x, y, z = centre_mm.tolist()
    return Reference((x, y, z), float(values.mean()), float(values.std(ddof=1)), float(values.max()))
