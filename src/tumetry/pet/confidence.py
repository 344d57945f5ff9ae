"""How likely a peak of uptake is to be disease."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from tumetry.core.organs import Organ

# How far each reading by the network moves the log odds, beyond what its belief in tumour already says.
_ORGAN_WEIGHTS = {
    # Urine stands out by its nature, so there a sharp peak says nothing.
    **dict.fromkeys((Organ.KIDNEY, Organ.URETER, Organ.BLADDER, Organ.SKIN_CONTAMINATION), -2.5),
    Organ.GENITAL: -1.2,
    **dict.fromkeys((Organ.HEAD_NECK_GLAND, Organ.BROWN_FAT), -2.0),
    **dict.fromkeys((Organ.LIVER, Organ.SPLEEN, Organ.LUNG), 1.4),
}


@dataclass(frozen=True, eq=False)
class Peaks:
    """One value for each peak. Uptake is in units where a usual liver is 2.2."""

    organ_odds: np.ndarray
    height: np.ndarray
    uptake_at_12_mm: np.ndarray
    uptake_at_30_mm: np.ndarray
    from_scan_edge_mm: np.ndarray


def confidence(peaks: Peaks) -> np.ndarray:
    """The network's view at 6 mm, weighed with how far the peak stands out at the PET's own resolution.

    The weights are a logistic regression on development cases (docs/anatomy-model.md), rounded, and shifted
    towards counting, because a missed tumour is worse than a doubtful focus.
    """

    def contrast(around: np.ndarray) -> np.ndarray:
        return np.clip(np.log(peaks.height / (np.maximum(around, 0) + 0.3)), -0.3, 1.6)

    evidence = (
        -2.2
        + 0.8 * special.logit(np.clip(peaks.organ_odds[:, Organ.LESION], 0.002, 0.998))
        + peaks.organ_odds[:, list(_ORGAN_WEIGHTS)] @ list(_ORGAN_WEIGHTS.values())
        + 2.0 * contrast(peaks.uptake_at_12_mm)
        + 1.5 * contrast(peaks.uptake_at_30_mm)
        - 3.0 * np.exp(-peaks.from_scan_edge_mm / 10)  # the edges of a scan are its noisiest part
    )
    return special.expit(evidence) * np.clip((peaks.height - 1.0) / 0.5, 0, 1)
