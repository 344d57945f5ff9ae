"""One study or one pair at a time, in memory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tumetry.core.changes import Change
from tumetry.core.dce import DceAnalysis, DceStudy
from tumetry.core.errors import InputError
from tumetry.core.lesions import PetAnalysis
from tumetry.core.rf import RfAnalysis, RfStudy
from tumetry.core.settings import Settings
from tumetry.core.studies import PetStudy
from tumetry.mri.analysis import analyse_dce
from tumetry.mri.volume import enhancement_maps
from tumetry.pet import analysis
from tumetry.pet.analysis import Segmentation
from tumetry.pet.networks import Networks
from tumetry.pet.remnants import uptake_at_site
from tumetry.report.mri import dce_report, views_of
from tumetry.ultrasound.analysis import analyse_rf
from tumetry.workflows.dce_reading import load_dce
from tumetry.workflows.discover import discover, nothing_found
from tumetry.workflows.options import Options
from tumetry.workflows.reading import load_study
from tumetry.workflows.rf_reading import load_rf
from tumetry.workflows.rf_store import rf_page

Study = PetStudy | DceStudy | RfStudy
Analysis = PetAnalysis | DceAnalysis | RfAnalysis


def read_study(path: str | Path, **options: Any) -> Study:
    """Read the one study in a folder, zip or image file. Options are named as the manifest's columns."""
    return _read(path, Options.of(options))


def _read(path: str | Path, options: Options) -> Study:
    found = discover([Path(path)], options.request)
    if not found.plans:
        raise nothing_found(found, path)
    if len(found.plans) > 1:
        raise InputError(f"it holds {len(found.plans)} studies.", "Give one study's folder, or use tumetry.run.", path)
    if found.plans[0].planes:
        return load_rf(found.plans[0], options.settings.band_mhz)
    return load_dce(found.plans[0]) if found.plans[0].mri else load_study(found.plans[0], options.settings)


def segment(study: PetStudy, **options: Any) -> Segmentation:
    """Find the organs and the foci. A study that was read with a mask keeps that mask's lesions."""
    chosen = Options.for_read_study(options)
    return analysis.segment(study, chosen.settings, chosen.networks)


def measure(study: PetStudy, segmentation: Segmentation, **options: Any) -> PetAnalysis:
    """Outline and measure the foci. One segmentation can be measured with many settings."""
    return analysis.measure_study(study, segmentation, Options.for_read_study(options).settings)


def analyze(source: str | Path | Study, **options: Any) -> Analysis:
    """Read, segment and measure one study. Options are those of `tumetry run`, or a manifest's columns."""
    chosen = Options.for_read_study(options) if isinstance(source, Study) else Options.of(options)
    study = source if isinstance(source, Study) else _read(source, chosen)
    if isinstance(study, RfStudy):
        return analyse_rf(study)
    if isinstance(study, DceStudy):
        return analyse_dce(study, chosen.settings.enhancement_pct, chosen.backbone)
    return analyze_study(study, chosen.settings, chosen.networks)


def analyze_study(study: PetStudy, settings: Settings, networks: Networks) -> PetAnalysis:
    return analysis.measure_study(study, analysis.segment(study, settings, networks), settings)


def compare(baseline: PetAnalysis, followup: PetAnalysis) -> Change:
    """Match the lesions of two PET scans of one patient, and apply the response criteria."""
    from tumetry.response.compare import compare_scans

    if baseline.study.timepoint == followup.study.timepoint:
        baseline, followup = (
            replace(scan, study=replace(scan.study, timepoint=name))
            for scan, name in ((baseline, "baseline"), (followup, "follow-up"))
        )
    return Change(baseline, followup, compare_scans(baseline, followup, uptake_at_site))


def write_report(result: Analysis | Change, path: str | Path) -> Path:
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
    elif isinstance(result, RfAnalysis):
        page = rf_page(result)
    elif isinstance(result, DceAnalysis):
        phases = [phase.values for phase in result.study.phases]
        page = dce_report(result, views_of(result, enhancement_maps(*phases)[1] if len(phases) > 1 else None))
    else:
        page = study_report(result)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(page, encoding="utf-8")
    return Path(path)
