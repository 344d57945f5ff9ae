"""PERCIST 1.0, EORTC 1999, Lugano 2014 and the fall in SUVmax, as plain rules on plain numbers."""

from dataclasses import dataclass

from tumetry.core.changes import Delta, Verdict

_ROUNDING = 6  # so that a change of exactly 30% is not read as 29.999...%


@dataclass(frozen=True)
class Evidence:
    """What the rules need to know of two scans. None is unknown."""

    suv_max: Delta
    suv_peak: Delta
    sul_peak: Delta
    had_disease: bool = True
    new_lesions: int = 0
    progressing_lesions: int = 0
    like_surroundings: bool = False
    like_blood_pool: bool = False
    measurable_above_sul: float | None = None
    percist_tlg_g: Delta | None = None
    grown_diameter_mm: Delta | None = None
    cycles: float | None = None
    deauville: int | None = None
    avid_marrow: bool = False


def _percent(delta: Delta | None) -> float | None:
    return None if delta is None or delta.percent is None else round(delta.percent, _ROUNDING)


def _told(name: str, delta: Delta) -> str:
    return f"{name} went from {delta.before:.2f} to {delta.after:.2f} ({delta.percent:+.1f}%)"


def rose_by_percist(sul_peak: Delta) -> bool:
    return (_percent(sul_peak) or 0) >= 30 and round(sul_peak.absolute or 0, _ROUNDING) >= 0.8


def _decided_first(evidence: Evidence) -> Verdict | None:
    if evidence.new_lesions:
        return Verdict("PMD", f"{evidence.new_lesions} new lesion(s).")
    return None if evidence.had_disease else Verdict(None, "There is no lesion at baseline to assess.")


def percist(evidence: Evidence) -> Verdict:
    if first := _decided_first(evidence):
        return first
    peak, least = evidence.sul_peak, evidence.measurable_above_sul
    if least is not None and peak.before is not None and peak.before <= least:
        return Verdict(None, f"Not measurable at baseline: SULpeak {peak.before:.2f} is not above {least:.2f}.")
    if evidence.like_blood_pool:
        return Verdict("CMR", "No lesion is above the liver mean or stands out from the background.")
    if (change := _percent(peak)) is None:
        return Verdict(None, "SULpeak could not be measured in both scans.")
    told = _told("SULpeak", peak)
    if rose_by_percist(peak):
        return Verdict("PMD", f"{told}: a rise of at least 30% and 0.8 SUL.")
    if change <= -30 and round(peak.absolute or 0, _ROUNDING) <= -0.8:
        if evidence.progressing_lesions:
            return Verdict(
                "SMD", f"{told}, but {evidence.progressing_lesions} other lesion(s) rose by 30% and 0.8 SUL."
            )
        return Verdict("PMR", f"{told}: a fall of at least 30% and 0.8 SUL.")
    if change >= 0 and (growth := _percent(evidence.percist_tlg_g) or 0) > 75:
        return Verdict("PMD", f"TLG rose by {growth:.0f}%, over 75%, with no fall in SULpeak.")
    return Verdict("SMD", f"{told}: less than 30% or less than 0.8 SUL.")


def eortc(evidence: Evidence) -> Verdict:
    """On SUVpeak, because noise alone can move SUVmax by the 15% that means response."""
    if first := _decided_first(evidence):
        return first
    if evidence.like_surroundings:
        return Verdict("CMR", "Every site is like the tissue round it.")
    if (change := _percent(evidence.suv_peak)) is None:
        return Verdict(None, "SUVpeak could not be measured in both scans.")
    told = _told("SUVpeak", evidence.suv_peak)
    if change > 25:
        return Verdict("PMD", f"{told}: a rise of over 25%.")
    if evidence.grown_diameter_mm and (_percent(evidence.grown_diameter_mm) or 0) > 20:
        return Verdict("PMD", f"{_told('The longest dimension in mm', evidence.grown_diameter_mm)}: over 20%.")
    if change < -25:
        return Verdict("PMR", f"{told}: a fall of over 25%.")
    if change <= -15 and evidence.cycles is None:
        return Verdict(None, f"{told}: PMR after one cycle, SMD after more. Give cycles in the manifest.")
    if change <= -15 and evidence.cycles == 1:
        return Verdict("PMR", f"{told}: a fall of at least 15% after one cycle.")
    return Verdict("SMD", f"{told}: too little for response or progression.")


def lugano(evidence: Evidence) -> Verdict:
    """The standard gives no number for reduced or increased. Ours is a change in SUVpeak of over 25%."""
    if first := _decided_first(evidence):
        return first
    score, change = evidence.deauville, _percent(evidence.suv_peak)
    if score is None or (score > 3 and change is None):
        return Verdict(None, "There is no Deauville score without the liver. Give a scan that covers it, or --organs.")
    if score <= 3 and not evidence.avid_marrow:
        return Verdict("CMR", f"Deauville {score}, with no new lesion and no avid marrow disease.")
    told = f"Deauville {score}{' with avid marrow disease' * (score <= 3)}. {_told('SUVpeak', evidence.suv_peak)}"
    if (change or 0) < -25:
        return Verdict("PMR", f"{told}: reduced by over 25%.")
    return (
        Verdict("PMD", f"{told}: increased by over 25%.")
        if (change or 0) > 25
        else Verdict("SMD", f"{told}: within 25%.")
    )


def delta_suv_max(evidence: Evidence) -> Verdict:
    if not evidence.had_disease or (change := _percent(evidence.suv_max)) is None:
        return Verdict(None, "There is no lesion at baseline to assess.")
    told = _told("SUVmax", evidence.suv_max)
    if evidence.like_surroundings:
        return Verdict("favourable", f"{told}, and no lesion remains.")
    return (
        Verdict("favourable", f"{told}: a fall of over 66%.")
        if change < -66
        else Verdict("unfavourable", f"{told}: no fall of over 66%.")
    )
