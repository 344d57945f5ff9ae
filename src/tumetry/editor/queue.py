"""Which study to read first."""

from pathlib import Path
from typing import Any

from tumetry.workflows.records import StudyRecord, read_record
from tumetry.workflows.reviews import SECOND
from tumetry.workflows.summarise import Cohort, Patient


def doubt(record: StudyRecord) -> float:
    """One for each warning, and up to five for the share of the volume that rests on unsure foci."""
    foci = record.measurements.lesions if record.measurements else ()
    unsure_ml = sum(4 * f.confidence * (1 - f.confidence) * f.mtv_ml for f in foci if f.confidence is not None)
    counted_ml = sum(focus.mtv_ml for focus in foci if focus.status == "counted")
    return sum(f.severity == "warning" for f in record.findings) + 5 * unsure_ml / (unsure_ml + counted_ml + 1)


def queue(out: Path, cohort: Cohort, second: bool = False) -> list[dict[str, Any]]:
    """Unsigned studies first, most doubtful on top. Nothing in the second reader's comes from the first's work."""
    rows = []
    for patient in cohort.patients:
        for study in (study for study in patient.studies if study.record.found):
            record = study.record
            if second:
                own = read_record(StudyRecord, out / SECOND / study.folder / "result.json")
                kept = record.review and out / record.review.folder / record.review.latest_run / "result.json"
                record = own or (kept and read_record(StudyRecord, kept)) or record
            row = {name: getattr(record, name) for name in ("patient_id", "timepoint", "modality")}
            row["state"] = "signed" if record.signed and record.status == "ok" else "edited" if record.review else ""
            row["doubt"] = doubt(record) + (0 if second else _response_doubt(patient, record.timepoint))
            warnings = [finding.message for finding in record.findings if finding.severity == "warning"]
            rows.append(row | {"folder": study.folder, "why": " ".join(warnings)})
    return sorted(rows, key=lambda row: (row["state"] == "signed", -row["doubt"]))


def _response_doubt(patient: Patient, timepoint: str) -> float:
    return max((r.review_priority for r in patient.record.responses if r.followup == timepoint), default=0.0)
