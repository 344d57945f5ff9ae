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
        for source in (self.pet, sidecar, self.ct, *exam, request.voi, request.mask, request.organs):
            if isinstance(source, Series):
                parts.append(source.fingerprint)
            else:
                with suppress(InputError):  # the study itself will report a missing or damaged file
                    parts.append(source and list(walk(source)))
        return short_hash(repr(parts), 32)


def short_hash(text: str, length: int = 6) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
