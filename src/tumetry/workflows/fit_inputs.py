"""Which columns and patients a fit uses, and what its outcome means."""

from collections.abc import Sequence

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.io.tables import column_key
from tumetry.outcome.columns import MOST_LEVELS, Column, is_text, known, levels_of
from tumetry.stats.survival import Survival, compare_survival
from tumetry.workflows.manifest import is_identifying
from tumetry.workflows.patient_tables import PatientTables

LEAST_EVENTS = 5
_RESPONDED = ("pcr", "responder", "response", "r", "positive", "pos", "ja", "oui")


def choose_columns(
    joined: PatientTables,
    outcomes: list[str],
    subgroup: str | None,
    features: list[str],
    clinical: list[str],
    log: list[str],
) -> tuple[list[Column], dict[str, np.ndarray], list[Finding]]:
    """The features and their values, after leaving out the patients who have none."""
    named = set(map(column_key, [*features, *clinical]))
    if leaks := [name for name in outcomes if column_key(name) in named]:
        raise InputError(f"{leaks[0]} is an outcome, and cannot be a feature too.", "Leave it out of --features.")
    stated_clinical = joined.matching(clinical)
    offered = joined.matching(features) if features else _default_features(joined, subgroup)
    names = [name for name in dict.fromkeys([*offered, *stated_clinical]) if name not in outcomes]
    joined.require(names)
    table, findings = {name: joined.values(name) for name in names}, []
    for name, values in list(table.items()):
        if is_text(values) and len(levels_of(values)) > min(MOST_LEVELS, len(values) / 2):
            if column_key(name) in named:
                raise InputError(
                    f"the column {name} is text with too many different values to be categories.",
                    "Group them, or leave it out.",
                )
            findings.append(
                Finding("column_left_out", "info", f"The column {name} is free text or dates, and was not used.")
            )
            del table[name]
        elif len(present := values[known(values)]) == 0 or (present == present[0]).all():
            del table[name]
    if not table:
        raise InputError("no feature varies between the patients who have an outcome.", "Check --features and the ids.")
    empty = ~np.any([known(values) for values in table.values()], axis=0)
    joined.leave_out(empty, "no features")
    table = {name: values[~empty] for name, values in table.items()}
    _check_twins(joined.ids, table)

    logged = set(joined.matching(log))
    if wrong := [name for name in logged if name not in names or (name in table and is_text(table[name]))]:
        raise InputError(f"{wrong[0]} is not a numeric feature.", "Leave it out of --log, or add it to --features.")
    is_clinical = set(stated_clinical or _default_clinical(joined, list(table)))
    return (
        [Column(n, levels_of(v) if is_text(v) else (), n in logged, n in is_clinical) for n, v in table.items()],
        table,
        findings,
    )


def _default_features(joined: PatientTables, subgroup: str | None) -> list[str]:
    """A table that holds the outcome beside another table holds later outcomes too, so it is never used unasked."""
    if imaging := [name for sheet in joined.sheets for name in sheet.imaging]:
        return imaging
    first = joined.sheets[0]
    if len(joined.sheets) > 1 and (first is joined.main or len(joined.sources[0]) > 1):
        raise InputError(
            "several tables were joined, and some columns may be later outcomes.", "Name the features with --features."
        )
    return [
        name for name in first.columns if column_key(name) != column_key(subgroup or "") and not is_identifying(name)
    ]


def _default_clinical(joined: PatientTables, names: list[str]) -> list[str]:
    """Beside imaging features, all the rest. Otherwise those from the outcome's table, if there are others too."""
    imaging = {name for sheet in joined.sheets for name in sheet.imaging}
    clinical = [name for name in names if (name not in imaging if imaging else joined.owner(name)[0] is joined.main)]
    return clinical if len(clinical) < len(names) else []


def _check_twins(ids: list[str], table: dict[str, np.ndarray]) -> None:
    """One patient under two ids would be scored by a model that saw them."""
    varied = [
        values
        for values in list(table.values())[:200]
        if not is_text(values) and len(np.unique(values[known(values)])) > len(ids) / 2
    ]
    seen: dict[bytes, str] = {}
    for patient, row in zip(ids, np.transpose(varied), strict=False):
        if np.count_nonzero(np.nan_to_num(row)) >= 5 and seen.setdefault(row.tobytes(), patient) != patient:
            raise InputError(
                f"patients {seen[row.tobytes()]} and {patient} have identical measurements.", "Remove the duplicate."
            )


def read_outcome(joined: PatientTables, target: str, positive: str | None) -> tuple[np.ndarray, str]:
    """Who had the outcome, and the label that means it."""
    values = joined.values(target)
    labels = np.strings.lower(values) if is_text(values) else np.strings.mod("%g", values)
    levels = sorted(set(labels.tolist()))
    if len(levels) > 2:
        raise InputError(
            f"the outcome {target} has {len(levels)} values ({', '.join(levels[:6])}), not two.",
            "Make a yes-or-no column.",
        )
    if positive is not None:
        positive = (
            {"yes": "1", "true": "1", "no": "0", "false": "0"}.get(positive.lower(), positive)
            if not is_text(values)
            else positive
        )
        if positive.lower() not in levels and len(levels) > 1:
            raise InputError(
                f"the outcome {target} is never {positive}.", f"Give --positive as one of: {', '.join(levels)}."
            )
    elif set(levels) <= {"0", "1"} or len(levels) == 1:
        positive = "1"
    elif not (positive := next((level for level in levels if level in _RESPONDED), None)):
        raise InputError(
            f"it is unclear which value of {target} to predict.", f"Give --positive as one of: {', '.join(levels)}."
        )
    return labels == positive.lower(), positive


def check_outcome(truth: np.ndarray, target: str) -> None:
    fewest = int(min(truth.sum(), (~truth).sum()))
    if not fewest:
        raise InputError(
            f"all {len(truth)} patients have the same {target}: there is only one class.",
            "A model needs both outcomes.",
        )
    if fewest < LEAST_EVENTS:
        raise InputError(
            f"there are too few events: only {fewest} patient(s) have the rarer {target}.",
            f"Validation needs at least {LEAST_EVENTS}.",
        )


def survival_by(joined: PatientTables, names: Sequence[str], group: np.ndarray) -> Survival | None:
    """Among the patients who have both a time and an event."""
    time, event = (joined.values(name) for name in names)
    if is_text(time) or (time < 0).any():
        raise InputError(
            f"the survival time {names[0]} must be numbers from zero up.", "Give the time first, then the event."
        )
    if is_text(event) or not np.isin(event[known(event)], (0, 1)).all():
        raise InputError(f"the event {names[1]} must be 1 (happened) or 0 (censored).", "Recode it.")
    seen = known(time) & known(event)
    return compare_survival(time[seen], event[seen] > 0, group[seen])


def read_subgroups(joined: PatientTables, name: str) -> np.ndarray:
    groups = joined.values(name)
    if len(np.unique(groups[known(groups)])) > MOST_LEVELS:
        raise InputError(f"the subgroup column {name} has over {MOST_LEVELS} values.", "Group them first.")
    return groups
