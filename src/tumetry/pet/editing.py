"""A reader's edits to one PET: what each changes, and the numbers that follow."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tumetry.core.edits import BY_READER, FOUND_LATER, Draft, Edit, Mark, from_runs, to_runs
from tumetry.core.errors import InputError
from tumetry.core.findings import worst_first
from tumetry.core.lesions import Focus, Lesion, PetAnalysis, Reference
from tumetry.core.settings import METHODS
from tumetry.imaging.outlines import stroke
from tumetry.imaging.regions import union
from tumetry.pet import checks
from tumetry.pet.analysis import measure_lesion, size_objection, totals_by_method, with_totals
from tumetry.pet.anatomy import AVID_ORGANS, Anatomy
from tumetry.pet.outline import Outline, Outliner
from tumetry.pet.redrawing import second_side, territory_at
from tumetry.pet.references import liver_sphere
from tumetry.pet.tissue import locate


class PetEditing:
    """Whatever was measured once is kept, so that an edit costs only the lesions that it touches."""

    def __init__(self, automatic: PetAnalysis) -> None:
        self.automatic, self.suv = automatic, automatic.study.suv
        self._lesions = {lesion.lesion_id: lesion for lesion in automatic.lesions}
        self._outliners: dict[int | Mark, Outliner] = {}
        self._measured: dict[Mark, tuple[Lesion, np.ndarray]] = {}
        method = automatic.measurements.method
        self._method = method if method in METHODS else automatic.settings.detected_edge

    def analysis(self, draft: Draft, every_method: bool = True) -> PetAnalysis:
        automatic, found = self.automatic, self.automatic.measurements
        if not draft.edited:
            return automatic
        own = {} if draft.alone else {n: (lesion, automatic.outlines[n]) for n, lesion in self._lesions.items()}
        measured = own | {n: self._measure(n, mark) for n, mark in draft.marks.items()}
        outlines = {n: voxels for n, (_, voxels) in measured.items()}
        lesions = sorted((f for f, _ in measured.values()), key=lambda f: (f.status != "counted", f.lesion_id))
        accepted = {
            n: draft.marks.get(n) for n in measured if _is_disease((draft.marks.get(n) or automatic.foci[n]).reason)
        }
        found = replace(found, origin="reviewed", lesions=tuple(lesions), liver=self._liver(draft), links=draft.links)
        study, settings = automatic.study, automatic.settings
        found = with_totals(found, study, settings, outlines, [self._focus(n, mark) for n, mark in accepted.items()])
        if every_method:
            outliners = [self._outliner(n, mark) for n, mark in accepted.items()]
            found = replace(found, by_method=totals_by_method(outliners, study, settings, found.liver))
        kept = [finding for finding in found.findings if finding.code not in checks.EDITABLE]
        findings = worst_first([*kept, *checks.editable_findings(study, found, outlines)])
        return replace(automatic, measurements=replace(found, findings=findings), outlines=outlines, foci={})

    def change(self, draft: Draft, edit: Edit) -> Draft:
        now, points = self.analysis(draft, every_method=False), np.array(edit.points_mm).reshape(-1, 3)
        needed = {"add": 1, "liver": 1, "split": 2, "paint": 1, "erase": 1}.get(edit.action, 0)
        if len(points) < needed or (edit.action in ("add", "liver") and not self.suv.grid.contains(points[0])):
            raise InputError("that place is outside the scan.", "Click inside it.")
        fresh = max(now.outlines, default=0) + 1
        if edit.action == "liver":
            return self._move_liver(draft, now, points[0])
        if edit.action == "add":
            territory = self._off_organs(territory_at(self.suv, points[0], union(now.outlines.values())), points[0])
            return Draft(marks={fresh: self._drawn(Mark((), to_runs(territory)), now)})
        if edit.action == "erase":
            return Draft(marks=self._erased(draft, now, stroke(self.suv.grid, points, edit.radius_mm, edit.axis)))
        if edit.action == "paint" and edit.lesion_id is None:
            number, mark = fresh, Mark(())
        elif edit.lesion_id in now.outlines:
            number, mark = edit.lesion_id, self.mark(draft, edit.lesion_id)
        else:
            raise InputError("no lesion is selected.", "Select one first.")
        outline, territory = from_runs(mark.outline), from_runs(mark.territory)
        others = union([now.outlines[f.lesion_id] for f in now.lesions.counted if f.lesion_id != number])
        match edit.action:
            case "exclude":
                mark = replace(mark, reason=BY_READER)
            case "count":
                keeps_edge = mark.by_hand or not mark.reason or now.measurements.method not in METHODS
                mark = replace(mark if keeps_edge else self._drawn(mark, now), reason="", automatic=False)
            case "threshold":
                mark = self._thresholded(mark, edit.threshold_suv, others)
            case "paint":
                painted = np.setdiff1d(stroke(self.suv.grid, points, edit.radius_mm, edit.axis), others)
                mark = _by_hand(mark, union([outline, painted]), union([territory, painted]))
            case "split":
                whole = union([territory, outline])
                side = whole[second_side(self.suv, whole, points[:2])]
                parts = (np.setdiff1d, np.intersect1d)
                mark, other = (_by_hand(mark, part(outline, side), part(whole, side)) for part in parts)
                return Draft(marks={number: mark, fresh: other})
        return Draft(marks={number: mark})

    def carried(self, draft: Draft, earlier: "PetEditing", run: str) -> Draft:
        """A draft of another run of this scan, with the reader's decisions kept and the edges drawn by this run's."""
        was, marks = earlier.analysis(draft, every_method=False), {}
        now = replace(self.automatic, measurements=replace(self.automatic.measurements, liver=self._liver(draft)))
        for number in (lesion.lesion_id for lesion in was.lesions):
            mark = earlier.mark(draft, number)
            if not mark.by_hand and _is_disease(mark.reason) and now.measurements.method in METHODS:
                chosen = not (mark.automatic or mark.reason)  # what a reader counted has no size limit
                mark = self._drawn(mark, now, must_reach=False)
                volume_ml = sum(mark.outline[1::2]) * self.suv.grid.voxel_ml
                if not (chosen or mark.reason or now.study.has_mask):
                    mark = replace(mark, reason=size_objection(volume_ml, now.settings))
            marks[number] = mark
        seen = union(was.outlines.values())
        for number in (lesion.lesion_id for lesion in now.lesions.counted):
            if not np.isin(now.outlines[number], seen).any():
                marks[max(marks, default=0) + 1] = replace(self.mark(Draft(), number), reason=FOUND_LATER)
        return replace(draft, run=run, alone=True, marks=marks)

    def mark(self, draft: Draft, number: int) -> Mark:
        if number in draft.marks:
            return draft.marks[number]
        lesion, (outline, focus) = self._lesions[number], (self.automatic.outlines[number], self.automatic.foci[number])
        runs = to_runs(outline), to_runs(focus.territory)
        return Mark(*runs, lesion.reason, lesion.threshold_suv, lesion.limits, name=lesion.name, automatic=True)

    @cached_property
    def anatomy(self) -> Anatomy:
        return Anatomy.of_organs(self.automatic.organs)

    def _outliner(self, number: int, mark: Mark | None) -> Outliner:
        if (key := mark or number) not in self._outliners:
            self._outliners[key] = Outliner(self.suv, self._focus(number, mark))
        return self._outliners[key]

    def _focus(self, number: int, mark: Mark | None) -> Focus:
        if not mark:
            return self.automatic.foci[number]
        territory = from_runs(mark.territory)
        return Focus(territory, territory if mark.territory == mark.outline else None, name=mark.name)

    def _measure(self, number: int, mark: Mark) -> tuple[Lesion, np.ndarray]:
        if mark not in self._measured:
            automatic, voxels = self.automatic, from_runs(mark.outline)
            lesion = self._lesions.get(number)
            if lesion and mark.reason and np.array_equal(voxels, automatic.outlines[number]):
                lesion = replace(lesion, status="excluded", reason=mark.reason, confidence=None)
            else:
                organ = locate(voxels, self.suv.grid, self.anatomy, automatic.organs.values, automatic.study.ct)
                drawn = self._outliner(number, mark), Outline(voxels, mark.threshold_suv, mark.limits)
                lesion = measure_lesion(automatic.study, *drawn, automatic.settings, number, organ, mark.reason)
            self._measured[mark] = lesion, voxels
        return self._measured[mark]

    def _off_organs(self, territory: np.ndarray, point_mm: np.ndarray) -> np.ndarray:
        """A lesion stays out of organs that are normally hot, unless the reader clicked in one."""
        free = ~np.isin(self.automatic.organs.values.take(territory), AVID_ORGANS)
        nearest = np.linalg.norm(self.suv.grid.positions_mm(territory) - point_mm, axis=1).argmin()
        return territory[free] if free[nearest] else territory

    def _liver(self, draft: Draft) -> Reference | None:
        return liver_sphere(self.suv, np.array(draft.liver_mm)) if draft.liver_mm else self.automatic.measurements.liver

    def _drawn(self, mark: Mark, now: PetAnalysis, must_reach: bool = True) -> Mark:
        """Counted, and outlined by the study's method."""
        outliner = Outliner(self.suv, self._focus(0, mark))
        outline = outliner.by(self._method, now.measurements.liver, now.settings.contrast_weights)
        if len(outline.voxels):
            edge = to_runs(outline.voxels), mark.territory, "", outline.threshold_suv, outline.limits
            return Mark(*edge, name=mark.name, automatic=mark.automatic)
        if must_reach:
            cause = f"its SUVmax of {outliner.maximum:.2f} is below the threshold of {self._method}."
            raise InputError(cause, "Paint it, or give it a threshold of its own.")
        return replace(mark, reason=f"below the threshold of {self._method}")

    def _thresholded(self, mark: Mark, threshold_suv: float | None, others: np.ndarray) -> Mark:
        territory = from_runs(mark.territory)
        if mark.territory == mark.outline:  # an edge that was given has no room to grow
            hottest = self.suv.grid.positions_mm(territory[self.suv.values.take(territory).argmax()])
            territory = union([territory, territory_at(self.suv, hottest, others)])
        outliner = Outliner(self.suv, Focus(territory))
        if not threshold_suv or not 0 < threshold_suv <= outliner.maximum:
            raise InputError("the threshold leaves nothing.", f"Give one from 0 to {outliner.maximum:.2f}.")
        drawn = _by_hand(mark, np.setdiff1d(outliner.at(threshold_suv, floored=False).voxels, others), territory)
        return replace(drawn, threshold_suv=threshold_suv)

    def _erased(self, draft: Draft, now: PetAnalysis, rubbed: np.ndarray) -> dict[int, Mark]:
        marks = {}
        for number in (lesion.lesion_id for lesion in now.lesions.counted):
            if np.isin(rubbed, voxels := now.outlines[number]).any():
                mark, left = self.mark(draft, number), np.setdiff1d(voxels, rubbed)
                territory = np.setdiff1d(from_runs(mark.territory), rubbed)
                marks[number] = _by_hand(mark, left, territory) if len(left) else replace(mark, reason=BY_READER)
        if not marks:
            raise InputError("the eraser touched no counted lesion.")
        return marks

    def _move_liver(self, draft: Draft, now: PetAnalysis, point_mm: np.ndarray) -> Draft:
        if not (liver := liver_sphere(self.suv, point_mm)):
            raise InputError("there is no uptake there.", "Click in the liver.")
        now, marks = replace(now, measurements=replace(now.measurements, liver=liver)), {}
        for number in now.outlines if self._method == "percist" else ():
            mark = self.mark(draft, number)
            if not mark.by_hand and mark.reason in ("", "below the threshold of percist"):
                marks[number] = self._drawn(mark, now, must_reach=False)
        return Draft(marks=marks, liver_mm=liver.centre_mm)


def _is_disease(reason: str) -> bool:
    """A focus that only a method's threshold or size rule leaves out still counts towards Deauville."""
    return not reason or reason.startswith(("below the threshold", "under "))


def _by_hand(mark: Mark, outline: np.ndarray, territory: np.ndarray) -> Mark:
    if not len(outline):
        raise InputError("that would leave a lesion with no voxels.", "Try another place.")
    return Mark(to_runs(outline), to_runs(territory), by_hand=True, name=mark.name)
