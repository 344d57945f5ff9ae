"""What is measured in one PET."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal

import numpy as np

from tumetry.core.findings import Finding, Judged
from tumetry.core.images import Image, LabelMap, Origin
from tumetry.core.settings import Settings
from tumetry.core.studies import PetStudy

if TYPE_CHECKING:
    import pandas as pd

Point = tuple[float, float, float]
Links = dict[str, dict[int, tuple[int, ...]]]
"""A reader's matches: by earlier scan and then by lesion, a voxel of each lesion that it was in that scan."""


@dataclass(frozen=True, eq=False)
class Focus:
    """A place that was found, before its edge is drawn. Voxels are sorted flat indices.

    No outline may leave `territory`. `edge` is one that came with the focus. `reason` is why it is not disease.
    """

    territory: np.ndarray
    edge: np.ndarray | None = None
    reason: str = ""
    confidence: float | None = None
    name: str = ""


@dataclass(frozen=True)
class Lesion:
    """A focus with its measurements. The position is the LPS centroid."""

    lesion_id: int
    status: Literal["counted", "excluded"]
    reason: str
    organ: str
    x_mm: float
    y_mm: float
    z_mm: float
    suv_max: float
    suv_peak: float
    suv_mean: float
    mtv_ml: float
    tlg_g: float
    sul_peak: float | None
    diameter_mm: float
    background_suv: float
    threshold_suv: float | None
    limits: str
    confidence: float | None
    name: str

    @property
    def position_mm(self) -> np.ndarray:
        return np.array([self.x_mm, self.y_mm, self.z_mm])


class Lesions(tuple[Lesion, ...]):
    """Counted lesions first, then excluded foci."""

    @property
    def counted(self) -> Lesions:
        return Lesions(lesion for lesion in self if lesion.status == "counted")

    @property
    def excluded(self) -> Lesions:
        return Lesions(lesion for lesion in self if lesion.status == "excluded")

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(map(asdict, self), columns=list(Lesion.__dataclass_fields__))


@dataclass(frozen=True)
class Reference:
    """Uptake in a region of normal tissue."""

    centre_mm: Point
    suv_mean: float
    suv_sd: float
    suv_max: float


def deauville(
    suv_max: float | None, liver: Reference | None, blood_pool: Reference | None, liver_ratio_for_5: float = 2.0
) -> int | None:
    """The scale is visual. This compares the hottest lesion's SUVmax with each reference's SUVmax."""
    if suv_max is None:
        return 1
    if liver is None:
        return None
    if suv_max > liver.suv_max:
        return 5 if suv_max > liver_ratio_for_5 * liver.suv_max else 4
    return 2 if blood_pool and suv_max <= blood_pool.suv_max else 3


@dataclass(frozen=True)
class Burden:
    """Totals over the counted lesions, in which a voxel counts once."""

    lesion_count: int
    mtv_ml: float
    tlg_g: float
    suv_max: float | None = None
    suv_peak: float | None = None
    suv_mean: float | None = None
    dmax_mm: float | None = None


@dataclass(frozen=True)
class Measurements:
    """Every number from one PET. `by_method` gives (MTV in mL, TLG in g) for the same accepted lesions."""

    method: str
    origin: Origin
    burden: Burden
    lesions: tuple[Lesion, ...]
    by_method: dict[str, tuple[float, float] | None]
    liver: Reference | None
    blood_pool: Reference | None
    spleen_suv_mean: float | None
    marrow_suv_mean: float | None
    sul_per_suv: float | None
    body_surface_m2: float | None
    deauville: int | None
    qpet: float | None
    findings: tuple[Finding, ...]
    links: Links = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class PetAnalysis(Judged):
    """A study with its lesions. `outlines` gives each lesion's voxels, by id, as flat indices into the SUV."""

    study: PetStudy = field(repr=False)
    settings: Settings
    measurements: Measurements
    outlines: dict[int, np.ndarray] = field(repr=False)
    organs: LabelMap = field(repr=False)
    prior: Image | None = field(default=None, repr=False)
    foci: dict[int, Focus] = field(default_factory=dict, repr=False)

    @property
    def lesions(self) -> Lesions:
        return Lesions(self.measurements.lesions)

    @property
    def burden(self) -> Burden:
        return self.measurements.burden

    def label_map(self) -> LabelMap:
        """The counted lesions, numbered by id. Where they overlap, the smaller shows."""
        counted = sorted(self.lesions.counted, key=lambda lesion: -lesion.mtv_ml)
        values = np.zeros(self.study.suv.grid.shape, np.uint16)
        for lesion in counted:
            values.ravel()[self.outlines[lesion.lesion_id]] = lesion.lesion_id
        names = {lesion.lesion_id: lesion.name or f"lesion {lesion.lesion_id}" for lesion in counted}
        return LabelMap(values, self.study.suv.grid, names, self.measurements.origin)
