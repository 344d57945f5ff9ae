"""Outlines as DICOM SEG and RTSTRUCT, and their numbers as a TID 1500 report. All refer to the source series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import contourpy
import highdicom as hd
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from tumetry.core.grid import Grid
from tumetry.core.images import Segment
from tumetry.core.studies import SourceSeries
from tumetry.core.version import __version__
from tumetry.imaging.regions import group_by

PERSON_TAGS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_SUV = Code("{SUVbw}g/ml", "UCUM", "Standardized Uptake Value body weight")
_SUVBW = Code("126401", "DCM", "SUVbw")
# The name, unit and derivation of each number.
_QUANTITIES = {
    "mtv_ml": (codes.SCT.Volume, Code("ml", "UCUM", "milliliter"), None),
    "tlg_g": (Code("126033", "DCM", "Total Lesion Glycolysis"), Code("g", "UCUM", "gram"), None),
    "suv_max": (_SUVBW, _SUV, codes.SCT.Maximum),
    "suv_mean": (_SUVBW, _SUV, codes.SCT.Mean),
    "suv_peak": (_SUVBW, _SUV, Code("126031", "DCM", "Peak Value Within ROI")),
}
_SERIES_NUMBERS = {"SEG": 901, "RTSTRUCT": 902, "SR": 903}


@dataclass(frozen=True, eq=False)
class Outlined:
    """Voxels are of `grid`, the series as stored. UIDs follow from `key`, so the same result is the same object."""

    source: SourceSeries
    grid: Grid
    modality: str
    person: Mapping[str, str]
    segments: Sequence[Segment]
    key: str
    edited: bool = False
    reader: str = ""

    def uid(self, *purpose: object) -> uid.UID:
        return uid.generate_uid(entropy_srcs=[self.key, repr(dict(self.person)), repr(purpose)])

    def identity(self, kind: str) -> dict[str, Any]:
        return {
            "series_instance_uid": self.uid(kind, "series"),
            "sop_instance_uid": self.uid(kind),
            "series_number": _SERIES_NUMBERS[kind],
            "instance_number": 1,
            "manufacturer": "tumetry",
            "series_description": f"tumetry {kind}, {'signed' if self.reader else 'not signed'}, research only",
            "specific_character_set": "ISO_IR 192",
        }

    def images(self) -> list[Dataset]:
        """Stand-ins for the source files, with every tag that a writer asks for, whatever an anonymiser removed."""
        source, images = self.source, []
        for instance, position_mm in source.planes[:1] if source.frames else source.planes:
            image = _item(**dict.fromkeys(PERSON_TAGS, "") | dict(self.person), Modality=self.modality)
            image.SOPClassUID, image.SOPInstanceUID = source.sop_class_uid, instance
            image.StudyInstanceUID, image.SeriesInstanceUID = source.study_uid, source.series_uid
            image.FrameOfReferenceUID = source.frame_of_reference or uid.generate_uid(entropy_srcs=[source.series_uid])
            image.Rows, image.Columns, image.PositionReferenceIndicator = *self.grid.shape[1:], ""
            image.ImagePositionPatient, image.ImageOrientationPatient = map(
                _decimals, (position_mm, source.orientation)
            )
            image.PixelSpacing, image.SliceThickness = (
                _decimals(source.pixel_spacing_mm),
                _decimals(self.grid.spacing_mm)[0],
            )
            images.append(image)
        if source.frames:
            image, positions = images[0], dict(zip(source.frames, (at for _, at in source.planes), strict=True))
            measures = _item(PixelSpacing=image.PixelSpacing, SliceThickness=image.SliceThickness)
            plane = _item(ImageOrientationPatient=image.ImageOrientationPatient)
            image.SharedFunctionalGroupsSequence = [
                _item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[plane])
            ]
            image.PerFrameFunctionalGroupsSequence = [
                _item(PlanePositionSequence=[_item(ImagePositionPatient=_decimals(positions[frame]))])
                for frame in source.frames
            ]
            image.NumberOfFrames = len(source.frames)
        return images


def segmentation(drawn: Outlined) -> hd.seg.Segmentation:
    count, voxels = len(drawn.segments), np.concatenate([segment.voxels for segment in drawn.segments])
    overlapping = len(np.unique(voxels)) < len(voxels)
    pixels = np.zeros((np.prod(drawn.grid.shape), count if overlapping else 1), np.min_scalar_type(count))
    for number, segment in enumerate(drawn.segments):
        pixels[segment.voxels, number * overlapping] = 1 if overlapping else number + 1
    algorithm = hd.AlgorithmIdentificationSequence("tumetry", codes.cid7162.ArtificialIntelligence, __version__)
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            _plain(segment.name),
            codes.SCT.MorphologicallyAbnormalStructure,
            codes.SCT.Neoplasm,
            "SEMIAUTOMATIC" if drawn.edited else "AUTOMATIC",
            algorithm,
            tracking_uid=drawn.uid("lesion", number),
            tracking_id=_plain(segment.name),
        )
        for number, segment in enumerate(drawn.segments, 1)
    ]
    seg = hd.seg.Segmentation(
        drawn.images(),
        pixels.reshape(drawn.grid.shape + (count,) * overlapping),
        "BINARY",
        descriptions,
        manufacturer_model_name="tumetry",
        software_versions=__version__,
        device_serial_number="0",
        **drawn.identity("SEG"),
    )
    for frame in (
        seg.PerFrameFunctionalGroupsSequence if drawn.source.frames else ()
    ):  # the stand-in's are in slice order
        image = frame.DerivationImageSequence[0].SourceImageSequence[0]
        image.ReferencedFrameNumber = drawn.source.frames[image.ReferencedFrameNumber - 1] + 1
    return seg


def structure_set(drawn: Outlined) -> Dataset:
    """Contours run between voxel centres. A hole is a contour inside another."""
    source, grid, first, identity = drawn.source, drawn.grid, drawn.images()[0], drawn.identity("RTSTRUCT")

    def reference(plane: int) -> Dataset:
        frame = {"ReferencedFrameNumber": source.frames[plane] + 1} if source.frames else {}
        return _item(
            ReferencedSOPClassUID=source.sop_class_uid, ReferencedSOPInstanceUID=source.planes[plane][0], **frame
        )

    def contours(voxels: np.ndarray) -> list[Dataset]:
        found = []
        for plane, pixels in group_by(*np.divmod(voxels, grid.shape[1] * grid.shape[2])).items():
            index = np.array(np.divmod(pixels, grid.shape[2])).T
            corner = index.min(axis=0) - 1
            mask = np.zeros(index.max(axis=0) - corner + 2)
            mask[tuple((index - corner).T)] = 1
            for line in contourpy.contour_generator(z=mask, line_type="Separate").lines(0.5):
                points_mm = source.planes[plane][1] + (np.asarray(line)[:-1, ::-1] + corner) @ grid.affine[:3, 1:3].T
                contour = _item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points_mm))
                contour.ContourImageSequence, contour.ContourData = [reference(plane)], _decimals(points_mm.ravel())
                found.append(contour)
        return found

    series = _item(SeriesInstanceUID=source.series_uid, ContourImageSequence=list(map(reference, range(grid.shape[0]))))
    study = _item(ReferencedSOPClassUID="1.2.840.10008.3.1.2.3.1", ReferencedSOPInstanceUID=source.study_uid)
    study.RTReferencedSeriesSequence = [series]
    frame, now, numbered = first.FrameOfReferenceUID, datetime.now(), list(enumerate(drawn.segments, 1))
    kind = "SEMIAUTOMATIC" if drawn.edited else "AUTOMATIC"
    rtstruct = _item(
        **{tag: first[tag].value for tag in (*PERSON_TAGS, "StudyInstanceUID", "FrameOfReferenceUID")},
        **{"SOPClassUID": uid.RTStructureSetStorage, "SOPInstanceUID": identity["sop_instance_uid"]},
        **{"SeriesInstanceUID": identity["series_instance_uid"], "SeriesNumber": identity["series_number"]},
        **{"SeriesDescription": identity["series_description"], "Modality": "RTSTRUCT", "InstanceNumber": 1},
        **{"Manufacturer": "tumetry", "SoftwareVersions": __version__, "SpecificCharacterSet": "ISO_IR 192"},
        **{"StructureSetLabel": "tumetry", "StructureSetDate": f"{now:%Y%m%d}", "StructureSetTime": f"{now:%H%M%S}"},
        **{"OperatorsName": "", "PositionReferenceIndicator": ""},
        ReferencedFrameOfReferenceSequence=[_item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        StructureSetROISequence=[
            _item(ROINumber=n, ROIName=_plain(s.name), ReferencedFrameOfReferenceUID=frame, ROIGenerationAlgorithm=kind)
            for n, s in numbered
        ],
        ROIContourSequence=[
            _item(ReferencedROINumber=n, ROIDisplayColor=[214, 40, 57], ContourSequence=contours(s.voxels))
            for n, s in numbered
        ],
        RTROIObservationsSequence=[
            _item(ObservationNumber=n, ReferencedROINumber=n, RTROIInterpretedType="GTV", ROIInterpreter="")
            for n, _ in numbered
        ],
    )
    rtstruct.file_meta = FileMetaDataset()
    rtstruct.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian  # explicit VR cannot hold a long contour
    return rtstruct


def measurement_report(
    drawn: Outlined, seg: hd.seg.Segmentation | None, lesions: Sequence[Mapping[str, Any]], total: Mapping[str, Any]
) -> hd.sr.Comprehensive3DSR:
    """One group for each segment, and one for the total."""

    def measurements(values: Mapping[str, Any]) -> list[hd.sr.Measurement]:
        return [
            hd.sr.Measurement(name, float(f"{values[key]:.8g}"), unit, derivation=derivation)
            for key, (name, unit, derivation) in _QUANTITIES.items()
            if values.get(key) is not None
        ]

    groups: list[Any] = [
        hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            hd.sr.TrackingIdentifier(drawn.uid("lesion", number), _plain(segment.name)),
            referenced_segment=hd.sr.ReferencedSegment(
                seg.SOPClassUID,
                seg.SOPInstanceUID,
                number,
                source_series=hd.sr.SourceSeriesForSegmentation(drawn.source.series_uid),
            ),
            finding_type=codes.SCT.Neoplasm,
            measurements=measurements(values),
        )
        for number, (segment, values) in enumerate(zip(drawn.segments, lesions, strict=True), 1)
        if seg
    ]
    everything = hd.sr.TrackingIdentifier(drawn.uid("total"), "All lesions")
    groups.append(hd.sr.MeasurementsAndQualitativeEvaluations(everything, measurements=measurements(total)))
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid.generate_uid(entropy_srcs=["tumetry"]), "tumetry")
    context = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device))
    procedure = Code("44136-0", "LN", "PET unspecified body region")
    procedure = procedure if drawn.modality == "PT" else Code("25056-3", "LN", "MRI unspecified body region")
    signed = {"verifying_observer_name": f"{_plain(drawn.reader)[:63]}^", "verifying_organization": "not stated"}
    return hd.sr.Comprehensive3DSR(
        evidence=drawn.images() + ([seg] if seg else []),
        content=hd.sr.MeasurementReport(context, procedure, groups)[0],
        is_complete=True,
        is_verified=bool(drawn.reader),
        **drawn.identity("SR") | (signed if drawn.reader else {}),  # type: ignore[arg-type]
    )


def _item(**tags: Any) -> Dataset:
    item = Dataset()
    item.update(tags)  # type: ignore[arg-type]
    return item


def _decimals(values: Any) -> list[str]:
    return [f"{value:.9g}" for value in values]


def _plain(text: str) -> str:
    """What a long string may hold: 64 bytes, with no backslash or control character."""
    return "".join(c if c.isprintable() and c != "\\" else " " for c in text).encode()[:64].decode(errors="ignore")
