"""Follow-up quality control: a tumour should stay where it was, and should not swell sevenfold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tumetry.core.findings import Finding
from tumetry.core.lesions import PetAnalysis

if TYPE_CHECKING:
    from tumetry.response.align import Alignment

_SAME_PLACE_MM = 15.0


def same_quadrant(earlier: PetAnalysis, later: PetAnalysis, alignment: Alignment) -> bool | None:
    """Whether the largest lesions lie in one axial quadrant of the body. Close ones do, even across a border."""
    if not (earlier.lesions.counted and later.lesions.counted) or alignment.failed:
        return None
    old, new = (max(a.lesions.counted, key=lambda lesion: lesion.mtv_ml).position_mm for a in (earlier, later))
    new = alignment.backward(new[None])[0]
    suv = earlier.study.suv
    plane = int(np.clip(round(suv.grid.to_index(old)[0]), 0, suv.grid.shape[0] - 1))
    body = np.argwhere(suv.values[plane] >= min(0.2, suv.values[plane].max()))
    middle = suv.grid.to_patient([plane, *body.mean(axis=0)])
    return bool((((old > middle) == (new > middle)) | (np.abs(old - new) < _SAME_PLACE_MM))[:2].all())


def quality_findings(quadrant: bool | None, mtv_ratio: float | None, limit: float, one_tumour: bool) -> list[Finding]:
    findings = []
    if quadrant is False:
        message = "The largest lesion is in another quadrant of the body than at baseline."
        findings.append(
            Finding("quadrant_changed", "warning" if one_tumour else "info", message, "Check both outlines.")
        )
    if mtv_ratio is not None and mtv_ratio > limit:
        message = f"MTV is {mtv_ratio:.1f} times that at baseline, over the limit of {limit:g}."
        findings.append(Finding("mtv_ratio_high", "warning", message, "Check that the outline has not leaked."))
    if mtv_ratio == 0:
        findings.append(Finding("followup_empty", "info", "No lesion remains: a possible complete response."))
    return findings


def review_priority(findings: Iterable[Finding], mtv_ratio: float | None, limit: float) -> float:
    """Higher first: the two quality checks, then other warnings, with the growth in MTV to break ties."""
    weights = {"quadrant_changed": 10, "mtv_ratio_high": 10, "alignment_failed": 10, "different_people": 10}
    flagged = sum(weights.get(f.code, 1) for f in findings if f.severity == "warning")
    return flagged + (mtv_ratio or 0) / limit


def cohort_ratio_limit(mtv_ratios: Iterable[float | None]) -> float | None:
    """The breast paper's rule for the limit: one over the cohort's mean ratio."""
    known = [ratio for ratio in mtv_ratios if ratio is not None]
    return len(known) / sum(known) if any(known) else None
