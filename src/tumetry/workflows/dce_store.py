"""An MRI's files in the results folder, and what is derived from several of them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tumetry.core.dce import DceAnalysis, DceStudy
from tumetry.core.grid import reorient
from tumetry.core.images import Image
from tumetry.io.atomic import write_text
from tumetry.io.nifti import read_nifti, write_nifti
from tumetry.mri.volume import enhancement_maps
from tumetry.report.mri import Views, dce_report, dce_visits_report, views_of
from tumetry.workflows.records import StudyRecord
from tumetry.workflows.store import Stored, read_source, save_files, series_writer, write_arrays

DCE_FILES = ("report.html", "features.npz")
_PHASES = {1: ("early",), 3: ("pre", "early", "late")}


def save_dce(folder: Path, analysis: DceAnalysis, record: StudyRecord) -> None:
    study, maps = analysis.study, {}
    if len(study.phases) > 1:
        maps["enhancement"], maps["ser"] = enhancement_maps(*(phase.values for phase in study.phases))
    views = views_of(analysis, maps.get("ser"))
    maps |= {"lesions": analysis.tumour.view(np.uint8), "voi": analysis.region.view(np.uint8)}
    maps |= {name: phase.values for name, phase in zip(_PHASES[len(study.phases)], study.phases, strict=True)}

    def write_map(values: np.ndarray, path: Path) -> None:
        write_nifti(path, *reorient(values, study.early.grid, like=study.stored_grid))

    arrays = {"deep": analysis.deep_features, "crop": analysis.crop, "views": np.array(views, "S")}
    writers = series_writer(study.source) | {f"{name}.nii.gz": partial(write_map, v) for name, v in maps.items()}
    save_files(folder, {**writers, "features.npz": partial(write_arrays, arrays)}, dce_report(analysis, views), record)


def load_dce_study(folder: Path, record: StudyRecord) -> DceStudy:
    assert record.mri
    region, stored_grid = read_nifti(folder / "voi.nii.gz")
    names = _PHASES[3 if record.mri.threshold_pct else 1]
    return DceStudy(
        phases=tuple(Image(*reorient(*read_nifti(folder / f"{name}.nii.gz")), "signal") for name in names),
        stored_grid=stored_grid,
        region=reorient(region, stored_grid)[0] > 0,
        region_source=record.mri.region_source,
        phase_numbers=record.mri.phase_numbers,
        inputs=record.inputs,
        study_date=record.study_date,
        source=read_source(folder),
    )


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
