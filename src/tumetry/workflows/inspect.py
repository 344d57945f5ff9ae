"""What a tree holds and what a run would do with it, from headers alone."""

import os
from dataclasses import dataclass
from pathlib import Path

from tumetry.core.acquisition import Acquisition
from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.io.atomic import write_text
from tumetry.io.dicom.index import Skipped
from tumetry.io.dicom.series import Series
from tumetry.io.tables import csv_text
from tumetry.pet.checks import acquisition_findings
from tumetry.workflows.dce_reading import prepare_exam
from tumetry.workflows.discover import Discovery, discover
from tumetry.workflows.plan import Request, StudyPlan
from tumetry.workflows.progress import Progress, silent
from tumetry.workflows.reading import prepare_file, prepare_series
from tumetry.workflows.rf_reading import load_rf
from tumetry.workflows.run import Inputs, as_paths

_DRAFT_COLUMNS = (
    *(
        "patient_id",
        "timepoint",
        "study_date",
        "pet",
        "series",
        "frame",
        "ct",
        "mri",
        "voi",
        "mask",
        "structures",
        "units",
    ),
    *("weight_kg", "height_cm", "sex", "dose_mbq", "injection_time", "uptake_min", "glucose_mmol_l", "cycles"),
)


@dataclass(frozen=True)
class InspectedStudy:
    """`error` is what would stop a run. `acquisition` is what SUV would be computed from."""

    plan: StudyPlan
    acquisition: Acquisition | None
    findings: tuple[Finding, ...]
    error: InputError | None


@dataclass(frozen=True)
class Inspection:
    studies: list[InspectedStudy]
    unused_series: list[Series]
    skipped: Skipped
    findings: list[Finding]


def inspect(inputs: Inputs, manifest: str | Path | None = None, progress: Progress = silent) -> Inspection:
    """List the studies without reading a pixel. With `manifest`, also draft one to correct."""
    if manifest and (Path(manifest).exists() or Path(manifest).suffix.lower() != ".csv"):
        raise InputError("a draft needs a new file whose name ends in .csv.", "Choose another name.", manifest)
    found = discover(as_paths(inputs), Request(), progress=progress)
    studies = []
    for plan in found.plans:
        studies.append(_inspect(plan))
        progress("Checking studies", len(studies), len(found.plans))
    used = {
        series
        for plan in found.plans
        for series in (plan.pet, plan.ct, *(plan.mri if isinstance(plan.mri, tuple) else ()))
    }
    unused = [series for scanned in found.scanned.values() for series in scanned if series not in used]
    if manifest and studies:
        base = Path(manifest).absolute().parent
        write_text(
            Path(manifest),
            csv_text(_DRAFT_COLUMNS, [_draft_row(plan, base, found) for plan in found.plans if not plan.error]),
        )
    return Inspection(studies, unused, found.skipped, [f for f in found.findings if f.code != "files_skipped"])


def _inspect(plan: StudyPlan) -> InspectedStudy:
    if plan.planes:  # whether a reference fits shows only in the files themselves
        try:
            return InspectedStudy(plan, None, load_rf(plan, None).findings, None)
        except InputError as error:
            return InspectedStudy(plan, None, (), InputError(error.cause, error.remedy, error.path))
    if isinstance(plan.mri, tuple):
        try:
            chosen = prepare_exam(plan.mri, plan.request.phases or (plan.trial_box.phases if plan.trial_box else ()))
        except InputError as error:
            return InspectedStudy(plan, None, plan.findings, InputError(error.cause, error.remedy, error.path))
        return InspectedStudy(plan, None, (*plan.findings, *chosen[2]), None)
    if plan.pet is None:
        return InspectedStudy(plan, None, (), plan.error)
    try:
        conversion = (
            prepare_series(plan.pet, plan.request)[1]
            if isinstance(plan.pet, Series)
            else prepare_file(plan.pet, plan.request)
        )
    except InputError as error:
        return InspectedStudy(plan, None, plan.findings, InputError(error.cause, error.remedy, error.path))
    acquisition = conversion.acquisition
    findings = [*plan.findings, *conversion.findings, *acquisition_findings(acquisition)]
    if missing := [name for name in ("weight_kg", "height_cm", "sex") if getattr(acquisition, name) is None]:
        findings.append(
            Finding("no_sul", "info", f"SUL and PERCIST need {' and '.join(missing)}.", "Give it in a manifest.")
        )
    return InspectedStudy(plan, acquisition, tuple(findings), None)


def _draft_row(plan: StudyPlan, base: Path, found: Discovery) -> dict[str, object]:
    """The cells that override a header stay empty, so that only what the user types counts as an override."""

    def place(source: Series | tuple[Series, ...] | Path | None) -> str | None:
        if isinstance(source, tuple):  # the whole study, since the trial's box is in another series than the phases
            uid = source[0].study_uid
            source = tuple(s for scanned in found.scanned.values() for s in scanned if s.study_uid == uid)
        if isinstance(source, Series | tuple):
            group = source if isinstance(source, tuple) else (source,)
            source = Path(os.path.commonpath([file.path for series in group for file, _ in series.files()]))
        if source is None:
            return None
        return Path(os.path.relpath(source, base) if source.drive == base.drive else source).as_posix()

    request = plan.request
    return {
        "patient_id": request.patient_id,
        "timepoint": request.timepoint,
        "study_date": request.study_date,
        "pet": place(plan.pet),
        "series": plan.pet.uid
        if isinstance(plan.pet, Series)
        else plan.mri[0].uid
        if isinstance(plan.mri, tuple)
        else None,
        "mri": place(plan.mri),
        "ct": place(plan.ct),
    }
