"""Organ masks from TotalSegmentator or MOOSE, in our own vocabulary."""

import json
import re
from pathlib import Path

import nibabel as nib
import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.grid import Grid
from tumetry.core.images import LabelMap
from tumetry.core.organs import ORGAN_NAMES, Organ, organ_named
from tumetry.imaging.resample import resample_labels
from tumetry.io.images import image_stem, is_image_file
from tumetry.io.masks import check_same_place, read_labels
from tumetry.io.nifti import is_nifti

_TOTALSEGMENTATOR = {
    **{1: "spleen", 2: "kidney", 3: "kidney", 5: "liver", 6: "stomach", 15: "esophagus", 17: "thyroid"},
    **{21: "bladder", 51: "heart", 52: "aorta", 90: "brain", 91: "skull", 116: "sternum"},
    **dict.fromkeys(range(10, 15), "lung"),
    **dict.fromkeys(range(18, 21), "colon"),
    **dict.fromkeys([*range(25, 51), *range(69, 79), *range(92, 116)], "bone"),
}
_MOOSE_ORGANS = {
    **{3: "bladder", 4: "brain", 6: "kidney", 7: "kidney", 8: "liver", 15: "spleen", 16: "stomach"},
    **{17: "thyroid", 18: "thyroid"},
    **dict.fromkeys(range(9, 14), "lung"),
}


def read_organs(path: Path, pet: Grid) -> LabelMap:
    """From one label file, or a folder with a file for each organ or each MOOSE model."""
    files = sorted(file for file in path.rglob("*") if is_image_file(file)) if path.is_dir() else [path]
    organs = np.zeros(pet.shape, np.uint8)
    for file in files:
        names, whole = _stated_names(file), organ_named(image_stem(file))
        if path.is_dir() and not (names or whole):
            continue
        labels, grid = read_labels(file)
        check_same_place(grid, pet, file)
        if not names:
            names = {1: image_stem(file)} if whole and labels.max() <= 1 else _names_by_numbering(labels, file)
        table = np.array([organ_named(names.get(n, "")) for n in range(min(int(labels.max()), 1000) + 2)], np.uint8)
        placed = table.take(resample_labels(labels, grid, pet), mode="clip")
        np.copyto(organs, placed, where=placed > 0)
    if not organs.any():
        raise InputError(
            "it holds no organ that lies in the PET.", "Give a TotalSegmentator or MOOSE output for this scan.", path
        )
    return LabelMap(organs, pet, ORGAN_NAMES, "imported")


def _stated_names(file: Path) -> dict[int, str]:
    """TotalSegmentator lists its labels in the NIfTI header, and MOOSE in a JSON file or by the file's name."""
    try:
        for listing in file.parent.glob("*organ_indices.json"):
            if image_stem(file).startswith(listing.name.removesuffix("organ_indices.json")):
                indices = json.loads(listing.read_bytes())["organ_indices"]
                return {int(n): entry["name"] if isinstance(entry, dict) else entry for n, entry in indices.items()}
        if "ct_organs" in file.name.lower():
            return _MOOSE_ORGANS
        if file.name == "organs.nii.gz" and file.with_name("result.json").exists():
            return ORGAN_NAMES
        extensions = getattr(nib.load(file).header, "extensions", []) if is_nifti(file) else []
    except (OSError, ValueError, KeyError, TypeError, EOFError, nib.filebasedimages.ImageFileError) as error:
        raise InputError(
            "the organ mask or its label list cannot be read.", "Check the path, or make it again.", file
        ) from error
    pattern = r'<Label Key="(\d+)"[^>]*>(?:<!\[CDATA\[)?\s*(\w+)'
    return {int(n): name for e in extensions for n, name in re.findall(pattern, e.content.decode("latin-1"))}


def _names_by_numbering(labels: np.ndarray, file: Path) -> dict[int, str]:
    """With no label list, the liver decides: it is the largest organ, numbered 5 in one scheme and 8 in the other."""
    counts = np.bincount(np.minimum(labels[labels > 0], 200), minlength=201)
    if 19 < labels.max() <= 117 and counts[5] >= counts[8]:
        return _TOTALSEGMENTATOR
    if labels.max() <= 19 and counts[8] > 3 * max(counts[1:4].max(), counts[5:8].max()):
        return _MOOSE_ORGANS
    raise InputError(
        "the organ mask does not say what its labels mean.",
        f"Give a TotalSegmentator or MOOSE output, or a folder of files named by organ ({Organ.LIVER.label}.nii.gz).",
        file,
    )
