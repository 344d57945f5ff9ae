"""The JSON files of a results folder. Their layout is a promise: change it only with a new version and a migration."""

import json
from pathlib import Path
from typing import Literal, TypeVar

import pydantic

from tumetry.core.acquisition import Acquisition
from tumetry.core.changes import Response
from tumetry.core.dce import DceMeasurements
from tumetry.core.errors import InputError
from tumetry.core.findings import Finding, status_of
from tumetry.core.lesions import Measurements
from tumetry.core.rf import RfMeasurements
from tumetry.core.settings import Settings
from tumetry.core.studies import SourceSeries
from tumetry.io.atomic import write_text

FORMAT_VERSION = 1


class Record(pydantic.BaseModel, frozen=True):
    format_version: Literal[1] = 1

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1))


class FolderRecord(Record, frozen=True):
    """`findings` are about the last run's inputs as a whole."""

    findings: tuple[Finding, ...] = ()


class Placement(pydantic.BaseModel, frozen=True):
    """What may change in a manifest without the study being measured again."""

    clock_s: float = 0.0
    row: int = 0
    listing: str = ""
    clinical: dict[str, str] = {}
    superseded: bool = False


class Reviewed(pydantic.BaseModel, frozen=True):
    """`folder` holds the trail, and the automatic results: `run`, which the numbers come from, and the latest."""

    folder: str
    run: str
    latest_run: str
    trail_bytes: int
    edited: bool
    reader: str = ""
    signed_at: str = ""


class SeriesRecord(Record, frozen=True):
    source: SourceSeries


class StudyRecord(Record, frozen=True):
    """A study's `result.json`, or its `failure.json`, which has `error` in place of measurements."""

    patient_id: str
    timepoint: str
    study_date: str | None = None
    modality: str = "PET"
    placement: Placement = Placement()
    key: str = ""
    error: Finding | None = None
    settings: Settings = Settings()
    acquisition: Acquisition = Acquisition()
    measurements: Measurements | None = None
    mri: DceMeasurements | None = None
    ultrasound: RfMeasurements | None = None
    inputs: dict[str, dict[str, str | int]] = {}
    models: dict[str, str] = {}
    versions: dict[str, str] = {}
    person_marks: dict[str, int] = {}
    # NIfTI holds its affine in 32 bits, which is too coarse to give the same numbers again.
    grid_affine: list[list[float]] = []
    frame_of_reference: str = ""
    review: Reviewed | None = None

    @property
    def found(self) -> Measurements | DceMeasurements | RfMeasurements | None:
        return self.measurements or self.mri or self.ultrasound

    def with_found(self, found: Measurements | DceMeasurements | RfMeasurements) -> "StudyRecord":
        return self.model_copy(update={{"PET": "measurements", "MRI": "mri", "US": "ultrasound"}[self.modality]: found})

    @property
    def signed(self) -> bool:
        return bool(self.review and self.review.signed_at)

    @property
    def first_origin(self) -> str:
        """Where its lesions came from, before any review."""
        return "imported" if "mask" in self.inputs else "automatic"

    @property
    def scan(self) -> dict[str, str | int]:
        """The provenance of the main input."""
        return self.inputs.get("pet") or self.inputs.get("mri") or self.inputs.get("rf", {})

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.found.findings if self.found else (self.error,) if self.error else ()

    @property
    def status(self) -> str:
        return status_of(self.findings)


class PatientRecord(Record, frozen=True):
    """A patient's `response.json`. `tracks` maps time point and lesion id to the id that holds across visits."""

    patient_id: str
    key: str
    responses: tuple[Response, ...] = ()
    tracks: dict[str, dict[int, int]] = {}
    findings: tuple[Finding, ...] = ()


R = TypeVar("R", bound=Record)


def read_record(kind: type[R], path: Path) -> R | None:
    """None if the file is absent or damaged, so that it is made again. One from a later release is never touched."""
    try:
        return parse_record(kind, path.read_bytes(), path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def parse_record(kind: type[R], data: bytes, path: Path) -> R | None:
    try:
        return kind.model_validate_json(data)
    except pydantic.ValidationError as error:
        if any(problem["loc"] == ("format_version",) for problem in error.errors()):
            cause = (
                f"it has format version {json.loads(data)['format_version']}, and this release reads {FORMAT_VERSION}."
            )
            raise InputError(cause, "Upgrade tumetry.", path) from error
        return None
