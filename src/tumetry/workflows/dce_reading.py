"""Reading one planned MRI into memory."""

import hashlib
from pathlib import Path

import numpy as np

from tumetry.core.dce import DceStudy
from tumetry.core.errors import InputError, blaming
from tumetry.core.findings import Finding
from tumetry.core.grid import Grid, reorient
from tumetry.core.images import Image
from tumetry.imaging.regions import box_around
from tumetry.io.dicom.pixels import read_pixels
from tumetry.io.dicom.series import Series
from tumetry.io.dicom.stack import Stack, source_series, stack_series
from tumetry.io.dicom.trial_box import TrialBox
from tumetry.io.dicom.values import moment, number
from tumetry.io.images import is_picture, read_frames, read_picture
from tumetry.io.masks import read_mask
from tumetry.mri.phases import choose_phases
from tumetry.workflows.plan import StudyPlan
from tumetry.workflows.reading import file_provenance

_UNIT = "signal"


def load_dce(plan: StudyPlan) -> DceStudy:
    request, findings, box = plan.request, list(plan.findings), plan.trial_box
    stated = request.phases or (box.phases if box else ())
    series = None
    if isinstance(plan.mri, Path):
        frames, stored_grid = read_picture(plan.mri) if is_picture(plan.mri) else read_frames(plan.mri)
        with blaming(plan.mri):
            numbers, more = ((1,), []) if len(frames) == 1 else choose_phases(len(frames), None, stated)
        volumes, inputs = (
            [np.nan_to_num(frames[n - 1].astype(np.float32)) for n in numbers],
            {"mri": file_provenance(plan.mri)},
        )
    else:
        assert plan.mri
        stacks, numbers, more = prepare_exam(plan.mri, stated)
        read = [read_pixels(stack, np.ones(len(stack.slices))) for stack in stacks]
        volumes, stored_grid = [values for values, _ in read], stacks[0].grid
        series = source_series(stacks[1])
        digest = hashlib.sha256("".join(digest for _, digest in read).encode()).hexdigest()
        inputs = {
            "mri": {
                "sha256": digest,
                "files": sum(len(s.slices) for s in stacks),
                "study_uid": plan.mri[0].study_uid,
            }
        }
    phases = tuple(Image(*reorient(values, stored_grid), _UNIT) for values in volumes)
    grid, region, source = phases[0].grid, None, ""
    if path := request.mask or request.voi:
        source = "mask" if request.mask else "voi"
        region, inputs[source] = _read_region(path, plan, grid, findings), file_provenance(path)
    elif box:
        region, source = _trial_region(box, grid), "trial"
        if box.has_omitted_regions:
            findings.append(
                Finding(
                    "omitted_regions",
                    "warning",
                    "The trial's omitted regions were not applied.",
                    "Give a voi without them.",
                )
            )
    if region is not None and source != "mask" and not region.any():
        raise InputError(
            "the box round the tumour is empty, or lies outside the image.",
            "Give the box that was drawn on this exam.",
            path,
        )
    return DceStudy(
        phases=phases,
        stored_grid=stored_grid,
        region=region,
        region_source=source,
        phase_numbers=numbers,
        trial_enhancement_pct=box.enhancement_pct if box else None,
        findings=(*findings, *more),
        inputs=inputs,
        patient_id=request.patient_id,
        timepoint=request.timepoint,
        study_date=request.study_date.isoformat() if request.study_date else None,
        source=series,
    )


def prepare_exam(
    exam: tuple[Series, ...], stated: tuple[int, ...]
) -> tuple[list[Stack], tuple[int, ...], list[Finding]]:
    """The three phases to use and their numbers, from headers alone."""
    stacks, starts = [], []
    for series in exam:
        files = series.files()
        for frame in range(1, series.frame_count + 1):
            stacks.append(stack_series(files, series.frame_of_reference, frame))
            tags = stacks[-1].slices[0].tags
            starts.append((moment(None, tags.get("AcquisitionTime")), number(tags.get("TriggerTime")) or 0))
    clocks_s = [start.since_s(starts[0][0]) for start, _ in starts if start and starts[0][0]]
    timed_s = clocks_s if len(set(clocks_s)) == len(starts) else [trigger_ms / 1000 for _, trigger_ms in starts]
    with blaming(exam[0].example):
        numbers, findings = choose_phases(len(stacks), timed_s, stated)
        chosen = [stacks[n - 1] for n in numbers]
        first = chosen[0].grid
        if any(
            s.grid.shape != first.shape or np.abs(s.grid.corners_mm() - first.corners_mm()).max() > 0.2 for s in chosen
        ):
            raise InputError(
                "the phases do not line up: their slices are in different places.",
                "Register them, and give them as a 4-D file.",
            )
    return chosen, numbers, findings


def _read_region(path: Path, plan: StudyPlan, grid: Grid, findings: list[Finding]) -> np.ndarray:
    if is_picture(path) or (isinstance(plan.mri, Path) and is_picture(plan.mri)):
        if not is_picture(path) or (picture := read_picture(path)[0][0]).shape != grid.shape:
            raise InputError("a picture's mask or box must be a picture of the same size.", "Save it as a PNG.", path)
        return picture > 0
    segments, more = read_mask(path, grid, None, plan.request.structures)
    findings += more
    region = np.zeros(grid.shape, bool)
    for segment in segments:
        region.put(segment.voxels, True)
    return region


def _trial_region(box: TrialBox, grid: Grid) -> np.ndarray:
    centre, *halves = np.array(box.vectors_mm)
    corners = grid.to_index(centre + (2 * np.array(list(np.ndindex(2, 2, 2))) - 1) @ np.array(halves))
    around, region = box_around(corners.min(axis=0), corners.max(axis=0), grid.shape), np.zeros(grid.shape, bool)
    if (inside := region[around]).size:
        inside[...] = box.holds(grid.crop(around).positions_mm(np.arange(inside.size))).reshape(inside.shape)
    return region
