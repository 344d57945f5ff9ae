"""A series in brief: enough to choose between series, and to find its files again."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass, field
from datetime import date

import numpy as np
from isal import isal_zlib

from tumetry.core.errors import InputError
from tumetry.io.dicom.index import Files
from tumetry.io.dicom.pet_header import pet_header
from tumetry.io.dicom.stack import by_position, planes
from tumetry.io.dicom.trial_box import TrialBox, read_trial_box
from tumetry.io.dicom.values import day, moment, number, parsing, read_dataset, text
from tumetry.io.sources import Source

_MR_SEQUENCE = (
    "ScanningSequence",
    "ScanOptions",
    "ImageType",
    "RepetitionTime",
    "EchoTime",
    "FlipAngle",
    "Rows",
    "Columns",
)
_QUANTITATIVE_UNITS = ("BQML", "GML", "CM2ML", "CNTS")


@dataclass(frozen=True, eq=False)
class Series:
    """`problem` says why it cannot be an image of a study, and is empty if it can."""

    modality: str
    uid: str
    study_uid: str
    example: Source
    file_count: int
    fingerprint: str
    packed_files: bytes = field(repr=False)
    problem: str = ""
    patient_id: str = ""
    person: dict[str, str] = field(default_factory=dict, repr=False)
    study_date: date | None = None
    study_clock_s: float = 0.0
    number: str = ""
    description: str = ""
    frame_of_reference: str = ""
    original: bool = True
    counts_only: bool = False
    slice_count: int = 0
    stated_slice_count: int = 0
    frame_count: int = 1
    z_range_mm: tuple[float, float] = (0.0, 0.0)
    series_clock_s: float = 0.0
    sequence: tuple[str, ...] = ()  # the same for the phases of one MR exam
    trial_box: TrialBox | None = None

    @property
    def label(self) -> str:
        return f"{self.modality} series {self.number or '?'}" + (f' "{self.description}"' if self.description else "")

    def files(self) -> Files:
        return [(Source(*source), tags) for source, tags in json.loads(isal_zlib.decompress(self.packed_files))]


def describe_series(files: Files) -> Series:
    source, tags = max(files, key=lambda file: ("Pixels" in file[1], file[0].size > 0))
    listing = json.dumps(files).encode()
    known = {
        "modality": tags["Modality"],
        "uid": tags.get("SeriesInstanceUID", ""),
        "study_uid": tags.get("StudyInstanceUID", ""),
        "example": source,
        "file_count": len(files),
        "fingerprint": hashlib.sha256(listing).hexdigest(),
        "packed_files": isal_zlib.compress(listing),
    }
    try:
        with parsing(source):
            _add_details(known, files, source)
    except InputError as error:
        known["problem"] = error.cause.rstrip(".")
    return Series(**known)


def _add_details(known: dict, files: Files, source: Source) -> None:
    dataset = read_dataset(source)
    started = moment(None, dataset.get("StudyTime"))
    known.update(
        patient_id=text(dataset.get("PatientID")),
        person={"name": text(dataset.get("PatientName")), "birth date": text(dataset.get("PatientBirthDate"))},
        study_date=day(dataset.get("StudyDate")) or day(dataset.get("SeriesDate")),
        study_clock_s=started.clock_s if started else 0.0,
        number=text(dataset.get("SeriesNumber")),
        description=text(dataset.get("SeriesDescription")),
        frame_of_reference=text(dataset.get("FrameOfReferenceUID")),
        original="DERIVED" not in text(dataset.get("ImageType")),
        stated_slice_count=int(number(dataset.get("NumberOfSlices")) or 0),
    )
    if known["modality"] not in ("PT", "CT", "MR"):
        outline = known["modality"] in ("SEG", "RTSTRUCT")
        raise InputError(
            "an outline, which is used only when given as the mask" if outline else "not a PET, CT or MR image"
        )
    if known["modality"] == "MR":
        started = moment(None, dataset.get("AcquisitionTime")) or moment(None, dataset.get("SeriesTime"))
        sequence = tuple(text(dataset.get(keyword)) for keyword in _MR_SEQUENCE)
        known.update(
            series_clock_s=started.clock_s if started else 0.0, sequence=sequence, trial_box=read_trial_box(dataset)
        )
        if "EP" in sequence[0] or "DIFFUSION" in text(dataset.get("ImageType")):
            raise InputError("an echo-planar or diffusion series")
    slices, _ = planes(files)
    kind = text(dataset.get("SOPClassUID"))
    if not slices or kind.startswith("1.2.840.10008.5.1.4.1.1.7") or "REPROJECTION" in text(dataset.get("SeriesType")):
        raise InputError("a scout, projection or screen capture, not a volume")
    positions = np.array([s.position_mm for s in slices])
    places = by_position(slices)
    known.update(
        slice_count=len(places),
        frame_count=Counter(map(len, places)).most_common(1)[0][0],
        z_range_mm=(float(positions[:, 2].min()), float(positions[:, 2].max())),
    )
    if len(places) < 2:
        raise InputError("a single slice, not a volume")
    if known["modality"] == "PT":
        header = pet_header(dataset, [slices[0].tags])
        known["counts_only"] = header.units == "CNTS" and not (
            header.slices[0].philips_suv_factor or header.slices[0].philips_bqml_factor
        )
        if not header.attenuation_corrected:
            raise InputError("not attenuation corrected: (0028,0051) lacks ATTN")
        if header.units and header.units not in _QUANTITATIVE_UNITS:
            raise InputError(f"uncorrected or not quantitative: its units (0054,1001) are {header.units}")
