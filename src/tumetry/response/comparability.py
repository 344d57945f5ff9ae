"""Whether two scans may be compared. A check that fails is a warning, and one that cannot be made is information."""

from collections.abc import Iterator

from tumetry.core.findings import Finding
from tumetry.core.lesions import PetAnalysis


def different_people(earlier: PetAnalysis, later: PetAnalysis) -> Finding | None:
    a, b = earlier.study, later.study
    differing = [what for what, mark in a.person_marks.items() if b.person_marks.get(what, mark) != mark]
    if {a.acquisition.sex, b.acquisition.sex} == {"M", "F"}:
        differing.append("sex")
    heights = a.acquisition.height_cm, b.acquisition.height_cm
    if heights[0] and heights[1] and heights[0] >= 150 and abs(heights[0] - heights[1]) > 15:
        differing.append("height")
    if not differing:
        return None
    message = (
        f"The scans share an id but disagree on the person's {' and '.join(differing)}, so they were not compared."
    )
    remedy = "Give each person an id of their own in a manifest. For one person, give a new id, and sex and height_cm."
    return Finding("different_people", "warning", message, remedy)


def comparability_findings(earlier: PetAnalysis, later: PetAnalysis) -> Iterator[Finding]:
    a, b = earlier.study.acquisition, later.study.acquisition
    if a.other_tracer or b.other_tracer:
        yield Finding(
            "response_needs_fdg", "warning", "The response criteria are for FDG, and a scan used another tracer."
        )
    if (first := earlier.settings.method) != (
        second := later.settings.method
    ) or earlier.settings.preset != later.settings.preset:
        message = (
            f"The scans were measured with different settings ({first or 'default'} "
            f"and {second or 'default'} method, or presets)."
        )
        yield Finding("settings_differ", "warning", message, "Run both again with the same options.")
    yield from _liver(earlier, later)
    if a.uptake_min is None or b.uptake_min is None:
        yield Finding(
            "uptake_time_unchecked", "info", "An uptake time is unknown, so they were not compared.", "Give uptake_min."
        )
    elif round(abs(a.uptake_min - b.uptake_min), 6) > 15:
        message = f"The uptake times ({a.uptake_min:.0f} and {b.uptake_min:.0f} min) differ by over 15 min."
        yield Finding("uptake_times_differ", "warning", message)
    harmonised = a.smooth_fwhm_mm is not None and b.smooth_fwhm_mm is not None
    for what, old, new in (("scanner", a.scanner, b.scanner), ("reconstruction", a.reconstruction, b.reconstruction)):
        if not (old and new):
            yield Finding(f"{what}_unchecked", "info", f"A {what} is unknown, so they were not compared.")
        elif old.casefold().split() != new.casefold().split():
            message = f'The {what}s differ: "{old}" and "{new}".' + " Both scans were harmonised." * harmonised
            remedy = "" if harmonised else "Harmonise them: give each scanner's --smooth, with 0 for the smoother one."
            yield Finding(f"{what}s_differ", "info" if harmonised else "warning", message, remedy)


def _liver(earlier: PetAnalysis, later: PetAnalysis) -> Iterator[Finding]:
    a, b = earlier.measurements, later.measurements
    if not (a.liver and b.liver):
        yield Finding(
            "liver_unchecked", "info", "The liver is not in both scans, so their calibration was not compared."
        )
        return
    old, new, unit = a.liver.suv_mean, b.liver.suv_mean, "SUV"
    if a.sul_per_suv and b.sul_per_suv:
        old, new, unit = old * a.sul_per_suv, new * b.sul_per_suv, "SUL"
    if round(abs(new - old) / old, 6) > 0.2 or (unit == "SUL" and round(abs(new - old), 6) > 0.3):
        message = f"The liver means ({old:.2f} and {new:.2f} {unit}) differ by over 20% or over 0.3 SUL."
        yield Finding("livers_differ", "warning", message, "Check each scan's weight, dose, times and liver sphere.")
