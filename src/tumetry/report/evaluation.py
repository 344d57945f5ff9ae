"""The reports of `tumetry evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tumetry.report import charts
from tumetry.report.pages import render
from tumetry.stats.agreement import Agreement


def masks_report(tables: Mapping[str, tuple[Sequence[str], Sequence[dict[str, Any]]]]) -> str:
    return render("masks", tables=tables)


def agreement_report(result: Agreement, pairs: np.ndarray, names: Sequence[str], left_out: int) -> str:
    return render(
        "agreement", result=result, names=names, left_out=left_out, plots=charts.agreement_plots(pairs, names, result)
    )
