"""A results folder, from Python."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.core.lesions import PetAnalysis
from tumetry.workflows import store
from tumetry.workflows.summarise import Cohort

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class RunSummary:
    """What one run did. Its errors name the files, which the stored tables do not."""

    analysed: int = 0
    reused: int = 0
    failures: dict[str, InputError] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()

    def __str__(self) -> str:
        return f"{self.analysed} analysed, {self.reused} unchanged, {len(self.failures)} failed"


@dataclass(frozen=True)
class Results:
    """Each table is a DataFrame with the columns of the CSV file of that name."""

    folder: Path
    summary: RunSummary = field(default_factory=RunSummary)

    def studies(self) -> pd.DataFrame:
        return self._table("studies")

    def lesions(self) -> pd.DataFrame:
        return self._table("lesions")

    def response(self) -> pd.DataFrame:
        return self._table("response")

    def lesion_changes(self) -> pd.DataFrame:
        return self._table("lesion_changes")

    def features(self) -> pd.DataFrame:
        return self._table("features")

    def findings(self) -> pd.DataFrame:
        return self._table("findings")

    def analysis(self, patient_id: str, timepoint: str | None = None) -> PetAnalysis:
        """A stored study with its images. The patient's first, if no time point is named."""
        for study in Cohort.read(self.folder).studies:
            if study.record.patient_id == patient_id and timepoint in (None, study.record.timepoint):
                if study.record.error:
                    raise InputError(f"that study failed: {study.record.error.message}", study.record.error.remedy)
                return store.load_analysis(self.folder / study.folder)
        raise InputError(f"it has no study {patient_id}/{timepoint or ''}.", "See its studies.csv.", self.folder)

    def _table(self, name: str) -> pd.DataFrame:
        import pandas as pd

        columns, rows = Cohort.read(self.folder).table(name)
        frame = pd.DataFrame(rows, columns=columns)
        # Clinical variables are stored as text. Ids stay text, or 007 would become 7.
        for column in frame.columns[1:] if name == "features" else ():
            numbers = pd.to_numeric(frame[column], errors="coerce")
            if numbers.count() == frame[column].count() and not frame[column].astype(str).str.match(r"0\d").any():
                frame[column] = numbers
        if name == "features":
            frame.attrs["results_folder"] = str(self.folder)
        return frame


def open_results(folder: str | Path) -> Results:
    if not store.is_results_folder(Path(folder)):
        raise InputError("it is not a results folder.", "Give the folder that `tumetry run` wrote.", folder)
    return Results(Path(folder))
