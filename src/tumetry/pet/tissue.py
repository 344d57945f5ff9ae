"""What tissue a focus lies in, from the organ map and, where there is one, the CT."""

import numpy as np
from scipy import ndimage

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.organs import Organ
from tumetry.imaging.regions import local_mask
from tumetry.pet.anatomy import Anatomy

_HOSTS = (Organ.LIVER, Organ.LUNG, Organ.SPLEEN, Organ.BREAST, Organ.BONE)


def hounsfield(ct: Image | None, points_mm: np.ndarray) -> np.ndarray:
    """CT values at those of the points that the CT covers."""
    if ct is None:
        return np.empty(0)
    covered = points_mm[ct.grid.contains(points_mm)]
    return ct.values[tuple(np.clip(np.rint(ct.grid.to_index(covered)).astype(int), 0, np.subtract(ct.grid.shape, 1)).T)]


def fat_share(ct: Image | None, centre_mm: np.ndarray) -> float | None:
    """How much of the 8 mm round a point is fat, or None without a CT there."""
    hu = hounsfield(ct, centre_mm + (np.array(list(np.ndindex(5, 5, 5))) - 2) * 2.0)
    return float(((hu > -190) & (hu < -25)).mean()) if len(hu) else None


def locate(voxels: np.ndarray, grid: Grid, anatomy: Anatomy, organs: np.ndarray, ct: Image | None) -> str:
    """A lesion's organ, or else its region of the body. Empty where nothing in view tells."""
    box, mask = local_mask(voxels, grid, 10)
    around = ndimage.maximum_filter(mask, 2 * np.ceil(8 / grid.spacing_mm).astype(int) + 1) & ~mask
    points = grid.positions_mm(voxels[:: len(voxels) // 2000 + 1])
    inner = hounsfield(ct, points)
    if len(inner) and (inner > 150).mean() > 0.4:
        return Organ.BONE.label
    outer = hounsfield(ct, grid.crop(box).positions_mm(np.flatnonzero(around)))
    shares = np.bincount(organs[box][around], minlength=len(Organ)) / max(around.sum(), 1)
    if len(outer) and shares[Organ.LUNG] > 0.1:  # air beside the skin is as dark as lung
        shares[Organ.LUNG] = 1.2 * ((outer < -400) & (outer > -980)).mean()
    shares = np.maximum(shares, np.bincount(organs.take(voxels), minlength=len(Organ)) / len(voxels))
    host = max(_HOSTS, key=lambda organ: shares[organ])
    if shares[host] > 0.4:
        return host.label
    return _region(points.mean(axis=0), anatomy)


def _region(point_mm: np.ndarray, anatomy: Anatomy) -> str:
    x, y, z = point_mm
    spans = {}
    for organ, least_ml in ((Organ.LUNG, 300), (Organ.LIVER, 300), (Organ.BLADDER, 8), (Organ.BRAIN, 60)):
        if (span := anatomy.spans_mm.get(organ)) is not None and anatomy.volume_ml(organ) >= least_ml:
            spans[organ] = span
    if Organ.BLADDER in spans and z < spans[Organ.BLADDER][1, 2] + 75:
        middle = spans[Organ.BLADDER].mean(axis=0)
        return "arm" if abs(x - middle[0]) > 215 else "leg" if z < middle[2] - 75 else "pelvis"
    if Organ.LUNG not in spans:
        return "abdomen" if Organ.LIVER in spans else "head and neck" if Organ.BRAIN in spans else ""
    low, high = spans[Organ.LUNG]
    aside_mm = abs(x - (low[0] + high[0]) / 2)
    if aside_mm > (high[0] - low[0]) / 2 + 65 or (z > high[2] + 40 and aside_mm > 100):
        return "arm"
    if z > high[2]:
        return "head and neck"
    if z < (spans[Organ.LIVER][1, 2] - 30 if Organ.LIVER in spans else low[2] + 30):
        return "abdomen"
    return "mediastinum" if aside_mm < 55 and low[1] + 10 < y < high[1] - 45 else "chest"
