"""The two units of work, which run alike in this process, in a worker or on a cluster."""

import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from tumetry.core.settings import Settings
from tumetry.core.version import __version__
from tumetry.io.atomic import write_text
from tumetry.io.dicom.series import Series
from tumetry.mri.analysis import analyse_dce
from tumetry.nets.backbone import Backbone
from tumetry.pet.networks import Networks
from tumetry.report.study import study_report
from tumetry.ultrasound.analysis import analyse_rf
from tumetry.workflows.analyze import analyze_study, compare
from tumetry.workflows.dce_reading import load_dce
from tumetry.workflows.dce_store import save_dce
from tumetry.workflows.plan import StudyPlan
from tumetry.workflows.reading import load_study
from tumetry.workflows.records import PatientRecord, Placement, StudyRecord
from tumetry.workflows.rf_reading import load_rf
from tumetry.workflows.rf_store import save_rf
from tumetry.workflows.store import load_analysis, save_study


def planned_record(plan: StudyPlan) -> StudyRecord:
    """What is known of a study before any work is done."""
    request, series = plan.request, plan.mri[0] if isinstance(plan.mri, tuple) else plan.pet
    clock_s = series.study_clock_s if isinstance(series, Series) else 0
    return StudyRecord(
        patient_id=request.patient_id,
        timepoint=request.timepoint,
        modality=plan.modality,
        study_date=request.study_date.isoformat() if request.study_date else None,
        placement=Placement(clock_s=clock_s, row=request.row, listing=request.listing, clinical=request.clinical),
    )


@dataclass(frozen=True)
class StudyTask:
    plan: StudyPlan
    settings: Settings
    networks: Networks
    backbone: Backbone | None
    folder: Path
    key: str

    @property
    def name(self) -> str:
        return self.plan.name

    def record(self) -> StudyRecord:
        return planned_record(self.plan).model_copy(update={"key": self.key, "settings": self.settings})

    def __call__(self) -> None:
        libraries = {name: version(name) for name in ("numpy", "scipy", "pydicom", "nibabel", "openvino")}
        versions = {"tumetry": __version__, "python": platform.python_version(), **libraries}
        {"PET": self._pet, "MRI": self._mri, "US": self._ultrasound}[self.plan.modality](
            self.record().model_copy(update={"versions": versions})
        )

    def _ultrasound(self, record: StudyRecord) -> None:
        analysis = analyse_rf(load_rf(self.plan, self.settings.band_mhz))
        finished = {"ultrasound": analysis.measurements, "inputs": analysis.study.inputs}
        save_rf(self.folder, analysis, record.model_copy(update=finished))

    def _mri(self, record: StudyRecord) -> None:
        analysis = analyse_dce(load_dce(self.plan), self.settings.enhancement_pct, self.backbone)
        models = {"backbone": f"{self.backbone.spec.name} {self.backbone.sha256}"} if self.backbone else {}
        finished = {"mri": analysis.measurements, "inputs": analysis.study.inputs, "models": models}
        save_dce(self.folder, analysis, record.model_copy(update=finished))

    def _pet(self, record: StudyRecord) -> None:
        study = load_study(self.plan, self.settings)
        analysis = analyze_study(study, self.settings, self.networks)
        finished = {
            "acquisition": study.acquisition,
            "measurements": analysis.measurements,
            "inputs": study.inputs,
            "models": self.networks.described(),
            "person_marks": study.person_marks,
            "grid_affine": study.suv.grid.affine.tolist(),
            "frame_of_reference": study.suv.grid.frame_of_reference,
        }
        save_study(self.folder, analysis, record.model_copy(update=finished), study_report(analysis))


@dataclass(frozen=True)
class PatientTask:
    """Compare each visit with the baseline and with the visit before it. `visits` are study folders in time order."""

    name: str
    folder: Path
    visits: tuple[Path, ...]
    key: str

    def __call__(self) -> None:
        from tumetry.report.patient import Visit, patient_report
        from tumetry.response.tracks import assign_tracks

        baseline = previous = load_analysis(self.visits[0])
        visits, responses = [Visit.of(baseline, f"{self.visits[0].name}/report.html")], []
        for folder in self.visits[1:]:
            current = load_analysis(folder)
            responses += [compare(earlier, current).response for earlier in dict.fromkeys((baseline, previous))]
            visits.append(Visit.of(current, f"{folder.name}/report.html"))
            previous = current
        tracks = assign_tracks({v.timepoint: [f.lesion_id for f in v.lesions.counted] for v in visits}, responses)
        write_text(self.folder / "report.html", patient_report(self.name, visits, responses, tracks))
        PatientRecord(patient_id=self.name, key=self.key, responses=tuple(responses), tracks=tracks).save(
            self.folder / "response.json"
        )
