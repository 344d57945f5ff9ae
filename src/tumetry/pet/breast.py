"""Choosing the primary tumour in a breast scan, prone or supine."""

from dataclasses import replace

import numpy as np

from tumetry.core.images import Image
from tumetry.core.lesions import Focus
from tumetry.core.organs import Organ
from tumetry.pet.anatomy import Anatomy

OTHER_FOCUS = "not the primary breast tumour"
_CHEST_WALL_MM = 8.0


def keep_primary(foci: list[Focus], suv: Image, anatomy: Anatomy) -> list[Focus]:
    """The breast focus with the most uptake stays counted. Other disease is listed apart."""
    glycolysis = {}
    for focus in foci:
        values = suv.values.take(focus.territory)
        core = values >= 0.5 * values.max()
        if not focus.reason and in_breast(suv.grid.positions_mm(focus.territory[core]).mean(axis=0), anatomy):
            glycolysis[focus] = float(values[core].sum())
    primary = max(glycolysis, key=glycolysis.__getitem__, default=None)
    return [focus if focus.reason or focus is primary else replace(focus, reason=OTHER_FOCUS) for focus in foci]


def in_breast(point_mm: np.ndarray, anatomy: Anatomy) -> bool:
    """In front of the chest cavity and beside the sternum, below the armpit. This holds however the breast hangs."""
    if anatomy.volume_ml(Organ.LUNG) < 200:
        return bool(
            anatomy.at(anatomy.probabilities[Organ.BREAST], point_mm + 20 * np.r_[np.eye(3), -np.eye(3)]).max() > 0.5
        )
    low, high = anatomy.spans_mm[Organ.LUNG]
    cavity = [anatomy.voxels[organ] for organ in (Organ.LUNG, Organ.HEART, Organ.LIVER) if organ in anatomy.voxels]
    offsets = anatomy.grid.positions_mm(np.concatenate(cavity)) - point_mm
    column = offsets[np.hypot(offsets[:, 0], offsets[:, 2]) < 20]
    in_front = (
        np.percentile(column[:, 1], 1) > _CHEST_WALL_MM
        if len(column) > 10
        else point_mm[1] < 0.55 * low[1] + 0.45 * high[1]
    )
    top_cut_off = high[2] > anatomy.grid.corners_mm()[:, 2].max() - 15
    level = low[2] - 70 < point_mm[2] < high[2] - (0 if top_cut_off else 60)
    return bool(in_front and level and 20 < abs(point_mm[0] - (low[0] + high[0]) / 2) < (high[0] - low[0]) / 2 + 70)
