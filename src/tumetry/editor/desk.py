"""One reader's desk: the studies that are open, and the writing of tables and reports behind the edits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tumetry.core.edits import Edit
from tumetry.core.errors import InputError
from tumetry.core.lesions import PetAnalysis, Point
from tumetry.editor.queue import queue
from tumetry.editor.scenes import Scene, contents
from tumetry.nets.backbone import Backbone
from tumetry.pet.remnants import uptake_at_site
from tumetry.response.align import align
from tumetry.response.compare import compare_scans
from tumetry.workflows import store
from tumetry.workflows.editors import PetEditor
from tumetry.workflows.patients import catch_up
from tumetry.workflows.records import StudyRecord, read_record
from tumetry.workflows.reviews import SECOND, Review, latest_run
from tumetry.workflows.store import Stored
from tumetry.workflows.summarise import Cohort, order_obstacle

_OPEN_AT_ONCE = 5
_QUIET_S = 1.0


class Desk:
    def __init__(self, out: Path, second: bool = False, backbone: Backbone | None = None) -> None:
        self.out, self.second, self._backbone = out, second, backbone
        self.shown = out / SECOND if second else out
        self._cohort, self.trouble = Cohort.read(out), ""
        self._open: dict[str, tuple[Review, threading.RLock]] = {}
        self._opening, self._writing = threading.Lock(), threading.Lock()
        self._timer: threading.Timer | None = None
        self._scene = lru_cache(_OPEN_AT_ONCE)(Scene.of)
        self._alignment = lru_cache(2)(lambda a, b: align(a.automatic, b.automatic))
        self._edited: set[str] = set()

    def queue(self) -> dict[str, Any]:
        self._cohort = Cohort.read(self.out)
        return {"studies": queue(self.out, self._cohort, self.second), "second": self.second}

    def study(self, folder: str, plane: int = 1) -> dict[str, Any]:
        with self._review(folder) as review:
            record, scene = review.study.record, self._scene_of(review, plane)
            signing = review.trail.signing and review.trail.signing[0]
            return contents(review.editor, review.draft, scene, plane) | {
                **{name: getattr(record, name) for name in ("patient_id", "timepoint", "modality")},
                **{"scene": scene.describe(), "run": review.draft.run, "outdated": review.draft.run != review.latest},
                **{"revision": len(review.trail.entries), "can_undo": len(review.trail.drafts) > 1},
                **{"state": review.state, "signed_by": signing and signing.reader, "trouble": self.trouble},
                "earlier": [{"folder": s.folder, "timepoint": s.record.timepoint} for s in self._earlier(folder)],
            }

    def volume(self, folder: str, layer: str, plane: int = 1) -> bytes:
        with self._review(folder) as review:
            scene = self._scene_of(review, plane)
        return scene.volume(layer)

    def edit(self, folder: str, edit: Edit, seen: int, reader: str = "", plane: int = 1) -> dict[str, Any]:
        other = next((s.folder for s in self._earlier(folder) if s.record.timepoint == edit.earlier), None)
        earlier = self._pet(other)[1] if other else None
        with self._review(folder) as review:
            review.make(edit, seen, reader, earlier)
            self._edited.add(folder)
            self.write_soon()
            return self.study(folder, plane)

    def response(self, folder: str, earlier: str) -> dict[str, Any]:
        """Against an earlier visit, with both as they now stand."""
        (first, before), (second, after) = self._pet(earlier, every_method=True), self._pet(folder, every_method=True)
        response = compare_scans(before, after, uptake_at_site, self._alignment(first, second))
        return {
            "verdicts": {"PERCIST": response.percist, "EORTC": response.eortc, "Lugano": response.lugano},
            "changes": {"SULpeak": response.deltas["sul_peak"].percent, "MTV": response.deltas["mtv_ml"].percent},
            "matches": [
                {"fate": m.fate, "before": [f.lesion_id for f in m.before], "after": [f.lesion_id for f in m.after]}
                for m in response.matches
            ],
            "findings": response.findings,
        }

    def locate(self, folder: str, earlier: str, point_mm: Point, forward: bool = False) -> list[float]:
        alignment = self._alignment(self._pet(earlier)[0], self._pet(folder)[0])
        return (alignment.forward if forward else alignment.backward)(np.array([point_mm]))[0].tolist()

    def prepare(self) -> None:
        """Open the first study while the browser starts, and catch up on edits that a crash kept from the tables."""
        with suppress(InputError, OSError):
            for row in queue(self.out, self._cohort, self.second)[:1]:
                self.study(row["folder"])
        self.write_soon()

    def write_soon(self) -> None:
        """After a pause in the editing, so that writing reports does not slow it."""
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(_QUIET_S, self.write)
        self._timer.daemon = True
        self._timer.start()

    def write(self, last: bool = False) -> None:
        """Edits are already safe in their trails. This brings the studies, responses and tables up to them."""
        if last and self._timer:
            self._timer.cancel()
        try:
            with self._writing, store.writing(self.out, wait_s=5):
                while self._edited:
                    with suppress(InputError), self._review(self._edited.pop()) as review:  # told below, if it lasts
                        review.publish()
                errors = catch_up(self.out, self._backbone)
                self.trouble = " ".join(f"{name}: {error.cause} {error.remedy}" for name, error in errors.items())
        except (InputError, OSError) as error:
            self.trouble = f"The edits are saved, but the tables are not yet up to date. {error}"
            if not last:
                self.write_soon()

    @contextmanager
    def _review(self, folder: str) -> Iterator[Review]:
        if folder not in (study.folder for study in self._cohort.studies if study.record.found):
            raise InputError("there is no such study.", "Reload the page.")
        if not (record := read_record(StudyRecord, self.out / folder / "result.json")):
            raise InputError("the study is being run again.", "Reload the page in a moment.")
        with self._opening:
            held = self._open.pop(folder, None)
            if not held or (held[0].latest, held[0].study.record.scan) != (latest_run(record), record.scan):
                held = Review(self.out, Stored(folder, record), self.second, self._backbone), threading.RLock()
            self._open = dict([*self._open.items()][1 - _OPEN_AT_ONCE :]) | {folder: held}
        review, lock = held
        with lock:
            review.study = Stored(folder, record)
            review.trail.refresh()
            yield review

    def _scene_of(self, review: Review, plane: int) -> Scene:
        if plane not in ((1,) if isinstance(review.editor, PetEditor) else review.editor.grids):
            raise InputError(f"there is no plane {plane}.")
        return self._scene(review.editor, plane)

    def _pet(self, folder: str, every_method: bool = False) -> tuple[PetEditor, PetAnalysis]:
        with self._review(folder) as review:
            editor, draft, timepoint = review.editor, review.draft, review.study.record.timepoint
        if not isinstance(editor, PetEditor):
            raise InputError("only PET visits are matched.")
        analysis = editor.analysis(draft, every_method)
        return editor, replace(analysis, study=replace(analysis.study, timepoint=timepoint))

    def _earlier(self, folder: str) -> list[Stored]:
        """The baseline and the previous visit, as in the response table."""
        for patient in self._cohort.patients:
            for study in (study for study in patient.studies if study.folder == folder):
                visits = patient.visits(study.record.modality)
                before = [visit for visit in visits[: visits.index(study)] if visit.record.found]
                return [] if order_obstacle(visits) else before[:1] + before[1:][-1:]
        return []
