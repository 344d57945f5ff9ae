"""The public data behind the built-in model, and the part of it that is kept out of training."""

import re
from pathlib import Path

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.grid import reorient
from tumetry.core.images import Image, LabelMap
from tumetry.io.nifti import read_nifti
from tumetry.simulate.lesions import cut_out


def organ_map_files(data: Path, held_out: bool) -> list[Path]:
    """Every eighth person is held out, with all of their visits."""
    files = sorted((data / "anatomies").glob("subject*.nii.gz"))
    if not files:
        raise InputError("it has no anatomies/subject*.nii.gz organ maps.", "See docs/anatomy-model.md.", data)
    return [file for file in files if (int(re.findall(r"\d+", file.name)[0]) % 8 == 0) == held_out]


def read_organ_map(path: Path) -> LabelMap:
    values, grid = reorient(*read_nifti(path))
    return LabelMap(values.astype(np.uint8), grid, {}, "imported")


def real_tumours(data: Path, held_out: bool) -> list[Image]:
    """Every third patient is held out, starting with the first, who is also the whole-body test patient."""
    tumours = []
    for number, folder in enumerate(sorted((data / "sarcoma").glob("STS_*"))):
        if (number % 3 == 0) == held_out:
            suv, grid = reorient(*read_nifti(folder / "suv.nii.gz"))
            mask, _ = reorient(*read_nifti(folder / "mask.nii.gz"))
            tumours.append(cut_out(Image(suv, grid, "SUV"), mask > 0))
    return tumours
