"""A results folder's deep features, which are too many for a CSV file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumetry.core.errors import InputError
from tumetry.workflows.dce_store import read_array
from tumetry.workflows.rows import visit_prefixes
from tumetry.workflows.summarise import Cohort


@dataclass(frozen=True, eq=False)
class DeepFeatures:
    """One visit's values as (feature, patient), the shape of one patient's maps, and an example crop."""

    values: np.ndarray
    shape: tuple[int, ...]
    crop: np.ndarray


def read_deep_features(out: Path, cohort: Cohort, ids: list[str]) -> dict[str, DeepFeatures]:
    if len({study.record.models["backbone"] for study in cohort.studies if "backbone" in study.record.models}) > 1:
        raise InputError(
            "its deep features come from different backbones.", "Run every exam with the same --backbone.", out
        )
    found: dict[str, DeepFeatures] = {}
    places = {patient: place for place, patient in enumerate(ids)}
    for patient in (patient for patient in cohort.patients if patient.record.patient_id in places):
        prefixes = visit_prefixes(patient.studies)
        for study in (study for study in patient.studies if study.record.mri and study.record.mri.deep_shape):
            maps, visit = read_array(out / study.folder, "deep"), prefixes[study.record.timepoint]
            if visit not in found:
                empty = np.full((maps.size, len(ids)), np.nan, np.float32)
                found[visit] = DeepFeatures(empty, maps.shape, read_array(out / study.folder, "crop"))
            found[visit].values[:, places[patient.record.patient_id]] = maps.ravel()
    return found
