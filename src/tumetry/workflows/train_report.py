"""Scoring a new model on the patients that it never saw, and writing its report and card."""

from pathlib import Path

import numpy as np

from tumetry.core.images import Image
from tumetry.core.organs import Organ
from tumetry.core.studies import PetStudy
from tumetry.imaging.resample import resample_labels
from tumetry.io.atomic import write_text
from tumetry.io.nifti import read_nifti, write_nifti
from tumetry.io.tables import csv_text
from tumetry.nets.model import Model, load_model
from tumetry.nets.predict import Inference, predict
from tumetry.nets.prior import with_prior
from tumetry.report.training import case_pictures, model_card, training_report
from tumetry.workflows.evaluate import MaskEvaluation, evaluate_masks
from tumetry.workflows.train_cases import Case, marks_of
from tumetry.workflows.train_stages import Stages

_WORST = 6


def score_and_report(stages: Stages, model: Model) -> tuple[MaskEvaluation | None, MaskEvaluation | None]:
    folder, how, parent = model.folder / "validation", stages.how, stages.parent
    folds = {patient: fold for fold, held in enumerate(stages.splits) for patient in held}
    scored = _write_masks(stages, model, folds, folder)
    after = before = None
    worst = []
    if scored:
        start = folder / "before" if parent else None
        after = evaluate_masks(folder / "predicted", folder / "reference", folder, start)
        before = evaluate_masks(start, folder / "reference", folder / "before-scores") if start else None
        for row in sorted(after.cases, key=lambda row: row["dice"])[:_WORST]:
            masks = (read_nifti(folder / side / f"{row['case']}.nii.gz")[0] for side in ("predicted", "reference"))
            worst.append((row, case_pictures(scored[row["case"]].load().suv, *masks)))
    table = [
        {"case": case.name, "patient_id": case.patient_id, "fold": folds.get(case.patient_id)} for case in stages.cases
    ]
    write_text(folder / "folds.csv", csv_text(("case", "patient_id", "fold"), table))
    counts = len(stages.cases), len({case.patient_id for case in stages.cases})
    scores = [result.summary if result else None for result in (after, before)]
    card = model_card(model.spec, how, counts, scores[0], scores[1], bool(parent))
    for place in (model.folder, *filter(None, map(model.disease_folder, model.spec.diseases))):
        write_text(place / "card.md", card)
    write_text(
        model.folder / "report.html",
        training_report(model.spec, how, counts, stages.losses, after, before, worst, bool(parent)),
    )
    return after, before


def _write_masks(stages: Stages, model: Model, folds: dict[str, int], folder: Path) -> dict[str, Case]:
    """The reference and the predictions for each scan that was kept out, and for organs each one apart."""
    cases, scored = [case for case in stages.cases if case.patient_id in folds], {}
    for done, case in enumerate(cases, 1):
        study, own = case.load(), model.disease_folder(case.disease)
        found = {"predicted": _labels(load_model(own) if own else model, study, folds[case.patient_id])}
        found |= {"before": _labels(stages.parent, study, 0)} if stages.parent else {}
        marks = marks_of(study, stages.how.target)
        for number, labels in stages.classes.items():
            name = case.name + f"+{Organ(number).label}" * (stages.how.target == "organs")
            masks = {side: np.isin(values, labels) for side, values in found.items()} | {"reference": marks == number}
            for side, mask in masks.items():
                (folder / side).mkdir(parents=True, exist_ok=True)
                write_nifti(folder / side / f"{name}.nii.gz", mask.view(np.uint8), study.suv.grid)
            scored[name] = case
        stages.progress("Scoring", done, len(cases))
    return scored


def _labels(model: Model, study: PetStudy, fold: int) -> np.ndarray:
    images: dict[str, Image] = with_prior(model, study.images, fold)
    found = predict(model, images, study.stored_grid, Inference(), fold)
    return resample_labels(found.values, found.grid, study.suv.grid)
