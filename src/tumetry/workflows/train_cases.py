"""The labelled scans that a segmenter learns from, all checked before training starts."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.images import Segment
from tumetry.core.organs import Organ
from tumetry.core.settings import Settings
from tumetry.core.studies import PetStudy
from tumetry.core.training import Training
from tumetry.training.configure import Fingerprint
from tumetry.training.splits import deal_folds
from tumetry.workflows import store
from tumetry.workflows.discover import discover
from tumetry.workflows.patients import current_cohort
from tumetry.workflows.plan import Request, StudyPlan
from tumetry.workflows.progress import Progress
from tumetry.workflows.reading import load_study

ORGANS = (Organ.BRAIN, Organ.HEART, Organ.LIVER, Organ.SPLEEN, Organ.KIDNEY, Organ.BLADDER)
_UNFIT = ("mask_on_other_grid", "mask_clipped")
_USUAL_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Case:
    """`name` is safe as a file name. `key` changes with the inputs. The last four are known once it has been read."""

    name: str
    patient_id: str
    load: Callable[[], PetStudy]
    key: str
    disease: str = ""
    stated_fold: str = ""
    sex: str = ""
    scan_sha256: str = ""
    classes: frozenset[int] = frozenset()
    fingerprint: Fingerprint | None = None


def marks_of(study: PetStudy, target: str) -> np.ndarray:
    """On the PET's grid: 1 for a lesion, or each organ's own number."""
    if target == "organs":
        assert study.organs
        return study.organs.values * np.isin(study.organs.values, ORGANS)
    marks = np.zeros(study.suv.grid.shape, np.uint8)
    for segment in study.mask or ():
        marks.put(segment.voxels, 1)
    return marks


def read_cases(source: Path, how: Training, needs_ct: bool, progress: Progress) -> list[Case]:
    """From a manifest, or from the signed-off studies of a results folder. Every fault is told at once."""
    cases = _signed_off(source, how) if store.is_results_folder(source) else _listed(source, how)
    checked, faults = [], []
    for done, case in enumerate(cases, 1):
        try:
            checked.append(_checked(case, how, needs_ct))
        except InputError as error:
            faults.append(f"{case.name}: {error}")
        progress("Checking scans", done, len(cases))
    owners: dict[str, str] = {}
    folds: dict[str, str] = {}
    for case in checked:
        if owners.setdefault(case.scan_sha256, case.patient_id) != case.patient_id:
            faults.append(
                f"{case.name}: it is the same scan as {owners[case.scan_sha256]}'s, and could be in two folds."
            )
        if folds.setdefault(case.patient_id, case.stated_fold) != case.stated_fold:
            faults.append(f"{case.name}: the patient is in two folds. Give all of a patient's scans one fold.")
        if not case.stated_fold and any(other.stated_fold for other in checked):
            faults.append(f"{case.name}: it has no fold, and other rows do.")
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise InputError(f"{len(faults)} fault(s), so nothing was trained:{listed}", "Mend or remove them.", source)
    if not any(case.classes for case in checked):
        raise InputError(f"no mask marks any {how.target}.", "Check the masks.", source)
    return checked


def _listed(manifest: Path, how: Training) -> list[Case]:
    if manifest.is_dir():
        raise InputError("it is not a manifest or a results folder.", "List the scans and masks in a CSV.", manifest)
    plans = discover([manifest], Request()).plans
    folders = store.assign_folders(((p.request.patient_id, p.request.timepoint) for p in plans), [])
    visits = Counter(plan.request.patient_id for plan in plans)
    cases = []
    for plan in plans:
        request = plan.request
        parts = folders[request.patient_id, request.timepoint].split("/")
        name = "+".join(parts[: 1 + (visits[request.patient_id] > 1)])
        load = partial(_load, plan, how.target)
        cases.append(
            Case(name, request.patient_id, load, plan.fingerprint(), request.disease, request.variable("fold"))
        )
    return cases


def _load(plan: StudyPlan, target: str) -> PetStudy:
    column = "organs" if target == "organs" else "mask"
    if plan.modality != "PET" or not getattr(plan.request, column):
        raise InputError(f"its row needs a pet and a {column}.", "For a scan without disease, give an empty mask.")
    study = load_study(plan, Settings())
    for finding in study.findings:
        if finding.code in _UNFIT or (finding.code == "ct_not_used" and finding.severity == "warning"):
            raise InputError(finding.message, finding.remedy, plan.request.mask if finding.code in _UNFIT else None)
    return study


def _signed_off(out: Path, how: Training) -> list[Case]:
    def load(folder: Path) -> PetStudy:
        analysis = store.load_analysis(folder, for_editing=True)
        mask = tuple(Segment(lesion.name, analysis.outlines[lesion.lesion_id]) for lesion in analysis.lesions.counted)
        return replace(analysis.study, mask=mask)

    cases = [
        Case(
            study.folder.replace("/", "+"),
            study.record.patient_id,
            partial(load, out / study.folder),
            repr(study.record.review),
            Request(clinical=study.record.placement.clinical).disease,
        )
        for study in current_cohort(out).studies
        if study.record.signed and study.record.measurements
    ]
    if not cases or how.target != "lesions":
        raise InputError(f"it has no signed-off {how.target} in PET.", "Sign studies in tumetry review first.", out)
    return cases


def _checked(case: Case, how: Training, needs_ct: bool) -> Case:
    study = case.load()
    if needs_ct and not study.ct:
        raise InputError("it has no CT, which this model takes.", "Give one, or train with --inputs pet.")
    marks = marks_of(study, how.target)
    return replace(
        case,
        sex=study.acquisition.sex or "",
        scan_sha256=str(study.inputs["pet"]["sha256"]),
        classes=frozenset(np.unique(marks[marks > 0]).tolist()),
        fingerprint=Fingerprint.of(study.images, marks),
    )


def held_out(cases: Sequence[Case], count: int | None, seed: int, once: bool = False) -> list[set[str]]:
    """The patients that each fold's network never sees. With `once`, only the first of the usual folds is trained."""
    stated = sorted({case.stated_fold for case in cases} - {""})
    if count == 1:
        return [set()]
    if len(stated) > 1 and count in (None, len(stated)):
        return [{case.patient_id for case in cases if case.stated_fold == fold} for fold in stated]
    patients = {c.patient_id: ((c.disease, c.sex), c.fingerprint.marked_ml) for c in cases[::-1] if c.fingerprint}
    if len(patients) < (count or 2):
        raise InputError(
            f"{len(patients)} patient(s) cannot fill {count or 2} folds.", "Add patients, or give fewer --folds."
        )
    folds = deal_folds(patients, count or min(_USUAL_FOLDS, len(patients)), seed)
    splits = [{patient for patient in folds if folds[patient] == fold} for fold in sorted(set(folds.values()))]
    return splits[:1] if once and count is None else splits
