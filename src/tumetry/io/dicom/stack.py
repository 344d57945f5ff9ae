"""From the files of a series to an evenly spaced stack of slices."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pydicom

from tumetry.core.errors import InputError, blaming
from tumetry.core.findings import Finding
from tumetry.core.grid import Grid
from tumetry.core.studies import SourceSeries
from tumetry.io.dicom.index import Files
from tumetry.io.dicom.instances import Tags
from tumetry.io.dicom.values import number, numbers, parsing, read_dataset, text
from tumetry.io.sources import Source

_SAME_POSITION_MM = 0.02
_EXPORT_AGAIN = "Export the whole series again."


@dataclass(frozen=True, eq=False)
class Slice:
    """One plane. `copies` are other files that claim the same place and time."""

    source: Source
    tags: Tags
    position_mm: tuple[float, ...]
    copies: tuple["Slice", ...] = ()


@dataclass(frozen=True, eq=False)
class Stack:
    slices: list[Slice]
    first_frame: list[Slice]
    grid: Grid
    findings: tuple[Finding, ...]


def source_series(stack: Stack) -> SourceSeries:
    first = stack.slices[0]
    with parsing(first.source):
        kind = text(read_dataset(first.source).get("SOPClassUID"))
    return SourceSeries(
        kind,
        first.tags.get("SeriesInstanceUID", ""),
        first.tags.get("StudyInstanceUID", ""),
        stack.grid.frame_of_reference,
        _geometry(first.tags)[:6],
        _geometry(first.tags)[6:8],
        tuple((plane.tags.get("SOPInstanceUID", ""), plane.position_mm) for plane in stack.slices),
        tuple(plane.tags["Frame"] for plane in stack.slices if "Frame" in plane.tags),
    )


def frame_tags(dataset: pydicom.Dataset) -> list[Tags]:
    """For each frame of a multi-frame file, its shared and own functional groups as one flat set of tags."""
    shared = _flatten(dataset.get("SharedFunctionalGroupsSequence") or [])
    return [shared | _flatten([item]) for item in dataset.get("PerFrameFunctionalGroupsSequence") or []]


def _flatten(items: list[pydicom.Dataset]) -> Tags:
    tags: Tags = {}
    for element in (element for item in items[:1] for element in item):
        if element.keyword == "MeasurementUnitsCodeSequence" and element.value:
            tags["MeasurementUnits"] = text(element.value[0].get("CodeValue"))
        elif element.VR == "SQ":
            tags |= _flatten(element.value)
        elif element.keyword:
            tags[element.keyword] = text(element)
    return tags


def planes(files: Files) -> tuple[list[Slice], int]:
    """The slices that share the series' commonest geometry, and how many others (localisers) were left out."""
    slices, others = [], 0
    for source, tags in files:
        frames = [tags]
        if (number(tags.get("NumberOfFrames")) or 1) > 1:
            with parsing(source):
                frames = [tags | own | {"Frame": n} for n, own in enumerate(frame_tags(read_dataset(source)))]
        for frame in frames:
            position = numbers(frame.get("ImagePositionPatient"), 3)
            if position and _geometry(frame) and "LOCALIZER" not in frame.get("ImageType", ""):
                slices.append(Slice(source, frame, position))
            else:
                others += 1
    if not slices:
        return [], others
    geometries = [_geometry(s.tags) for s in slices]
    counts = Counter(geometries)
    usual = max(counts, key=lambda geometry: (counts[geometry], geometry))
    alike = {geometry for geometry in counts if np.allclose(geometry, usual, atol=2e-3, rtol=0)}
    kept = [s for s, geometry in zip(slices, geometries, strict=True) if geometry in alike]
    return kept, others + len(slices) - len(kept)


def _geometry(tags: Tags) -> tuple[float, ...]:
    return _parse_geometry(*(tags.get(key) for key in ("ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")))


@lru_cache(maxsize=64)
def _parse_geometry(orientation: str, spacing: str, rows: int, columns: int) -> tuple[float, ...]:
    cosines, steps = numbers(orientation, 6), numbers(spacing, 2)
    if not (cosines and steps and rows and columns) or min(steps) <= 0:
        return ()
    return (*cosines, *steps, rows, columns) if 0.9 < np.linalg.norm(np.cross(cosines[:3], cosines[3:])) < 1.1 else ()


def plane_axes(tags: Tags) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The unit normal, and the steps in mm to the next row and the next column."""
    geometry = np.array(_geometry(tags))
    along, down = (cosines / np.linalg.norm(cosines) for cosines in (geometry[:3], geometry[3:6]))
    normal = np.cross(along, down)
    return normal / np.linalg.norm(normal), down * geometry[6], along * geometry[7]


def by_position(slices: list[Slice]) -> list[list[Slice]]:
    """Slices sorted along the normal, then at each position by time, with repeats folded into `copies`."""
    heights = np.array([s.position_mm for s in slices]) @ plane_axes(slices[0].tags)[0]
    order = np.argsort(heights, kind="stable")
    steps = (np.flatnonzero(np.diff(heights[order]) > _SAME_POSITION_MM) + 1).tolist()
    ordered, places = [slices[index] for index in order.tolist()], []
    for start, stop in zip([0, *steps], [*steps, len(slices)], strict=True):
        if stop == start + 1:
            places.append([ordered[start]])
            continue
        times: dict[tuple, list[Slice]] = {}
        for plane in ordered[start:stop]:
            times.setdefault(_time_key(plane.tags), []).append(plane)
        ranked = [sorted(times[key], key=lambda s: not is_whole(s)) for key in sorted(times)]
        places.append([Slice(s.source, s.tags, s.position_mm, tuple(filter(is_whole, rest))) for s, *rest in ranked])
    return places


def _time_key(tags: Tags) -> tuple:
    counters = ("TemporalPositionIndex", "FrameReferenceTime", "TriggerTime", "ImageIndex", "Frame")
    if tags.get("Modality") == "MR":  # some exams number their phases in no other way
        counters = ("TemporalPositionIndex", "TemporalPositionIdentifier", "TriggerTime", "InstanceNumber", "Frame")
    started = tags.get("FrameAcquisitionDateTime") or tags.get("AcquisitionDate", "") + tags.get("AcquisitionTime", "")
    return (started, *(number(tags.get(key)) or 0 for key in counters))


def is_whole(plane: Slice) -> bool:
    return "Pixels" in plane.tags and sum(plane.tags["Pixels"]) <= plane.source.size


def stack_series(files: Files, frame_of_reference: str = "", frame: int | None = None) -> Stack:
    """Order a series, or one frame of it (counted from 1). Refuses gaps instead of closing them."""
    slices, left_out = planes(files)
    if not slices:
        raise InputError("the series has no slices with a position and an orientation.", _EXPORT_AGAIN, files[0][0])
    places = by_position(slices)
    frames = Counter(map(len, places)).most_common(1)[0][0]
    if (frames > 1 and frame is None) or not 1 <= (1 if frame is None else frame) <= frames:
        raise InputError(
            f"the series is dynamic or gated, with {frames} frames."
            if frames > 1
            else "the series has only one frame.",
            f"Choose a frame from 1 to {frames} with --frame or the manifest's frame column.",
            files[0][0],
        )
    for place in places:
        where = _where(place[0].position_mm)
        if len(place) != frames:
            cause = f"there are {len(place)} different slices at {where}, and {frames} at other positions."
            raise InputError(cause, _EXPORT_AGAIN, place[0].source)
        if cut := [s for s in place if not is_whole(s)]:
            raise InputError(f"the slice at {where} is truncated.", _EXPORT_AGAIN, cut[0].source)
    chosen = [place[(frame or 1) - 1] for place in places]
    findings = []
    if left_out:
        message = f"{left_out} image(s) in the series were left out: localisers, or of another size or orientation."
        findings.append(Finding("slices_left_out", "info", message))
    if repeats := sum(len(s.copies) for s in chosen):
        findings.append(Finding("duplicate_files", "info", f"{repeats} file(s) were present twice, and read once."))
    return Stack(
        chosen, [place[0] for place in places] if frames > 1 else [], _grid(chosen, frame_of_reference), tuple(findings)
    )


def _grid(slices: list[Slice], frame_of_reference: str) -> Grid:
    first = slices[0]
    if len(slices) < 2:
        raise InputError("the series has only one slice.", "Give the folder that holds all of it.", first.source)
    normal, row_step, column_step = plane_axes(first.tags)
    positions = np.array([s.position_mm for s in slices])
    gaps = np.diff(positions @ normal)
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    if gaps.max() > 1.6 * usual:
        before = int(np.argmax(gaps > 1.6 * usual))
        missing = positions[before] + (positions[before + 1] - positions[before]) / round(gaps[before] / usual)
        cause = f"a slice is missing at {_where(missing)}: the gap is {gaps[before]:.1f} mm, not {usual:.2f} mm."
        raise InputError(cause, _EXPORT_AGAIN, slices[before].source)
    step = (positions[-1] - positions[0]) / (len(slices) - 1)
    errors = np.linalg.norm(positions - positions[0] - np.arange(len(slices))[:, None] * step, axis=1)
    if errors.max() > 0.35 * usual:
        cause = f"the slices are unevenly spaced near {_where(positions[errors.argmax()])}."
        raise InputError(cause, _EXPORT_AGAIN, slices[errors.argmax()].source)
    affine = np.eye(4)
    affine[:3] = np.c_[step, row_step, column_step, positions[0]]
    with blaming(first.source):
        return Grid((len(slices), first.tags["Rows"], first.tags["Columns"]), affine, frame_of_reference)


def _where(position_mm: np.ndarray | tuple[float, ...]) -> str:
    x, y, z = position_mm
    return f"z = {z:.1f} mm (x {x:.1f}, y {y:.1f})"
