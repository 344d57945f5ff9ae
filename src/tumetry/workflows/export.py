"""Results for other programs: DICOM objects for clinical viewers, and one workbook for a statistician."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.core.grid import Grid, reorient
from tumetry.core.images import Segment
from tumetry.core.version import __version__
from tumetry.io.atomic import replacing
from tumetry.io.dicom.index import Skipped, find_series
from tumetry.io.dicom.values import parsing, read_dataset, text
from tumetry.io.images import file_sha256
from tumetry.io.nifti import read_nifti
from tumetry.workflows import store
from tumetry.workflows.patients import current_cohort
from tumetry.workflows.progress import Progress, silent
from tumetry.workflows.results import open_results
from tumetry.workflows.reviews import trail_path
from tumetry.workflows.run import Inputs, as_paths
from tumetry.workflows.store import Stored
from tumetry.workflows.summarise import Cohort

if TYPE_CHECKING:
    from pydicom import Dataset

FORMATS = ("seg", "sr", "rtstruct", "xlsx")


@dataclass
class Export:
    files: list[Path] = field(default_factory=list)
    failures: dict[str, InputError] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def export(
    results: str | Path,
    format: str,
    out: str | Path,
    *,
    signed_only: bool = False,
    source: Inputs = (),
    progress: Progress = silent,
) -> Export:
    """Write a results folder as `seg`, `sr` (with the SEG that it refers to), `rtstruct` or `xlsx`.

    Results hold no names. Give the scans as `source`, and the DICOM objects get each patient's own name and id.
    """
    if format not in FORMATS:
        raise InputError(f"there is no format called {format}.", f"Choose from: {', '.join(FORMATS)}.")
    folder, out, done = open_results(results).folder, Path(out), Export()
    cohort = current_cohort(folder)
    studies = [study for study in cohort.studies if study.record.signed or not signed_only]
    if not studies:
        raise InputError(f"it has no {'signed ' * signed_only}study.", "Run or review some first.", folder)
    if format == "xlsx":
        done.files.append(_workbook(folder, cohort, studies, out / "tumetry.xlsx"))
        return done
    studies = [study for study in studies if study.record.measurements or study.record.mri]
    if not studies:
        raise InputError("it has no finished PET or MRI study.", "Use --format xlsx.", folder)
    people = _people(as_paths(source)) if source else None
    for count, study in enumerate(studies, 1):
        name = f"{study.record.patient_id}/{study.record.timepoint}"
        try:
            objects = _dicom_objects(folder, study, format, people)
        except InputError as error:
            done.failures[name] = error
            continue
        for kind, dataset in objects.items():
            done.files.append(path := out / study.folder / f"{kind}.dcm")
            with replacing(path) as partial:
                dataset.save_as(partial, enforce_file_format=True)
        for kind in {format, "seg" if format == "sr" else format} - set(objects):
            (out / study.folder / f"{kind}.dcm").unlink(
                missing_ok=True
            )  # an older export would show what is now excluded
            done.findings.append(Finding("nothing_to_outline", "info", f"{name} has no lesion, so it has no {kind}."))
        progress("Exporting", count, len(studies))
    return done


def _people(inputs: list[Path]) -> dict[str, dict[str, str]]:
    """By study UID."""
    from tumetry.io.dicom.export import PERSON_TAGS

    people = {}
    for files in find_series(inputs, Skipped()):
        source, tags = files[0]
        with parsing(source):
            header = read_dataset(source)
            people[tags.get("StudyInstanceUID", "")] = {tag: text(header.get(tag)) for tag in PERSON_TAGS}
    return people


def _dicom_objects(
    folder: Path, study: Stored, format: str, people: dict[str, dict[str, str]] | None
) -> dict[str, Dataset]:
    from tumetry.io.dicom import export as dicom

    record = study.record
    source = store.read_source(folder / study.folder) if "study_uid" in record.scan else None
    if not source or not all(
        (source.sop_class_uid, source.series_uid, source.study_uid, *(u for u, _ in source.planes))
    ):
        raise InputError(
            "it was not read from DICOM with UIDs, so there is no series to refer to.", "Use its lesions.nii.gz."
        )
    if people is not None and source.study_uid not in people:
        raise InputError("its scan is not in --source.", "Give the folder that it was read from.")
    own = {"PatientID": record.patient_id, "StudyDate": (record.study_date or "").replace("-", "")}
    grid, segments, lesions, total = _outlines(folder / study.folder, study)
    drawn = dicom.Outlined(
        source,
        grid,
        "PT" if record.measurements else "MR",
        people[source.study_uid] if people else own,
        segments,
        file_sha256(folder / study.folder / "result.json"),
        edited=bool(record.review) or record.first_origin == "imported",
        reader=record.review.reader if record.review else "",
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they quote tag values, which may be names
        if format == "rtstruct":
            return {format: dicom.structure_set(drawn)} if segments else {}
        seg = dicom.segmentation(drawn) if segments else None
        objects: dict[str, Dataset] = {"seg": seg} if seg else {}
        return objects | ({format: dicom.measurement_report(drawn, seg, lesions, total)} if format == "sr" else {})


def _outlines(folder: Path, study: Stored) -> tuple[Grid, list[Segment], list[dict[str, Any]], dict[str, Any]]:
    """The series' own grid, each lesion on it, and the numbers of each and of all."""
    labels, grid = read_nifti(folder / "lesions.nii.gz")
    if mri := study.record.mri:
        tumour, volume = (
            [Segment("Tumour", np.flatnonzero(labels))] * bool(labels.any()),
            {"mtv_ml": mri.enhancement.ftv_ml},
        )
        return grid, tumour, [{"mtv_ml": len(segment.voxels) * grid.voxel_ml} for segment in tumour], volume
    assert study.record.measurements
    canonical, found = reorient(labels, grid, copy=False)[1], study.record.measurements
    counted = [lesion for lesion in found.lesions if lesion.status == "counted"]
    with np.load(folder / "outlines.npz", allow_pickle=False) as arrays:
        indices = [np.rint(grid.to_index(canonical.positions_mm(arrays[str(f.lesion_id)]))) for f in counted]
    segments = [
        Segment(f"Lesion {lesion.lesion_id}", np.sort(np.ravel_multi_index(tuple(index.astype(int).T), grid.shape)))
        for lesion, index in zip(counted, indices, strict=True)
    ]
    return grid, segments, [vars(lesion) for lesion in counted], vars(found.burden)


def _workbook(folder: Path, cohort: Cohort, studies: Sequence[Stored], path: Path) -> Path:
    from tumetry.io.workbook import write_workbook

    left_out = {(s.record.patient_id, s.record.timepoint) for s in cohort.studies}
    left_out -= {(s.record.patient_id, s.record.timepoint) for s in studies}
    incomplete = {patient for patient, _ in left_out}

    def is_kept(row: dict[str, Any], table: str) -> bool:
        visits = [
            row[column] for column in ("timepoint", "baseline", "followup") if table != "features" and row.get(column)
        ]
        patient = row.get("patient_id")
        return not any((patient, visit) in left_out for visit in visits) if visits else patient not in incomplete

    sheets = {}
    for name in store.TABLES:
        columns, rows = cohort.table(name)
        sheets[name] = columns, [row for row in rows if is_kept(row, name)]
    hashes = []
    for study in studies:
        record = study.record
        files = (
            folder / study.folder / "result.json",
            folder / study.folder / "lesions.nii.gz",
            trail_path(folder, record, False),
        )
        told = {f"input: {name}": facts["sha256"] for name, facts in record.inputs.items()}
        told |= {f"model: {role}": used.split()[-1] for role, used in record.models.items() if role != "inference"}
        told |= {file.relative_to(folder).as_posix(): file_sha256(file) for file in files if file.exists()}
        who = {"patient_id": record.patient_id, "timepoint": record.timepoint, "exported_by": f"tumetry {__version__}"}
        hashes += [who | {"what": what, "sha256": digest} for what, digest in told.items()]
    write_workbook(path, sheets | {"hashes": (("patient_id", "timepoint", "what", "sha256", "exported_by"), hashes)})
    return path
