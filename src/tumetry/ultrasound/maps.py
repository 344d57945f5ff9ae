"""From a plane's spectra to the tumour's attenuation and the five maps. Every fit is linear, and so one product."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from tumetry.core.rf import CORE, MARGIN, SOUND_M_S, Calibration, PlaneMaps, RfPlane
from tumetry.imaging.regions import bounding_box
from tumetry.ultrasound.spectra import WINDOW_MM, Windows, noise_frequencies_mhz, window_power

MARGIN_MM = 5.0
OVERLYING_DB_CM_MHZ = 1.0
_LEAST_SIGNAL_DB = 6.0
_LEAST_DEPTH_SD_CM = 0.05
_DB_PER_NEPER = 10 / np.log(10)


@dataclass(frozen=True, eq=False)
class Normalised:
    """A plane's windows in the core and margin. `spectra_db` are (row, frequency, column), against the reference."""

    spectra_db: np.ndarray
    calibration: Calibration
    valid: np.ndarray
    region: np.ndarray
    wholly_core: np.ndarray
    depth_cm: np.ndarray
    tumour_above_cm: np.ndarray
    origin_mm: tuple[float, float]
    step_mm: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Attenuation:
    """`profile` is depth in cm against the spectral difference in dB/MHz, both about each line's own mean."""

    db_cm_mhz: float
    standard_error: float
    r2: float
    profile: tuple[np.ndarray, np.ndarray]


def normalise(plane: RfPlane, calibration: Calibration) -> Normalised | None:
    """None if no window is centred in the core."""
    echoes, every = plane.echoes, Windows.of(plane.echoes)
    step_mm = (every.rows.step * echoes.sample_mm, every.columns.step * echoes.line_pitch_mm)
    if not (core := every.at_centres(plane.core)).any():
        return None
    _, rows, columns = bounding_box(core[None], MARGIN_MM / np.array([1, *step_mm]))
    windows, core = replace(every, rows=every.rows[rows], columns=every.columns[columns]), core[rows, columns]
    near = core if core.all() else ndimage.distance_transform_edt(~core, step_mm) <= MARGIN_MM

    band, quiet = calibration.frequency_mhz, noise_frequencies_mhz(calibration.frequency_mhz[-1], echoes.sampling_mhz)
    power = np.maximum(window_power(echoes, windows, np.r_[band, quiet]), np.float32(1e-30))
    spectra_db = np.log10(power[:, : len(band)])
    spectra_db *= 10
    noise_db = 10 * np.log10(power[:, len(band) :].mean(axis=1)) if len(quiet) else -250
    valid = (spectra_db.mean(axis=1) > noise_db + _LEAST_SIGNAL_DB) & ~windows.holding(echoes.clipped[0])
    valid &= calibration.power[rows].min(axis=1, keepdims=True) > 0
    spectra_db -= 10 * np.log10(np.maximum(calibration.power[rows, :, None], np.float32(1e-30)))

    depth_mm = (np.add(windows.rows, (windows.samples - 1) / 2) + echoes.delay_samples) * echoes.sample_mm
    above = windows.at_centres(plane.core.cumsum(axis=0, dtype=np.int16))
    return Normalised(
        spectra_db=spectra_db,
        calibration=calibration,
        valid=valid,
        region=np.where(core, CORE, MARGIN * near).astype(np.uint8),
        wholly_core=~windows.holding(~plane.core),
        depth_cm=depth_mm[:, None] / 10,
        tumour_above_cm=above * echoes.sample_mm / 10,
        origin_mm=(float(depth_mm[0]), (windows.columns[0] + (windows.lines - 1) / 2) * echoes.line_pitch_mm),
        step_mm=step_mm,
    )


def tumour_attenuation(planes: Sequence[Normalised]) -> Attenuation | None:
    """By spectral difference, down each line of every plane's core. None if the core is too thin."""
    depths: list[np.ndarray] = []
    levels: list[np.ndarray] = []
    independent = 0.0
    for plane in planes:
        f, used = plane.calibration.frequency_mhz, plane.valid & plane.wholly_core
        level = (f / (f @ f)).astype(
            np.float32
        ) @ plane.spectra_db - 2 * plane.calibration.attenuation_db_cm_mhz * plane.depth_cm
        for values, kept in ((plane.depth_cm, depths), (level, levels)):
            kept.append((values - (values * used).sum(axis=0) / np.maximum(used.sum(axis=0), 1))[used])
        independent += used.sum() * np.prod(plane.step_mm) / WINDOW_MM**2
    z, level = np.concatenate(depths), np.concatenate(levels)
    if independent < 3 or z.std() < _LEAST_DEPTH_SD_CM:
        return None
    slope, bins = z @ level / (z @ z), ((z - z.min()) / 0.05).astype(int)
    residual, counts = (level - slope * z).var(), np.maximum(np.bincount(bins), 1)
    profile = np.bincount(bins, z) / counts, np.bincount(bins, level) / counts
    error = np.sqrt(residual / z.var() / independent) / 2
    return Attenuation(float(-slope / 2), float(error), float(1 - residual / max(level.var(), 1e-30)), profile)


def compensated_db(plane: Normalised, attenuation_db_cm_mhz: float) -> np.ndarray:
    """Along each line, echoes crossed the tumour where the core is, and other tissue elsewhere."""
    calibration = plane.calibration
    excess = (OVERLYING_DB_CM_MHZ - calibration.attenuation_db_cm_mhz) * plane.depth_cm
    excess = excess + (attenuation_db_cm_mhz - OVERLYING_DB_CM_MHZ) * plane.tumour_above_cm
    spectra_db = excess.astype(np.float32)[:, None] * (2 * calibration.frequency_mhz).astype(np.float32)[:, None]
    spectra_db += plane.spectra_db
    return spectra_db


def fit_maps(plane: Normalised, spectra_db: np.ndarray) -> PlaneMaps:
    """A line through each spectrum, and BSC = k⁴ a⁶ EAC exp(-0.827 k² a²) / 9, with lengths in cm."""
    f, backscatter = plane.calibration.frequency_mhz, plane.calibration.backscatter_per_cm_sr
    k = 2 * np.pi * f * 1e4 / SOUND_M_S
    line, gaussian = (np.linalg.pinv(np.c_[np.ones(len(f)), x]) for x in (f, -0.827 * _DB_PER_NEPER * (k / 100) ** 2))
    fits = np.r_[gaussian, [line[0] + line[1] * (f[0] + f[-1]) / 2], line].astype(np.float32) @ spectra_db
    known = np.full(2, np.nan) if backscatter is None else gaussian @ (10 * np.log10(9 * backscatter / k**4))
    square_cm2 = (fits[:, 1] + np.float32(known[1])) / 1e4
    square_cm2[~(square_cm2 > 0)] = np.nan  # no real size
    esd_um, eac_db = 2e4 * np.sqrt(square_cm2), fits[:, 0] + np.float32(known[0]) - 30 * np.log10(square_cm2)
    values = np.stack([esd_um, eac_db, fits[:, 2], fits[:, 3], fits[:, 4]])
    values[:, ~(plane.valid & (plane.region > 0))] = np.nan
    return PlaneMaps(values, plane.region, plane.origin_mm, plane.step_mm)
