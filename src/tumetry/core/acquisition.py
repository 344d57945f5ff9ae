"""How a PET was acquired: what its header says, what the user states, and what SUV was made from."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

DAY_S = 86_400


def is_ge(manufacturer: str) -> bool:
    return bool(re.match(r"(ge|gems|general electric)\b", manufacturer.lower()))


class Moment(NamedTuple):
    """A clock time with its day, if known. Anonymisers often spoil the day and keep the clock."""

    day: date | None
    clock_s: float

    def since_s(self, earlier: Moment) -> float:
        """The time elapsed. With a day missing, the nearer reading across midnight."""
        elapsed = self.clock_s - earlier.clock_s
        if self.day and earlier.day:
            return elapsed + (self.day - earlier.day).days * DAY_S
        return (elapsed + DAY_S / 2) % DAY_S - DAY_S / 2

    def plus(self, seconds: float) -> Moment:
        days, clock_s = divmod(self.clock_s + seconds, DAY_S)
        return Moment(self.day and date.fromordinal(self.day.toordinal() + int(days)), clock_s)

    def clock(self) -> str:
        return f"{self.clock_s // 3600:02.0f}:{self.clock_s % 3600 // 60:02.0f}:{self.clock_s % 60 // 1:02.0f}"


@dataclass(frozen=True)
class SliceHeader:
    acquired: Moment | None = None
    frame_reference_s: float | None = None
    duration_s: float | None = None
    reference: Moment | None = None  # Enhanced PET states it outright
    intercept: float = 0.0
    philips_suv_factor: float | None = None
    philips_bqml_factor: float | None = None


@dataclass(frozen=True)
class PetHeader:
    """The tags that SUV depends on, as stored. Weight and dose may be in either of two units."""

    units: str
    slices: tuple[SliceHeader, ...]
    first_frame: tuple[SliceHeader, ...] = ()  # where `slices` are a later frame of a dynamic series
    attenuation_corrected: bool = True
    suv_type: str = ""
    decay_correction: str = ""
    manufacturer: str = ""
    weight: float | None = None
    height_m: float | None = None
    sex: str = ""
    dose: float | None = None
    half_life_s: float | None = None
    injection_datetime: Moment | None = None
    injection_time: Moment | None = None
    series_time: Moment | None = None
    stated_reference: Moment | None = None
    tracer: str = ""
    scanner: str = ""
    reconstruction: str = ""


@dataclass(frozen=True)
class Overrides:
    """Values that the user supplies, named as the manifest's columns."""

    units: str | None = None
    weight_kg: float | None = None
    height_cm: float | None = None
    sex: str | None = None
    dose_mbq: float | None = None
    residual_mbq: float | None = None
    injection_time: Moment | None = None
    uptake_min: float | None = None
    half_life_s: float | None = None
    scanner: str | None = None
    tracer: str | None = None
    glucose_mmol_l: float | None = None
    cycles: float | None = None
    smooth_fwhm_mm: float | None = None


@dataclass(frozen=True)
class Acquisition:
    """Every value that went into SUV, and those that two scans must share to be compared."""

    units: str = ""
    suv_factor: float | None = None  # the first slice's, where slices differ
    suv_factor_range: tuple[float, float] | None = None
    suv_rule: str = ""
    decay_correction: str = ""
    weight_kg: float | None = None
    height_cm: float | None = None
    sex: str | None = None
    dose_mbq: float | None = None
    half_life_s: float | None = None
    injection_time: str | None = None
    reference_time: str | None = None
    reference_source: str = ""
    uptake_min: float | None = None
    tracer: str = ""
    scanner: str = ""
    reconstruction: str = ""
    smooth_fwhm_mm: float | None = None
    glucose_mmol_l: float | None = None
    cycles: float | None = None
    overrides: dict[str, str] = field(default_factory=dict)

    @property
    def other_tracer(self) -> bool:
        """Whether the tracer is known not to be FDG."""
        if self.half_life_s and not 6400 < self.half_life_s < 6800:
            return True
        name = re.sub(r"[^a-z]", "", self.tracer.lower())
        unnamed = name in ("", "f", "fluorine", "solution", "unknown", "other", "none", "na", "anonymized", "anonymous")
        return not unnamed and not re.search("fdg|glu[ck]os", name)
