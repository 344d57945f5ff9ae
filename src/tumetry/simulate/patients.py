"""Whole simulated visits, with the header that a scanner would give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import generate_uid

from tumetry.core.images import Image, LabelMap
from tumetry.simulate.lesions import Tumour, add_tumours
from tumetry.simulate.uptake import normal_uptake, scanned

WEIGHT_KG, DOSE_MBQ, UPTAKE_S, HALF_LIFE_S = 72.0, 250.0, 3600, 6586.2
BQML_PER_SUV = DOSE_MBQ * 1e3 * 2 ** (-UPTAKE_S / HALF_LIFE_S) / WEIGHT_KG


@dataclass(frozen=True, eq=False)
class SimulatedScan:
    """`lesions` and `organs` are the truth behind `suv`."""

    suv: Image
    lesions: np.ndarray
    organs: np.ndarray


def simulate_scan(
    body: LabelMap, tumours: Sequence[Tumour], physiology: int, seed: int, fwhm_mm: float = 6.5, noise: float = 0.13
) -> SimulatedScan:
    """Visits with the same `physiology` have the same normal uptake, and `seed` gives each its own noise."""
    suv, organs = normal_uptake(body, np.random.default_rng(physiology))
    lesions = add_tumours(suv, body, tumours)
    return SimulatedScan(
        scanned(Image(suv, body.grid, "SUV"), np.random.default_rng(seed), fwhm_mm, noise), lesions, organs
    )


def as_activity(suv: Image) -> Image:
    """The activity that gives this SUV under `scanner_tags`."""
    return Image(suv.values * np.float32(BQML_PER_SUV), suv.grid, "Bq/mL")


def scanner_tags(patient_id: str, day: str, series: str = "PET") -> dict[str, Any]:
    """`day` is YYYYMMDD. A series named CT or MR gets no PET tags. Every UID follows from the arguments."""
    tags: dict[str, Any] = {
        **{"PatientID": patient_id, "PatientName": "Simulated", "PatientBirthDate": "", "PatientSex": "O"},
        **{"PatientWeight": WEIGHT_KG, "PatientSize": 1.74, "StudyID": "1", "AccessionNumber": ""},
        **{"Manufacturer": "tumetry", "ManufacturerModelName": "simulated scanner", "StudyDescription": "Simulated"},
        **dict.fromkeys(("StudyDate", "SeriesDate", "AcquisitionDate"), day),
        **dict.fromkeys(("StudyTime", "SeriesTime", "AcquisitionTime"), "100000"),
        "StudyInstanceUID": generate_uid(entropy_srcs=[patient_id, day]),
        "FrameOfReferenceUID": generate_uid(entropy_srcs=[patient_id, day, "frame"]),
        "SeriesInstanceUID": generate_uid(entropy_srcs=[patient_id, day, series]),
        "SeriesDescription": f"Simulated {series}",
        "SeriesNumber": 1 if series == "CT" else 2,
    }
    if series == "CT" or series.startswith("MR"):
        return tags
    drug = Dataset()
    drug.Radiopharmaceutical, drug.RadiopharmaceuticalStartTime = "FDG", "090000"
    drug.RadionuclideTotalDose, drug.RadionuclideHalfLife = DOSE_MBQ * 1e6, HALF_LIFE_S
    return tags | {
        **{"Units": "BQML", "DecayCorrection": "START", "CorrectedImage": ["DECY", "ATTN"]},
        **{"ReconstructionMethod": "simulated", "FrameReferenceTime": 0, "ActualFrameDuration": 120_000},
        "RadiopharmaceuticalInformationSequence": [drug],
    }
