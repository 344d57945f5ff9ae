"""The reports of one DCE-MRI, and of a patient's visits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image as Raster

from tumetry.core.changes import Delta
from tumetry.core.dce import DceAnalysis, DceMeasurements
from tumetry.imaging.regions import bounding_box
from tumetry.report.pages import render
from tumetry.report.pictures import data_uri

_WIDTH = 460
_KINETICS = np.array([(60, 130, 255), (60, 200, 90), (235, 50, 50)])  # persistent, plateau, washout
_LETTERS = ("RLAP", "RLSI", "APSI")
_TITLES = {
    "ftv_ml": "FTV (mL)",
    "longest_diameter_mm": "Longest diameter (mm)",
    "sphericity": "Sphericity",
    "peak_enhancement_pct": "Peak enhancement (%)",
    "washout_fraction": "Washout",
    "plateau_fraction": "Plateau",
    "persistent_fraction": "Persistent",
}


class Views(NamedTuple):
    """Pictures in the plane of acquisition, and the letters at their left, right, top and bottom."""

    projection: str
    ratio: str
    crop: str
    letters: str


def views_of(analysis: DceAnalysis, ratio: np.ndarray | None) -> Views:
    study, axis = analysis.study, analysis.study.slice_axis
    early = study.early.values
    height_mm, width_mm = np.delete(study.early.grid.spacing_mm * early.shape, axis)

    def grey(plane: np.ndarray) -> np.ndarray:
        return np.repeat(255 * np.clip(plane / max(np.percentile(plane, 99.8), 1e-6), 0, 1)[..., None], 3, axis=2)

    def shown(pixels: np.ndarray) -> str:
        raster = Raster.fromarray((pixels if axis == 0 else pixels[::-1]).astype(np.uint8))
        return data_uri(
            np.asarray(raster.resize((_WIDTH, max(1, round(_WIDTH * height_mm / width_mm))), Raster.Resampling.BICUBIC))
        )

    projection = grey((early - study.phases[0].values if ratio is not None else early).max(axis=axis))
    if analysis.region.any():
        rows, columns = (side for n, side in enumerate(bounding_box(analysis.region)) if n != axis)
        projection[[rows.start, rows.stop - 1], columns] = projection[rows, [columns.start, columns.stop - 1]] = (
            255,
            210,
            0,
        )
    index = int(
        np.moveaxis(analysis.tumour if analysis.tumour.any() else analysis.region, axis, 0).sum(axis=(1, 2)).argmax()
    )
    overlay, inside = grey(early.take(index, axis)), analysis.tumour.take(index, axis)
    if ratio is not None:
        overlay[inside] = _KINETICS[np.digitize(ratio.take(index, axis)[inside], [0.9, 1.1])]
    return Views(
        shown(projection), shown(overlay), data_uri(grey(analysis.crop)), _LETTERS[axis] * (min(early.shape) > 1)
    )


def dce_report(analysis: DceAnalysis, views: Views) -> str:
    return render(
        "mri", study=analysis.study, found=analysis.measurements, status=analysis.status, views=views, titles=_TITLES
    )


def dce_visits_report(patient_id: str, visits: Sequence[tuple[str, str, DceMeasurements, Views]]) -> str:
    """Each visit is its time point, folder name, measurements and pictures."""
    changes = {
        name: [Delta(getattr(visits[0][2].enhancement, name), getattr(v[2].enhancement, name)) for v in visits]
        for name in _TITLES
    }
    return render("mri_visits", patient_id=patient_id, visits=visits, changes=changes, titles=_TITLES)
