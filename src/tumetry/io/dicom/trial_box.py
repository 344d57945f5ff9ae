"""The analysis box that the I-SPY core lab writes into private group 0117."""

import io
from dataclasses import dataclass

import numpy as np
import pydicom
from pydicom.filereader import read_sequence

from tumetry.io.dicom.values import number, numbers, text

_BOX, _OMITTED, _PARAMETERS, _PHASES = 0x01171020, 0x01171022, 0x01171010, 0x01171035


@dataclass(frozen=True)
class TrialBox:
    """The centre, then the vector from it to each of three faces, in LPS mm. Phases count from 1."""

    vectors_mm: tuple[tuple[float, ...], ...]
    enhancement_pct: float | None
    phases: tuple[int, ...]
    has_omitted_regions: bool

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        centre, *halves = np.array(self.vectors_mm)
        return (np.abs((points_mm - centre) @ np.linalg.inv(halves)) <= 1 + 1e-6).all(axis=1)


def read_trial_box(dataset: pydicom.Dataset) -> TrialBox | None:
    if "UCSF" not in text(dataset.get(0x01170010)) or not (boxes := _items(dataset, _BOX)):
        return None
    vectors = [numbers(boxes[0].get(tag), 4) or numbers(boxes[0].get(tag), 3) for tag in range(0x01171042, 0x01171046)]
    if not all(vectors):
        return None
    named = (item for item in _items(dataset, _PARAMETERS) if text(item.get(0x01171014)) == "PE_threshold")
    threshold = next((number(item.get(0x01171019)) or number(item.get(0x01171018)) for item in named), None)
    phases = tuple(int(index) + 1 for index in numbers(dataset.get(_PHASES), 3) or ())
    return TrialBox(
        tuple(vector[:3] for vector in vectors if vector), threshold, phases, bool(_items(dataset, _OMITTED))
    )


def _items(dataset: pydicom.Dataset, tag: int) -> list[pydicom.Dataset]:
    """A private sequence arrives as plain bytes where the file does not state its type."""
    value = dataset[tag].value if tag in dataset else None
    return list(
        read_sequence(io.BytesIO(value), True, True, len(value), "latin-1") if isinstance(value, bytes) else value or []
    )
