"""Reviews: where they are kept, how an edit is made, and how it reaches the study's folder.

`_reviews/<scan>-<study>/` holds each reader's trail, and every automatic result that a trail refers to.
"""

import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from tumetry.core.edits import Draft, Edit
from tumetry.core.errors import InputError
from tumetry.core.findings import Finding, worst_first
from tumetry.core.lesions import PetAnalysis
from tumetry.io.atomic import link_or_copy
from tumetry.nets.backbone import Backbone
from tumetry.workflows import store
from tumetry.workflows.editors import Editor, MaskEditor, PetEditor
from tumetry.workflows.plan import short_hash
from tumetry.workflows.records import Reviewed, StudyRecord, read_record
from tumetry.workflows.store import Stored
from tumetry.workflows.trail import Trail

SECOND = "_second-reader"


def review_name(record: StudyRecord) -> str:
    scan = short_hash(f"{record.scan.get('sha256')} {record.scan.get('frame', '')}", 20)
    return f"{scan}-{short_hash(repr((record.patient_id, record.timepoint)), 10)}"


def report_folders(out: Path) -> list[Path]:
    return [out, out / SECOND] if (out / SECOND).is_dir() else [out]


def trail_path(out: Path, record: StudyRecord, second: bool) -> Path:
    return out / store.REVIEWS / review_name(record) / f"{'second' if second else 'first'}-reader.jsonl"


def latest_run(record: StudyRecord) -> str:
    """Named by its numbers, so that a rerun which changes nothing outdates no review."""
    if record.review:
        return record.review.latest_run
    numbers = record.model_dump_json(include={"measurements", "mri", "ultrasound", "acquisition", "models"})
    return f"automatic-{short_hash(numbers, 12)}"


class Review:
    """One reader's work on one study. The second reader's is published to a results folder of its own."""

    def __init__(self, out: Path, study: Stored, second: bool = False, backbone: Backbone | None = None) -> None:
        self.out, self.study, self._backbone = out, study, backbone
        self.trail = Trail(trail_path(out, study.record, second))
        self.home, self.latest = self.trail.path.parent, latest_run(study.record)
        self.target = (out / SECOND if second else out) / study.folder
        self._editors: dict[str, Editor] = {}
        self._untouched = Draft(self.latest)

    @property
    def draft(self) -> Draft:
        return self.trail.drafts[-1] if self.trail.drafts else self._untouched

    @property
    def editor(self) -> Editor:
        return self._editor(self.draft.run)

    @property
    def state(self) -> str:
        if self.trail.signing:
            return "signed" if self.trail.signing[1] is self.draft else "changed since signing"
        return "edited" if self.draft.edited else ""

    def _editor(self, run: str) -> Editor:
        if run not in self._editors:
            kept = (self.home / run / "result.json").exists()
            folder = self.home / run if kept else self.out / self.study.folder
            record = read_record(StudyRecord, folder / "result.json")
            if not record or record.review or (not kept and latest_run(record) != run):
                raise InputError("the automatic result has changed or gone.", "Reload, or run the study again.", folder)
            self._editors[run] = (
                PetEditor(folder, record) if record.measurements else MaskEditor(folder, record, self._backbone)
            )
        return self._editors[run]

    def make(self, edit: Edit, seen: int, reader: str = "", earlier: PetAnalysis | None = None) -> None:
        """When this returns, the edit is on disk. A match needs the `earlier` visit as it now stands."""
        self.trail.refresh()
        self.trail.expect(seen)
        change, signed = self._change(edit, earlier), None
        if edit.action == "sign":
            if not reader.strip():
                raise InputError("signing needs the reader's name.", "Type it in first.")
            signed = self._measured(self.draft)
        elif edit.action != "undo":  # what cannot be measured must not be stored
            draft = self.draft.then(change)
            self._editor(draft.run).analysis(draft, every_method=False)
        self._keep_latest()
        if not self.trail.drafts:
            self.trail.append(seen, reader.strip(), Edit("restart"), self._untouched)
            seen += 1
        self.trail.append(seen, reader.strip(), edit, change, signed)

    def _change(self, edit: Edit, earlier: PetAnalysis | None) -> Draft:
        match edit.action:
            case "undo" if len(self.trail.drafts) < 2:
                raise InputError("there is nothing to undo.")
            case "undo" | "sign":
                return Draft()
            case "restart":
                return Draft(self.latest)
            case "remeasure":
                return self._editor(self.latest).carried(self.draft, self.editor, self.latest)  # type: ignore[arg-type]
            case "match":
                if not earlier or edit.lesion_id is None or set(edit.earlier_ids) - set(earlier.outlines):
                    raise InputError("there is no such lesion to match.", "Choose from the earlier visit's.")
                # Ids change when the earlier scan is run again, and its voxels do not.
                outlines, suv = [earlier.outlines[n] for n in edit.earlier_ids], earlier.study.suv.values
                hottest = tuple(int(voxels[np.argmax(suv.take(voxels))]) for voxels in outlines)
                return Draft(links={earlier.study.scan_id: {edit.lesion_id: hottest}})
        return self.editor.change(self.draft, edit)

    def _keep_latest(self) -> None:
        kept, source = self.home / self.latest, self.out / self.study.folder
        if not (kept / "result.json").exists():
            for path in source.glob("[!.]*"):
                if path.is_file() and path.name not in ("result.json", "failure.json"):
                    link_or_copy(path, kept / path.name)
            record = read_record(StudyRecord, source / "result.json")
            if not record or record.review or latest_run(record) != self.latest:
                raise InputError("the study was run again just now.", "Reload the page.")
            record.save(kept / "result.json")

    def _measured(self, draft: Draft) -> StudyRecord:
        editor = self._editor(draft.run)
        return editor.record.with_found(editor.analysis(draft).measurements)

    def publish(self) -> None:
        """Write the study as last signed, or else as it stands. The caller holds the results folder."""
        self._keep_latest()
        if not self.trail.signing and self.draft.run != self.latest:  # a corrected weight must reach an unsigned study
            self.make(Edit("remeasure" if self.draft.edited else "restart"), len(self.trail.entries))
        size_bytes, (entry, draft) = self.trail.size_bytes, self.trail.signing or (None, self.draft)
        record = entry.signed if entry and entry.signed else self._measured(draft)
        reviewed = Reviewed(
            folder=self.home.relative_to(self.out).as_posix(),
            run=draft.run,
            latest_run=self.latest,
            trail_bytes=size_bytes,
            edited=bool(self.state),
            reader=entry.reader if entry else "",
            signed_at=entry.time if entry else "",
        )
        assert record.found
        findings = [replace(f, severity="info") if entry else f for f in record.findings]
        record = record.with_found(replace(record.found, findings=worst_first([*findings, *self._findings(reviewed)])))
        placed = {name: getattr(self.study.record, name) for name in ("patient_id", "timepoint", "study_date")}
        placed |= {"placement": self.study.record.placement, "key": self.study.record.key, "review": reviewed}
        (self.target.parents[1] / store.STATE).mkdir(parents=True, exist_ok=True)
        self._editor(draft.run).save(self.target, draft, record.model_copy(update=placed), self.home / draft.run)

    def _findings(self, reviewed: Reviewed) -> list[Finding]:
        if not reviewed.signed_at:
            return [Finding("edited", "info", "Edited by a reader, and not yet signed.")] * reviewed.edited
        findings = [Finding("signed", "info", f"Signed by {reviewed.reader} on {reviewed.signed_at[:10]}.")]
        if reviewed.run != reviewed.latest_run:
            message = "The inputs or settings changed after signing. These are still the signed numbers."
            findings.append(
                Finding("review_outdated", "warning", message, "Measure again in tumetry review, and sign.")
            )
        elif self.state != "signed":
            message = "There are edits since signing. These are still the signed numbers."
            findings.append(Finding("unsigned_edits", "warning", message, "Sign again, or undo them."))
        return findings


def is_published(out: Path, study: Stored, second: bool) -> bool:
    if study.record.error or not (path := trail_path(out, study.record, second)).exists():
        return True
    shown = read_record(StudyRecord, out / SECOND / study.folder / "result.json") if second else study.record
    return bool(
        shown
        and shown.review
        and shown.placement == study.record.placement
        and (shown.review.trail_bytes, shown.review.latest_run) == (path.stat().st_size, latest_run(study.record))
    )


def publish_all(out: Path, backbone: Backbone | None = None) -> dict[str, InputError]:
    """Bring every study up to its trails, after a run or a crash. Gives the errors of those that could not be."""
    errors = {}
    for second in (True, False) if (out / store.REVIEWS).is_dir() else ():
        for study in store.stored_studies(out):
            try:
                if (
                    not is_published(out, study, second)
                    and (review := Review(out, study, second, backbone)).trail.drafts
                ):
                    review.publish()
            except InputError as error:
                errors[f"{study.record.patient_id}/{study.record.timepoint}"] = error
    return errors


def follow_scans(out: Path, current: Collection[str]) -> list[Finding]:
    """Give a review to its scan's new name. `current` are the folders of this run's studies."""
    if not (homes := sorted((out / store.REVIEWS).glob("[!.]*-*"), key=lambda home: -home.stat().st_mtime)):
        return []
    studies = {review_name(s.record): s for s in store.stored_studies(out) if s.folder in current and s.record.found}
    loose, findings = [home for home in homes if home.name not in studies], []
    for name in studies.keys() - {home.name for home in homes}:
        scan, owner = name.split("-")
        if source := next((home for home in loose if home.name.startswith(scan)), None):
            partial = source.with_name(f".{name}")
            shutil.copytree(source, partial, dirs_exist_ok=True)
            partial.rename(source.with_name(name))
        elif any(home.name.endswith(owner) for home in loose):
            record = studies[name].record
            message = f"{record.patient_id}/{record.timepoint} is now another scan, so its review was set aside."
            findings.append(Finding("review_of_other_scan", "warning", message, "Give the first scan to get it back."))
    return findings
