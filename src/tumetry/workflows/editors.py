"""Each modality's stored result, opened so that a reader can change it and save it again."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from tumetry.core.dce import DceAnalysis
from tumetry.core.edits import Draft, Edit, Mark, from_runs, to_runs
from tumetry.core.errors import InputError
from tumetry.core.findings import Finding, worst_first
from tumetry.core.grid import Grid
from tumetry.core.rf import RfAnalysis
from tumetry.imaging.outlines import stroke
from tumetry.mri.analysis import analyse_dce
from tumetry.nets.backbone import Backbone, load_backbone
from tumetry.pet.editing import PetEditing
from tumetry.report.study import study_report
from tumetry.ultrasound.analysis import analyse_rf
from tumetry.workflows import store
from tumetry.workflows.dce_store import load_dce_study, save_dce
from tumetry.workflows.models import list_models, model_folder
from tumetry.workflows.records import StudyRecord
from tumetry.workflows.rf_store import load_rf_study, save_rf


class PetEditor(PetEditing):
    def __init__(self, folder: Path, record: StudyRecord) -> None:
        super().__init__(store.load_analysis(folder, for_editing=True))
        self.record = record

    def save(self, folder: Path, draft: Draft, record: StudyRecord, run_folder: Path) -> None:
        assert record.measurements
        analysis = self.analysis(draft, every_method=False)
        study = replace(analysis.study, patient_id=record.patient_id, timepoint=record.timepoint)
        analysis = replace(analysis, study=study, measurements=record.measurements)
        store.save_study(folder, analysis, record, study_report(analysis), images_from=run_folder)


class MaskEditor:
    """An MRI's region, numbered 1, or the core in each plane of an ultrasound, numbered by its plane."""

    def __init__(self, folder: Path, record: StudyRecord, backbone: Backbone | None) -> None:
        self.record, self._given = record, backbone
        self.dce = load_dce_study(folder, record) if record.mri else None
        self.rf = None if record.mri else load_rf_study(folder, record)
        self._analysed = lru_cache(maxsize=3)(self._analyse)
        self.grids: dict[int, Grid] = {}
        self._masks: dict[int, np.ndarray] = {}
        if self.dce and self.dce.region is not None:
            self.grids[1], self._masks[1] = self.dce.early.grid, self.dce.region
        for number, plane in enumerate(self.rf.planes if self.rf else (), 1):
            spacing_mm = (1, plane.echoes.sample_mm, plane.echoes.line_pitch_mm)
            self.grids[number], self._masks[number] = Grid.axial((1, *plane.core.shape), spacing_mm), plane.core[None]

    def mark(self, draft: Draft, number: int) -> Mark:
        return draft.marks.get(number) or Mark(to_runs(np.flatnonzero(self._masks[number])))

    def change(self, draft: Draft, edit: Edit) -> Draft:
        if edit.action not in ("paint", "erase", "exclude") or edit.lesion_id not in self.grids:
            raise InputError("only the brush and the eraser work on this kind of study.")
        assert edit.lesion_id
        voxels = from_runs(self.mark(draft, edit.lesion_id).outline)
        if edit.action == "exclude":
            voxels = voxels[:0]
        else:
            touched = stroke(self.grids[edit.lesion_id], np.array(edit.points_mm), edit.radius_mm, edit.axis)
            voxels = np.union1d(voxels, touched) if edit.action == "paint" else np.setdiff1d(voxels, touched)
        return Draft(marks={edit.lesion_id: Mark(to_runs(voxels), by_hand=True)})

    def carried(self, draft: Draft, earlier: "MaskEditor", run: str) -> Draft:
        return Draft(run, marks={n: earlier.mark(draft, n) for n in self.grids.keys() & earlier.grids})

    def analysis(self, draft: Draft, every_method: bool = True) -> DceAnalysis | RfAnalysis:
        return self._analysed(tuple(draft.marks.items()), self._reading_findings)

    def save(self, folder: Path, draft: Draft, record: StudyRecord, run_folder: Path) -> None:
        analysis, names = self.analysis(draft), {"patient_id": record.patient_id, "timepoint": record.timepoint}
        analysis = replace(analysis, study=replace(analysis.study, **names), measurements=record.found)  # type: ignore[arg-type]
        if isinstance(analysis, DceAnalysis):
            save_dce(folder, analysis, record)
        else:
            save_rf(folder, analysis, record)

    @cached_property
    def _reading_findings(self) -> tuple[Finding, ...]:
        """Those that no analysis gives again."""
        again = {finding.code for finding in self._analysed((), ()).findings}
        return tuple(finding for finding in self.record.findings if finding.code not in again)

    @cached_property
    def _backbone(self) -> Backbone | None:
        if not (used := self.record.models.get("backbone")):
            return None
        name, _, sha256 = used.rpartition(" ")
        backbone = self._given or (load_backbone(model_folder(name)) if name in list_models() else None)
        if not backbone or backbone.sha256 != sha256:
            raise InputError(f"its deep features need the backbone {name}.", "Start the review with --backbone.")
        return backbone

    def _analyse(self, marks: Sequence[tuple[int, Mark]], findings: tuple[Finding, ...]) -> DceAnalysis | RfAnalysis:
        if findings:
            plain = self._analysed(marks, ())
            found = replace(plain.measurements, findings=worst_first([*findings, *plain.findings]))
            return replace(plain, measurements=found)  # type: ignore[arg-type]
        masks = dict(self._masks)
        for number, mark in marks:
            masks[number] = np.zeros(self.grids[number].shape, bool)
            masks[number].put(from_runs(mark.outline), True)
        if self.dce and self.record.mri:
            return analyse_dce(replace(self.dce, region=masks[1]), self.record.mri.threshold_pct, self._backbone)
        assert self.rf
        planes = tuple(replace(plane, core=masks[n][0]) for n, plane in enumerate(self.rf.planes, 1))
        return analyse_rf(replace(self.rf, planes=planes))


Editor = PetEditor | MaskEditor
