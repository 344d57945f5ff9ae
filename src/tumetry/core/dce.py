"""A contrast-enhanced MRI, and what is measured in it."""

from dataclasses import dataclass, field

import numpy as np

from tumetry.core.findings import Finding, Judged
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.studies import SourceSeries


@dataclass(frozen=True, eq=False)
class DceStudy:
    """`phases` are pre, early and late, in canonical axis order. A single image gives deep features only.

    `region` is a box round the tumour, or the tumour itself if `region_source` is "mask".
    """

    phases: tuple[Image, ...]
    stored_grid: Grid
    region: np.ndarray | None = None
    region_source: str = ""
    phase_numbers: tuple[int, ...] = ()
    trial_enhancement_pct: float | None = None
    findings: tuple[Finding, ...] = ()
    inputs: dict[str, dict[str, str | int]] = field(default_factory=dict)
    patient_id: str = ""
    timepoint: str = ""
    study_date: str | None = None
    source: SourceSeries | None = None

    @property
    def early(self) -> Image:
        return self.phases[len(self.phases) > 1]

    @property
    def slice_axis(self) -> int:
        """The array axis along which the slices were acquired."""
        grid = self.early.grid
        return int(np.abs(self.stored_grid.affine[:3, 0] @ (grid.affine[:3, :3] / grid.spacing_mm)).argmax())


@dataclass(frozen=True)
class Enhancement:
    """Fractions are of the functional tumour volume, by signal enhancement ratio: over 1.1, 0.9 to 1.1, and below."""

    ftv_ml: float | None = None
    longest_diameter_mm: float | None = None
    sphericity: float | None = None
    peak_enhancement_pct: float | None = None
    washout_fraction: float | None = None
    plateau_fraction: float | None = None
    persistent_fraction: float | None = None


@dataclass(frozen=True)
class DceMeasurements:
    """`curve` is the tumour's mean signal in each phase. `deep_shape` is (channel, row, column), if there are any."""

    enhancement: Enhancement
    ftv_voxels: int | None
    threshold_pct: float | None
    region_source: str
    phase_numbers: tuple[int, ...]
    curve: tuple[float, ...]
    backbone: str
    deep_shape: tuple[int, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, eq=False)
class DceAnalysis(Judged):
    study: DceStudy = field(repr=False)
    measurements: DceMeasurements
    region: np.ndarray = field(repr=False)
    tumour: np.ndarray = field(repr=False)
    crop: np.ndarray = field(repr=False)
    deep_features: np.ndarray = field(repr=False)
