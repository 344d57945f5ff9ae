"""What held-out predictions say about a model."""

from typing import Any

import numpy as np

from tumetry.outcome.columns import known
from tumetry.outcome.validation import HeldOut
from tumetry.stats.classification import auc


def performance(held: HeldOut, truth: np.ndarray, among: np.ndarray | slice = slice(None)) -> dict[str, Any]:
    """Means over the repeats. What needs both outcomes is None without them."""
    truth, right = truth[among], held.predictions[:, among] == truth[among]
    area = auc(held.scores[:, among], truth) if min(truth.sum(), (~truth).sum()) > 1 else None
    return {
        "n": len(truth),
        "events": int(truth.sum()),
        "auc": area and area.value,
        "auc_ci": area and area.interval,
        "sensitivity": float(right[:, truth].mean()) if truth.any() else None,
        "specificity": float(right[:, ~truth].mean()) if not truth.all() else None,
        "accuracy": float(right.mean()),
        "brier": float(((held.probabilities[:, among] - truth) ** 2).mean()),
    }


def calibration(held: HeldOut, truth: np.ndarray) -> list[dict[str, float]]:
    """Predicted against observed risk, in groups of patients from the lowest risk up."""
    risk = held.probabilities.mean(axis=0)
    groups = np.array_split(np.argsort(risk, kind="stable"), int(np.clip(len(truth) // 15, 2, 10)))
    return [{"n": len(g), "predicted": float(risk[g].mean()), "observed": float(truth[g].mean())} for g in groups]


def by_subgroup(held: HeldOut, truth: np.ndarray, groups: np.ndarray) -> dict[str, dict[str, Any]]:
    levels = np.unique(groups[known(groups)]).tolist()
    return {
        level if isinstance(level, str) else f"{level:g}": performance(held, truth, groups == level) for level in levels
    }
