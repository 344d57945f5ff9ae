"""Backscatter from spheres, by Faran's theory in MacLennan's form (Scottish Fisheries Research Report 22, 1981)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import spherical_jn, spherical_yn


@dataclass(frozen=True)
class Material:
    """A fluid has no shear waves."""

    density_kg_m3: float
    sound_speed_m_s: float
    shear_speed_m_s: float = 0.0


def cross_section_m2_sr(frequency_hz: np.ndarray, radius_m: float, sphere: Material, medium: Material) -> np.ndarray:
    """The differential cross-section at 180 degrees. Target strength is ten times its logarithm."""
    wave_radius = 2 * np.pi * np.asarray(frequency_hz, float) * radius_m
    q, q1 = wave_radius / medium.sound_speed_m_s, wave_radius / sphere.sound_speed_m_s
    n, density = (
        np.arange(int(q.max() + 4 * q.max() ** (1 / 3) + 4))[:, None],
        sphere.density_kg_m3 / medium.density_kg_m3,
    )

    def bessel(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """j, x j' and x² j''."""
        value, slope = spherical_jn(n, x), x * spherical_jn(n, x, derivative=True)
        return value, slope, (n * (n + 1) - x**2) * value - 2 * slope

    j1, slope1, bend1 = bessel(q1)
    b1, b2 = slope1, density * q * j1
    if sphere.shear_speed_m_s:
        j2, slope2, bend2 = bessel(wave_radius / sphere.shear_speed_m_s)
        alpha = 2 * density * (sphere.shear_speed_m_s / medium.sound_speed_m_s) ** 2
        beta = density * (sphere.sound_speed_m_s / medium.sound_speed_m_s) ** 2 - alpha
        a1, a2 = 2 * n * (n + 1) * (slope1 - j1), (n * (n + 1) - 2) * j2 + bend2
        b1, b2 = q * (a2 * slope1 - a1 * j2), a2 * (beta * q1**2 * j1 - alpha * bend1) - a1 * alpha * (j2 - slope2)
    regular, irregular = (b2 * kind(n, q, derivative=True) - b1 * kind(n, q) for kind in (spherical_jn, spherical_yn))
    amplitude = ((-1.0) ** n * (2 * n + 1) * regular / (regular + 1j * irregular)).sum(axis=0)
    return np.abs(radius_m / q * amplitude) ** 2
