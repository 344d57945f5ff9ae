"""The tables, cohort page and methods paragraph. All are derived from the stored records, and can be made again."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from tumetry.core.findings import Finding
from tumetry.io.atomic import write_text
from tumetry.io.tables import csv_text
from tumetry.report.cohort import cohort_page
from tumetry.response.quality import cohort_ratio_limit
from tumetry.workflows import rows, store
from tumetry.workflows.methods import methods_text
from tumetry.workflows.plan import short_hash
from tumetry.workflows.records import FolderRecord, PatientRecord, read_record
from tumetry.workflows.rows import Row
from tumetry.workflows.store import Stored


def patient_key(studies: Sequence[Stored]) -> str:
    """Changes when a visit is added, measured again, reviewed, reordered or fails."""
    visits = [(study.folder, study.record.key, bool(study.record.error)) for study in studies]
    return short_hash(repr(visits + [study.record.review for study in studies if study.record.review]), 32)


def order_obstacle(studies: list[Stored]) -> Finding | None:
    """A later visit must never stand in for a baseline that failed, nor a guess for the order of visits."""
    records = [study.record for study in studies]
    if sum(not record.error for record in records) < 2:
        return None
    first = records[0] if all(r.study_date for r in records) else min(records, key=lambda r: r.placement.row)
    if first.error:
        return Finding(
            "baseline_failed", "warning", "The first visit failed, so there is no response.", "Mend it and run again."
        )
    done = [record for record in records if not record.error]
    times = [(r.study_date, r.placement.clock_s) for r in done]
    by_date = all(day for day, _ in times) and len(set(times)) == len(times)
    by_row = len({r.placement.listing for r in done}) == 1 and all(r.placement.row for r in done)
    if not (by_date or by_row):
        return Finding(
            "order_unknown", "warning", "The order of the visits is unknown.", "List them in one manifest, in order."
        )
    return None


@dataclass(frozen=True)
class Patient:
    """`record` holds the comparison of the PET visits. Each modality's visits form a course of their own."""

    studies: list[Stored]
    record: PatientRecord

    def visits(self, modality: str) -> list[Stored]:
        return [study for study in self.studies if study.record.modality == modality]

    @property
    def findings(self) -> list[Finding]:
        obstacle = order_obstacle(self.visits("MRI"))
        return [*self.record.findings, *([obstacle] if obstacle else [])]


@dataclass(frozen=True)
class Cohort:
    patients: list[Patient]
    findings: tuple[Finding, ...]

    @classmethod
    def read(cls, out: Path) -> "Cohort":
        patients = []
        current = (study for study in store.stored_studies(out) if not study.record.placement.superseded)
        for patient_id, group in groupby(current, lambda study: study.record.patient_id):
            studies = list(group)
            record = read_record(PatientRecord, (out / studies[0].folder).parent / "response.json")
            if not record or record.key != patient_key([s for s in studies if s.record.modality == "PET"]):
                record = PatientRecord(patient_id=patient_id, key="")
            patients.append(Patient(studies, record))
        return cls(patients, (read_record(FolderRecord, out / store.STATE / "folder.json") or FolderRecord()).findings)

    @property
    def studies(self) -> list[Stored]:
        return [study for patient in self.patients for study in patient.studies]

    def table(self, name: str) -> tuple[Sequence[str], list[Row]]:
        if name == "features":
            return self._features()
        made = {
            "studies": lambda: [rows.study_row(study) for study in self.studies],
            "lesions": lambda: [
                row
                for patient in self.patients
                for n, study in enumerate(patient.visits("PET"))
                for row in rows.lesion_rows(study, patient.record.tracks.get(study.record.timepoint, {}) if n else None)
            ],
            "response": self._responses,
            "lesion_changes": lambda: [
                _pair(patient, n) | row
                for patient in self.patients
                for n, response in enumerate(patient.record.responses)
                for row in rows.match_rows(response, patient.record.tracks)
            ],
            "findings": self._findings,
        }
        blank = dict.fromkeys(rows.COLUMNS[name])
        return rows.COLUMNS[name], [blank | row for row in made[name]()]

    def _responses(self) -> list[Row]:
        table = [row for patient in self.patients for row in _response_rows(patient)]
        for rank, row in enumerate(sorted(table, key=lambda row: -row["review_priority"]), 1):
            row["review_rank"] = rank
        return table

    def _findings(self) -> list[Row]:
        table = [dict(vars(finding)) for finding in self.findings]
        for patient in self.patients:
            who = {"patient_id": patient.record.patient_id}
            table += [
                who | {"timepoint": s.record.timepoint} | vars(f) for s in patient.studies for f in s.record.findings
            ]
            table += [who | vars(finding) for finding in patient.findings]
            for response in patient.record.responses:
                table += [
                    who | {"timepoint": response.followup, "baseline": response.baseline} | vars(f)
                    for f in response.findings
                ]
        return table

    def _features(self) -> tuple[list[str], list[Row]]:
        table = [rows.feature_row(patient.studies, _response_rows(patient)) for patient in self.patients]
        imaging = dict.fromkeys(["patient_id", *(column for row in table for column in row)])
        for row, clinical in zip(
            table, rows.clinical_rows([patient.studies for patient in self.patients]), strict=True
        ):
            row |= {f"clinical_{name}" if name in imaging else name: value for name, value in clinical.items()}
        return list(imaging | dict.fromkeys(column for row in table for column in row)), table


def _pair(patient: Patient, number: int) -> Row:
    responses = patient.record.responses
    return rows.pair_cells(patient.record.patient_id, responses[number], responses[0].baseline)


def _response_rows(patient: Patient) -> list[Row]:
    records = {study.record.timepoint: study.record for study in patient.studies}
    return [
        _pair(patient, n)
        | {"modality": "PET"}
        | rows.response_row(response, records[response.baseline], records[response.followup])
        for n, response in enumerate(patient.record.responses)
    ] + ([] if order_obstacle(patient.visits("MRI")) else list(rows.dce_response_rows(patient.visits("MRI"))))


def write_summaries(out: Path) -> None:
    cohort = Cohort.read(out)
    tables = {}
    for name in store.TABLES:
        columns, tables[name] = cohort.table(name)
        write_text(out / f"{name}.csv", csv_text(columns, tables[name]))
    loose = [*cohort.findings]
    for patient in cohort.patients:
        loose += [
            Finding(f.code, f.severity, f"{patient.record.patient_id}: {f.message}", f.remedy) for f in patient.findings
        ]
    write_text(
        out / "methods.md",
        methods_text(
            [study.record for study in cohort.studies], compared=any(p.record.responses for p in cohort.patients)
        ),
    )
    limit = cohort_ratio_limit(row["mtv_ratio"] for row in tables["response"] if row["reference"] == "baseline")
    write_text(out / "index.html", cohort_page(tables["studies"], tables["response"], loose, limit))
