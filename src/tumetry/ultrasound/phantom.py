"""What is known of a reference phantom, as its TOML file says it."""

from typing import Annotated, Self

import numpy as np
import pydantic

from tumetry.core.errors import InputError
from tumetry.core.rf import Calibration, Echoes
from tumetry.ultrasound.faran import Material, cross_section_m2_sr
from tumetry.ultrasound.spectra import Windows, mean_power

Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
_LEAST_FREQUENCIES = 5


class Beads(pydantic.BaseModel, frozen=True, extra="forbid"):
    """`number_share` is how common each diameter is, by count. The material is soda-lime glass unless stated."""

    diameter_um: list[Annotated[Positive, pydantic.Field(le=2000)]] = pydantic.Field(min_length=1, max_length=1000)
    number_share: list[pydantic.NonNegativeFloat] = []
    grams_per_litre: Positive
    medium_density_kg_m3: Positive
    density_kg_m3: Positive = 2380
    sound_speed_m_s: Positive = 5572
    shear_speed_m_s: pydantic.NonNegativeFloat = 3376

    @pydantic.model_validator(mode="after")
    def _paired(self) -> Self:
        if self.number_share and (len(self.number_share) != len(self.diameter_um) or not any(self.number_share)):
            raise ValueError("number_share needs a value for each diameter_um")
        return self


class Phantom(pydantic.BaseModel, frozen=True):
    attenuation_db_cm_mhz: float = pydantic.Field(ge=0, le=5)
    sound_speed_m_s: float | None = pydantic.Field(None, ge=900, le=2000)
    frequency_mhz: list[Annotated[Positive, pydantic.Field(le=500)]] = []
    backscatter_per_cm_sr: list[Positive] = []
    beads: Beads | None = None

    @pydantic.model_validator(mode="after")
    def _whole(self) -> Self:
        if len(self.frequency_mhz) != len(self.backscatter_per_cm_sr):
            raise ValueError("frequency_mhz and backscatter_per_cm_sr must be equally long")
        if self.beads and (self.frequency_mhz or not self.sound_speed_m_s):
            raise ValueError("beads need the phantom's sound_speed_m_s, and no backscatter table")
        return self

    def backscatter(self, frequency_mhz: np.ndarray) -> np.ndarray | None:
        """Per cm and steradian. A table is interpolated on logarithmic axes, where it is nearly straight."""
        if self.frequency_mhz:
            known = np.log(sorted(zip(self.frequency_mhz, self.backscatter_per_cm_sr, strict=True)))
            return np.exp(np.interp(np.log(frequency_mhz), *known.T))
        if not (beads := self.beads):
            return None
        glass = Material(beads.density_kg_m3, beads.sound_speed_m_s, beads.shear_speed_m_s)
        medium = Material(beads.medium_density_kg_m3, self.sound_speed_m_s or 0)
        radii_m = np.array(beads.diameter_um) / 2e6
        shares = np.array(beads.number_share or np.ones(len(radii_m)))
        per_m3 = shares * beads.grams_per_litre / (shares @ (4 / 3 * np.pi * radii_m**3) * glass.density_kg_m3)
        return per_m3 @ [cross_section_m2_sr(1e6 * frequency_mhz, radius, glass, medium) for radius in radii_m] / 100


def calibrate(reference: Echoes, phantom: Phantom, band_mhz: tuple[float, float]) -> Calibration:
    """A backscatter table is never extrapolated, so it may narrow the band."""
    low, high = band_mhz
    if phantom.frequency_mhz:
        low, high = max(low, min(phantom.frequency_mhz)), min(high, max(phantom.frequency_mhz))
    every = Windows.of(reference).frequencies_mhz(reference.sampling_mhz)
    frequency_mhz = every[(every >= low) & (every <= high) & (every > 0)]
    if len(frequency_mhz) < _LEAST_FREQUENCIES:
        raise InputError(
            f"too little of the band, {band_mhz[0]:.1f} to {band_mhz[1]:.1f} MHz, is left to fit in.",
            "Check the sampling rate, and that the phantom's backscatter table covers the band.",
        )
    power = mean_power(reference, frequency_mhz)
    return Calibration(frequency_mhz, power, phantom.attenuation_db_cm_mhz, phantom.backscatter(frequency_mhz))
