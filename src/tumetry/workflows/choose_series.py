"""Which PET and CT of a study to use."""

from collections.abc import Collection, Sequence

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.io.dicom.series import Series

RULE = (
    "static before dynamic, longest coverage, the description that most of the patient's "
    "visits share, original before derived, then by description"
)


def choose_pet(
    study: Sequence[Series], visits: Sequence[Collection[str]] = (), wanted: str = ""
) -> tuple[Series, list[Finding]]:
    """`visits` holds the PET descriptions at each of the patient's visits. `wanted` is a number, UID or description."""
    pets = [series for series in study if series.modality == "PT"]
    if wanted:
        offered = ", ".join(series.label for series in pets) or "none"
        pets = [s for s in pets if is_named(s, wanted)]
        if not pets:
            raise InputError(f'there is no PET series "{wanted}".', f"The PET series are: {offered}.", study[0].example)
    usable = [series for series in pets if not series.problem]
    if not usable:
        reasons = "; ".join(f"{series.label}: {series.problem}" for series in pets)
        raise InputError(
            f"there is no usable PET ({reasons}).", "Export the attenuation-corrected series.", pets[0].example
        )
    longest_mm = max(_length_mm(series) for series in usable)

    def rank(series: Series) -> tuple:
        shared = sum(series.description in visit for visit in visits)
        short = _length_mm(series) < 0.9 * longest_mm
        return (
            series.counts_only,
            series.frame_count > 1,
            short,
            -shared,
            not series.original,
            series.description,
            series.number,
            series.uid,
        )

    chosen, *others = sorted(usable, key=rank)
    findings = [Finding("pet_chosen", "info", f"Used {chosen.label}.")]
    findings += [Finding("series_skipped", "info", f"Skipped {s.label}: {s.problem}.") for s in pets if s.problem]
    if others:
        message = f"{chosen.label} was chosen over {', '.join(s.label for s in others)}, by this order: {RULE}."
        findings.append(
            Finding("several_reconstructions", "warning", message, "To choose, give --series or a series column.")
        )
    return chosen, findings


def is_named(series: Series, wanted: str) -> bool:
    return wanted.casefold() in (series.uid, series.number, series.description.casefold())


def choose_ct(candidates: Sequence[Series], pet: Series | None) -> tuple[Series | None, list[Finding]]:
    """The CT in the PET's frame of reference that covers most of it. Of equals, the one with fewest slices."""
    volumes = [series for series in candidates if series.modality == "CT" and not series.problem]
    frame = pet.frame_of_reference if pet else ""
    usable = [series for series in volumes if not frame or series.frame_of_reference in ("", frame)]
    if not usable:
        message = "The CT has another frame of reference than the PET, so it was not used."
        return None, [Finding("ct_not_used", "info", message)] if volumes else []

    def overlap_mm(series: Series) -> float:
        low, high = pet.z_range_mm if pet else series.z_range_mm
        return min(high, series.z_range_mm[1]) - max(low, series.z_range_mm[0])

    chosen = min(usable, key=lambda s: (-round(overlap_mm(s) / 20), not s.original, s.slice_count, s.number, s.uid))
    return chosen, [Finding("ct_chosen", "info", f"Used {chosen.label}.")]


def _length_mm(series: Series) -> float:
    return series.z_range_mm[1] - series.z_range_mm[0]
