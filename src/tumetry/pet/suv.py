"""From stored PET values to body-weight SUV, after the IBSI manual. A missing input is refused, never guessed."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace

import numpy as np

from tumetry.core.acquisition import Acquisition, Moment, Overrides, PetHeader
from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.pet import decay
from tumetry.pet.body_size import normalising_mass_kg, surface_area_m2

_NEEDED = {
    "weight_kg": "patient weight (0010,1030)",
    "height_cm": "patient height (0010,1020)",
    "sex": "patient sex (0010,0040)",
    "dose_mbq": "injected dose (0018,1074)",
    "half_life_s": "half-life (0018,1075)",
}


@dataclass(frozen=True, eq=False)
class Conversion:
    """`factors` turn each slice's rescaled values into SUV."""

    factors: np.ndarray
    acquisition: Acquisition
    findings: tuple[Finding, ...]


def suv_conversion(header: PetHeader, overrides: Overrides | None = None) -> Conversion:
    overrides = overrides or Overrides()
    try:
        return _convert(header, overrides)
    except InputError as error:
        raise InputError(f"cannot compute SUV, because {error.cause}", error.remedy) from error


def _convert(header: PetHeader, overrides: Overrides) -> Conversion:
    if not header.attenuation_corrected:
        raise InputError("the series is not attenuation corrected.", "Give the corrected PET.")
    if any(plane.intercept for plane in header.slices):
        raise InputError("the rescale intercept (0028,1052) is not zero.", "Export the original PET series.")
    stored, used = _facts(header, Overrides()), _facts(header, overrides)
    units = header.units or {"suv": "GML", "bqml": "BQML"}.get(overrides.units or "", "")
    suv_factors = [plane.philips_suv_factor or 0.0 for plane in header.slices]
    bqml_factors = [plane.philips_bqml_factor or 0.0 for plane in header.slices]
    findings: list[Finding] = []

    if units == "BQML" or (units == "CNTS" and min(suv_factors) <= 0 < min(bqml_factors)):
        grams, dose_bq = 1000 * _need(used, "weight_kg"), 1e6 * _need(used, "dose_mbq")
        factors, used, doubtful = _decay_factors(header, overrides, used)
        factors = factors * grams / dose_bq * (np.array(bqml_factors) if units == "CNTS" else 1)
        rule = "activity x weight / decayed dose" + (", from Philips counts (7053,1009)" if units == "CNTS" else "")
        if doubtful:
            message = (
                "The scan start was worked out from frame times. SUV is 12 to 14% off if the first bed is missing."
            )
            findings.append(Finding("scan_start_inferred", "warning", message, "Check it, or give uptake_min."))
    elif units in ("GML", "CM2ML") or (units == "CNTS" and min(suv_factors) > 0):
        with suppress(InputError):  # the times are only reported here, so their absence stops nothing
            stored = _with_times(header, Overrides(), stored)[0]
        with suppress(InputError):
            used = _with_times(header, overrides, used)[0]
        factors = np.array(suv_factors) if units == "CNTS" else np.ones(len(header.slices))
        factors = factors * _to_body_weight(units, header.suv_type, stored, used) * _correction(stored, used)
        kind = "BSA" if units == "CM2ML" else header.suv_type or "BW"
        rule = "Philips SUV factor (7053,1000)" if units == "CNTS" else f"stored as SUV ({kind})"
    elif units == "CNTS":
        raise InputError(
            "the series is in counts (CNTS) with no Philips scale factor (7053,1000 or 7053,1009).",
            "Export it in Bq/mL, or with its private tags.",
        )
    elif not units:
        raise InputError("the PET does not say its units.", "Pass --units suv or --units bqml, or add a units column.")
    else:
        raise InputError(f"its units are {units}, which are not calibrated.", "Give the corrected PET, in Bq/mL.")

    if not (1e-12 < factors.min() <= factors.max() < 1e6):
        raise InputError(
            "the weight, dose, half-life and times give an impossible factor.", "Check them in the header."
        )
    spread = (float(factors.min()), float(factors.max())) if np.ptp(factors) else None
    used = replace(used, units=units, suv_factor=float(factors[0]), suv_factor_range=spread, suv_rule=rule)
    return Conversion(factors, used, tuple(findings))


def _facts(header: PetHeader, overrides: Overrides) -> Acquisition:
    given = {f.name: value for f in fields(overrides) if (value := getattr(overrides, f.name)) is not None}
    for name, value in given.items():
        if isinstance(value, int | float) and not (
            value > 0 or (value == 0 and name in ("residual_mbq", "cycles", "smooth_fwhm_mm"))
        ):
            raise InputError(f"{name} is {value:g}.", "Give a value above zero, or leave it empty.")
    weight, height, dose = (v if v and v > 0 else None for v in (header.weight, header.height_m, header.dose))
    dose_mbq = overrides.dose_mbq or (dose and (dose if dose < 1e4 else dose / 1e6))
    if dose_mbq and overrides.residual_mbq:
        if overrides.residual_mbq >= dose_mbq:
            raise InputError("residual_mbq is not less than the dose.", "Correct one of them.")
        dose_mbq -= overrides.residual_mbq
    height_cm = overrides.height_cm or (height and (height * 100 if height < 3 else height))
    if overrides.height_cm and overrides.height_cm < 30:
        raise InputError(f"height_cm is {overrides.height_cm:g}.", "Give the height in centimetres.")
    return Acquisition(
        decay_correction=header.decay_correction,
        weight_kg=overrides.weight_kg or (weight and (weight / 1000 if weight > 1000 else weight)),
        height_cm=height_cm if height_cm and 30 <= height_cm <= 260 else None,
        sex=overrides.sex or (header.sex if header.sex in ("M", "F", "O") else None),
        dose_mbq=dose_mbq,
        half_life_s=overrides.half_life_s or (header.half_life_s if (header.half_life_s or 0) > 0 else None),
        uptake_min=overrides.uptake_min,
        tracer=overrides.tracer or header.tracer,
        scanner=overrides.scanner or header.scanner,
        reconstruction=header.reconstruction,
        glucose_mmol_l=overrides.glucose_mmol_l,
        cycles=overrides.cycles,
        overrides={name: value.clock() if isinstance(value, Moment) else str(value) for name, value in given.items()},
    )


def _need(facts: Acquisition, name: str) -> float:
    if (value := getattr(facts, name)) is None:
        raise InputError(
            f"the PET series has no {_NEEDED[name]}, or it is not above zero.",
            f"Add a {name} column to the manifest, or pass --{name.replace('_', '-')}.",
        )
    return value


def _with_times(header: PetHeader, overrides: Overrides, facts: Acquisition) -> tuple[Acquisition, bool]:
    """Add the uptake time, and say whether the scan start behind it is in doubt."""
    if overrides.uptake_min is not None:
        return replace(facts, reference_source="uptake_min, as given"), False
    half_life_s = _need(facts, "half_life_s")
    if header.decay_correction == "NONE":
        start = decay.ScanStart(decay.slice_offsets_s(header, half_life_s)[0], "each slice's own time")
    elif header.decay_correction == "ADMIN" and (first := decay.first_slice(header)):
        start = decay.ScanStart(first[1], "first acquisition time")
    else:
        start = decay.scan_start(header, half_life_s)
    injection = overrides.injection_time or decay.header_injection(header)
    timed = replace(
        facts,
        uptake_min=decay.uptake_s(injection, start.moment, half_life_s) / 60,
        injection_time=injection and injection.clock(),
        reference_time=start.moment.clock(),
        reference_source=start.source,
    )
    return timed, start.doubtful


def _decay_factors(header: PetHeader, overrides: Overrides, facts: Acquisition) -> tuple[np.ndarray, Acquisition, bool]:
    """The injected dose over what is left of it at each slice's reference time."""
    if header.decay_correction == "ADMIN":
        stored = _facts(header, Overrides())
        with suppress(InputError):
            facts = _with_times(header, overrides, facts)[0]
            stored = _with_times(header, Overrides(), stored)[0]
        return np.full(len(header.slices), _retiming(stored, facts)), facts, False
    if header.decay_correction not in ("START", "NONE"):
        raise InputError("the series does not say how it was decay corrected (0054,1102).", "Export it again.")
    half_life_s = _need(facts, "half_life_s")
    facts, doubtful = _with_times(header, overrides, facts)
    elapsed_s = np.full(len(header.slices), 60.0 * (facts.uptake_min or 0))
    if header.decay_correction == "NONE":
        elapsed_s += decay.slice_offsets_s(header, half_life_s)[1]
    return np.exp2(np.minimum(elapsed_s / half_life_s, 100)), facts, doubtful


def _to_body_weight(units: str, suv_type: str, stored: Acquisition, used: Acquisition) -> float:
    """Undo the scanner's normalisation with the values that it had, then apply the weight in use."""
    if units == "CNTS" or (units == "GML" and suv_type in ("", "BW")):
        return used.weight_kg / stored.weight_kg if used.weight_kg and stored.weight_kg else 1.0
    weight_kg = _need(used, "weight_kg")
    then_kg, then_cm = stored.weight_kg or weight_kg, stored.height_cm or _need(used, "height_cm")
    if units == "CM2ML":
        return 1000 * weight_kg / (1e4 * surface_area_m2(then_kg, then_cm))
    if suv_type not in ("LBM", "LBMJAMES128", "LBMJANMA", "IBW"):
        raise InputError(f"the SUV type (0054,1006) {suv_type} is not one for g/mL.", "Export the series in Bq/mL.")
    return weight_kg / normalising_mass_kg(suv_type, then_kg, then_cm, stored.sex or str(_need(used, "sex")))


def _correction(stored: Acquisition, used: Acquisition) -> float:
    """What a corrected dose or injection time does to values that the scanner already made into SUV."""
    return (stored.dose_mbq / used.dose_mbq if stored.dose_mbq and used.dose_mbq else 1.0) * _retiming(stored, used)


def _retiming(stored: Acquisition, used: Acquisition) -> float:
    if stored.uptake_min is None or used.uptake_min is None or not used.half_life_s:
        return 1.0
    return 2 ** min(60 * (used.uptake_min - stored.uptake_min) / used.half_life_s, 100)
