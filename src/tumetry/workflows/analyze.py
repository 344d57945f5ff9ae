"""One study or one pair at a time, in memory."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tumetry.core.changes import Change
from tumetry.core.errors import InputError
from tumetry.core.lesions import PetAnalysis
from tumetry.core.settings import Settings
from tumetry.core.studies import PetStudy
from tumetry.nets.model import load_model
from tumetry.pet import analysis
from tumetry.pet.analysis import Segmentation
from tumetry.pet.remnants import uptake_at_site
from tumetry.workflows.discover import discover, nothing_found
from tumetry.workflows.manifest import request_from_options
from tumetry.workflows.plan import Request
from tumetry.workflows.reading import load_study


def split_options(options: dict[str, Any]) -> tuple[Settings, Request]:
    """Keyword arguments are either settings or a manifest's columns."""
    options = dict(options)
    if isinstance(width := options.get("smooth_fwhm_mm"), int | float):
        options["smooth_fwhm_mm"] = {"": float(width)}
    names = {f.name for f in fields(Settings)}
    settings = Settings.of(**{name: value for name, value in options.items() if name in names})
    return settings, request_from_options({name: value for name, value in options.items() if name not in names})


def read_study(path: str | Path, **options: Any) -> PetStudy:
    """Read the one study in a folder, zip or image file as SUV. Options are named as the manifest's columns."""
    settings, request = split_options(options)
    found = discover([Path(path)], request)
    if not found.plans:
        raise nothing_found(found, path)
    if len(found.plans) > 1:
        raise InputError(f"it holds {len(found.plans)} studies.", "Give one study's folder, or use tumetry.run.", path)
    return load_study(found.plans[0], settings)


def segment(study: PetStudy, **settings: Any) -> Segmentation:
    """Find the organs and the foci. A study that was read with a mask keeps that mask's lesions."""
    return analysis.segment(study, Settings.of(**settings), load_model())


def measure(study: PetStudy, segmentation: Segmentation, **settings: Any) -> PetAnalysis:
    """Outline and measure the foci. One segmentation can be measured with many settings."""
    return analysis.measure_study(study, segmentation, Settings.of(**settings))


def analyze(source: str | Path | PetStudy, **options: Any) -> PetAnalysis:
    """Read, segment and measure one study. Options are settings, such as `method`, or a manifest's columns."""
    settings, request = split_options(options)
    if isinstance(source, PetStudy) and request != Request():
        raise TypeError("a study that is already read takes settings only; give the rest to read_study")
    return analyze_study(source if isinstance(source, PetStudy) else read_study(source, **options), settings)


def analyze_study(study: PetStudy, settings: Settings) -> PetAnalysis:
    return analysis.measure_study(study, analysis.segment(study, settings, load_model()), settings)


def compare(baseline: PetAnalysis, followup: PetAnalysis) -> Change:
    """Match the lesions of two scans of one patient, and apply the response criteria."""
    from tumetry.response.compare import compare_scans

    if baseline.study.timepoint == followup.study.timepoint:
        baseline, followup = (
            replace(scan, study=replace(scan.study, timepoint=name))
            for scan, name in ((baseline, "baseline"), (followup, "follow-up"))
        )
    return Change(baseline, followup, compare_scans(baseline, followup, uptake_at_site))


def write_report(result: PetAnalysis | Change, path: str | Path) -> Path:
    """Write one self-contained HTML file for a study or a comparison."""
    from tumetry.report.patient import Visit, patient_report
    from tumetry.report.study import study_report
    from tumetry.response.tracks import assign_tracks

    if isinstance(result, Change):
        scans = (result.baseline, result.followup)
        tracks = assign_tracks(
            {s.study.timepoint: [f.lesion_id for f in s.lesions.counted] for s in scans}, [result.response]
        )
        page = patient_report(result.baseline.study.patient_id, [Visit.of(s) for s in scans], [result.response], tracks)
    else:
        page = study_report(result)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(page, encoding="utf-8")
    return Path(path)
