"""Reading one planned study into memory."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from tumetry.core.acquisition import Acquisition
from tumetry.core.errors import InputError, blaming
from tumetry.core.findings import Finding
from tumetry.core.grid import Grid, reorient
from tumetry.core.images import Image
from tumetry.core.settings import Settings
from tumetry.core.studies import PetStudy
from tumetry.imaging.regions import smooth
from tumetry.io.dicom.pet_header import read_pet_header
from tumetry.io.dicom.pixels import read_pixels
from tumetry.io.dicom.series import Series
from tumetry.io.dicom.stack import Stack, source_series, stack_series
from tumetry.io.images import file_sha256, image_file_header, read_image_file
from tumetry.io.masks import read_mask
from tumetry.io.organ_masks import read_organs
from tumetry.io.sources import walk
from tumetry.pet.suv import Conversion, suv_conversion
from tumetry.workflows.plan import Request, StudyPlan, short_hash

Provenance = dict[str, str | int]
_HIGHEST_TYPICAL_SUV = 100


def load_study(plan: StudyPlan, settings: Settings) -> PetStudy:
    if plan.error or plan.pet is None:
        raise plan.error or ValueError("a plan needs a PET or an error")
    request, source = plan.request, None
    if isinstance(plan.pet, Series):
        stack, conversion = prepare_series(plan.pet, request)
        values, digest = read_pixels(stack, conversion.factors)
        stored_grid, inputs = stack.grid, {"pet": _series_provenance(plan.pet, digest)}
        source = source_series(stack)
    else:
        values, stored_grid, conversion = _read_pet_file(plan.pet, request)
        inputs = {"pet": file_provenance(plan.pet)}
    inputs["pet"] |= {"frame": request.frame} if request.frame else {}
    findings = [*plan.findings, *conversion.findings]
    values, grid = reorient(values, stored_grid)
    unknown = np.empty(0, int) if np.isfinite(values.sum()) else np.flatnonzero(~np.isfinite(values))
    values.put(unknown, 0)
    if not values.max() > 0:
        raise InputError("the PET has no uptake: no voxel is above zero.", "Check the export.", _path(plan.pet))
    acquisition = conversion.acquisition
    if (fwhm_mm := _smoothing_mm(acquisition, request, settings)) is not None:
        values, acquisition = smooth(values, grid, fwhm_mm), replace(acquisition, smooth_fwhm_mm=fwhm_mm)
    elif settings.smooth_fwhm_mm:
        message = f'No --smooth entry names the scanner "{acquisition.scanner}", so this scan was not smoothed.'
        findings.append(Finding("not_smoothed", "warning", message, "Add one, with 0 if it needs none."))

    ct = None
    if plan.ct:
        try:
            ct, inputs["ct"] = _read_ct(plan.ct, grid)
        except InputError as error:
            if isinstance(plan.ct, Path) and not plan.ct.exists():
                raise
            findings = [finding for finding in findings if finding.code != "ct_chosen"]
            findings.append(
                Finding(
                    "ct_not_used",
                    "warning" if request.ct else "info",
                    f"The CT was not used: {error.cause}",
                    error.remedy,
                )
            )
    mask = organs = None
    if request.mask:
        mask, more = read_mask(request.mask, grid, ct.grid if ct else None, request.structures)
        inputs["mask"], findings = file_provenance(request.mask), findings + more
    elif request.structures and not request.row:
        raise InputError("--structures was given without a mask.", "Give the RTSTRUCT or SEG with --mask.")
    if request.organs:
        organs, inputs["organs"] = read_organs(request.organs, grid), file_provenance(request.organs)
    return PetStudy(
        suv=Image(values, grid, "SUV"),
        stored_grid=stored_grid,
        acquisition=acquisition,
        ct=ct,
        mask=None if mask is None else tuple(mask),
        organs=organs,
        unknown_voxels=unknown,
        findings=tuple(findings),
        inputs=inputs,
        patient_id=request.patient_id,
        timepoint=request.timepoint,
        study_date=request.study_date.isoformat() if request.study_date else None,
        person_marks=_person_marks(plan),
        source=source,
    )


def prepare_series(series: Series, request: Request) -> tuple[Stack, Conversion]:
    """The geometry and the SUV factors of a PET series, from its headers alone."""
    stack = stack_series(series.files(), series.frame_of_reference, request.frame)
    with blaming(series.example):
        conversion = suv_conversion(read_pet_header(stack), request.overrides)
    findings = [*stack.findings, *conversion.findings]
    if len(stack.slices) < series.stated_slice_count:
        message = (
            f"The header lists {series.stated_slice_count} slices, and "
            f"{len(stack.slices)} were found. An end is missing."
        )
        findings.append(
            Finding("end_slices_missing", "warning", message, "Unless it was cropped on purpose, export it again.")
        )
    return stack, replace(conversion, findings=tuple(findings))


def prepare_file(path: Path, request: Request) -> Conversion:
    header = image_file_header(path)
    with blaming(path):
        return suv_conversion(replace(header, units="") if request.overrides.units else header, request.overrides)


def _read_pet_file(path: Path, request: Request) -> tuple[np.ndarray, Grid, Conversion]:
    values, grid = read_image_file(path, request.frame)
    conversion = prepare_file(path, request)
    values = np.multiply(values, np.float32(conversion.factors[0]), dtype=np.float32)
    sample = values[::2, ::3, ::3]
    if np.count_nonzero(sample > _HIGHEST_TYPICAL_SUV) > 0.2 * np.count_nonzero(sample > 0.1):
        raise InputError(
            f"much of the image is above SUV {_HIGHEST_TYPICAL_SUV}, so its units are wrong.",
            "If it is in Bq/mL, pass --units bqml.",
            path,
        )
    return values, grid, conversion


def _read_ct(source: Series | Path, pet: Grid) -> tuple[Image, Provenance]:
    if isinstance(source, Series):
        stack = stack_series(source.files(), source.frame_of_reference)
        values, digest = read_pixels(stack)
        grid, provenance = stack.grid, _series_provenance(source, digest)
    else:
        values, grid = read_image_file(source)
        values = np.nan_to_num(values, copy=False, nan=-1000) if values.dtype.kind == "f" else values
        provenance = file_provenance(source)
    if not pet.overlaps(grid):
        raise InputError("it covers another place than the PET.", "Give the CT that was acquired with it.")
    return Image(values, grid, "HU"), provenance


def _smoothing_mm(acquisition: Acquisition, request: Request, settings: Settings) -> float | None:
    """A row's own width, or else that of the longest --smooth name that is part of the scanner's."""
    if request.overrides.smooth_fwhm_mm is not None:
        return request.overrides.smooth_fwhm_mm
    names = [name for name in settings.smooth_fwhm_mm if name.casefold() in acquisition.scanner.casefold()]
    return settings.smooth_fwhm_mm[max(names, key=len)] if names else None


def _person_marks(plan: StudyPlan) -> dict[str, int]:
    """Only where the id is the header's own. A user who gives another has said who the person is."""
    if not isinstance(plan.pet, Series) or plan.pet.patient_id != plan.request.patient_id:
        return {}
    plain = {what: "".join(filter(str.isalnum, value.casefold())) for what, value in plan.pet.person.items()}
    return {what: int(short_hash(plan.pet.patient_id + value, 2), 16) for what, value in plain.items() if value}


def _path(source: Series | Path) -> object:
    return source.example if isinstance(source, Series) else source


def _series_provenance(series: Series, digest: str) -> Provenance:
    return {"sha256": digest, "files": series.file_count, "series_uid": series.uid, "study_uid": series.study_uid}


def file_provenance(path: Path) -> Provenance:
    if path.is_file():
        return {"sha256": file_sha256(path), "files": 1}
    digests = [hashlib.sha256(source.read()).digest() for source in walk(path)]
    return {"sha256": hashlib.sha256(b"".join(digests)).hexdigest(), "files": len(digests)}
