"""RF from random scatterers of known size, concentration and attenuation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from tumetry.core.rf import SOUND_M_S

SAMPLING_MHZ, LINE_PITCH_MM = 40.0, 0.2
_CENTRE_MHZ, _PULSE_SD_MHZ, _BEAM_SD_MM = 6.3, 2.3, 0.12
_LEVEL_STEP_DB_MHZ = 0.3
_COUNTS = 2e4


@dataclass(frozen=True)
class Medium:
    """Gaussian scatterers. `eac_db` is against one per cm³."""

    esd_um: float
    eac_db: float
    attenuation_db_cm_mhz: float

    def backscatter_per_cm_sr(self, frequency_mhz: np.ndarray) -> np.ndarray:
        k, a = 2 * np.pi * np.asarray(frequency_mhz) * 1e4 / SOUND_M_S, self.esd_um / 2e4
        return k**4 * a**6 * 10 ** (self.eac_db / 10) * np.exp(-0.827 * (k * a) ** 2) / 9


PHANTOM, BREAST = Medium(30, 62, 0.576), Medium(90, 42, 1.0)


def phantom_description() -> str:
    frequency_mhz = np.arange(1.5, 14.1, 0.5)
    return (
        f"attenuation_db_cm_mhz = {PHANTOM.attenuation_db_cm_mhz}\nsound_speed_m_s = {SOUND_M_S}\n"
        f"frequency_mhz = {frequency_mhz.tolist()}\n"
        f"backscatter_per_cm_sr = {PHANTOM.backscatter_per_cm_sr(frequency_mhz).tolist()}\n"
    )


def ellipse(shape: tuple[int, int], centre_mm: Sequence[float], radii_mm: Sequence[float]) -> np.ndarray:
    """As samples by lines. Millimetres are depth first."""
    depth_mm, across_mm = (
        np.arange(shape[0])[:, None] * SOUND_M_S / 2e3 / SAMPLING_MHZ,
        np.arange(shape[1]) * LINE_PITCH_MM,
    )
    return ((depth_mm - centre_mm[0]) / radii_mm[0]) ** 2 + ((across_mm - centre_mm[1]) / radii_mm[1]) ** 2 <= 1


def simulate_rf(
    layout: np.ndarray, media: Sequence[Medium], rng: np.random.Generator, noise: float = 1.0
) -> np.ndarray:
    """`layout` gives each sample's medium. The probe has a pulse, a beam width, a focus and a rising gain."""
    sample_cm, size = SOUND_M_S / 2e4 / SAMPLING_MHZ, fft.next_fast_len(len(layout) + 64)
    f, depth_cm = fft.rfftfreq(size, 1 / SAMPLING_MHZ), np.arange(len(layout))[:, None] * sample_cm
    beam = _BEAM_SD_MM / LINE_PITCH_MM
    scatterers = ndimage.gaussian_filter1d(rng.standard_normal(layout.shape, np.float32), beam, axis=1, mode="wrap")
    scatterers *= 10 ** (6.5 * depth_cm / 20) / (1 + 0.1 * (depth_cm - 2) ** 2)
    # Loss depends on both place and frequency, so each scatterer is shared between two of a few fixed losses.
    level = (
        2 * sample_cm / _LEVEL_STEP_DB_MHZ * np.array([m.attenuation_db_cm_mhz for m in media])[layout].cumsum(axis=0)
    )
    level, spectrum = level.astype(np.float32), np.zeros((len(f), layout.shape[1]), np.complex64)
    for number, medium in enumerate(media):
        own, lines = layout == number, np.flatnonzero((layout == number).any(axis=0))
        pulse = np.exp(-0.5 * ((f - _CENTRE_MHZ) / _PULSE_SD_MHZ) ** 2) * np.sqrt(medium.backscatter_per_cm_sr(f))
        pulse /= np.maximum(f / _CENTRE_MHZ, 0.1) ** 1.5
        amplitudes, levels = (scatterers * own)[:, lines], level[:, lines]
        for step in range(int(level[own].min()), int(level[own].max()) + 2) if len(lines) else ():
            part = fft.rfft(amplitudes * np.maximum(1 - np.abs(levels - step), 0), size, axis=0)
            spectrum[:, lines] += part * (pulse * 10 ** (-step * _LEVEL_STEP_DB_MHZ * f / 20)).astype("f")[:, None]
    rf = _COUNTS * fft.irfft(spectrum, size, axis=0)[: len(layout)] + noise * rng.standard_normal(layout.shape)
    return rf.round().clip(-32768, 32767).astype(np.int16)


def simulate_tumour(
    rng: np.random.Generator, habitats: Sequence[Medium], shares: Sequence[float], shape: tuple[int, int] = (1560, 170)
) -> tuple[np.ndarray, np.ndarray]:
    """An oval tumour in breast tissue, with its habitats side by side. Gives the RF, and each sample's habitat or 0."""
    depth_mm, width_mm = shape[0] * SOUND_M_S / 2e3 / SAMPLING_MHZ, shape[1] * LINE_PITCH_MM
    core = ellipse(shape, (0.52 * depth_mm, width_mm / 2), (0.28 * depth_mm, width_mm / 2 - 4))
    passed = core.sum(axis=0).cumsum() / core.sum()
    layout = core * (1 + np.searchsorted(np.cumsum(shares)[:-1] / np.sum(shares), passed))
    return simulate_rf(layout, [BREAST, *habitats], rng), layout
