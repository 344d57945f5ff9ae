"""Fitting an outcome model, and validating it."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json
from threadpoolctl import threadpool_limits

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding, worst_first
from tumetry.core.recipes import LEAVE_ONE_OUT, Recipe
from tumetry.io.tables import csv_text
from tumetry.outcome import validation
from tumetry.outcome.columns import Column, check_for_leaks, encode, is_text, known
from tumetry.outcome.learners import FALLBACK_FEATURES, Features
from tumetry.outcome.performance import by_subgroup, calibration, performance
from tumetry.outcome.validation import HeldOut
from tumetry.report.outcome import outcome_card, outcome_report
from tumetry.stats.classification import association, auc, auc_gain
from tumetry.workflows.fit_inputs import check_outcome, choose_columns, read_outcome, read_subgroups, survival_by
from tumetry.workflows.habitat_features import HabitatMaps
from tumetry.workflows.outcome_model import OutcomeModel, OutcomeRecord, as_names, check_model_folder
from tumetry.workflows.patient_tables import PatientTables
from tumetry.workflows.progress import Progress, silent

Names = str | Sequence[str] | None

_QUICK_FEATURES, _QUICK_PERMUTATIONS = 200, 199
_MOST_ASSOCIATIONS = 40


def fit(
    tables: Any,
    target: str,
    out: str | Path | None = None,
    *,
    id: Names = None,
    features: Names = None,
    clinical: Names = None,
    log: Names = None,
    positive: str | None = None,
    test: Any = None,
    survival: Sequence[str] | None = None,
    subgroup: str | None = None,
    permutations: int | None = None,
    progress: Progress = silent,
    **recipe: Any,
) -> OutcomeModel:
    """Fit a model of a yes-or-no `target`, and validate it on patients that it never saw.

    `tables` is one or a list of: a CSV or Excel file, a results folder, a DataFrame. The other keywords are the options
    of `tumetry fit`: `preset`, `folds`, `repeats`, `kernel`, `c`, `habitats` and `seed`.
    """
    recipe = {name: value for name, value in recipe.items() if value is not None}
    if recipe.get("preset") == "stable-svm":
        recipe.setdefault("folds", LEAVE_ONE_OUT)
    how = Recipe(**recipe)
    if out:
        check_model_folder(Path(out))
    joined = PatientTables(tables, target, as_names(id), how.habitats)
    outcomes = [joined.owner(name)[1] for name in (target, *(survival or ()))]
    joined.leave_out(~known(joined.values(target)), f"no {outcomes[0]}")
    # Survival by the observed outcome needs no features, so it keeps the patients who lack them.
    observed = survival_by(joined, survival, read_outcome(joined, target, positive)[0]) if survival else None
    columns, table, findings = choose_columns(
        joined, outcomes, subgroup, as_names(features), as_names(clinical), as_names(log)
    )
    truth, positive = read_outcome(joined, target, positive)
    check_outcome(truth, target)
    findings += check_for_leaks(columns, table, truth)
    groups = read_subgroups(joined, subgroup) if subgroup else None
    tested = PatientTables(test, target, as_names(id), joined.habitats) if test is not None else None
    if tested and tested.main.has_ids and (both := sorted(set(tested.ids) & set(joined.ids))):
        raise InputError(
            f"patient {', '.join(both[:5])} is in the training set and the test set.", "Keep each patient in one."
        )

    names = [name for column in columns for name in column.features]
    matrix = Features(
        encode(columns, table)[0], np.array([column.clinical for column in columns for _ in column.features])
    )
    habitats, source = None if isinstance(joined.habitats, int) else joined.habitats, joined.habitat_source()
    if habitats and source:
        matrix = replace(matrix, relearn=partial(_with_habitats_of, *source, how.habitats, columns, table))
    if permutations is None:
        quick = how.preset == "logistic" and how.folds and len(names) <= _QUICK_FEATURES and not habitats
        permutations = _QUICK_PERMUTATIONS if quick else 0
    with threadpool_limits(1 if len(names) <= _QUICK_FEATURES else None):  # threads only slow small matrices down
        held = validation.cross_validate(matrix, truth, how, partial(progress, "Folds"))
        result: dict[str, Any] = {
            "format_version": 1,
            "endpoint": outcomes[0],
            "positive": positive,
            "scheme": how.scheme,
        }
        result |= performance(held, truth) | {"calibration": calibration(held, truth), "features": len(names)}
        if permutations:
            p = validation.permutation_p(matrix, truth, how, permutations, partial(progress, "Permutations"))
            result["permutation"] = {"count": permutations, "p": p}
        if matrix.clinical.any() and not matrix.clinical.all():
            alone = Features(matrix.values[:, matrix.clinical], matrix.clinical[matrix.clinical])
            scores = validation.cross_validate(alone, truth, how, partial(progress, "Clinical variables alone")).scores
            result["over_clinical"] = {
                "clinical_auc": auc(scores, truth).value,
                **asdict(auc_gain(held.scores, scores, truth)),
            }
        if habitats and source:
            result["habitats"] = source[0].describe(habitats, source[1], with_bic=True)
            result["comparison_sets"] = _comparison_sets(matrix, names, truth, how, held, progress)
        final = validation.train(matrix, np.arange(len(truth)), truth, how)
    made_with = next((sheet.settings for sheet in joined.sheets if set(sheet.imaging) & set(table)), {})
    record = OutcomeRecord.of(
        final,
        columns,
        endpoint=outcomes[0],
        positive=positive,
        recipe=how,
        feature_settings=made_with,
        habitats=habitats,
    )

    tested_columns = [c for c in columns if c.clinical] or (columns if len(columns) <= _MOST_ASSOCIATIONS else [])
    result["associations"] = {column.name: _association(table[column.name], truth) for column in tested_columns}
    if groups is not None:
        result["subgroups"] = {"column": subgroup, "results": by_subgroup(held, truth, groups)}
    if survival:
        predicted = survival_by(joined, survival, held.predictions.mean(axis=0) >= 0.5)
        result["survival"] = {"observed": observed, "predicted": predicted}
        result["survival_time"] = outcomes[1]
    if tested:
        result["test"] = _test(record, tested, target, findings)
    findings += _findings(result, held, final.scorer.fell_back, made_with) + joined.findings()
    result |= {"left_out": joined.left_out, "findings": worst_first(findings)}
    model = OutcomeModel(record, result, _files(result, record, joined, truth, held, names, matrix.values))
    if out:
        model.save(out)
    return model


def _with_habitats_of(
    maps: HabitatMaps, ids: list[str], count: int, columns: list[Column], table: dict[str, np.ndarray], rows: np.ndarray
) -> np.ndarray:
    return encode(columns, table | maps.features(maps.fit([ids[row] for row in rows], count), ids))[0]


def _comparison_sets(
    matrix: Features, names: list[str], truth: np.ndarray, how: Recipe, held: HeldOut, progress: Progress
) -> dict[str, dict[str, Any]]:
    """The same folds without habitats, as in the ultrasound paper, and how far the whole model is ahead."""
    found = {}
    for title, parts in (("core", ("_core_",)), ("core and margin", ("_core_", "_margin_mean", "_margin_snr"))):
        if kept := [n for n, name in enumerate(names) if any(part in name for part in parts)]:
            alone = Features(matrix.values[:, kept], matrix.clinical[kept])
            scores = validation.cross_validate(alone, truth, how, partial(progress, f"The {title} alone")).scores
            found[title] = {"auc": auc(scores, truth).value, **asdict(auc_gain(held.scores, scores, truth))}
    return found


def _association(values: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    seen = known(values)
    test, p = association(
        np.strings.lower(values[seen]) if is_text(values) else values[seen], truth[seen], is_text(values)
    )
    return {"test": test, "p": p, "n": int(seen.sum())}


def _test(record: OutcomeRecord, tested: PatientTables, target: str, findings: list[Finding]) -> dict[str, Any]:
    tested.require([column.name for column in record.columns])
    tested.leave_out(~known(tested.values(target)), f"no {target}")
    tested.leave_out(np.isnan(record.apply(tested)[0][0]), "no features")
    if not tested.ids:
        raise InputError("no patient of the test set has both features and an outcome.", "Check --test.")
    (scores, probabilities, predictions), more = record.apply(tested)
    findings += more
    held = HeldOut(scores[None], probabilities[None], predictions[None] > 0, np.empty(0))
    result = performance(held, read_outcome(tested, target, record.positive)[0]) | {"left_out": tested.left_out}
    if record.habitats and (source := tested.habitat_source()):
        result["habitats"] = source[0].describe(record.habitats, source[1])
    return result


def _findings(result: dict[str, Any], held: HeldOut, fell_back: bool, made_with: dict[str, str]) -> list[Finding]:
    findings = []
    if result["auc_ci"][0] <= 0.5:
        findings.append(
            Finding(
                "no_better_than_chance",
                "warning",
                "The interval of the AUC reaches 0.5, so the model may be no better than chance.",
            )
        )
    if (fewest := min(result["events"], result["n"] - result["events"])) < 20:
        findings.append(
            Finding(
                "few_events", "warning", f"Only {fewest} patients have the rarer outcome, so every figure is rough."
            )
        )
    if held.fell_back or fell_back:
        message = (
            f"No feature was stable in {held.fell_back:.0%} of the "
            f"folds{', nor in the final model' * fell_back}. There the {FALLBACK_FEATURES} "
            "strongest by Mann-Whitney were used."
        )
        findings.append(Finding("selection_empty", "warning", message))
    if mixed := [name for name, value in made_with.items() if " and " in value]:
        findings.append(
            Finding("mixed_settings", "warning", f"The studies differ in: {', '.join(mixed)}.", "Run them all alike.")
        )
    return findings


def _files(
    result: dict[str, Any],
    record: OutcomeRecord,
    joined: PatientTables,
    truth: np.ndarray,
    held: HeldOut,
    names: list[str],
    values: np.ndarray,
) -> dict[str, str]:
    risks, calls = held.probabilities.mean(axis=0).tolist(), (held.predictions.mean(axis=0) >= 0.5).tolist()
    patients = [
        {"patient_id": patient, "observed": int(seen), "probability": risk, "prediction": int(call)}
        for patient, seen, risk, call in zip(joined.ids, truth, risks, calls, strict=True)
    ]
    filled = np.where(np.isnan(values), np.nan_to_num(np.ma.masked_invalid(values).mean(axis=0).filled(0)), values)
    apart = np.abs(filled[truth].mean(axis=0) - filled[~truth].mean(axis=0)) / np.maximum(filled.std(axis=0), 1e-12)
    order = [n for n in np.lexsort((-apart, -held.selected)) if held.selected[n]]
    selection = [{"feature": names[n], "share_of_folds": float(held.selected[n])} for n in order]
    return {
        "validation.json": to_json(result, indent=1, inf_nan_mode="null").decode(),
        "held_out.csv": csv_text(("patient_id", "observed", "probability", "prediction"), patients),
        "selection.csv": csv_text(("feature", "share_of_folds"), selection),
        "card.md": outcome_card(
            result, record.recipe, [column.name for column in record.columns], record.feature_settings
        ),
        "report.html": outcome_report(
            result,
            record.recipe,
            held.scores,
            truth,
            selection,
            {names[n]: values[:, n] for n in order[:6]},
            _places(joined, selection),
        ),
    }


def _places(joined: PatientTables, selection: list[dict[str, Any]]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each visit with deep features: an example crop, and how many were selected at each place in it, per fold."""
    places = {}
    for visit, deep in (item for sheet in joined.sheets for item in sheet.deep.items()):
        shares = np.zeros(deep.shape)
        for row in (row for row in selection if row["feature"].startswith(f"{visit}_deep_")):
            shares.ravel()[int(row["feature"].rpartition("_")[2])] = row["share_of_folds"]
        if ((shares > 0) & (shares < 1)).any() or 0 < shares.mean() < 0.2:  # a model that keeps all looks everywhere
            places[visit] = deep.crop, shares.sum(axis=0)
    return places
