"""NIfTI files."""

import gzip
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from tumetry.core.errors import InputError
from tumetry.core.grid import Grid, check_size

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_REVERSED_AXES = [2, 1, 0, 3]  # NIfTI runs its first axis fastest, and our arrays their last
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def read_nifti(path: Path) -> tuple[np.ndarray, Grid, str]:
    """Values in stored order with any frames on a leading axis, their grid, and the description field."""
    try:
        image = nib.load(path, mmap=False)
        if not isinstance(image, nib.Nifti1Image):
            raise InputError("it is not a single-file NIfTI image.", "Save it as .nii or .nii.gz.", path)
        header = image.header
        check_size(image.shape)
        if not (header["sform_code"] or header["qform_code"]):
            raise InputError(
                "the NIfTI header has no orientation (sform and qform are unset), so left and right are unknown.",
                "Convert it again from DICOM, for example with dcm2niix.",
                path,
            )
        values = np.asarray(image.dataobj).T
        affine = (_RAS_TO_LPS @ image.affine)[:, _REVERSED_AXES]
        affine[:3] *= _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    except (
        *(OSError, EOFError, ValueError, KeyError, OverflowError, zlib.error, gzip.BadGzipFile),
        *(nib.filebasedimages.ImageFileError, nib.spatialimages.HeaderDataError),
    ) as error:
        raise InputError("the NIfTI file is damaged or cut short.", "Copy or export it again.", path) from error
    shape = (1, 1, *values.shape)[-3:]
    frames = values.reshape(-1, *shape)
    description = header["descrip"].item().decode("latin-1")
    return frames[0] if len(frames) == 1 else frames, Grid(shape, affine), description


def write_nifti(path: Path, values: np.ndarray, grid: Grid, description: str = "") -> None:
    affine = _RAS_TO_LPS @ grid.affine[:, _REVERSED_AXES]
    header = nib.Nifti1Header()
    header.set_data_dtype(values.dtype)
    header.set_data_shape(values.shape[::-1])
    header.set_xyzt_units("mm")
    header.set_qform(affine, code="scanner")
    header.set_sform(affine, code="scanner")
    if not np.allclose(header.get_qform(), affine, atol=1e-3):
        header["qform_code"] = 0  # a qform cannot hold shear, and a wrong one would misplace the image
    header["descrip"], header["vox_offset"] = description.encode(), 352
    with path.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:
        packed.write(header.binaryblock + bytes(4))
        for plane in values:
            packed.write(np.ascontiguousarray(plane).data)
