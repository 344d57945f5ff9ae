"""From a table's columns to a matrix of numbers. Nothing here looks at the outcome, except to refuse a copy of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding

MOST_LEVELS = 20
_FEW_VALUES = 10


@dataclass(frozen=True)
class Column:
    """A column of text has `levels`, and becomes an indicator for each."""

    name: str
    levels: tuple[str, ...] = ()
    log: bool = False
    clinical: bool = False

    @property
    def features(self) -> list[str]:
        return [f"{self.name} = {level}" for level in self.levels[len(self.levels) == 2 :]] or [self.name]


def is_text(values: np.ndarray) -> bool:
    """Numbers are floats with NaN for unknown, and text is strings with "" for unknown."""
    return values.dtype.kind == "U"


def known(values: np.ndarray) -> np.ndarray:
    return values != "" if is_text(values) else ~np.isnan(values)


def levels_of(values: np.ndarray) -> tuple[str, ...]:
    """Spellings that differ only in case are one level."""
    return tuple(sorted({text.casefold(): text for text in sorted(set(values.tolist()) - {""}, reverse=True)}.values()))


def encode(columns: Sequence[Column], table: Mapping[str, np.ndarray]) -> tuple[np.ndarray, list[Finding]]:
    """A (patient, feature) matrix with NaN for unknown."""
    parts, findings = [], []
    for column in columns:
        values = table[column.name]
        if column.levels:
            texts = np.strings.lower(
                values if is_text(values) else np.where(known(values), np.strings.mod("%g", values), "")
            )
            matches = np.array([texts == level.lower() for level in column.levels])
            parts += list(np.where(matches.any(axis=0), matches, np.nan)[len(column.levels) == 2 :])
            if strange := sorted(set(texts[~matches.any(axis=0)].tolist()) - {""}):
                message = (
                    f"{column.name} has values that the model never saw "
                    f"({', '.join(strange[:5])}). They count as unknown."
                )
                findings.append(Finding("unknown_level", "warning", message, "Check their spelling."))
        elif is_text(values):
            raise InputError(f"the column {column.name} holds text, and the model needs numbers.", "Correct its cells.")
        elif column.log and (values < 0).any():
            raise InputError(
                f"the column {column.name} has negative values, which have no logarithm.", "Leave it out of --log."
            )
        else:
            parts.append(np.log1p(values) if column.log else values)
    return np.array(parts, float).T, findings


def check_for_leaks(columns: Sequence[Column], table: Mapping[str, np.ndarray], truth: np.ndarray) -> Iterator[Finding]:
    """Refuse a feature that is the outcome under another name. Flag a measurement that merely separates perfectly."""
    for column in columns:
        seen = known(table[column.name])
        values, outcome = table[column.name][seen], truth[seen]
        if min(outcome.sum(), (~outcome).sum()) < 5:
            continue
        yes, no = values[outcome], values[~outcome]
        apart = not is_text(values) and (yes.min() > no.max() or yes.max() < no.min())
        copy = apart and min(np.ptp(yes), np.ptp(no)) == 0
        if len(levels := set(values.tolist())) <= min(MOST_LEVELS if is_text(values) else _FEW_VALUES, len(values) / 4):
            wrong = sum(min((yes == level).sum(), (no == level).sum()) for level in levels)
            copy = wrong <= 0.05 * min(len(yes), len(no))
        if copy:
            raise InputError(
                f"the column {column.name} is the outcome under another name: its value alone gives the answer.",
                "Name the features with --features, and leave out all that was known only afterwards.",
            )
        if apart:
            yield Finding(
                "perfect_feature",
                "warning",
                f"{column.name} alone separates the outcomes perfectly.",
                "Check that it was known beforehand.",
            )
