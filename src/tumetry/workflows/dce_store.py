"""An MRI's files in the results folder, and what is derived from several of them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tumetry.core.dce import DceAnalysis
from tumetry.core.grid import reorient
from tumetry.io.atomic import write_text
from tumetry.io.nifti import write_nifti
from tumetry.mri.volume import enhancement_maps
from tumetry.report.mri import Views, dce_report, dce_visits_report, views_of
from tumetry.workflows.records import StudyRecord
from tumetry.workflows.store import Stored, save_files, write_arrays

DCE_FILES = ("report.html", "features.npz")


def save_dce(folder: Path, analysis: DceAnalysis, record: StudyRecord) -> None:
    study, maps = analysis.study, {}
    if len(study.phases) > 1:
        maps["enhancement"], maps["ser"] = enhancement_maps(*(phase.values for phase in study.phases))
    views = views_of(analysis, maps.get("ser"))
    if min(study.stored_grid.shape) > 1:
        maps |= {"lesions": analysis.tumour.view(np.uint8), "voi": analysis.region.view(np.uint8)}

    def write_map(values: np.ndarray, path: Path) -> None:
        write_nifti(path, *reorient(values, study.early.grid, like=study.stored_grid))

    arrays = {"deep": analysis.deep_features, "crop": analysis.crop, "views": np.array(views, "S")}
    writers = {f"{name}.nii.gz": partial(write_map, values) for name, values in maps.items()}
    save_files(folder, {**writers, "features.npz": partial(write_arrays, arrays)}, dce_report(analysis, views), record)


def read_array(folder: Path, name: str) -> np.ndarray:
    with np.load(folder / "features.npz", allow_pickle=False) as arrays:
        return arrays[name]


def write_visits_report(out: Path, studies: Sequence[Stored]) -> None:
    """The visits side by side. It needs only stored numbers and pictures, so it is simply made again."""
    path = (out / studies[0].folder).parent / "mri.html"
    visits = [
        (
            study.record.timepoint,
            Path(study.folder).name,
            study.record.mri,
            Views(*read_array(out / study.folder, "views").astype(str)),
        )
        for study in studies
        if study.record.mri
    ]
    if len(visits) > 1:
        write_text(path, dce_visits_report(studies[0].record.patient_id, visits))
    else:
        path.unlink(missing_ok=True)
