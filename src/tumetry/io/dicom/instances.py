"""The few tags that differ from file to file, read quickly and kept as text."""

import struct
import zlib
from io import BytesIO
from typing import IO, Any

from pydicom.datadict import tag_for_keyword
from pydicom.filereader import data_element_generator

from tumetry.core.errors import InputError
from tumetry.io.dicom.values import parsing, text
from tumetry.io.sources import MAX_FILE_BYTES, Source

Tags = dict[str, Any]

_WORDS = ("Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation", "SamplesPerPixel", "ImageIndex")
_TEXTS = (
    *("ImageType", "SOPInstanceUID", "Modality", "SeriesInstanceUID", "StudyInstanceUID", "SeriesNumber"),
    *("NumberOfFrames", "ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
    *("RescaleSlope", "RescaleIntercept", "AcquisitionDate", "AcquisitionTime"),
    *("FrameReferenceTime", "ActualFrameDuration", "TriggerTime", "InstanceNumber", "TemporalPositionIdentifier"),
)
_KEYWORDS = {tag_for_keyword(keyword) or 0: keyword for keyword in (*_WORDS, *_TEXTS)}
_KEYWORDS |= {0x70531000: "PhilipsSuvFactor", 0x70531009: "PhilipsBqmlFactor"}
_PIXELS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_IMPLICIT, _EXPLICIT, _BIG_ENDIAN, _DEFLATED = (f"1.2.840.10008.1.2{end}" for end in ("", ".1", ".2", ".1.99"))


def read_tags(source: Source) -> Tags:
    """The tags of one file, with `Skipped` and a reason if it belongs to no series."""
    tags: Tags = {}
    try:
        with parsing(source), source.open() as file:
            _read_into(tags, file)
    except InputError:
        tags["Damaged"] = True
    if not tags.get("Modality") or not (tags.get("SeriesInstanceUID") or tags.get("StudyInstanceUID")):
        if source.path.lower().endswith(".zip") and not source.member:
            return {"Skipped": "damaged zip"}
        if str(source).lower().endswith((".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")):
            return {"Skipped": "image file, which is read only when named directly or in a manifest"}
        if str(source).upper().endswith("DICOMDIR"):
            return {"Skipped": "DICOMDIR index, which is not needed"}
        return {"Skipped": "damaged or unreadable DICOM" if tags else "not DICOM"}
    return tags


def _read_into(tags: Tags, file: Any) -> None:
    start = file.read(132)
    if start[128:] != b"DICM":
        if start[:2] not in (b"\2\0", b"\x08\0"):  # old exports have no preamble
            return
        file.seek(0)
    tags["Syntax"] = ""
    for element in data_element_generator(file, False, True, lambda tag, vr, length: tag >> 16 != 2):
        if int(element.tag) == 0x00020010:
            tags["Syntax"] = text(element.value)
    if tags["Syntax"] == _DEFLATED:
        file = BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(file.read(), MAX_FILE_BYTES))
    little = tags["Syntax"] != _BIG_ENDIAN

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        if tag >> 16 != 0x7FE0 or tag not in _PIXELS:
            return False
        plain = tags["Syntax"] in ("", _IMPLICIT, _EXPLICIT) and tag == _PIXELS[-1] and length != 0xFFFFFFFF
        tags["Pixels"] = (file.tell(), length) if plain else ()
        return True

    for element in data_element_generator(file, _is_implicit(file), little, at_pixels, defer_size=1024):
        if (keyword := _KEYWORDS.get(int(element.tag))) and (value := element.value):
            if keyword in _WORDS:
                tags[keyword] = struct.unpack("<H" if little else ">H", value[:2])[0]
            else:
                tags[keyword] = value.decode("latin-1").strip(" \0")


def _is_implicit(file: IO[bytes]) -> bool:
    """Judged from the first element, because some files state the wrong syntax."""
    first = file.read(6)
    file.seek(-len(first), 1)
    return not (first[4:].isalpha() and first[4:].isupper())
