"""Writing an image as a classic DICOM series."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.valuerep import DSfloat

from tumetry.core.images import Image

_KINDS = {
    "HU": ("CT", uid.CTImageStorage),
    "signal": ("MR", uid.MRImageStorage),
    "Bq/mL": ("PT", uid.PositronEmissionTomographyImageStorage),
}


def write_series(image: Image, folder: Path, tags: Mapping[str, object]) -> list[Path]:
    """The unit decides the modality. PET has a slope of its own on each slice."""
    grid, (modality, kind) = image.grid, _KINDS[image.unit]
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID = kind
    dataset.Modality, dataset.ImageType = modality, ["ORIGINAL", "PRIMARY"]
    dataset.ImageOrientationPatient = _decimals((grid.affine[:3, :3] / grid.spacing_mm).T[:0:-1].ravel())
    dataset.PixelSpacing, dataset.SliceThickness = _decimals(grid.spacing_mm[1:]), _decimals(grid.spacing_mm)[0]
    dataset.update(dict(tags))  # type: ignore[arg-type]
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, plane in enumerate(image.values):
        slope = 1.0 if modality != "PT" else float(f"{max(np.abs(plane).max() / 32000, 1e-9):.6g}")
        dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[dataset.SeriesInstanceUID, f"/{index}"])
        dataset.InstanceNumber, dataset.RescaleSlope, dataset.RescaleIntercept = index + 1, slope, 0
        dataset.ImagePositionPatient = _decimals(grid.to_patient((index, 0, 0)))
        dataset.set_pixel_data(np.rint(plane / slope).astype(np.int16), "MONOCHROME2", 16, generate_instance_uid=False)
        paths.append(folder / f"{index + 1:04}.dcm")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def _decimals(values: np.ndarray) -> list[DSfloat]:
    return [DSfloat(round(value, 6)) for value in values.tolist()]
