"""The rows of the result tables, from stored records."""

import re
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from tumetry.core.changes import QUANTITIES, Delta, Response
from tumetry.core.dce import Enhancement
from tumetry.core.findings import Finding, status_of
from tumetry.core.lesions import Burden, Lesion
from tumetry.core.rf import RF_FEATURES
from tumetry.core.settings import METHODS
from tumetry.workflows.records import StudyRecord
from tumetry.workflows.store import Stored

Row = dict[str, Any]

_STUDY = ("patient_id", "timepoint")
_PAIR = ("patient_id", "baseline", "followup", "reference")
_RULES = ("percist", "eortc", "lugano", "delta_suv_max")
_ACQUISITION = ("suv_factor", "weight_kg", "height_cm", "dose_mbq", "uptake_min", "tracer", "scanner", "smooth_fwhm_mm")
MEASURES = (
    *("lesion_count", "suv_max", "suv_peak", "suv_mean", "mtv_ml", "tlg_g", "dmax_mm", "sdmax_per_m"),
    *("sul_max", "sul_peak", "suv_bsa_max", "liver_suv_mean", "liver_suv_sd", "blood_pool_suv_mean", "spleen_suv_mean"),
    *(
        "deauville",
        "qpet",
        *(f"{what}_{method}_{unit}" for method in METHODS for what, unit in (("mtv", "ml"), ("tlg", "g"))),
    ),
)


def _delta_columns(quantity: str) -> tuple[str, ...]:
    stem, unit = (quantity, "") if quantity.startswith("su") else (quantity[:3], quantity[3:])
    return f"{stem}_baseline{unit}", f"{stem}_followup{unit}", f"{stem}_change{unit}", f"{stem}_change_pct"


_DELTAS = tuple(column for quantity in QUANTITIES for column in _delta_columns(quantity))
_CHANGES = ("new_lesions", "vanished_lesions", *(column for column in _DELTAS if column.endswith("_pct")))
DCE_MEASURES = tuple(f.name for f in fields(Enhancement))
_DCE_CHANGES = {
    name: f"{name}_change" if name.endswith("fraction") else f"{re.sub('_(ml|mm|pct)$', '', name)}_change_pct"
    for name in DCE_MEASURES
}
COLUMNS = {
    "studies": (
        *_STUDY,
        "study_date",
        "modality",
        "status",
        "reason",
        "folder",
        *("review", "reader", "signed_at", "automatic_folder"),
        "method",
        *MEASURES,
        *DCE_MEASURES,
        "backbone",
        *RF_FEATURES,
        "core_mean_ss_db_mhz",
        "band_low_mhz",
        "band_high_mhz",
        *_ACQUISITION,
        "overrides",
    ),
    "lesions": (*_STUDY, "lesion_id", "track_id", *(f.name for f in fields(Lesion)[1:])),
    "response": (
        *(
            *_PAIR,
            "modality",
            "status",
            "reason",
            "review",
            *_RULES,
            "deauville",
            "new_lesions",
            "vanished_lesions",
            *_DELTAS,
        ),
        *_DCE_CHANGES.values(),
        *("same_quadrant", "mtv_ratio", "alignment_score", "review_rank", *(f"{rule}_rule" for rule in _RULES)),
    ),
    "lesion_changes": (*_PAIR, "track_id", "fate", "organ", "baseline_lesion_ids", "followup_lesion_ids", *_DELTAS),
    "findings": (*_STUDY, "baseline", "code", "severity", "message", "remedy"),
}


def _status(findings: tuple[Finding, ...]) -> Row:
    told = [
        f"{f.message} {f.remedy}".strip() if f.severity == "error" else f.message
        for f in findings
        if f.severity != "info"
    ]
    return {"status": status_of(findings), "reason": " ".join(told)}


def _review_cell(*records: StudyRecord) -> Row:
    edited = any(record.review and record.review.edited for record in records)
    return {"review": "signed" if all(record.signed for record in records) else "edited" if edited else ""}


def _times(value: float | None, factor: float | None) -> float | None:
    return None if value is None or factor is None else value * factor


def study_row(study: Stored) -> Row:
    record, acquisition = study.record, study.record.acquisition
    row = {name: getattr(record, name) for name in (*_STUDY, "study_date", "modality")}
    row |= _status(record.findings) | {"folder": study.folder} | _review_cell(record)
    if review := record.review:
        row |= {"reader": review.reader, "signed_at": review.signed_at}
        row["automatic_folder"] = f"{review.folder}/{review.latest_run}"
    if record.ultrasound:
        low, high = record.ultrasound.band_mhz
        return row | record.ultrasound.features | {"band_low_mhz": low, "band_high_mhz": high}
    if record.mri:
        return (
            row | vars(record.mri.enhancement) | {"method": record.mri.region_source, "backbone": record.mri.backbone}
        )
    if not (found := record.measurements):
        return row
    burden, surface = found.burden, found.body_surface_m2
    row |= {f.name: getattr(burden, f.name) for f in fields(Burden)} | {
        name: getattr(acquisition, name) for name in _ACQUISITION
    }
    for method, totals in found.by_method.items():
        row[f"mtv_{method}_ml"], row[f"tlg_{method}_g"] = totals or (None, None)
    return row | {
        "method": found.method,
        "sdmax_per_m": _times(burden.dmax_mm, surface and 1e-3 / surface),
        "sul_max": _times(burden.suv_max, found.sul_per_suv),
        "sul_peak": _times(burden.suv_peak, found.sul_per_suv),
        "suv_bsa_max": _times(
            burden.suv_max, surface and acquisition.weight_kg and 10 * surface / acquisition.weight_kg
        ),
        "liver_suv_mean": found.liver and found.liver.suv_mean,
        "liver_suv_sd": found.liver and found.liver.suv_sd,
        "blood_pool_suv_mean": found.blood_pool and found.blood_pool.suv_mean,
        "spleen_suv_mean": found.spleen_suv_mean,
        "deauville": found.deauville,
        "qpet": found.qpet,
        "overrides": "; ".join(f"{name}={value}" for name, value in acquisition.overrides.items()),
    }


def lesion_rows(study: Stored, tracks: dict[int, int] | None) -> Iterator[Row]:
    """At a first or only visit, a lesion's track id is its own id."""
    record = study.record
    for lesion in record.measurements.lesions if record.measurements else ():
        own = lesion.lesion_id if lesion.status == "counted" else None
        track_id = own if tracks is None else tracks.get(lesion.lesion_id)
        yield {"patient_id": record.patient_id, "timepoint": record.timepoint, "track_id": track_id, **vars(lesion)}


def _delta_cells(quantity: str, delta: Delta) -> Row:
    return dict(zip(_delta_columns(quantity), (delta.before, delta.after, delta.absolute, delta.percent), strict=True))


def pair_cells(patient_id: str, response: Response, first_visit: str) -> Row:
    reference = "baseline" if response.baseline == first_visit else "previous"
    return dict(zip(_PAIR, (patient_id, response.baseline, response.followup, reference), strict=True))


def response_row(response: Response, *records: StudyRecord) -> Row:
    """A response is no surer than the two studies behind it."""
    row = _status(response.findings)
    decided = any(getattr(response, rule).category for rule in _RULES)
    if any(record.status != "ok" for record in records):
        row = {"status": "review", "reason": row["reason"] or "A study behind this response needs review."}
    elif decided and all(record.signed for record in records):
        row["status"] = "ok"
    row |= _review_cell(*records) | {
        name: getattr(response, name)
        for name in ("deauville", "new_lesions", "vanished_lesions", "same_quadrant", "mtv_ratio")
    }
    for rule in _RULES:
        row[rule], row[f"{rule}_rule"] = getattr(response, rule).category, getattr(response, rule).rule
    for quantity, delta in response.deltas.items():
        row |= _delta_cells(quantity, delta)
    return row | {"alignment_score": round(response.alignment_score, 2), "review_priority": response.review_priority}


def match_rows(response: Response, tracks: dict[str, dict[int, int]]) -> Iterator[Row]:
    for match in response.matches:
        row: Row = {
            "track_id": response.track_of(match, tracks),
            "fate": match.fate,
            "organ": (match.before or match.after)[0].organ,
        }
        for side, lesions in (("baseline", match.before), ("followup", match.after)):
            row[f"{side}_lesion_ids"] = " ".join(str(lesion.lesion_id or "faint") for lesion in lesions)
        for quantity in QUANTITIES:
            row |= _delta_cells(quantity, match.delta(quantity))
        yield row


def dce_response_rows(studies: list[Stored]) -> Iterator[Row]:
    """Each MRI against the first and the one before. Fractions change by difference, and the rest by percent."""
    visits = [(study.record, study.record.mri) for study in studies if study.record.mri]
    for number, (record, after) in enumerate(visits[1:], 1):
        for earlier, before in (visits[n] for n in sorted({0, number - 1})):
            pair = (
                record.patient_id,
                earlier.timepoint,
                record.timepoint,
                "baseline" if earlier is visits[0][0] else "previous",
            )
            findings = (*before.findings, *after.findings)
            if before.threshold_pct != after.threshold_pct:
                findings += (
                    Finding("settings_differ", "warning", "The visits were measured at different thresholds."),
                )
            row: Row = (
                dict(zip(_PAIR, pair, strict=True)) | _status(tuple(dict.fromkeys(findings))) | {"modality": "MRI"}
            )
            for name, column in _DCE_CHANGES.items():
                delta = Delta(getattr(before.enhancement, name), getattr(after.enhancement, name))
                row[column] = delta.percent if column.endswith("pct") else delta.absolute
            yield row | _review_cell(earlier, record) | {"review_priority": float(row["status"] != "ok")}


def visit_prefixes(studies: list[Stored]) -> dict[str, str]:
    """Visits are named by their order within a modality, since their own names differ between patients."""
    numbers = [
        sum(other.record.modality == study.record.modality for other in studies[:n]) for n, study in enumerate(studies)
    ]
    return {
        study.record.timepoint: f"followup{n}" if n else "baseline" for n, study in zip(numbers, studies, strict=True)
    }


def feature_row(studies: list[Stored], responses: list[Row]) -> Row:
    row: Row = {"patient_id": studies[0].record.patient_id}
    prefixes = visit_prefixes(studies)
    for study in studies:
        cells, names = (
            study_row(study),
            {"PET": MEASURES, "MRI": DCE_MEASURES, "US": RF_FEATURES}[study.record.modality],
        )
        row |= {f"{prefixes[study.record.timepoint]}_{name}": cells.get(name) for name in names}
    for response in (r for r in responses if r["reference"] == "baseline"):
        changes = _CHANGES if response["modality"] == "PET" else _DCE_CHANGES.values()
        row |= {f"{prefixes[response['followup']]}_{name}": response[name] for name in changes}
    return row


def is_imaging_feature(column: str) -> bool:
    visit, _, name = column.partition("_")
    measured = (*MEASURES, *_CHANGES, *DCE_MEASURES, *_DCE_CHANGES.values(), *RF_FEATURES)
    return visit.rstrip("0123456789") in ("baseline", "followup") and name in measured


def clinical_rows(patients: list[list[Stored]]) -> list[Row]:
    """A variable that changes between any patient's visits gets a column for each visit."""
    varying = {
        name
        for studies in patients
        for study in studies
        for name, value in study.record.placement.clinical.items()
        if any(other.record.placement.clinical.get(name, value) != value for other in studies)
    }
    return [
        {
            (f"followup{n}_{name}" if n else f"baseline_{name}") if name in varying else name: value
            for n, study in enumerate(studies)
            for name, value in study.record.placement.clinical.items()
        }
        for studies in patients
    ]
