"""The cohort page."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tumetry.core.findings import Finding, worst_first
from tumetry.report import charts
from tumetry.report.pages import render
from tumetry.stats.paired import paired_tests

Row = dict[str, Any]

_PAIRED = {
    "SUVmax": ("suv_max_baseline", "suv_max_followup"),
    "SULpeak": ("sul_peak_baseline", "sul_peak_followup"),
    "MTV (mL)": ("mtv_baseline_ml", "mtv_followup_ml"),
    "TLG (g)": ("tlg_baseline_g", "tlg_followup_g"),
}
_QUALITY = {"liver_suv_mean": "Liver SUV", "uptake_min": "Uptake time (min)"}
_LEAST_FOR_OUTLIERS = 8


def cohort_page(
    studies: Sequence[Row], responses: Sequence[Row], findings: Sequence[Finding], ratio_limit: float | None
) -> str:
    courses = defaultdict(list)
    for row in responses:
        if row["reference"] == "baseline" and row["modality"] == "PET":
            courses[row["patient_id"]].append(row)
    latest = [course[-1] for course in courses.values()]
    pairs = {
        title: np.array([(row[a], row[b]) for row in latest if row[a] is not None and row[b] is not None]).reshape(
            -1, 2
        )
        for title, (a, b) in _PAIRED.items()
    }
    pairs = {title: values for title, values in pairs.items() if len(values)}
    change = (
        "sul_peak_change_pct"
        if all(row["sul_peak_change_pct"] is not None for row in latest if row["suv_max_change_pct"] is not None)
        else "suv_max_change_pct"
    )
    title = f"Change in {'SULpeak' if change.startswith('sul') else 'SUVmax'} (%)"
    bars = [(row["patient_id"], row[change], row["percist"]) for row in latest if row[change] is not None]
    lines = [([0, *(row[change] for row in course)], course[-1]["percist"]) for course in courses.values()]
    return render(
        "cohort",
        studies=studies,
        responses=sorted(responses, key=lambda row: row["review_rank"]),
        folders={row["patient_id"]: row["folder"].split("/")[0] for row in studies},
        statuses=Counter(row["status"] for row in studies),
        categories=Counter(row["percist"] or "no category" for row in latest),
        findings=worst_first(findings),
        charts=[charts.waterfall(bars, title), charts.spider(lines, title)] if bars else [],
        boxes=charts.before_and_after(pairs) if pairs else None,
        tests={title: tests for title, values in pairs.items() if (tests := paired_tests(*values.T))},
        ratio_limit=ratio_limit,
        has_mri=any(row["modality"] == "MRI" for row in studies),
        has_rf=any(row["modality"] == "US" for row in studies),
        quality=_QUALITY,
        scanners=_scanners(studies),
        outliers=_outliers(studies),
    )


def _scanners(studies: Sequence[Row]) -> list[tuple[str, int, list[list[float] | None]]]:
    """Each scanner's number of studies, and its quartiles of each quality measure."""
    groups = defaultdict(list)
    for row in studies:
        if row["status"] != "failed" and row["modality"] == "PET":
            groups[row["scanner"] or "unknown"].append(row)

    def quartiles(rows: list[Row], column: str) -> list[float] | None:
        values = [row[column] for row in rows if row[column] is not None]
        return np.percentile(values, [25, 50, 75]).tolist() if values else None

    return [
        (name, len(rows), [quartiles(rows, column) for column in _QUALITY]) for name, rows in sorted(groups.items())
    ]


def _outliers(studies: Sequence[Row]) -> list[tuple[Row, str, float, float]]:
    """Studies over 3.5 robust standard deviations, and over 15%, from the cohort's median."""
    found = []
    for column, title in _QUALITY.items():
        rows = [row for row in studies if row.get(column) is not None]
        if len(rows) >= _LEAST_FOR_OUTLIERS:
            median = float(np.median([row[column] for row in rows]))
            apart = np.abs([row[column] - median for row in rows])
            far = apart > max(3.5 * 1.4826 * np.median(apart), 0.15 * abs(median))
            found += [(rows[n], title, rows[n][column], median) for n in np.flatnonzero(far)]
    return found
