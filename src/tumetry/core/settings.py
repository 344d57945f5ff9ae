"""The choices behind an analysis. A preset is a named set of them."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from tumetry.core.errors import InputError

METHODS = {
    "41pct": "41% of the lesion's SUVmax",
    "50pct": "50% of the lesion's SUVmax",
    "suv4": "SUV 4.0",
    "suv2.5": "SUV 2.5",
    "mv2": "majority vote, 2 of 4",
    "mv3": "majority vote, 3 of 4",
    "percist": "liver mean + 2 SD",
    "contrast": "contrast to local background",
}
LEAN_MASS_FORMULAS = ("janmahasatian", "james120", "james128")
PRESETS: dict[str, dict[str, Any]] = {
    "lymphoma-mtv": {"detector": "whole-body-threshold"},
    "tmtv-benchmark": {"method": "suv4", "min_lesion_ml": 3.0},
    "breast-pet": {"primary_in_breast": True, "detected_edge": "contrast"},
}


@dataclass(frozen=True)
class Settings:
    """`method` None leaves a given mask's own edge alone, and outlines detected lesions by `detected_edge`."""

    preset: str | None = None
    method: str | None = None
    detected_edge: str = "41pct"
    detector: Literal["foci", "whole-body-threshold"] = "foci"
    min_lesion_ml: float = 0.0
    primary_in_breast: bool = False
    lean_mass: str = "janmahasatian"
    contrast_weights: tuple[float, float] | None = None
    deauville5_liver_ratio: float = 2.0
    mtv_ratio_limit: float = 7.11
    enhancement_pct: float | None = None  # for MRI; None is the trial's own, or else 70
    band_mhz: tuple[float, float] | None = None  # for ultrasound; None is the reference's own
    smooth_fwhm_mm: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, allowed in (("preset", PRESETS), ("method", METHODS), ("lean_mass", LEAN_MASS_FORMULAS)):
            if (value := getattr(self, name)) is not None and value not in allowed:
                raise InputError(f"there is no {name} called {value}.", f"Choose from: {', '.join(allowed)}.")

    @classmethod
    def of(cls, preset: str | None = None, **choices: Any) -> "Settings":
        """A preset's values, with any choices that are not None on top."""
        if unknown := set(choices) - {f.name for f in fields(cls)}:
            raise TypeError(f"unknown setting: {', '.join(sorted(unknown))}")
        given = {name: value for name, value in choices.items() if value is not None}
        return cls(preset, **PRESETS.get(preset or "", {}) | given)
