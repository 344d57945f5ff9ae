"""NIfTI files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import nibabel as nib
import numpy as np
from isal import igzip, igzip_threaded, isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from tumetry.core.errors import InputError
from tumetry.core.grid import Grid, check_size

SUV_DESCRIPTION = "unit=SUVbw"
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_REVERSED_AXES = [2, 1, 0, 3]  # NIfTI runs its first axis fastest, and our arrays their last
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_DAMAGE: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    OverflowError,
    cast(type[Exception], isal_zlib.error),
    HeaderDataError,
    WrapStructError,
)


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


@contextmanager
def _opened(path: Path) -> Iterator[nib.Nifti1Image]:
    try:
        with (igzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            second_version = nib.Nifti2Header.may_contain_header(file.read(540))
            file.seek(0)
            holder = nib.FileHolder(fileobj=file)
            kind = nib.Nifti2Image if second_version else nib.Nifti1Image
            yield kind.from_file_map({"header": holder, "image": holder}, mmap=False)
    except _DAMAGE as error:
        raise InputError("the NIfTI file is damaged or cut short.", "Copy or export it again.", path) from error


def describes_suv(path: Path) -> bool:
    """Whether the file's description is the one that we write."""
    with _opened(path) as image:
        return image.header["descrip"].item() == SUV_DESCRIPTION.encode()


def read_nifti(path: Path) -> tuple[np.ndarray, Grid]:
    """Values in stored order, with any frames on a leading axis, and their grid."""
    with _opened(path) as image:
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
    shape = (1, 1, *values.shape)[-3:]
    frames = values.reshape(-1, *shape).astype(values.dtype.newbyteorder("="), copy=False)
    return frames[0] if len(frames) == 1 else frames, Grid(shape, affine)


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
    with path.open("wb") as file, igzip_threaded.open(file, "wb", 1, threads=2) as packed:
        packed.write(header.binaryblock + bytes(4))
        for plane in values:
            packed.write(np.ascontiguousarray(plane).tobytes())
