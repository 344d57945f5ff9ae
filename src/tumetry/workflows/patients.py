"""Keeping each patient's comparison, and the tables, in step with the studies."""

from collections.abc import Iterator
from pathlib import Path

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.nets.backbone import Backbone
from tumetry.workflows import store
from tumetry.workflows.dce_store import write_visits_report
from tumetry.workflows.execute import Executor, Failure, executor
from tumetry.workflows.progress import Progress, silent
from tumetry.workflows.records import PatientRecord, read_record
from tumetry.workflows.reviews import is_published, publish_all, report_folders
from tumetry.workflows.summarise import Cohort, order_obstacle, patient_key, write_summaries
from tumetry.workflows.tasks import PatientTask


def compare_patients(out: Path, pool: Executor, progress: Progress = silent) -> Iterator[tuple[str, Failure | None]]:
    todo = []
    for patient in Cohort.read(out).patients:
        if exams := patient.visits("MRI"):
            write_visits_report(out, exams[:1] if order_obstacle(exams) else exams)
        if not (studies := patient.visits("PET")):
            continue
        patient_id = patient.record.patient_id
        folder, visits = (out / studies[0].folder).parent, tuple(out / s.folder for s in studies if not s.record.error)
        task = PatientTask(patient_id, folder, visits, patient_key(studies))
        record = read_record(PatientRecord, folder / "response.json")
        if record and record.key == task.key and record.responses and (folder / "report.html").exists():
            continue
        for stale in ("response.json", "report.html"):
            (folder / stale).unlink(missing_ok=True)
        if obstacle := order_obstacle(studies):
            PatientRecord(patient_id=patient_id, key=task.key, findings=(obstacle,)).save(folder / "response.json")
        elif len(visits) > 1:
            todo.append(task)
    for done, (task, failure) in enumerate(pool.run(todo), 1):
        if failure:
            finding = Finding(
                failure.code, "error", f"The visits could not be compared: {failure.error.cause}", failure.error.remedy
            )
            PatientRecord(patient_id=task.name, key=task.key, findings=(finding,)).save(task.folder / "response.json")
        yield task.name, failure
        progress("Patients", done, len(todo))


def catch_up(out: Path, backbone: Backbone | None = None) -> dict[str, InputError]:
    """Bring the studies, responses and tables up to the readers' trails. The caller holds the folder."""
    errors = publish_all(out, backbone)
    with executor(jobs=1) as pool:
        for folder in report_folders(out):
            errors |= {name: failure.error for name, failure in compare_patients(folder, pool) if failure}
            write_summaries(folder)
    return errors


def current_cohort(out: Path) -> Cohort:
    """With any edits that a crash kept from the tables."""
    cohort = Cohort.read(out)
    if all(is_published(out, study, second=False) for study in cohort.studies):
        return cohort
    with store.writing(out, wait_s=30):
        for error in catch_up(out).values():
            raise error
    return Cohort.read(out)
