"""From what the user points at to a list of studies."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.io.dicom.index import Skipped, find_series
from tumetry.io.dicom.series import Series, describe_series
from tumetry.io.images import file_sha256, is_image_file, is_picture
from tumetry.io.rf import RF_SUFFIXES
from tumetry.io.tables import TABLE_SUFFIXES
from tumetry.workflows.choose_series import choose_ct, choose_pet, is_named
from tumetry.workflows.dce_series import choose_dce, dce_candidates
from tumetry.workflows.manifest import read_manifest
from tumetry.workflows.plan import Request, StudyPlan, short_hash
from tumetry.workflows.progress import Progress, silent

_ONE_STUDY_ONLY = ("ct", "mask", "voi", "organs", "patient_id", "timepoint")
_ONE_PATIENT_ONLY = ("weight_kg", "height_cm", "sex", "dose_mbq", "residual_mbq", "injection_time")


@dataclass
class Discovery:
    """The studies found, with every series and skipped file met on the way."""

    plans: list[StudyPlan] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)
    scanned: dict[tuple[Path, ...], list[Series]] = field(default_factory=dict)
    cache: Path | None = None
    progress: Progress = silent
    _files_seen: int = 0

    def scan(self, *roots: Path) -> list[Series]:
        def count(_: int) -> None:
            self._files_seen += 1
            if self._files_seen % 100 == 0:
                self.progress("Reading headers", self._files_seen, None)

        if roots not in self.scanned:
            self.scanned[roots] = [describe_series(f) for f in find_series(roots, self.skipped, count, self.cache)]
        return self.scanned[roots]


def discover(
    inputs: Sequence[Path], options: Request, cache: Path | None = None, progress: Progress = silent
) -> Discovery:
    """`options` apply to every study, and give way to a manifest's own cells."""
    found = Discovery(cache=cache, progress=progress)
    trees, jobs = [], []
    for path in dict.fromkeys(inputs):
        if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
            requests, findings = read_manifest(path)
            if not any(request.pet or request.mri or request.rf for request in requests):
                raise InputError(
                    "the manifest names no scans.",
                    "Add a pet, mri or rf column, with each study's DICOM folder or image file.",
                    path,
                )
            found.findings += findings
            jobs += [_with_options(request, options) for request in requests]
        elif path.is_file() and (path.suffix.lower() in RF_SUFFIXES or options.reference_rf or options.sampling_mhz):
            jobs.append(replace(options, rf=path))
        elif is_image_file(path):
            # A file does not say its modality, but --voi and --phases apply to nothing but MRI.
            jobs.append(replace(options, mri=path) if options.voi or options.phases else replace(options, pet=path))
        else:
            trees.append(path)
    studies = _by_study(found.scan(*trees)) if trees else []
    ultrasound, jobs = _plan_ultrasound([job for job in jobs if job.rf]), [job for job in jobs if not job.rf]
    _check_options(options, len(jobs) + len(studies) + len(ultrasound))

    located: list[tuple[Request, Sequence[Series] | InputError]] = [(options, study) for study in studies]
    located += [(request, _locate(found, request)) for request in jobs]
    visits = defaultdict(list)
    for request, study in located:
        if not isinstance(study, InputError) and study:
            visits[request.patient_id or study[0].patient_id].append({s.description for s in study if not s.problem})
    found.plans = _distinct([_plan(found, request, study, visits) for request, study in located] + ultrasound)
    found.findings += [
        Finding("files_skipped", "info", f"Skipped {n} file(s): {why}.")
        for why, n in sorted(found.skipped.counts.items())
    ]
    return found


def nothing_found(found: Discovery, where: object) -> InputError:
    kinds = sorted({series.modality for scanned in found.scanned.values() for series in scanned})
    seen = [f"{', '.join(kinds)} series"] * bool(kinds) + [
        f"{n} file(s) ({why})" for why, n in found.skipped.counts.items()
    ]
    return InputError(
        f"no PET series or DCE-MRI exam was found. It holds {'; '.join(seen) or 'no files'}.",
        "Give a folder or zip with PET DICOM files, a PET image file, or a manifest.",
        where,
    )


def _with_options(request: Request, options: Request) -> Request:
    def filled_in(own: object, fallback: object) -> dict:
        return {name: value for name, value in vars(fallback).items() if getattr(own, name) in (None, "", ())}

    overrides = replace(request.overrides, **filled_in(request.overrides, options.overrides))
    return replace(request, **filled_in(request, options), overrides=overrides)


def _check_options(options: Request, study_count: int) -> None:
    given = [name for name in _ONE_STUDY_ONLY if getattr(options, name)]
    given += [name for name in _ONE_PATIENT_ONLY if getattr(options.overrides, name) is not None]
    if given and study_count > 1:
        raise InputError(
            f"--{given[0].replace('_', '-')} describes one study, and the input holds {study_count}.",
            "Use a manifest. `tumetry inspect INPUT --manifest FILE` drafts one.",
        )


def _by_study(series: Iterable[Series]) -> list[list[Series]]:
    """The series of each study that has a PET or a DCE exam, with any CT elsewhere in the same frame of reference."""
    studies, cts = defaultdict(list), defaultdict(list)
    for one in series:
        studies[one.patient_id, one.study_uid, one.study_date if not one.study_uid else None].append(one)
        if one.modality == "CT" and one.frame_of_reference:
            cts[one.patient_id, one.frame_of_reference, one.study_date].append(one)
    found = []
    for study in studies.values():
        if pets := [one for one in study if one.modality == "PT"]:
            shared = [ct for pet in pets for ct in cts[pet.patient_id, pet.frame_of_reference, pet.study_date]]
            found.append(list(dict.fromkeys([*pets, *study, *shared])))
        elif dce_candidates(study):
            found.append(study)
    return sorted(found, key=lambda study: (study[0].patient_id, str(study[0].study_date), study[0].study_clock_s))


def _locate(found: Discovery, request: Request) -> Sequence[Series] | InputError:
    """The DICOM series that a request's `pet` or `mri` means: none for an image file."""
    if (path := request.pet or request.mri) is None:
        return InputError(f"row {request.row} of the manifest names no scan.", "Fill in its pet, mri or rf column.")
    if is_image_file(path) or (request.mri and is_picture(path)):
        return [] if path.is_file() else InputError("there is no such scan file.", "Check the path.", path)
    try:
        series = [one for one in found.scan(path) if (one.modality == "MR") == bool(request.mri)]
    except InputError as error:
        return error
    if not (studies := _by_study(series)):
        cause = (
            "a phase is missing: no MR series there repeats over time."
            if request.mri
            else "the PET folder holds no PET series."
        )
        return InputError(cause, "Check the path, and that the whole exam was exported.", path)
    if len(studies) > 1 and request.series:
        studies = [study for study in studies if any(is_named(s, request.series) for s in study)] or studies
    if len(studies) > 1 and len({study[0].patient_id for study in studies}) == 1:
        studies = [study for study in studies if study[0].study_date == request.study_date] or studies
    if len(studies) > 1:
        return InputError(f"the folder holds {len(studies)} studies.", "Put the series UID in a series column.", path)
    return studies[0]


def _plan(
    found: Discovery, request: Request, study: Sequence[Series] | InputError, visits: dict[str, list[set[str]]]
) -> StudyPlan:
    if isinstance(study, InputError):
        return StudyPlan(
            replace(
                request, patient_id=request.patient_id or "unknown", timepoint=request.timepoint or f"row-{request.row}"
            ),
            None,
            error=study,
            modality="MRI" if request.mri else "PET",
        )
    named = _named(request, study)
    if request.mri or (study and not any(series.modality == "PT" for series in study)):
        return _plan_dce(named, study)
    try:
        shared: Sequence[Collection[str]] = visits[request.patient_id or study[0].patient_id] if study else ()
        pet, findings = choose_pet(study, shared, request.series) if study else (None, [])
        ct: Series | Path | None = request.ct
        if request.ct is None or not is_image_file(request.ct):
            ct, more = choose_ct(found.scan(request.ct) if request.ct else study, pet)
            if request.ct and not ct and not more:
                raise InputError(
                    "the CT folder holds no CT volume.", "Check the path, or leave the CT out.", request.ct
                )
            findings += more
    except InputError as error:
        return StudyPlan(named, None, error=error)
    return StudyPlan(named, pet or request.pet, ct, tuple(findings))


def _plan_dce(request: Request, study: Sequence[Series]) -> StudyPlan:
    try:
        exam, findings = choose_dce(study, request.series) if study else (None, [])
    except InputError as error:
        return StudyPlan(request, None, error=error, modality="MRI")
    box = next(
        (s.trial_box for s in study if s.trial_box and exam and s.frame_of_reference == exam[0].frame_of_reference),
        None,
    )
    return StudyPlan(request, None, findings=tuple(findings), mri=exam or request.mri, trial_box=box, modality="MRI")


def _plan_ultrasound(rows: Sequence[Request]) -> list[StudyPlan]:
    """Rows of one patient and time point, or date, are the planes of one study."""
    studies = defaultdict(list)
    for row in rows:
        studies[row.patient_id or row.rf, row.timepoint or row.study_date].append(row)
    plans = []
    for planes in studies.values():
        first = replace(planes[0], clinical={k: v for plane in planes[::-1] for k, v in plane.clinical.items()})
        name = f"ultrasound-{first.study_date}" if first.study_date else "ultrasound"
        assert first.rf
        patient_id = first.patient_id or f"unknown-{file_sha256(first.rf)[:8]}"
        request = replace(first, patient_id=patient_id, timepoint=first.timepoint or name)
        plans.append(StudyPlan(request, None, planes=tuple(planes), modality="US"))
    return plans


def _named(request: Request, study: Sequence[Series]) -> Request:
    """Names come from the scan itself and never from its path, which may hold a person's name."""
    if study:
        first, day = study[0], request.study_date or study[0].study_date
        mark, patient_id = short_hash(first.study_uid or first.uid), first.patient_id
    else:
        day, patient_id, path = request.study_date, "", request.pet or request.mri
        mark = "" if (request.timepoint and request.patient_id) or path is None else file_sha256(path)[:8]
    timepoint = f"{day.isoformat() if day else 'scan'}-{mark}" + (f"-frame{request.frame}" if request.frame else "")
    return replace(
        request,
        patient_id=request.patient_id or patient_id or f"unknown-{mark}",
        timepoint=request.timepoint or timepoint,
        study_date=day,
    )


def _distinct(plans: list[StudyPlan]) -> list[StudyPlan]:
    seen: set[tuple[str, str]] = set()
    for plan in plans:
        key = plan.request.patient_id, plan.request.timepoint
        if key in seen:
            raise InputError(
                f"the study {plan.name} is given twice.", "Give it once, or name the time points in a manifest."
            )
        seen.add(key)
    return plans
