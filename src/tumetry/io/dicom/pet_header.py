"""The tags of a PET series that SUV depends on, from classic or enhanced files."""

import re
from dataclasses import replace

import pydicom

from tumetry.core.acquisition import PetHeader, SliceHeader, is_ge
from tumetry.core.errors import InputError
from tumetry.io.dicom.instances import Tags
from tumetry.io.dicom.pixels import rescale
from tumetry.io.dicom.stack import Stack
from tumetry.io.dicom.values import date_time, moment, number, parsing, read_dataset, text

_MAPPED_UNITS = {
    "bq/ml": ("BQML", ""),
    "g/ml{suvbw}": ("GML", "BW"),
    "g/ml{suvlbm}": ("GML", "LBM"),
    "g/ml{suvlbm(james128)}": ("GML", "LBMJAMES128"),
    "g/ml{suvlbm(janma)}": ("GML", "LBMJANMA"),
    "g/ml{suvibw}": ("GML", "IBW"),
    "cm2/ml{suvbsa}": ("CM2ML", "BSA"),
}


def read_pet_header(stack: Stack) -> PetHeader:
    with parsing(stack.slices[0].source):
        header = pet_header(read_dataset(stack.slices[0].source), [s.tags for s in stack.slices])
        return replace(header, first_frame=tuple(_slice_header(s.tags, header.manufacturer) for s in stack.first_frame))


def pet_header(dataset: pydicom.Dataset, slices: list[Tags]) -> PetHeader:
    def get(keyword: str) -> str:
        return text(dataset.get(keyword)) or slices[0].get(keyword, "")

    drug = (dataset.get("RadiopharmaceuticalInformationSequence") or [pydicom.Dataset()])[0]
    coded = (drug.get("RadiopharmaceuticalCodeSequence") or [pydicom.Dataset()])[0]
    maker = get("Manufacturer")
    units, suv_type = _units(slices) or (get("Units").upper(), get("SUVType").upper())
    corrected = {"YES": "START", "NO": "NONE"}.get(get("DecayCorrected"), "")
    return PetHeader(
        units=units,
        suv_type=suv_type,
        slices=tuple(_slice_header(tags, maker) for tags in slices),
        attenuation_corrected="ATTN" in get("CorrectedImage").upper() or get("AttenuationCorrected") == "YES",
        decay_correction=get("DecayCorrection").upper() or corrected,
        manufacturer=maker,
        weight=number(get("PatientWeight")),
        height_m=number(get("PatientSize")),
        sex=get("PatientSex").upper(),
        dose=number(drug.get("RadionuclideTotalDose")),
        half_life_s=number(drug.get("RadionuclideHalfLife")),
        injection_datetime=date_time(drug.get("RadiopharmaceuticalStartDateTime")),
        injection_time=moment(None, drug.get("RadiopharmaceuticalStartTime")),
        series_time=moment(get("SeriesDate"), get("SeriesTime")),
        stated_reference=date_time(get("DecayCorrectionDateTime"))
        or date_time(_private(dataset, 0x0009100D, "GEMS_PETD", is_ge(maker)))
        or date_time(_private(dataset, 0x00711022, "SIEMENS MED PT", "SIEMENS" in maker.upper())),
        tracer=text(drug.get("Radiopharmaceutical")) or text(coded.get("CodeMeaning")),
        scanner=f"{maker} {get('ManufacturerModelName')}".strip(),
        reconstruction=" ".join(filter(None, (get("ReconstructionMethod"), get("ConvolutionKernel")))),
    )


def _private(dataset: pydicom.Dataset, tag: int, creator: str, same_maker: bool) -> str:
    """Another maker may use the same tag for something else. Anonymisers may drop the creator that says whose it is."""
    owner = text(dataset.get(tag & 0xFFFF0000 | 0x10))
    return text(dataset.get(tag)) if owner.upper().startswith(creator) or (same_maker and not owner) else ""


def _units(slices: list[Tags]) -> tuple[str, str] | None:
    codes = {re.sub(r"^({.*})(.*)", r"\2\1", tags.get("MeasurementUnits", "")).lower() for tags in slices}
    if len(codes) > 1:
        raise InputError("the frames of the PET are in different units.", "Export the series again.")
    code = codes.pop()
    return _MAPPED_UNITS.get(code, (code.upper(), "")) if code else None


def _slice_header(tags: Tags, maker: str) -> SliceHeader:
    slope, intercept = rescale(tags)
    if slope is None or slope <= 0:
        raise InputError("a PET slice has no positive rescale slope (0028,1053).", "Export the series again.")
    duration_ms = number(tags.get("ActualFrameDuration") or tags.get("FrameAcquisitionDuration"))
    reference_ms = number(tags.get("FrameReferenceTime"))
    philips = not maker or "PHILIPS" in maker.upper()
    return SliceHeader(
        acquired=date_time(tags.get("FrameAcquisitionDateTime"))
        or moment(tags.get("AcquisitionDate"), tags.get("AcquisitionTime")),
        frame_reference_s=None if reference_ms is None else reference_ms / 1000,
        duration_s=None if duration_ms is None else duration_ms / 1000,
        reference=date_time(tags.get("FrameReferenceDateTime")),
        intercept=intercept,
        philips_suv_factor=number(tags.get("PhilipsSuvFactor")) if philips else None,
        philips_bqml_factor=number(tags.get("PhilipsBqmlFactor")) if philips else None,
    )
