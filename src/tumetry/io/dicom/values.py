"""Tag values as scanners and anonymisers really leave them: absent, empty, padded or of unknown type."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

import pydicom
from pydicom.multival import MultiValue
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from tumetry.core.acquisition import Moment
from tumetry.core.errors import InputError, blaming
from tumetry.io.sources import Source

_CLOCK = re.compile(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-6]\d(?:\.\d*)?)?(?:[+-]\d{4})?")


@contextmanager
def parsing(source: object, what: str = "a DICOM file") -> Iterator[None]:
    """pydicom converts tags on first use and fails in many ways, so guard the use and not just the read."""
    try:
        with blaming(source), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they quote tag values, which may be names
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what} is damaged or cut short.", "Export it again.", source) from error


def read_dataset(source: Source, data: bytes | None = None) -> pydicom.Dataset:
    """The header from the file, or everything from `data`. Call it inside `parsing`."""
    with source.open() if data is None else io.BytesIO(data) as file:
        dataset = pydicom.dcmread(file, stop_before_pixels=data is None, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else ExplicitVRLittleEndian
    return dataset


def text(value: Any) -> str:
    """A value as DICOM would spell it, with backslashes between several."""
    if type(value) is str:  # as nearly all are, and the other checks are slow
        return value.strip(" \0")
    if isinstance(value, pydicom.DataElement):
        value = value.value
    if isinstance(value, MultiValue | list):
        return "\\".join(map(text, value))
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    return "" if value is None else str(value).strip(" \0")


def number(value: Any) -> float | None:
    try:
        parsed = float(text(value).replace(",", "."))
    except ValueError:
        return None
    return parsed if math.isfinite(parsed) else None


def numbers(value: Any, count: int) -> tuple[float, ...] | None:
    parsed = [n for part in text(value).split("\\") if (n := number(part)) is not None]
    return tuple(parsed) if len(parsed) == count else None


def day(value: Any) -> date | None:
    try:
        return date.fromisoformat(re.sub(r"[.-]", "", text(value))[:8])
    except ValueError:
        return None


def moment(day_value: Any, clock_value: Any) -> Moment | None:
    match = _CLOCK.fullmatch(text(clock_value))
    if not match:
        return None
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return Moment(day(day_value), hours * 3600 + minutes * 60 + seconds)


def date_time(value: Any) -> Moment | None:
    """A DT value, in the scanner's local time like every other time in the header."""
    return moment(text(value)[:8], text(value)[8:])
