"""A study that is yet to be read: where its files are, and what the user said about it."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from tumetry.core.acquisition import Overrides
from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.io.dicom.series import Series
from tumetry.io.dicom.trial_box import TrialBox
from tumetry.io.images import sidecar_of
from tumetry.io.sources import walk
from tumetry.io.tables import column_key


@dataclass(frozen=True)
class Request:
    """A manifest's row, or the options for one study. Everything is optional."""

    patient_id: str = ""
    timepoint: str = ""
    study_date: date | None = None
    pet: Path | None = None
    ct: Path | None = None
    mri: Path | None = None
    voi: Path | None = None
    rf: Path | None = None
    reference_rf: Path | None = None
    phantom: Path | None = None
    line_pitch_mm: float | None = None
    sampling_mhz: float | None = None
    phases: tuple[int, ...] = ()
    series: str = ""
    frame: int | None = None
    mask: Path | None = None
    structures: Sequence[str] = ()
    organs: Path | None = None
    overrides: Overrides = field(default_factory=Overrides)
    clinical: dict[str, str] = field(default_factory=dict)
    row: int = 0
    listing: str = ""  # the same for rows of one manifest, whose order can be compared

    def variable(self, name: str) -> str:
        """A clinical variable, in whatever case its column was typed."""
        return next((value for column, value in self.clinical.items() if column_key(column) == name), "")

    @property
    def disease(self) -> str:
        return self.variable("disease").casefold()


@dataclass(frozen=True, eq=False)
class StudyPlan:
    """`request` has its id, time point and date filled in. With `error`, the study is already known to fail."""

    request: Request
    pet: Series | Path | None
    ct: Series | Path | None = None
    findings: tuple[Finding, ...] = ()
    error: InputError | None = None
    mri: tuple[Series, ...] | Path | None = None
    trial_box: TrialBox | None = None
    planes: tuple[Request, ...] = ()
    modality: str = "PET"

    @property
    def name(self) -> str:
        return f"{self.request.patient_id}/{self.request.timepoint}"

    def fingerprint(self) -> str:
        """Changes whenever an input or an override does, without reading any pixels."""
        request = self.request
        parts: list[object] = [request.overrides, request.frame, request.structures, request.study_date, self.findings]
        sidecar = sidecar_of(self.pet) if isinstance(self.pet, Path) else None
        parts += [request.phases, self.trial_box]
        exam = self.mri if isinstance(self.mri, tuple) else (self.mri,)
        sources = [self.pet, sidecar, self.ct, *exam, request.voi, request.mask, request.organs]
        for plane in self.planes:
            parts += [plane.frame, plane.line_pitch_mm, plane.sampling_mhz]
            scans = filter(None, (plane.rf, plane.reference_rf))
            sources += [
                plane.mask,
                plane.phantom,
                *(s.with_suffix(x) for s in scans for x in (s.suffix, ".yml", ".tgc")),
            ]
        for source in sources:
            if isinstance(source, Series):
                parts.append(source.fingerprint)
            else:
                with suppress(InputError):  # the study itself will report a missing or damaged file
                    parts.append(source and list(walk(source)))
        return short_hash(repr(parts), 32)


def short_hash(text: str, length: int = 6) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
