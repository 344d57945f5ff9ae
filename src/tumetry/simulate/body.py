"""A whole body of tissues, built around an organ map."""

from dataclasses import replace

import numpy as np

from tumetry.core.grid import Grid
from tumetry.core.images import Image, LabelMap
from tumetry.imaging.regions import bounding_box
from tumetry.imaging.resample import resample_labels
from tumetry.simulate.canvas import Canvas
from tumetry.simulate.frame import draw_frame
from tumetry.simulate.organ_maps import Landmarks, Part
from tumetry.simulate.tissues import Tissue
from tumetry.simulate.viscera import draw_viscera

TISSUE_NAMES = {int(tissue): tissue.name.lower() for tissue in Tissue if tissue}
BODY_SPACING_MM = 4.0


def build_body(
    organs: LabelMap,
    rng: np.random.Generator,
    spacing_mm: float = BODY_SPACING_MM,
    legs_mm: float = 260,
    prone: bool = False,
) -> LabelMap:
    """Tissues from `legs_mm` below the bladder to the top of the organ map, in that map's patient coordinates."""
    extent = organs.grid.crop(bounding_box(organs.values > 0)).corners_mm()
    lungs = organs.grid.crop(bounding_box(organs.values == Part.LUNGS)).corners_mm().mean(axis=0)
    top = min(organs.grid.corners_mm()[:, 2].max(), extent[:, 2].max() + 120)
    origin = np.array([lungs[0] - 290, lungs[1] - 240, extent[:, 2].min() - legs_mm])
    shape = tuple(int(mm / spacing_mm) for mm in (top - origin[2] + spacing_mm, 430, 580))
    grid = Grid.axial(shape, spacing_mm, origin)

    parts = resample_labels(organs.values, organs.grid, grid)
    marks, canvas = Landmarks.of(parts, spacing_mm), Canvas(shape, spacing_mm)
    strayed = rng.normal(0, (0, 5, 3.5), marks.spine_path.shape)  # the organs only roughly tell where the spine is
    marks = replace(marks, spine_path=marks.spine_path + strayed)
    female = prone or (not len(marks.points[Part.PROSTATE]) and rng.random() < 0.7)
    draw_frame(canvas, marks, rng, female, prone)
    draw_viscera(canvas, parts, marks, rng, female)
    return LabelMap(canvas.labels, grid, TISSUE_NAMES, "automatic")


def simulated_ct(body: LabelMap, lesions: np.ndarray, rng: np.random.Generator) -> Image:
    hu = np.full(len(Tissue), 40, np.float32)
    hu[[Tissue.AIR, Tissue.CATHETER, Tissue.GAS, Tissue.LUNG]] = -1000, -1000, -600, -780
    hu[[Tissue.FAT, Tissue.VISCERAL_FAT, Tissue.BROWN_FAT, Tissue.NODES, Tissue.BREAST]] = -100, -90, -80, -60, -50
    hu[[Tissue.LIVER, Tissue.BLADDER, Tissue.SPINE, Tissue.BONE]] = 58, 8, 260, 420
    values = hu[body.values]
    values[(lesions > 0) & (values < 100)] = 35
    return Image(values + 10 * rng.standard_normal(values.shape, np.float32), body.grid, "HU")
