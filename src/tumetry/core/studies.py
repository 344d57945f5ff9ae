"""A scan as it was read, before anything is measured in it."""

from dataclasses import dataclass, field

import numpy as np

from tumetry.core.acquisition import Acquisition
from tumetry.core.findings import Finding
from tumetry.core.grid import Grid
from tumetry.core.images import Image, LabelMap, Segment


@dataclass(frozen=True)
class SourceSeries:
    """What a DICOM export needs to refer to a scan. `planes` are the UID and position of each slice, as stored."""

    sop_class_uid: str
    series_uid: str
    study_uid: str
    frame_of_reference: str
    orientation: tuple[float, ...]
    pixel_spacing_mm: tuple[float, ...]
    planes: tuple[tuple[str, tuple[float, ...]], ...]
    frames: tuple[int, ...] = ()  # from 0, in a multi-frame file


@dataclass(frozen=True, eq=False)
class PetStudy:
    """`suv` is in canonical axis order. `stored_grid` is the same lattice as the input had it, for writing masks.

    Voxels that held no number are 0 in `suv` and listed in `unknown_voxels`. `person_marks` are one-byte
    checksums of the name and birth date: enough to notice two people under one id, too little to tell who they are.
    """

    suv: Image
    stored_grid: Grid
    acquisition: Acquisition = field(default_factory=Acquisition)
    ct: Image | None = None
    mask: tuple[Segment, ...] | None = None
    organs: LabelMap | None = None
    unknown_voxels: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    findings: tuple[Finding, ...] = ()
    inputs: dict[str, dict[str, str | int]] = field(default_factory=dict)
    patient_id: str = ""
    timepoint: str = ""
    study_date: str | None = None
    person_marks: dict[str, int] = field(default_factory=dict)
    source: SourceSeries | None = None

    @property
    def scan_id(self) -> str:
        return str(self.inputs.get("pet", {}).get("sha256", ""))

    @property
    def has_mask(self) -> bool:
        """Whether its lesions were supplied. A stored study has only the mask's provenance."""
        return self.mask is not None or "mask" in self.inputs

    @property
    def images(self) -> dict[str, Image]:
        """By the roles that a model's channels have."""
        return {"suv": self.suv} | ({"ct": self.ct} if self.ct else {})
