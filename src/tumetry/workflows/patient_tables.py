"""Tables as trials ship them, joined on the patient: files, sheets, results folders and data frames."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.io.cells import filled, number_column
from tumetry.io.tables import Table, column_key, read_tables
from tumetry.ultrasound.habitats import HabitatModel
from tumetry.workflows import rows, store
from tumetry.workflows.deep_features import DeepFeatures, read_deep_features
from tumetry.workflows.habitat_features import HabitatMaps
from tumetry.workflows.summarise import Cohort

_ID = re.compile(r"(.*(patient|subject|participant|case)(id|no|number)|id|pid|patient|subject|case)")
_YES_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}


@dataclass(eq=False)
class Sheet:
    """One table. A results folder also knows its imaging features, and the settings that they were made with."""

    name: str
    columns: list[str]
    ids: list[str]
    content: Any
    has_ids: bool = True
    imaging: list[str] = field(default_factory=list)
    settings: dict[str, str] = field(default_factory=dict)
    deep: dict[str, DeepFeatures] = field(default_factory=dict)
    habitats: HabitatMaps | None = None

    def values(self, column: str) -> np.ndarray:
        """Floats with NaN for unknown, or else text with "" for unknown. Yes and no are 1 and 0."""
        visit, wide, number = column.partition("_deep_")
        if wide and visit in self.deep:
            return self.deep[visit].values[int(number)].astype(float)
        table = self.content
        if not isinstance(table, Table):
            cells = table[column]
            if cells.dtype.kind in "biuf":
                numbers = cells.to_numpy(float, na_value=np.nan)
                if np.isinf(numbers).any():
                    raise InputError(f"the column {column} has an infinite value.", "Make it unknown (NaN).")
                return numbers
            texts = cells.astype("string").fillna("").str.strip()
            table = Table(Path(self.name), (column,), {row: {column: text} for row, text in enumerate(texts, 1)})
        try:
            found = number_column(table, column)
        except InputError:
            words = filled(table, column)
            if sum(bool(re.fullmatch(r"[-+]?\d*[.,]?\d+", word)) for word in words.values()) > 0.7 * len(words):
                raise  # numbers with a slip among them, which must not turn into categories
            if not all(word.casefold() in _YES_NO for word in words.values()):
                return np.array([words.get(row, "") for row in table.rows], str)
            found = {row: _YES_NO[word.casefold()] for row, word in words.items()}
        return np.fromiter(map(found.get, table.rows, repeat(np.nan)), float, len(table.rows))


class PatientTables:
    """The patients of the table that holds `anchor`, with the columns of every table that shares patients with it."""

    def __init__(self, sources: Any, anchor: str, id_columns: Sequence[str], habitats: HabitatModel | int = 3) -> None:
        self.habitats = habitats  # a number of regions stands for a model that is yet to be fitted on these patients
        sources = list(sources) if isinstance(sources, list | tuple) else [sources]
        per_source = [_sheets(source, anchor, id_columns, alone=len(sources) == 1) for source in sources]
        sheets = [sheet for group in per_source for sheet in group]
        holders = [sheet for sheet in sheets if column_key(anchor) in map(column_key, sheet.columns)]
        if not holders:
            raise InputError(
                f"no table has a column {anchor}.", f"The columns are: {_some([c for s in sheets for c in s.columns])}."
            )
        self.main = holders[0]
        self._key = _join_key(sheets)
        wanted = set(map(self._key, self.main.ids)) - {""}
        self.sheets = [
            s
            for s in sheets
            if s is self.main or (s.has_ids and self.main.has_ids and wanted & set(map(self._key, s.ids)))
        ]
        for group in per_source:
            if not set(group) & set(self.sheets):
                raise InputError(
                    f"it has no patient in common with {self.main.name}.",
                    "Name each table's id column with --id.",
                    group[0].name,
                )
        self.sources = [[sheet for sheet in group if sheet in self.sheets] for group in per_source]
        self._rows = {sheet: self._index(sheet) for sheet in self.sheets}
        self._owners: dict[str, list[tuple[Sheet, str]]] = {}
        for sheet in self.sheets:
            for column in sheet.columns:
                self._owners.setdefault(column_key(column), []).append((sheet, column))
        self.left_out: dict[str, str] = {}
        for sheet in self.sheets:
            self.left_out |= {p: f"not in {self.main.name}" for p in sheet.ids if p and self._key(p) not in wanted}
        self._choose(list(filter(None, self.main.ids)))

    def _index(self, sheet: Sheet) -> dict[str, int]:
        if twice := [patient for patient, n in Counter(filter(None, sheet.ids)).items() if n > 1]:
            raise InputError(
                f"patient {_some(twice)} has more than one row.",
                "Keep one row for each patient, with visits as columns.",
                sheet.name,
            )
        return {self._key(patient): row for row, patient in enumerate(sheet.ids) if patient}

    def _choose(self, ids: list[str]) -> None:
        self.ids = ids
        self._habitat_values: dict[str, np.ndarray] = {}
        self._places = {
            sheet: np.array([index.get(self._key(p), -1) for p in ids], int) for sheet, index in self._rows.items()
        }

    def leave_out(self, unwanted: np.ndarray, reason: str) -> None:
        self.left_out |= {patient: reason for patient, out in zip(self.ids, unwanted, strict=True) if out}
        self._choose([patient for patient in self.ids if patient not in self.left_out])

    def require(self, names: Sequence[str]) -> None:
        """Leave out the patients who are missing from any file, or from a sheet that one of these columns is on."""
        for group in self.sources:
            self.leave_out(np.all([self._places[sheet] < 0 for sheet in group], axis=0), f"not in {group[0].name}")
        for sheet in dict.fromkeys(self.owner(name)[0] for name in names):
            self.leave_out(self._places[sheet] < 0, f"not in {sheet.name}")

    def findings(self) -> list[Finding]:
        groups: dict[str, list[str]] = {}
        for patient, reason in self.left_out.items():
            groups.setdefault(reason, []).append(patient)
        findings = [
            Finding("patients_left_out", "info", f"Left out {len(ids)} patient(s), {why}: {_some(ids, 8)}.")
            for why, ids in groups.items()
        ]
        if blank := sum(sheet.ids.count("") for sheet in self.sheets):
            findings.append(
                Finding("rows_without_id", "warning", f"{blank} row(s) have no patient id, and were left out.")
            )
        return findings

    def owner(self, name: str) -> tuple[Sheet, str]:
        if column_key(name) not in self._owners:
            raise InputError(
                f"no table has a column {name}.",
                f"The columns are: {_some([c for s in self.sheets for c in s.columns])}.",
            )
        return self._owners[column_key(name)][0]

    def matching(self, patterns: Sequence[str]) -> list[str]:
        """Columns by name, or by a pattern such as `baseline_*`."""
        names = []
        for pattern in patterns:
            hits = (
                [c for s in self.sheets for c in s.columns if fnmatchcase(c.casefold(), pattern.casefold())]
                if set("*?") & set(pattern)
                else []
            )
            names += [self.owner(name)[1] for name in hits or [pattern]]
        return list(dict.fromkeys(names))

    def habitat_source(self) -> tuple[HabitatMaps, list[str]] | None:
        """The ultrasound maps, if there are any, and each patient's id as their folder spells it."""
        for sheet in self.sheets:
            if sheet.habitats:
                return sheet.habitats, [sheet.ids[place] if place >= 0 else "" for place in self._places[sheet]]
        return None

    def values(self, name: str) -> np.ndarray:
        """A column that stands in two tables must say the same in both."""
        sheet, column = self.owner(name)
        if sheet.habitats and column in sheet.habitats.columns and (source := self.habitat_source()):
            maps, ids = source
            self.habitats = maps.fit(ids, self.habitats) if isinstance(self.habitats, int) else self.habitats
            self._habitat_values = self._habitat_values or maps.features(self.habitats, ids)
            return self._habitat_values[column]
        readings = []
        for sheet, column in self._owners[column_key(name)]:
            own = sheet.values(column)
            readings.append(np.append(own, "" if own.dtype.kind == "U" else np.nan)[self._places[sheet]])
        for other in readings[1:]:
            a, b = readings[0].astype(str), other.astype(str)
            if ((a != b) & ~np.isin(a, ["", "nan"]) & ~np.isin(b, ["", "nan"])).any():
                raise InputError(f"two tables have a column {name}, and they disagree.", "Rename or remove one.")
        return readings[0]


def _some(names: Sequence[str], most: int = 40) -> str:
    return ", ".join(names[:most]) + " and more" * (len(names) > most)


def _join_key(sheets: list[Sheet]) -> Callable[[str], str]:
    """Excel turns 007 into 7, so leading zeros are ignored, unless they alone tell two patients apart."""

    def unpadded(patient: str) -> str:
        return patient.lstrip("0") or "0" if patient.isdecimal() else patient

    return unpadded if all(len(set(map(unpadded, s.ids))) == len(set(s.ids)) for s in sheets) else str


def _id_column(columns: Sequence[str], stated: Sequence[str]) -> str | None:
    keys = {column_key(column): column for column in columns}
    named = [key for key in (*map(column_key, stated), "patientid") if key in keys]
    return next((keys[key] for key in named or filter(_ID.fullmatch, keys)), None)


def _sheets(source: Any, anchor: str, id_columns: Sequence[str], alone: bool) -> list[Sheet]:
    if not isinstance(source, str | Path):
        frame = (source.reset_index() if source.index.name else source).rename(columns=str)
        id_column = _id_column(frame.columns, id_columns)
        ids = frame[id_column].convert_dtypes().astype("string").fillna("").str.strip().tolist() if id_column else None
        return [
            _sheet(
                "the data frame",
                list(frame.columns),
                id_column,
                ids or [str(n) for n in range(len(frame))],
                frame,
                source.attrs.get("results_folder"),
            )
        ]
    path = Path(source)
    if path.is_dir() and not store.is_results_folder(path):
        raise InputError("it is not a results folder.", "Give a table, or the folder that `tumetry run` wrote.", path)
    path = path / "features.csv" if path.is_dir() else path
    folder = path.parent if path.name == "features.csv" and store.is_results_folder(path.parent) else None

    def is_header(keys: list[str]) -> bool:
        return len(keys) > 1 and bool(_id_column(keys, id_columns) or (alone and column_key(anchor) in keys))

    sheets: list[Sheet] = []
    for table in read_tables(path, is_header, "a patient id (name it with --id)"):
        id_column = _id_column(table.columns, id_columns)
        ids = [cells[id_column] if id_column else f"row {row}" for row, cells in table.rows.items()]
        name = path.name + f" (table {len(sheets) + 1})" * bool(sheets)
        sheets.append(_sheet(name, list(table.columns), id_column, ids, table, folder))
    if (
        alone
        and id_columns
        and not any(
            _id_column(s.content.columns, id_columns) in map(s.content.column, id_columns) and s.has_ids for s in sheets
        )
    ):
        raise InputError(f"it has no column {id_columns[0]}.", "Check --id.", path)
    return sheets


def _sheet(
    name: str, columns: list[str], id_column: str | None, ids: list[str], content: Any, folder: str | Path | None
) -> Sheet:
    sheet = Sheet(name, [column for column in columns if column != id_column], ids, content, id_column is not None)
    if folder:
        sheet.imaging = [column for column in sheet.columns if rows.is_imaging_feature(column)]
        cohort = Cohort.read(Path(folder))
        sheet.settings, sheet.deep = _settings(cohort), read_deep_features(Path(folder), cohort, ids)
        wide = [f"{visit}_deep_{n}" for visit, deep in sheet.deep.items() for n in range(len(deep.values))]
        if (maps := HabitatMaps(Path(folder), cohort)).columns:
            sheet.habitats, wide = maps, wide + maps.columns
        sheet.columns += wide
        sheet.imaging += wide
    return sheet


def _settings(cohort: Cohort) -> dict[str, str]:
    """The choices that change a feature's value. Where studies differ, every choice is listed."""
    seen: dict[str, set[str]] = {}
    for record in (study.record for study in cohort.studies):
        if record.ultrasound:
            seen.setdefault("band_mhz", set()).add(str(record.settings.band_mhz))
        if record.mri:
            seen.setdefault("backbone", set()).add(record.models.get("backbone", "none"))
            seen.setdefault("enhancement_pct", set()).add(str(record.settings.enhancement_pct))
        if record.measurements:
            used = {
                name: getattr(record.settings, name)
                for name in ("preset", "lean_mass", "contrast_weights", "deauville5_liver_ratio")
            }
            used |= {"method": record.measurements.method, "smoothing": record.settings.smooth_fwhm_mm or None}
            used |= {"lesions": record.models.get("lesions", record.first_origin)}
            for name, value in used.items():
                seen.setdefault(name, set()).add(str(value))
    return {name: " and ".join(sorted(values)) for name, values in seen.items()}
