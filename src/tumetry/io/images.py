"""Image files other than DICOM, and what they say about their units."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np

from tumetry.core.acquisition import Moment, PetHeader, SliceHeader
from tumetry.core.errors import InputError, blaming
from tumetry.core.grid import Grid, check_size
from tumetry.io.nifti import describes_suv, is_nifti, read_nifti

_SUFFIX = re.compile(r"\.(nii|nii\.gz|nrrd|nhdr|mha|mhd)$", re.IGNORECASE)
_UNITS = {"suv": "GML", "suvbw": "GML", "g/ml": "GML", "gml": "GML", "bq/ml": "BQML", "bqml": "BQML"}
_MBQ_PER_UNIT = {"mbq": 1.0, "bq": 1e-6, "kbq": 1e-3, "gbq": 1e3, "mci": 37.0}


def is_image_file(path: Path) -> bool:
    return bool(_SUFFIX.search(path.name)) and not path.is_dir()


def image_stem(path: Path) -> str:
    return _SUFFIX.sub("", path.name)


def sidecar_of(path: Path) -> Path:
    return path.with_name(f"{image_stem(path)}.json")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")


def read_picture(path: Path) -> tuple[np.ndarray, Grid]:
    """One frame of one slice. A picture has no geometry, so its grid is in pixels and serves no measurement."""
    from PIL import Image

    try:
        with Image.open(path) as picture:
            check_size(picture.size)
            values = np.asarray(picture.convert("F"))[None, None]
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            "the picture is missing, damaged or too large.", "Check the path, or save it again.", path
        ) from error
    return values, Grid.axial(values.shape[1:], 1.0)


def read_frames(path: Path, flat: bool = False) -> tuple[np.ndarray, Grid]:
    """Values as (frame, ...) in stored order, and their grid."""
    if not path.is_file():
        raise InputError("there is no such file.", "Check the path.", path)
    with blaming(path):
        values, grid = read_nifti(path) if is_nifti(path) else _read_with_itk(path, flat)
    if values.dtype.kind not in "biuf":
        raise InputError("the image holds colours or complex numbers.", "Give a scalar image.", path)
    return values.reshape(-1, *grid.shape), grid


def read_image_file(path: Path, frame: int | None = None, flat: bool = False) -> tuple[np.ndarray, Grid]:
    """One volume in stored order, and its grid. `frame` counts from 1. With `flat`, a 2-D image is one slice."""
    frames, grid = read_frames(path, flat)
    if (len(frames) > 1 and frame is None) or not 1 <= (1 if frame is None else frame) <= len(frames):
        raise InputError(
            f"the image has {len(frames)} frame(s): several mean a dynamic or gated scan, or a layered mask.",
            f"For a PET, choose a frame from 1 to {len(frames)} with --frame. Save a mask as one label map.",
            path,
        )
    return frames[(frame or 1) - 1], grid


def _read_with_itk(path: Path, flat: bool) -> tuple[np.ndarray, Grid]:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        check_size((*reader.GetSize(), reader.GetNumberOfComponents()))
        if reader.GetDimension() not in (3, 3 - flat):
            raise InputError(f"the image has {reader.GetDimension()} dimensions.", "Give a 3-D volume.")
        if path.suffix.lower() in (".nrrd", ".nhdr") and not reader.HasMetaDataKey("NRRD_space"):
            raise InputError(
                "the NRRD header has no space, so left and right are unknown.", "Save it with its geometry."
            )
        image = reader.Execute() if reader.GetDimension() == 3 else sitk.JoinSeries([reader.Execute()])
    except RuntimeError as error:
        raise InputError("the image file is damaged or cut short.", "Copy or export it again.") from error
    affine = np.eye(4)
    affine[:3] = np.c_[(np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1], image.GetOrigin()]
    values = sitk.GetArrayFromImage(image)
    return np.moveaxis(values, 3, 0) if values.ndim == 4 else values, Grid(values.shape[:3], affine)


def image_file_header(path: Path) -> PetHeader:
    """What a BIDS-style sidecar, or our own description field, says about a PET image."""
    sidecar = sidecar_of(path)
    try:
        said = dict(json.loads(sidecar.read_bytes())) if sidecar.is_file() else {}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("the sidecar is not a JSON object.", "Correct it, or remove it.", sidecar) from error

    def value(*keys: str) -> float | None:
        return next((float(said[key]) for key in keys if isinstance(said.get(key), int | float)), None)

    units = str(said.get("Units") or said.get("units") or ("SUV" if is_nifti(path) and describes_suv(path) else ""))
    mbq_per_unit = _MBQ_PER_UNIT.get(str(said.get("InjectedRadioactivityUnits")).lower())
    dose = value("InjectedRadioactivity")
    # BIDS times are seconds from an arbitrary zero, so any clock that keeps their difference will do.
    corrected_s, injected_s = value("ImageDecayCorrectionTime"), value("InjectionStart")
    timed = said.get("ImageDecayCorrected") is True and corrected_s is not None and injected_s is not None
    zero = Moment(None, 43_200.0)
    return PetHeader(
        units=_UNITS.get(units.lower(), units.upper()),
        slices=(SliceHeader(),),
        decay_correction=""
        if said.get("ImageDecayCorrected") is False
        else "ADMIN"
        if timed and corrected_s == injected_s
        else "START",
        weight=value("BodyWeight", "PatientWeight"),
        dose=dose * mbq_per_unit * 1e6 if dose and mbq_per_unit else value("RadionuclideTotalDose"),
        half_life_s=value("RadionuclideHalfLife"),
        injection_time=zero.plus(injected_s or 0) if timed else None,
        stated_reference=zero.plus(corrected_s or 0) if timed and corrected_s != injected_s else None,
        tracer=str(said.get("TracerName") or said.get("Radiopharmaceutical") or ""),
        scanner=f"{said.get('Manufacturer', '')} {said.get('ManufacturersModelName', '')}".strip(),
    )
