"""Radio-frequency ultrasound, and what is measured in it. Arrays are depth by lines."""

from dataclasses import dataclass, field

import numpy as np

from tumetry.core.findings import Finding, Judged

SOUND_M_S = 1540.0
MAPS = ("esd_um", "eac_db", "mbf_db", "si_db", "ss_db_mhz")
PAPER_MAPS = MAPS[:4]
CORE, MARGIN = 1, 2


def statistic_names(region: str) -> list[str]:
    return [f"{region}_mean_{name}" for name in PAPER_MAPS] + [f"{region}_snr_{m.split('_')[0]}" for m in PAPER_MAPS]


RF_FEATURES = (*statistic_names("core"), *statistic_names("margin"), "margin_area_ratio", "attenuation_db_cm_mhz")


@dataclass(frozen=True, eq=False)
class Echoes:
    """`frames` are (frame, sample, line), with any recorded gain removed. A reference must share `settings`."""

    frames: np.ndarray
    clipped: np.ndarray
    sampling_mhz: float
    line_pitch_mm: float
    delay_samples: int = 0
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def sample_mm(self) -> float:
        return SOUND_M_S / 2e3 / self.sampling_mhz


@dataclass(frozen=True, eq=False)
class Calibration:
    """A reference phantom's power as (row of windows, frequency) inside the band, and what is known of the phantom."""

    frequency_mhz: np.ndarray
    power: np.ndarray
    attenuation_db_cm_mhz: float
    backscatter_per_cm_sr: np.ndarray | None


@dataclass(frozen=True, eq=False)
class RfPlane:
    echoes: Echoes
    core: np.ndarray
    calibration: Calibration | None


@dataclass(frozen=True, eq=False)
class RfStudy:
    planes: tuple[RfPlane, ...]
    findings: tuple[Finding, ...] = ()
    inputs: dict[str, dict[str, str | int]] = field(default_factory=dict)
    patient_id: str = ""
    timepoint: str = ""
    study_date: str | None = None


@dataclass(frozen=True, eq=False)
class PlaneMaps:
    """`values` are the `MAPS` as (map, row, column), with NaN where invalid. `region` is CORE, MARGIN or 0.

    `origin_mm` is the first window's centre, as depth and distance from the first line.
    """

    values: np.ndarray
    region: np.ndarray
    origin_mm: tuple[float, float]
    step_mm: tuple[float, float]


@dataclass(frozen=True)
class RfMeasurements:
    """`features` are means over the planes. The `valid` shares are of the core's windows."""

    features: dict[str, float | None]
    plane_count: int
    band_mhz: tuple[float, float]
    attenuation_se: float | None = None
    attenuation_r2: float | None = None
    line_fit_rms_db: float | None = None
    valid_share: float | None = None
    valid_size_share: float | None = None
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True, eq=False)
class RfAnalysis(Judged):
    """`maps` are by the plane's place in the study. `curves` are (x, y) pairs that show the quality of the fits."""

    study: RfStudy = field(repr=False)
    measurements: RfMeasurements
    maps: dict[int, PlaneMaps] = field(repr=False)
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = field(repr=False)
