"""Scores over many cases."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tumetry.evaluation.masks import ReferenceLesion

METRICS = (
    "dice",
    "iou",
    "sensitivity",
    "hd_mm",
    "hd95_mm",
    "assd_mm",
    "lesion_precision",
    "lesion_recall",
    "fpv_ml",
    "fnv_ml",
)
_STRATA = {"mtv_ml": (0, 1, 3, 10, 50, np.inf), "suv_max": (0, 4, 8, 15, np.inf)}


def describe(cases: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each metric over the cases where it is defined."""
    rows = []
    for metric in METRICS:
        if values := [case[metric] for case in cases if case.get(metric) is not None]:
            q1, median, q3 = np.percentile(values, [25, 50, 75]).tolist()
            sd = float(np.std(values, ddof=1)) if len(values) > 1 else None
            rows.append(
                {
                    "metric": metric,
                    "n": len(values),
                    "mean": float(np.mean(values)),
                    "sd": sd,
                    "q1": q1,
                    "median": median,
                    "q3": q3,
                }
            )
    return rows


def stratify(lesions: Sequence[ReferenceLesion]) -> list[dict[str, Any]]:
    """Recall and Dice by the reference lesions' volume, and by their SUVmax where that is known."""
    rows = []
    for quantity, edges in _STRATA.items():
        for low, high in pairwise(edges):
            if inside := [f for f in lesions if (value := getattr(f, quantity)) is not None and low <= value < high]:
                rows.append({
                    "by": quantity,
                    "range": f"{low} to {high}" if high < np.inf else f"{low} and over",
                    "lesions": len(inside),
                    "recall": float(np.mean([lesion.found for lesion in inside])),
                    "mean_dice": float(np.mean([lesion.dice for lesion in inside])),
                })  # fmt: skip
    return rows
