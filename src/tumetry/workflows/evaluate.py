"""Scoring masks, and the agreement of two columns of numbers."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from tumetry.core.errors import InputError
from tumetry.core.grid import Grid, reorient
from tumetry.core.images import Image
from tumetry.evaluation.masks import ReferenceLesion, detection, overlap
from tumetry.evaluation.summary import METRICS, describe, stratify
from tumetry.imaging.regions import union
from tumetry.io.atomic import write_text
from tumetry.io.cells import number_column
from tumetry.io.images import image_stem, is_image_file
from tumetry.io.masks import read_labels, read_mask
from tumetry.io.tables import TABLE_SUFFIXES, csv_text, read_table
from tumetry.report.evaluation import agreement_report, masks_report
from tumetry.stats.agreement import Agreement, agreement
from tumetry.stats.paired import paired_tests
from tumetry.workflows import store
from tumetry.workflows.manifest import read_manifest
from tumetry.workflows.progress import Progress, silent
from tumetry.workflows.summarise import Cohort

Row = dict[str, Any]


@dataclass(frozen=True)
class _Case:
    """A mask file, or a study in a results folder."""

    path: Path
    structures: Sequence[str] = ()
    stored: bool = False

    def with_grid(self) -> tuple[np.ndarray, Grid, Image | None]:
        if self.stored:
            analysis = store.load_analysis(self.path)
            return np.flatnonzero(analysis.label_map().values), analysis.study.suv.grid, analysis.study.suv
        values, grid = reorient(*read_labels(self.path))
        return np.flatnonzero(values), grid, None

    def on(self, grid: Grid) -> np.ndarray:
        segments, _ = read_mask(self.path / "lesions.nii.gz" if self.stored else self.path, grid, None, self.structures)
        return union(segment.voxels for segment in segments)


@dataclass
class MaskEvaluation:
    """The rows of each table that was written, and the cases that could not be scored."""

    cases: list[Row] = field(default_factory=list)
    summary: list[Row] = field(default_factory=list)
    strata: list[Row] = field(default_factory=list)
    comparison: list[Row] = field(default_factory=list)
    failures: dict[str, InputError] = field(default_factory=dict)


def evaluate_masks(
    predicted: str | Path,
    reference: str | Path,
    out: str | Path,
    versus: str | Path | None = None,
    progress: Progress = silent,
) -> MaskEvaluation:
    """Score masks against a reference. Each side is a file, a folder of masks, a results folder or a manifest.

    `versus` is a second method's masks, compared with the first by Wilcoxon's test.
    """
    result, out = MaskEvaluation(), Path(out)
    references = _cases(Path(reference))
    result.cases, lesions = _score_all(_cases(Path(predicted)), references, result.failures, partial(progress, "Cases"))
    if len(result.failures) == len(result.cases):
        raise next(iter(result.failures.values()))
    result.summary, result.strata = describe(result.cases), stratify([lesion for _, lesion in lesions])
    if versus:
        failures: dict[str, InputError] = {}
        others = {
            row["case"]: row
            for row in _score_all(_cases(Path(versus)), references, failures, partial(progress, "Versus"))[0]
        }
        result.failures |= {f"{case} (versus)": error for case, error in failures.items()}
        for metric in METRICS:
            pairs = [(others.get(row["case"], {}).get(metric), row.get(metric)) for row in result.cases]
            if tests := paired_tests(*np.array([pair for pair in pairs if None not in pair], float).reshape(-1, 2).T):
                low, high = tests.shift_ci or (None, None)
                result.comparison.append(
                    {
                        "metric": metric,
                        "n": tests.n,
                        "mean_difference": tests.mean,
                        "shift": tests.shift,
                        "shift_low": low,
                        "shift_high": high,
                        "wilcoxon_p": tests.wilcoxon_p,
                    }
                )
    tables = {
        "cases": (("case", *METRICS, "predicted_ml", "reference_ml", "reason"), result.cases),
        "reference_lesions": (
            ("case", "mtv_ml", "suv_max", "found", "dice"),
            [{"case": c, **asdict(f)} for c, f in lesions],
        ),
        "summary": (("metric", "n", "mean", "sd", "q1", "median", "q3"), result.summary),
        "strata": (("by", "range", "lesions", "recall", "mean_dice"), result.strata),
        "comparison": (
            ("metric", "n", "mean_difference", "shift", "shift_low", "shift_high", "wilcoxon_p"),
            result.comparison,
        ),
    }
    for name, (columns, rows) in tables.items():
        write_text(out / f"{name}.csv", csv_text(columns, rows))
    write_text(out / "report.html", masks_report(tables))
    return result


def _cases(path: Path) -> dict[tuple[str, str], _Case]:
    """By patient and time point. A mask file's name stands for the patient."""
    if not path.exists():
        raise InputError("there is no such file or folder.", "Check the path.", path)
    if store.is_results_folder(path):
        cases = {
            (s.record.patient_id, s.record.timepoint): _Case(path / s.folder, stored=True)
            for s in Cohort.read(path).studies
            if s.record.measurements
        }
    elif path.is_dir():
        cases = {
            (image_stem(file), ""): _Case(file)
            for file in sorted(path.iterdir())
            if is_image_file(file) and file.name[0] != "."
        }
    elif path.suffix.lower() in TABLE_SUFFIXES:
        rows = [request for request in read_manifest(path)[0] if request.mask]
        cases = {(r.patient_id, r.timepoint): _Case(r.mask, r.structures) for r in rows if r.mask}
        if len(cases) < len(rows):
            raise InputError("a patient has several masks and no time points.", "Add a timepoint column.", path)
    else:
        cases = {("mask", ""): _Case(path)}
    if not cases:
        raise InputError(
            "it holds no masks.", "Give a mask, a folder of masks, results, or a manifest with a mask column.", path
        )
    return cases


def _score_all(
    predictions: dict[tuple[str, str], _Case],
    references: dict[tuple[str, str], _Case],
    failures: dict[str, InputError],
    tell: Callable[[int, int], None],
) -> tuple[list[Row], list[tuple[str, ReferenceLesion]]]:
    """Every reference gets a row, so that a missing prediction cannot flatter a method unseen."""
    rows, lesions = [], []
    for done, ((patient, timepoint), reference) in enumerate(references.items(), 1):
        name = f"{patient}/{timepoint}".rstrip("/")
        fitting = [
            case for (p, t), case in predictions.items() if p == patient and (t == timepoint or not (t and timepoint))
        ]
        if len(references) == len(predictions) == 1 and "mask" in (patient, next(iter(predictions))[0]):
            fitting = list(predictions.values())
        try:
            if len(fitting) != 1:
                raise InputError(
                    f"{len(fitting)} predictions fit the reference {name}.",
                    "Give both sides the same names.",
                    reference.path,
                )
            row, found = _score(fitting[0], reference)
            rows.append({"case": name, **row})
            lesions += [(name, lesion) for lesion in found]
        except InputError as error:
            rows.append({"case": name, "reason": error.cause})
            failures[name] = error
        tell(done, len(references))
    return rows, lesions


def _score(prediction: _Case, reference: _Case) -> tuple[Row, tuple[ReferenceLesion, ...]]:
    """On the PET's grid where one side has it, else on the reference's."""
    if prediction.stored or not (reference.stored or is_image_file(reference.path)):
        predicted, grid, suv = prediction.with_grid()
        truth = reference.on(grid)
    else:
        truth, grid, suv = reference.with_grid()
        predicted = prediction.on(grid)
    found = detection(predicted, truth, grid, suv)
    volumes = {"predicted_ml": len(predicted) * grid.voxel_ml, "reference_ml": len(truth) * grid.voxel_ml}
    return asdict(overlap(predicted, truth, grid)) | {
        m: getattr(found, m) for m in METRICS[6:]
    } | volumes, found.lesions


def evaluate_agreement(table: str | Path, columns: Sequence[str], out: str | Path) -> Agreement:
    """Pearson, ICC(2,1), Bland-Altman and RMSE for two columns. Differences are the first minus the second."""
    read, out = read_table(Path(table), columns), Path(out)
    first, second = (number_column(read, read.column(name) or name) for name in columns)
    pairs = np.array([(first[row], second[row]) for row in first if row in second]).reshape(-1, 2)
    if len(pairs) < 3:
        raise InputError(f"only {len(pairs)} row(s) have both numbers.", "Agreement needs at least three.", table)
    result, left_out = agreement(*pairs.T), len(read.rows) - len(pairs)
    stored = {"format_version": 1, "difference": " - ".join(columns), "rows_left_out": left_out, **asdict(result)}
    write_text(out / "agreement.json", to_json(stored, indent=1, inf_nan_mode="null").decode())
    write_text(out / "report.html", agreement_report(result, pairs, columns, left_out))
    return result
