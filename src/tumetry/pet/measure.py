"""Numbers from an outline. Outlines are flat indices into the PET's own grid."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tumetry.core.images import Image
from tumetry.core.lesions import Burden, Lesion
from tumetry.imaging.regions import longest_distance_mm, union

PEAK_RADIUS_MM = (3000 / (4 * np.pi)) ** (1 / 3)  # a sphere of 1 mL


def suv_peak(suv: Image, voxels: np.ndarray, unknown: np.ndarray | None = None) -> float:
    """The highest mean of a 1 mL sphere centred on a voxel of the lesion. What lies outside the scan is left out."""
    offsets, weights = _sphere(tuple(suv.grid.affine[:3, :3].round(6).ravel()))
    reach = np.abs(offsets).max(axis=0)
    index = np.stack(np.unravel_index(voxels, suv.grid.shape), axis=1)
    low, high = index.min(axis=0) - reach, index.max(axis=0) + reach + 1
    box = tuple(slice(max(a, 0), min(b, n)) for a, b, n in zip(low, high, suv.grid.shape, strict=True))
    values, known = np.zeros((2, *(high - low)), np.float32)
    within = tuple(slice(side.start - a, side.stop - a) for side, a in zip(box, low, strict=True))
    values[within], known[within] = suv.values[box], 1
    if unknown is not None and len(unknown):
        gaps = np.stack(np.unravel_index(unknown, suv.grid.shape), axis=1)
        known[tuple((gaps[((gaps >= low) & (gaps < high)).all(axis=1)] - low).T)] = 0
    strides = np.array([values[0].size, values.shape[2], 1])
    centres, steps, whole = (index - low) @ strides, offsets @ strides, known.all()
    best = -np.inf
    for start in range(0, len(centres), 4096):
        spheres = centres[start : start + 4096, None] + steps
        share = 1 if whole else np.maximum(known.take(spheres) @ weights, 1e-6)
        best = max(best, float((values.take(spheres) @ weights / share).max()))
    return best


@lru_cache(maxsize=8)
def _sphere(axes: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Voxel offsets and the share of the sphere in each, from points about 0.3 mm apart in every voxel."""
    matrix = np.reshape(axes, (3, 3))
    reach = np.floor(PEAK_RADIUS_MM * np.linalg.norm(np.linalg.inv(matrix), axis=1) + 0.5).astype(int)
    parts = np.clip(np.ceil(np.linalg.norm(matrix, axis=0) / 0.3), 1, 40).astype(int)
    z, y, x = np.ix_(*((np.arange((2 * r + 1) * n) + 0.5) / n - r - 0.5 for r, n in zip(reach, parts, strict=True)))
    inside = sum((row[0] * z + row[1] * y + row[2] * x) ** 2 for row in matrix) <= PEAK_RADIUS_MM**2
    counts = np.reshape(inside, np.c_[2 * reach + 1, parts].ravel()).sum(axis=(1, 3, 5))
    return np.argwhere(counts) - reach, (counts[counts > 0] / counts.sum()).astype(np.float32)


def suv_mean(suv: Image, voxels: np.ndarray, unknown: np.ndarray) -> float:
    known = np.setdiff1d(voxels, unknown, assume_unique=True) if len(unknown) else voxels
    return float(suv.values.take(known).mean(dtype=float)) if len(known) else 0.0


def volume_and_glycolysis(suv: Image, outlines: Sequence[np.ndarray], unknown: np.ndarray) -> tuple[float, float]:
    """MTV in mL and TLG in g, taking 1 g per mL. A voxel in two outlines counts once."""
    voxels = union(outlines)
    mtv_ml = len(voxels) * suv.grid.voxel_ml
    return mtv_ml, mtv_ml * suv_mean(suv, voxels, unknown)


def burden(counted: Sequence[Lesion], mtv_ml: float, tlg_g: float) -> Burden:
    if not counted:
        return Burden(0, 0.0, 0.0)
    return Burden(
        lesion_count=len(counted),
        mtv_ml=mtv_ml,
        tlg_g=tlg_g,
        suv_max=max(lesion.suv_max for lesion in counted),
        suv_peak=max(lesion.suv_peak for lesion in counted),
        suv_mean=tlg_g / mtv_ml,
        dmax_mm=longest_distance_mm(np.array([lesion.position_mm for lesion in counted])),
    )
