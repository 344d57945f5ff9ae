"""Measuring faint uptake at a site where another scan has a lesion."""

import numpy as np

from tumetry.core.edits import BY_READER
from tumetry.core.lesions import Focus, Lesion, PetAnalysis
from tumetry.core.organs import Organ
from tumetry.pet.analysis import measure_lesion
from tumetry.pet.anatomy import AVID_ORGANS
from tumetry.pet.detect import NORMAL_UPTAKE, focus_near
from tumetry.pet.outline import Outliner

_REACH_MM = 7.0  # about the error of alignment; any more takes in the neighbours
_NEVER_TUMOUR = {BY_READER, *(NORMAL_UPTAKE[organ] for organ in AVID_ORGANS)}


def uptake_at_site(analysis: PetAnalysis, site_mm: np.ndarray, known: Lesion) -> Lesion | None:
    """What stands out among these points, with id 0 if undetected. A reader's mask is never added to."""
    if analysis.study.has_mask:
        return None
    suv = analysis.study.suv
    if host := _host(analysis, site_mm):
        return host
    focus = focus_near(suv, site_mm, _REACH_MM)
    if focus is None:
        return None
    taken = [
        analysis.outlines[f.lesion_id] for f in analysis.lesions if f.status == "counted" or f.reason in _NEVER_TUMOUR
    ]
    top = focus.territory[suv.values.take(focus.territory).argmax()]
    if any(top in outline for outline in taken):
        return None
    outliner = Outliner(suv, Focus(np.setdiff1d(focus.territory, np.concatenate([np.empty(0, int), *taken]))))
    method = analysis.measurements.method if analysis.measurements.method in ("50pct", "contrast") else "41pct"
    outline = outliner.by(method, None, analysis.settings.contrast_weights)
    if not len(outline.voxels):
        return None
    remnant = measure_lesion(analysis.study, outliner, outline, analysis.settings, 0, known.organ)
    # Uptake as strong as the lesion's is the same thing judged otherwise. Weaker uptake may be the organ next door.
    alike = 0.65 < remnant.suv_peak / known.suv_peak < 1.5
    if not alike and analysis.organs.values.take(top) in (*AVID_ORGANS, Organ.URETER):
        return None
    return remnant if remnant.suv_peak > (1.15 if alike else 1.45) * remnant.background_suv + 0.3 else None


def _host(analysis: PetAnalysis, site_mm: np.ndarray) -> Lesion | None:
    """The counted lesion whose flank the site is on. A site that is merely beside one is as cold as its background."""
    suv = analysis.study.suv
    index = np.clip(np.rint(suv.grid.to_index(site_mm)).astype(int), 0, np.subtract(suv.grid.shape, 1))
    voxels = np.ravel_multi_index(tuple(index.T), suv.grid.shape)
    uptake = np.median(suv.values.take(voxels))
    for lesion in analysis.lesions.counted:
        hot = uptake > lesion.background_suv + 0.3 * (lesion.suv_mean - lesion.background_suv)
        if hot and np.isin(voxels, analysis.outlines[lesion.lesion_id]).mean() > 0.1:
            return lesion
    return None
