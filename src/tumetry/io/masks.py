"""A reader's lesions, from any mask format, placed on the PET by patient coordinates."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.core.grid import Grid
from tumetry.core.images import Segment
from tumetry.imaging.outlines import place
from tumetry.imaging.regions import connected_pieces, voxels_by_label
from tumetry.io.dicom import outlines
from tumetry.io.dicom.instances import read_tags
from tumetry.io.dicom.outlines import Drawn
from tumetry.io.dicom.values import parsing, read_dataset, text
from tumetry.io.images import is_image_file, read_image_file
from tumetry.io.sources import Source, walk

MAX_LESIONS = 10_000
_OTHER_SCAN = "Give the mask that was drawn on this scan."


def read_mask(
    path: Path, pet: Grid, ct: Grid | None = None, structures: Sequence[str] = ()
) -> tuple[list[Segment], list[Finding]]:
    images = [pet, ct] if ct else [pet]
    drawn, findings = (_from_image if is_image_file(path) else _from_dicom)(path, images, structures)
    segments, lost = [], 0
    for outline in drawn:
        voxels, outside = place(outline.voxels, outline.grid, pet)
        name = f'"{outline.name}"' if outline.name else "A lesion"
        if len(voxels):
            segments.append(Segment(outline.name, voxels))
        if outside:
            lost += not len(voxels)
            message = f"{name} lies {outside:.0%} outside the scan. Only what is inside was measured."
            findings.append(Finding("mask_clipped", "warning", message, "Check that the scan covers the lesion."))
        elif not len(voxels):
            findings.append(Finding("mask_segment_empty", "warning", f"{name} is empty in the mask."))
    if lost and not segments:
        raise InputError("the mask lies wholly outside the scan, so it belongs to another scan.", _OTHER_SCAN, path)
    return segments, findings


def read_labels(path: Path) -> tuple[np.ndarray, Grid]:
    values, grid = read_image_file(path)
    if values.dtype.kind == "f":
        values = np.nan_to_num(values)
        if np.abs(values - np.rint(values)).max() > 1e-3:
            raise InputError("the mask holds fractions, not labels.", "Threshold it, or check that it is a mask.", path)
        values = np.rint(values).astype(np.int32)
    if values.min() < 0:
        raise InputError("the mask holds negative values.", "Check that it is a mask and not a scan.", path)
    return values, grid


def check_same_place(grid: Grid, pet: Grid, path: Path) -> None:
    """Files have no frame of reference, so two fields of view that barely meet are the only sign of a mix-up."""
    if not pet.overlaps(grid):
        raise InputError(
            "the mask covers another place than the scan, so it belongs to another scan.", _OTHER_SCAN, path
        )


def _from_image(path: Path, images: list[Grid], structures: Sequence[str]) -> tuple[list[Drawn], list[Finding]]:
    values, grid = read_labels(path)
    check_same_place(grid, images[0], path)
    labelled = voxels_by_label(values)
    if len(labelled) == 1 and not structures:
        drawn = [Drawn("", piece, grid) for piece in connected_pieces(labelled[min(labelled)], grid)]
    else:
        wanted = _choose({label: str(label) for label in labelled}, structures, path)
        drawn = [Drawn(name, labelled[label], grid) for label, name in wanted.items()]
    if len(drawn) > MAX_LESIONS:
        raise InputError(f"the mask has over {MAX_LESIONS:,} lesions.", "Check that it is a mask and not a scan.", path)
    if any(_shares_voxels(grid, image) for image in images):
        return drawn, []
    message = "The mask is on neither the scan's grid nor a CT's. It was placed by patient coordinates."
    return drawn, [Finding("mask_on_other_grid", "warning", message, "Check that it was drawn on this scan.")]


def _shares_voxels(grid: Grid, image: Grid) -> bool:
    index = image.to_index(grid.corners_mm())
    return abs(grid.voxel_ml / image.voxel_ml - 1) < 1e-3 and bool(np.abs(index - np.rint(index)).max() < 0.1)


def _from_dicom(path: Path, images: list[Grid], structures: Sequence[str]) -> tuple[list[Drawn], list[Finding]]:
    source = _outline_file(path)
    findings = []
    with parsing(source, "the mask"):
        dataset = read_dataset(source, source.read())
        if dataset.Modality == "RTSTRUCT":
            names = outlines.structure_names(dataset)
            if len(names) > 1 and not structures:
                raise InputError(
                    f"the RTSTRUCT has several structures: {', '.join(names.values())}.",
                    "Name the tumours with --structures or the manifest's structures column.",
                )
            wanted = _choose(names, structures, source)
            used = [item for item in dataset.StructureSetROISequence if int(item.ROINumber) in wanted]
            _check_frame((text(item.get("ReferencedFrameOfReferenceUID")) for item in used), images[0])
            return list(outlines.read_structures(dataset, wanted, images)), []
        _check_frame([text(dataset.get("FrameOfReferenceUID"))], images[0])
        names = outlines.segment_names(dataset)
        normal = set() if structures else outlines.normal_segments(dataset)
        wanted = _choose({n: name for n, name in names.items() if n not in normal}, structures, source)
        if left_out := [name for n, name in names.items() if n and n in normal]:
            message = f"Segments coded as normal anatomy were not counted: {', '.join(left_out)}."
            remedy = "To count one, name it with --structures."
            findings.append(Finding("mask_anatomy_left_out", "info" if wanted else "warning", message, remedy))
        return list(outlines.read_segments(dataset, wanted, images)), findings


def _outline_file(path: Path) -> Source:
    found = [source for source in walk(path) if read_tags(source).get("Modality") in ("SEG", "RTSTRUCT")]
    if len(found) > 1:
        raise InputError(f"it holds {len(found)} SEG or RTSTRUCT files.", "Give the one file to use.", path)
    if not found:
        raise InputError("it is not a readable mask.", "Give a NIfTI, NRRD, DICOM SEG or RTSTRUCT file.", path)
    return found[0]


def _check_frame(frames: Iterable[str], pet: Grid) -> None:
    if pet.frame_of_reference and any(frame and frame != pet.frame_of_reference for frame in frames):
        raise InputError(
            "the mask has another frame of reference than the scan, so it belongs to another scan.", _OTHER_SCAN
        )


def _choose(names: dict[int, str], structures: Sequence[str], source: object) -> dict[int, str]:
    asked = {structure.strip().casefold() for structure in structures}
    if unknown := asked - {name.casefold() for name in names.values()}:
        cause = f"the mask has no structure named {', '.join(sorted(unknown))}."
        raise InputError(cause, f"Choose from: {', '.join(names.values())}.", source)
    return {number: name for number, name in names.items() if not asked or name.casefold() in asked}
