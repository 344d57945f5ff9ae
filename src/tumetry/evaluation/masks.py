"""A predicted mask against a reference. Both are sorted flat indices into one grid."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.imaging.regions import connected_pieces

LEAST_LESION_ML = 0.3
_EIGHTEEN = ndimage.generate_binary_structure(3, 2)


@dataclass(frozen=True)
class Overlap:
    """Two empty masks agree perfectly. With one empty, Dice is 0 and there is no distance."""

    dice: float
    iou: float
    sensitivity: float | None
    hd_mm: float | None
    hd95_mm: float | None
    assd_mm: float | None


@dataclass(frozen=True)
class ReferenceLesion:
    mtv_ml: float
    suv_max: float | None
    found: bool
    dice: float


@dataclass(frozen=True)
class Detection:
    lesion_precision: float | None
    lesion_recall: float | None
    fpv_ml: float
    fnv_ml: float
    lesions: tuple[ReferenceLesion, ...]


def overlap(predicted: np.ndarray, reference: np.ndarray, grid: Grid) -> Overlap:
    """Distances run between the centres of surface voxels. HD95 is the larger of the two directed percentiles."""
    if not len(predicted) and not len(reference):
        return Overlap(1.0, 1.0, None, 0.0, 0.0, 0.0)
    shared, total = int(_among(predicted, reference).sum()), len(predicted) + len(reference)
    shares = 2 * shared / total, shared / (total - shared), shared / len(reference) if len(reference) else None
    if not len(predicted) or not len(reference):
        return Overlap(*shares, None, None, None)
    a, b = _surface(predicted, grid), _surface(reference, grid)
    there, back = _distances_mm(a, b, grid), _distances_mm(b, a, grid)
    both = np.r_[there, back]
    return Overlap(
        *shares, float(both.max()), float(max(np.percentile(there, 95), np.percentile(back, 95))), float(both.mean())
    )


def detection(predicted: np.ndarray, reference: np.ndarray, grid: Grid, suv: Image | None = None) -> Detection:
    """Precision and recall count 26-connected pieces over 0.3 mL. FPV and FNV are autoPET's, 18-connected."""
    marked = connected_pieces(predicted, grid)
    piece_of = np.empty(len(predicted), int)
    for number, piece in enumerate(marked):
        piece_of[np.searchsorted(predicted, piece)] = number
    lesions = []
    for piece in connected_pieces(reference, grid):
        if len(piece) * grid.voxel_ml > LEAST_LESION_ML:
            hits = piece_of[np.searchsorted(predicted, piece[_among(piece, predicted)])]
            dice = 2 * len(hits) / (len(piece) + sum(len(marked[n]) for n in np.unique(hits)))
            suv_max = float(suv.values.take(piece).max()) if suv else None
            lesions.append(ReferenceLesion(len(piece) * grid.voxel_ml, suv_max, bool(len(hits)), dice))
    true = [_among(piece, reference).any() for piece in marked if len(piece) * grid.voxel_ml > LEAST_LESION_ML]

    def untouched_ml(voxels: np.ndarray, other: np.ndarray) -> float:
        return grid.voxel_ml * sum(
            len(p) for p in connected_pieces(voxels, grid, _EIGHTEEN) if not _among(p, other).any()
        )

    return Detection(
        lesion_precision=float(np.mean(true)) if true else None,
        lesion_recall=float(np.mean([lesion.found for lesion in lesions])) if lesions else None,
        fpv_ml=untouched_ml(predicted, reference),
        fnv_ml=untouched_ml(reference, predicted),
        lesions=tuple(lesions),
    )


def _among(voxels: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (
        others.take(np.searchsorted(others, voxels), mode="clip") == voxels
        if len(others)
        else np.zeros(len(voxels), bool)
    )


def _surface(voxels: np.ndarray, grid: Grid) -> np.ndarray:
    inner = np.ones(len(voxels), bool)
    strides = grid.shape[1] * grid.shape[2], grid.shape[2], 1
    for index, size, stride in zip(np.unravel_index(voxels, grid.shape), grid.shape, strides, strict=True):
        inner &= (index > 0) & (index < size - 1)
        inner[inner] = _among(voxels[inner] - stride, voxels) & _among(voxels[inner] + stride, voxels)
    return voxels[~inner]


def _distances_mm(source: np.ndarray, target: np.ndarray, grid: Grid) -> np.ndarray:
    distances, apart = np.zeros(len(source)), ~_among(source, target)
    tree = KDTree(grid.positions_mm(target), balanced_tree=False, compact_nodes=False)
    distances[apart] = tree.query(grid.positions_mm(source[apart]))[0]
    return distances
