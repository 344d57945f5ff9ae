"""The main job: from scans to a results folder."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.core.version import METHOD_VERSION
from tumetry.pet.networks import Networks
from tumetry.workflows import store
from tumetry.workflows.dce_store import DCE_FILES
from tumetry.workflows.discover import discover, nothing_found
from tumetry.workflows.execute import Executor, Failure, executor
from tumetry.workflows.options import Options
from tumetry.workflows.patients import compare_patients
from tumetry.workflows.plan import StudyPlan, short_hash
from tumetry.workflows.progress import Progress, silent
from tumetry.workflows.records import FolderRecord, StudyRecord, read_record
from tumetry.workflows.results import Results, RunSummary
from tumetry.workflows.reviews import follow_scans, publish_all, report_folders
from tumetry.workflows.rf_store import RF_FILES
from tumetry.workflows.summarise import write_summaries
from tumetry.workflows.tasks import StudyTask, planned_record

Inputs = str | Path | Sequence[str | Path]


def run(
    inputs: Inputs,
    out: str | Path,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout_min: float = 30,
    progress: Progress = silent,
    **options: Any,
) -> Results:
    """Segment, measure, compare and report every study in folders, zips, image files or manifests.

    Studies already in `out` are kept, and redone only if their inputs, settings or method changed. A study that fails
    becomes a row with a reason. Options are settings, such as `method`, or a manifest's columns.
    """
    paths, out = as_paths(inputs), Path(out).absolute()
    chosen = Options.of(options)
    if any(path.exists() and out.exists() and path.samefile(out) for path in paths):
        raise InputError("the results would be written into the input.", "Choose another -o.", out)
    fresh = not out.exists()
    with store.writing(out, wait_s=3):  # a review holds it for a moment after each edit
        try:
            found = discover(paths, chosen.request, out / store.STATE / "headers.sqlite", progress)
            if not found.plans:
                raise nothing_found(found, ", ".join(map(str, paths)))
        except InputError:
            if fresh:
                shutil.rmtree(out, ignore_errors=True)
            raise
        FolderRecord(findings=tuple(found.findings)).save(out / store.STATE / "folder.json")
        summary, log = RunSummary(findings=tuple(found.findings)), _logger(out / "run.log")
        log(f"run started with {len(found.plans)} studies")
        try:
            with executor(jobs, scheduler, timeout_min) as pool:
                _run_studies(found.plans, chosen, out, pool, summary, log, progress)
                _run_patients(out, pool, summary, log, progress)
        finally:  # also after Ctrl-C, so that the tables show all that is done
            summary.failures |= publish_all(out, chosen.backbone)
            for folder in report_folders(out):
                write_summaries(folder)
        log(f"run ended: {summary}")
    return Results(out, summary)


def as_paths(inputs: Inputs) -> list[Path]:
    return [Path(path).absolute() for path in ([inputs] if isinstance(inputs, str | Path) else inputs)]


def _logger(path: Path) -> Callable[[str], None]:
    def log(message: str) -> None:
        with suppress(OSError), path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {message}\n")

    return log


def _run_studies(
    plans: list[StudyPlan],
    options: Options,
    out: Path,
    pool: Executor,
    summary: RunSummary,
    log: Callable[[str], None],
    progress: Progress,
) -> None:
    stored = store.stored_studies(out)
    folders = store.assign_folders(((p.request.patient_id, p.request.timepoint) for p in plans), stored)
    baselines = _baselines(plans, stored)
    todo, for_disease = [], cache(Networks.for_disease)
    for plan in plans:
        folder = out / folders[plan.request.patient_id, plan.request.timepoint]
        first = baselines.get(plan.request.patient_id) == plan.request.timepoint
        networks = for_disease(options.networks if first else options.followup_networks, plan.request.disease)
        models = networks.described() if plan.modality == "PET" else options.backbone and options.backbone.sha256
        key = short_hash(f"{METHOD_VERSION} {models} {options.settings} {plan.fingerprint()}", 32)
        task = StudyTask(plan, options.settings, networks, options.backbone, folder, key)
        if plan.error:
            _record_failure(task, Failure("input_refused", plan.error), summary, log)
        elif _reuse(task):
            summary.reused += 1
        else:
            todo.append(task)
    progress("Studies", 0, len(todo))
    for done, (task, failure) in enumerate(pool.run(todo), 1):
        if failure:
            _record_failure(task, failure, summary, log)
        else:
            summary.analysed += 1
            log(f"{task.name}: done")
        progress("Studies", done, len(todo))
    _mark_superseded(out, set(folders.values()))
    if set_aside := follow_scans(out, set(folders.values())):
        summary.findings += tuple(set_aside)
        FolderRecord(findings=summary.findings).save(out / store.STATE / "folder.json")
    publish_all(out, options.backbone)


def _baselines(plans: list[StudyPlan], stored: list[store.Stored]) -> dict[str, str]:
    """Each patient's first PET time point, among the planned and the stored."""
    records = {(s.record.patient_id, s.record.timepoint): s.record for s in stored if not s.record.placement.superseded}
    records |= {(plan.request.patient_id, plan.request.timepoint): planned_record(plan) for plan in plans}
    ordered = store.in_time_order([store.Stored("", record) for record in records.values()])
    return {
        study.record.patient_id: study.record.timepoint for study in reversed(ordered) if study.record.modality == "PET"
    }


def _reuse(task: StudyTask) -> bool:
    record = read_record(StudyRecord, task.folder / "result.json")
    files = {"PET": store.STUDY_FILES, "MRI": DCE_FILES, "US": RF_FILES}[task.plan.modality]
    if not record or record.key != task.key or not all((task.folder / name).is_file() for name in files):
        return False
    if record.placement != (placement := planned_record(task.plan).placement):
        record.model_copy(update={"placement": placement}).save(task.folder / "result.json")
    (task.folder / "failure.json").unlink(missing_ok=True)
    return True


def _record_failure(task: StudyTask, failure: Failure, summary: RunSummary, log: Callable[[str], None]) -> None:
    """An older result stays on disk, so that a slip in a manifest loses nothing. A signed one stays in the tables."""
    error = failure.error
    finding = Finding(failure.code, "error", error.cause[:1].upper() + error.cause[1:], error.remedy)
    if not ((older := read_record(StudyRecord, task.folder / "result.json")) and older.signed):
        task.record().model_copy(update={"error": finding}).save(task.folder / "failure.json")
    summary.failures[task.name] = error
    log(f"{task.name}: failed: {error.cause} {failure.trace}")


def _mark_superseded(out: Path, current: set[str]) -> None:
    """A scan that came back under a new time point's name must not be compared with its old self."""
    stored = store.stored_studies(out)

    def scan(record: StudyRecord) -> tuple:
        return record.patient_id, record.scan.get("study_uid") or record.scan.get("sha256")

    scans = {scan(study.record) for study in stored if study.folder in current}
    days = {(study.record.patient_id, study.record.study_date) for study in stored if study.folder in current}
    patients = {patient for patient, _ in scans}
    for study in (study for study in stored if study.folder not in current and study.record.patient_id in patients):
        record = study.record
        if record.error and (
            not record.study_date or (record.patient_id, record.study_date) in days
        ):  # mended under another name
            (out / study.folder / "failure.json").unlink()
        elif not record.error and scan(record) in scans and not record.placement.superseded:
            placement = record.placement.model_copy(update={"superseded": True})
            record.model_copy(update={"placement": placement}).save(out / study.folder / "result.json")


def _run_patients(
    out: Path, pool: Executor, summary: RunSummary, log: Callable[[str], None], progress: Progress
) -> None:
    for folder in report_folders(out):
        for name, failure in compare_patients(folder, pool, progress):
            if failure:
                summary.failures[name] = failure.error
            log(f"{name}: " + (f"comparison failed: {failure.error.cause} {failure.trace}" if failure else "compared"))
