"""DICOM SEG and RTSTRUCT, as voxels on a grid of their own or of the image that they were drawn on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pydicom
from pydicom.pixels import iter_pixels

from tumetry.core.errors import InputError
from tumetry.core.grid import Grid, check_size
from tumetry.imaging.outlines import fill_polygons
from tumetry.io.dicom.stack import frame_tags, plane_axes
from tumetry.io.dicom.values import number, numbers, text

_ANATOMY = {"123037004", "91723000", "T-D000A", "309825002", "R-42018"}  # structures, and reference regions
_TISSUE = {"85756007", "T-D0050"}
_TUMOUR_WORDS = ("tumo", "lesion", "mass", "neoplasm", "metasta", "nodule", "cancer", "carcinoma")


@dataclass(frozen=True, eq=False)
class Drawn:
    name: str
    voxels: np.ndarray
    grid: Grid


def segment_names(seg: pydicom.Dataset) -> dict[int, str]:
    return {int(s.SegmentNumber): text(s.get("SegmentLabel")) or str(s.SegmentNumber) for s in seg.SegmentSequence}


def normal_segments(seg: pydicom.Dataset) -> set[int]:
    """Segments coded as normal anatomy. Plain "tissue" is what editors write by default, so it says nothing."""
    normal = {0}
    for segment in seg.SegmentSequence:
        category, kind = (
            (segment.get(f"SegmentedProperty{part}CodeSequence") or [pydicom.Dataset()])[0]
            for part in ("Category", "Type")
        )
        coded = text(category.get("CodeValue")) in _ANATOMY | _TISSUE and text(kind.get("CodeValue")) not in _TISSUE
        if coded and not any(word in text(kind.get("CodeMeaning")).lower() for word in _TUMOUR_WORDS):
            normal.add(int(segment.SegmentNumber))
    return normal


def read_segments(seg: pydicom.Dataset, wanted: dict[int, str], images: Sequence[Grid]) -> Iterator[Drawn]:
    frames = frame_tags(seg)
    check_size((1, seg.Rows, seg.Columns))
    positions = np.array([numbers(frame["ImagePositionPatient"], 3) for frame in frames])
    normal, row_step, column_step = plane_axes(frames[0] | {"Rows": seg.Rows, "Columns": seg.Columns})
    stated_mm = number(frames[0].get("SpacingBetweenSlices")) or number(frames[0].get("SliceThickness"))
    step = _slice_step(positions, normal, (row_step, column_step), stated_mm, images)
    origin = positions[np.argmin(positions @ normal)]
    planes = np.rint((positions - origin) @ normal / (step @ normal)).astype(int)
    affine = np.eye(4)
    affine[:3] = np.c_[step, row_step, column_step, origin]
    grid = Grid((int(planes.max()) + 1, seg.Rows, seg.Columns), affine)
    if np.abs(grid.to_index(positions) - np.c_[planes, 0 * planes, 0 * planes]).max() > 0.35:
        raise InputError("the frames of the SEG do not lie on one even grid.", "Export it on the grid of its image.")

    kind = text(seg.SegmentationType)
    least = seg.MaximumFractionalValue / 2 if kind == "FRACTIONAL" else 1
    found: dict[int, list[np.ndarray]] = {segment: [np.empty(0, int)] for segment in wanted}
    for frame, plane, pixels in zip(frames, planes, iter_pixels(seg, raw=True), strict=True):
        for segment in wanted:
            if kind == "LABELMAP" or segment == int(frame["ReferencedSegmentNumber"]):
                inside = pixels == segment if kind == "LABELMAP" else pixels >= least
                found[segment].append(np.flatnonzero(inside) + plane * pixels.size)
    for segment, name in wanted.items():
        yield Drawn(name, np.unique(np.concatenate(found[segment])), grid)


def _slice_step(
    positions: np.ndarray,
    normal: np.ndarray,
    in_plane: tuple[np.ndarray, np.ndarray],
    stated_mm: float | None,
    images: Sequence[Grid],
) -> np.ndarray:
    """Frames may be sparse and the stated spacing stale, so the image that they were drawn on decides first."""
    for grid in images:
        index, axis = grid.to_index(positions), _normal_axis(grid, normal)
        same_pixels = np.allclose(
            sorted(np.delete(grid.spacing_mm, axis)), sorted(np.linalg.norm(in_plane, axis=1)), 1e-3
        )
        if same_pixels and np.abs(index - np.rint(index)).max() < 0.1:
            return grid.affine[:3, axis] * np.sign(grid.affine[:3, axis] @ normal)
    heights = positions @ normal
    gap_mm = _usual_gap_mm(heights)
    if stated_mm and (not gap_mm or abs(gap_mm / stated_mm - max(1, round(gap_mm / stated_mm))) < 0.02):
        gap_mm = abs(stated_mm)
    if not gap_mm:
        raise InputError("the SEG has one plane and no slice spacing.", "Export it with its geometry.")
    span = positions[heights.argmax()] - positions[heights.argmin()]
    return span / round(np.ptp(heights) / gap_mm) if np.ptp(heights) > gap_mm / 2 else normal * gap_mm


def _normal_axis(grid: Grid, normal: np.ndarray) -> int:
    return int(np.abs(normal @ grid.affine[:3, :3] / grid.spacing_mm).argmax())


def _usual_gap_mm(heights: np.ndarray) -> float | None:
    gaps = np.diff(np.sort(heights))
    gaps = gaps[gaps > 0.15]
    return float(gaps[gaps < 1.3 * gaps.min()].mean()) if len(gaps) else None


def structure_names(rtstruct: pydicom.Dataset) -> dict[int, str]:
    return {int(r.ROINumber): text(r.get("ROIName")) or str(r.ROINumber) for r in rtstruct.StructureSetROISequence}


def read_structures(rtstruct: pydicom.Dataset, wanted: dict[int, str], images: Sequence[Grid]) -> Iterator[Drawn]:
    contours: dict[int, list[np.ndarray]] = {structure: [] for structure in wanted}
    for item in rtstruct.ROIContourSequence:
        if int(item.ReferencedROINumber) in wanted:
            contours[int(item.ReferencedROINumber)] += [
                np.array(contour.ContourData, float).reshape(-1, 3)
                for contour in item.get("ContourSequence") or []
                if text(contour.ContourGeometricType).startswith("CLOSED") and len(contour.ContourData) >= 9
            ]
    # Where the file lists the slices that it was drawn on, a gap between contours is a gap in the structure.
    listed = {
        len(series.get("ContourImageSequence") or ())
        for frame in rtstruct.get("ReferencedFrameOfReferenceSequence") or ()
        for study in frame.get("RTReferencedStudySequence") or ()
        for series in study.get("RTReferencedSeriesSequence") or ()
    }
    for structure, name in wanted.items():
        polygons = contours[structure]
        yield (
            Drawn(name, *_rasterise(polygons, images, listed)) if polygons else Drawn(name, np.empty(0, int), images[0])
        )


def _rasterise(polygons: list[np.ndarray], images: Sequence[Grid], listed: set[int]) -> tuple[np.ndarray, Grid]:
    areas = [np.cross(p - p[0], np.roll(p, -1, axis=0) - p[0]).sum(axis=0) for p in polygons]
    normal = max(areas, key=lambda area: float(np.linalg.norm(area)))
    normal = normal / np.linalg.norm(normal)
    heights = np.array([(polygon @ normal).mean() for polygon in polygons])
    lattice = _contour_lattice(polygons, normal, heights, images, listed)
    points = lattice.to_index(np.concatenate(polygons))
    low, high = np.floor(points.min(axis=0)).astype(int), np.ceil(points.max(axis=0)).astype(int)
    grid = lattice.crop(tuple(slice(a, b + 1) for a, b in zip(low, high, strict=True)))
    by_plane: dict[int, list[np.ndarray]] = {}
    for index in map(grid.to_index, polygons):
        by_plane.setdefault(round(index[:, 0].mean()), []).append(index[:, 1:].round(6))
    size = grid.shape[1] * grid.shape[2]
    voxels = [np.flatnonzero(fill_polygons(by_plane[n], grid.shape[1:])) + n * size for n in sorted(by_plane)]
    if any(map(len, voxels)):
        return np.concatenate(voxels), grid
    # Too small to hold a voxel's centre, but it is still a lesion.
    centre = np.rint(grid.to_index(polygons[0].mean(axis=0))).astype(int)
    return np.array([np.ravel_multi_index(tuple(centre), grid.shape)]), grid


def _contour_lattice(
    polygons: list[np.ndarray], normal: np.ndarray, heights: np.ndarray, images: Sequence[Grid], listed: set[int]
) -> Grid:
    """The image whose slices the contours lie on, or else a fine lattice with their own spacing."""
    gap_mm = _usual_gap_mm(heights)
    for grid in images:
        axis = _normal_axis(grid, normal)
        planes = grid.to_index(np.concatenate(polygons))[:, axis]
        used = np.unique(np.rint(planes))
        # Contours on every second slice were drawn on thicker slices than these.
        consecutive = len(used) < 3 or np.diff(used).min() == 1 or grid.shape[axis] in listed
        if np.abs(planes - np.rint(planes)).max() < 0.1 and consecutive:
            return Grid((1, 1, 1), grid.affine[:, [axis, *(a for a in range(3) if a != axis), 3]])
    pet = images[0]
    across = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    across *= pet.spacing_mm.min() / 4 / np.linalg.norm(across)
    step_mm = gap_mm if gap_mm and gap_mm <= 12 else pet.spacing_mm[_normal_axis(pet, normal)]
    affine = np.eye(4)
    affine[:3] = np.c_[normal * step_mm, across, np.cross(normal, across), normal * heights.min()]
    lattice = Grid((1, 1, 1), affine)
    planes = (heights - heights.min()) / step_mm
    if np.abs(planes - np.rint(planes)).max() > 0.4 or any(np.ptp(p @ normal) > step_mm / 2 for p in polygons):
        raise InputError(
            "the contours are not on parallel, evenly spaced planes.", "Export the outline as SEG or NIfTI."
        )
    return lattice
