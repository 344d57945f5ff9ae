"""A fitted outcome model: its folder, and predicting with it. The folder holds JSON and no pickles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.core.recipes import Recipe
from tumetry.io.atomic import write_text
from tumetry.io.tables import csv_text
from tumetry.outcome.columns import Column, encode
from tumetry.outcome.learners import Scorer
from tumetry.outcome.validation import Classifier
from tumetry.ultrasound.habitats import HabitatModel
from tumetry.workflows.patient_tables import PatientTables
from tumetry.workflows.records import Record, read_record

_SCALING = ("fill", "centre", "scale")


class OutcomeRecord(Record, frozen=True):
    """`model.json`. It lists only the columns that the final model uses, and `kept` indexes their features."""

    endpoint: str
    positive: str
    recipe: Recipe
    columns: tuple[Column, ...]
    feature_settings: dict[str, str]
    kind: str
    kept: list[int]
    arrays: dict[str, list[float] | list[list[float]]]
    slope: float
    intercept: float
    threshold: float
    habitats: HabitatModel | None = None

    @classmethod
    def of(cls, classifier: Classifier, columns: Sequence[Column], **about: Any) -> OutcomeRecord:
        scorer = classifier.scorer
        column_of = np.repeat(np.arange(len(columns)), [len(column.features) for column in columns])
        used = np.unique(column_of[scorer.kept])
        arrays = scorer.arrays | {name: getattr(scorer, name) for name in _SCALING}
        return cls(
            columns=tuple(columns[n] for n in used),
            kind=scorer.kind,
            kept=(np.isin(column_of, used).cumsum() - 1)[scorer.kept].tolist(),
            arrays={name: array.tolist() for name, array in arrays.items()},
            slope=classifier.slope,
            intercept=classifier.intercept,
            threshold=classifier.threshold,
            **about,
        )

    def apply(self, tables: PatientTables) -> tuple[np.ndarray, list[Finding]]:
        """The score, probability and prediction of each patient. NaN for one with no feature at all."""
        for sheet in tables.sheets:
            if differing := [
                f"{name} {sheet.settings[name]}, not {value}"
                for name, value in self.feature_settings.items()
                if sheet.settings.get(name, value) != value
            ]:
                cause = f"its features were made with other settings than the model's: {'; '.join(differing)}."
                raise InputError(cause, "Run those scans again with the model's settings.", sheet.name)
        values, findings = encode(self.columns, {column.name: tables.values(column.name) for column in self.columns})
        if self.feature_settings and not any(sheet.settings for sheet in tables.sheets):
            findings.append(
                Finding(
                    "settings_unchecked",
                    "warning",
                    "A plain table does not say how its features were made.",
                    "Give the results folder.",
                )
            )
        arrays = {name: np.array(array) for name, array in self.arrays.items()}
        scorer = Scorer(np.array(self.kept), arrays["fill"], arrays["centre"], arrays["scale"], self.kind, arrays)
        outputs = Classifier(scorer, self.slope, self.intercept, self.threshold).apply(values)
        unknown = np.isnan(values[:, self.kept])
        if (count := int(unknown.any(axis=1).sum())) > 0:
            message = (
                f"{count} patient(s) lack some features, which were filled in. "
                f"{unknown.all(axis=1).sum()} lack all, and get no prediction."
            )
            findings.append(Finding("features_missing", "warning", message))
        return np.where(unknown.all(axis=1), np.nan, outputs), findings


@dataclass(frozen=True)
class OutcomeModel:
    """`validation` is what `validation.json` holds. `files` are the report and tables that go with it."""

    record: OutcomeRecord = field(repr=False)
    validation: dict[str, Any] = field(default_factory=dict, repr=False)
    files: dict[str, str] = field(default_factory=dict, repr=False)

    def save(self, folder: str | Path) -> Path:
        folder = Path(folder)
        check_model_folder(folder)
        for name, text in self.files.items():
            write_text(folder / name, text)
        self.record.save(folder / "model.json")
        return folder

    def predict(self, tables: Any, id: str | Sequence[str] = ()) -> pd.DataFrame:
        return predict(self, tables, id=id)


def check_model_folder(folder: Path) -> None:
    """An earlier outcome model may be replaced. Nothing else may."""
    if (
        folder.exists()
        and (not folder.is_dir() or any(folder.iterdir()))
        and not read_record(OutcomeRecord, folder / "model.json")
    ):
        raise InputError("it holds other files than an outcome model.", "Choose another -o.", folder)


def as_names(names: str | Sequence[str] | None) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else list(names or ())


def predict(
    model: OutcomeModel | str | Path, tables: Any, out: str | Path | None = None, id: str | Sequence[str] = ()
) -> pd.DataFrame:
    """Each patient's probability of the model's endpoint, and the prediction (1 or 0). Findings are in `.attrs`."""
    record = model.record if isinstance(model, OutcomeModel) else read_record(OutcomeRecord, Path(model) / "model.json")
    if record is None:
        raise InputError("it is not an outcome model.", "Give the folder that `tumetry fit` wrote.", model)
    if out and any(
        isinstance(t, str | Path) and Path(t).resolve() == Path(out).resolve()
        for t in (tables if isinstance(tables, list | tuple) else [tables])
    ):
        raise InputError("the predictions would replace an input table.", "Choose another -o.", out)
    joined = PatientTables(tables, record.columns[0].name, as_names(id), record.habitats or 3)
    joined.require([column.name for column in record.columns])
    (_, probability, prediction), findings = record.apply(joined)
    table = [
        {"patient_id": patient, "probability": float(p), "prediction": None if np.isnan(p) else int(yes)}
        for patient, p, yes in zip(joined.ids, probability, prediction, strict=True)
    ]
    if out:
        write_text(Path(out), csv_text(("patient_id", "probability", "prediction"), table))
    frame = pd.DataFrame(table, columns=["patient_id", "probability", "prediction"])
    frame.attrs |= {"endpoint": f"{record.endpoint} = {record.positive}", "findings": [*findings, *joined.findings()]}
    return frame
