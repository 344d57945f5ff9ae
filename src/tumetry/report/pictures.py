"""Projections and fused slices, in radiological orientation. Text and marks are left to the page, to stay sharp."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image as Raster
from scipy import ndimage

from tumetry.core.grid import Box, Grid
from tumetry.core.images import Image
from tumetry.core.lesions import Lesion, PetAnalysis
from tumetry.imaging.regions import bounding_box, local_mask

_PROJECTION_MM = 1.25
_SLICE_PIXELS = 240
_COUNTED, _EXCLUDED = (214, 40, 57), (125, 140, 160)
# The page's right and down as LPS directions, then the letters at its left, right, top and bottom.
_PLANES = {
    "Axial": ((1, 0, 0), (0, 1, 0), "RLAP"),
    "Coronal": ((1, 0, 0), (0, 0, -1), "RLSI"),
    "Sagittal": ((0, 1, 0), (0, 0, -1), "APSI"),
}


@dataclass(frozen=True, eq=False)
class Projection:
    """A maximum-intensity projection with the outlines that fall on it. Its coordinates are mm from the top left."""

    suv: np.ndarray
    counted: np.ndarray
    excluded: np.ndarray
    grid: Grid
    across: int

    @property
    def size_mm(self) -> tuple[float, float]:
        extent = self.grid.spacing_mm * self.grid.shape
        return float(extent[self.across]), float(extent[0])

    @property
    def letters(self) -> str:
        return "RL" if self.across == 2 else "AP"

    def locate(self, point_mm: Iterable[float]) -> tuple[float, float]:
        position = (self.grid.to_index(list(point_mm)) + 0.5) * self.grid.spacing_mm
        return round(float(position[self.across]), 1), round(self.size_mm[1] - float(position[0]), 1)

    def picture(self, window_suv: float) -> str:
        width, height = (max(2, round(mm / _PROJECTION_MM)) for mm in self.size_mm)
        suv, excluded, counted = (_resized(p[::-1], width, height) for p in (self.suv, self.excluded, self.counted))
        pixels = np.repeat(255 * (1 - np.clip(suv / window_suv, 0, 1))[..., None], 3, axis=2)
        excluded, counted = excluded > 0.45, counted > 0.45
        pixels[excluded & ~counted] = 0.35 * pixels[excluded & ~counted] + 0.65 * np.array(_EXCLUDED)
        pixels[_rim(counted, 5)] = _COUNTED
        return data_uri(pixels)

    def labels(self, lesions: Iterable[Lesion], size_mm: float) -> list[tuple[Lesion, float, float, float, float]]:
        """Each lesion with its point and a free place for its number, as (lesion, x, y, label x, label y)."""
        angles = np.radians([-30, -150, 30, 150, -75, 105, 0, 180])
        placed, taken = [], np.empty((0, 2))
        for lesion in lesions:
            point = self.locate(lesion.position_mm)
            reach = min(lesion.diameter_mm / 2, 45) + size_mm * np.array([1.2, 2.4, 3.6])[:, None, None]
            outwards = np.c_[np.cos(angles) * (1 if point[0] > self.size_mm[0] / 2 else -1), np.sin(angles)]
            options = np.clip((point + reach * outwards).reshape(-1, 2), size_mm, np.subtract(self.size_mm, size_mm))
            room = np.linalg.norm(options[:, None] - taken, axis=2).min(axis=1, initial=1.7 * size_mm)
            taken = np.r_[taken, options[room.argmax()][None]]
            placed.append((lesion, *point, round(float(taken[-1, 0]), 1), round(float(taken[-1, 1]), 1)))
        return placed


def projections(analysis: PetAnalysis) -> tuple[Projection, Projection]:
    """From the front, and from the patient's left."""
    suv = analysis.study.suv
    box = _body_box(analysis)
    views = []
    for depth, across in ((1, 2), (2, 1)):
        marks = {
            status: np.zeros((suv.grid.shape[0], suv.grid.shape[across]), bool) for status in ("counted", "excluded")
        }
        for lesion in analysis.lesions:
            index = np.unravel_index(analysis.outlines[lesion.lesion_id], suv.grid.shape)
            marks[lesion.status][index[0], index[across]] = True
        flat = box[0], box[across]
        views.append(
            Projection(
                suv.values[box].max(axis=depth),
                marks["counted"][flat],
                marks["excluded"][flat],
                suv.grid.crop(box),
                across,
            )
        )
    return views[0], views[1]


def projection_of(
    image: Image, across: int, counted: np.ndarray | None = None, shaded: np.ndarray | None = None
) -> Projection:
    """Any image from the front (2) or the side (1), with one mask outlined and another shaded."""
    values = image.values.max(axis=3 - across)
    marks = (
        np.zeros(values.shape, bool) if m is None else np.asarray(m.any(axis=3 - across)) for m in (counted, shaded)
    )
    return Projection(values, next(marks), next(marks), image.grid, across)


def _body_box(analysis: PetAnalysis) -> Box:
    suv = analysis.study.suv
    footprint = suv.values[::2].mean(axis=0)
    body = footprint > 0.03 * np.percentile(footprint, 99)
    for voxels in analysis.outlines.values():
        body.put(voxels % body.size, True)
    return (slice(0, suv.grid.shape[0]), *bounding_box(body[None], 25 / suv.grid.spacing_mm)[1:])


def window_suv(analysis: PetAnalysis) -> float:
    """Black is three times the liver, so that the liver is the same grey in every report."""
    liver = analysis.measurements.liver
    return float(f"{3 * liver.suv_mean:.1g}" if liver else 6)


def fused_slices(analysis: PetAnalysis, lesion: Lesion, window: float) -> list[dict[str, object]]:
    """Three planes through the lesion's hottest voxel, with its outline."""
    suv, voxels = analysis.study.suv, analysis.outlines[lesion.lesion_id]
    hottest = suv.grid.positions_mm(voxels[suv.values.take(voxels).argmax()])
    box, mask = local_mask(voxels, suv.grid, suv.grid.spacing_mm.max())
    outline = Image(mask.astype(np.float32), suv.grid.crop(box), "1")
    field_mm = max(170.0, 1.5 * lesion.diameter_mm)
    views: list[dict[str, object]] = []
    for name, (right, down, letters) in _PLANES.items():
        centre = np.where(np.add(right, down) == 0, hottest, lesion.position_mm)
        sample = partial(_square, np.array([centre, centre + right, centre + down]), field_mm)
        heat = np.clip(sample(suv, 0) / window, 0, 1)[..., None]
        if analysis.study.ct:
            grey = np.interp(sample(analysis.study.ct, -1000), [-1000, -160, 240, 1000], [0, 45, 190, 255])[..., None]
            opacity = np.clip(1.5 * heat - 0.1, 0, 0.85)
            pixels = (1 - opacity) * grey + opacity * 255 * np.clip(3 * heat - np.array([0, 1, 2.2]), 0, 1)
        else:
            pixels = np.repeat(255 * (1 - heat), 3, axis=2)
        pixels[_rim(sample(outline, 0) >= 0.5, 3)] = (0, 225, 255) if analysis.study.ct else _COUNTED
        views.append({"name": name, "letters": letters, "picture": data_uri(pixels), "field_mm": field_mm})
    return views


def _square(frame_mm: np.ndarray, field_mm: float, image: Image, outside: float) -> np.ndarray:
    """`frame_mm` is the centre, and the points 1 mm right of it and below it. Enlarging is cheaper than sampling."""
    count = min(round(2 * field_mm / image.grid.spacing_mm.min()) + 1, _SLICE_PIXELS)
    steps = ((np.arange(count) + 0.5) / count - 0.5) * field_mm
    start, right, down = image.grid.to_index(frame_mm)[..., None, None]
    index = start + (down - start) * steps[:, None] + (right - start) * steps
    plane = ndimage.map_coordinates(image.values, index, np.float32, order=1, mode="grid-constant", cval=outside)
    return _resized(plane, _SLICE_PIXELS, _SLICE_PIXELS)


def _resized(plane: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Raster.fromarray(plane.astype(np.float32)).resize((width, height), Raster.Resampling.BILINEAR))


def _rim(mask: np.ndarray, width: int) -> np.ndarray:
    return ndimage.maximum_filter(mask, width) & ~mask


def data_uri(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Raster.fromarray(pixels.astype(np.uint8)).save(buffer, "JPEG", quality=90, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
