"""A results folder's habitat features. They depend on a fitted model, so they are derived from the stored maps."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tumetry.ultrasound import habitats
from tumetry.ultrasound.habitats import HabitatModel, Pixels
from tumetry.workflows.rf_store import load_maps
from tumetry.workflows.rows import visit_prefixes
from tumetry.workflows.summarise import Cohort

AT_ELBOW = 0


class HabitatMaps:
    """Each patient's visits that have maps. A visit's pixels are read when first needed."""

    def __init__(self, out: Path, cohort: Cohort) -> None:
        self._folders = {
            (patient.record.patient_id, visit_prefixes(patient.studies)[study.record.timepoint]): out / study.folder
            for patient in cohort.patients
            for study in patient.studies
            if study.record.ultrasound and study.record.ultrasound.valid_share
        }
        self._pixels: Callable[[Path], list[Pixels]] = cache(lambda folder: list(map(Pixels.of, load_maps(folder))))
        self._visits = sorted({visit for _, visit in self._folders})
        self.columns = self._columns(habitats.MOST_REGIONS - 1)

    def _columns(self, count: int) -> list[str]:
        return [f"{visit}_{name}" for visit in self._visits for name in habitats.habitat_names(count)]

    def _tumours(self, ids: Sequence[str]) -> dict[tuple[int, int], list[Pixels]]:
        return {
            (row, column): self._pixels(folder)
            for row, patient in enumerate(ids)
            for column, visit in enumerate(self._visits)
            if (folder := self._folders.get((patient, visit)))
        }

    def fit(self, ids: Sequence[str], count: int) -> HabitatModel:
        planes = [plane for tumour in self._tumours(ids).values() for plane in tumour]
        return habitats.fit_at_elbow(planes)[0] if count == AT_ELBOW else habitats.fit_habitats(planes, count)[0]

    def features(self, model: HabitatModel, ids: Sequence[str]) -> dict[str, np.ndarray]:
        """Every column, by patient. Those of regions that the model does not have are unknown."""
        names, tumours = self._columns(len(model.means)), self._tumours(ids)
        table = np.full((len(ids), len(self._visits), len(names) // len(self._visits)), np.nan)
        if tumours:
            table[*np.transpose(list(tumours))] = habitats.habitat_features(model, list(tumours.values()))
        unknown = dict.fromkeys(self.columns, np.full(len(ids), np.nan))
        return unknown | dict(zip(names, table.reshape(len(ids), -1).T, strict=True))

    def describe(self, model: HabitatModel, ids: Sequence[str], with_bic: bool = False) -> dict[str, Any]:
        tumours = list(self._tumours(ids).values())
        found: dict[str, Any] = {
            "count": len(model.means),
            "in_group_proportion": habitats.in_group_proportion(model, habitats.habitat_features(model, tumours)),
        }
        if with_bic:
            elbow, bics = habitats.fit_at_elbow([plane for tumour in tumours for plane in tumour])
            found |= {"bic": bics, "elbow": len(elbow.means)}
        return found
