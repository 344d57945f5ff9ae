"""How likely a peak of uptake is to be disease."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from tumetry.core.organs import Organ
from tumetry.pet.anatomy import AVID_ORGANS

# How far each reading by the network moves the log odds, beyond what its belief in tumour already says.
_ORGAN_WEIGHTS = {
    **dict.fromkeys(AVID_ORGANS, -1.4),
    **dict.fromkeys((Organ.URETER, Organ.GENITAL, Organ.SKIN_CONTAMINATION), -4.4),
    **dict.fromkeys((Organ.HEAD_NECK_GLAND, Organ.BROWN_FAT), -2.6),
    **dict.fromkeys((Organ.LIVER, Organ.SPLEEN, Organ.LUNG), 0.8),
}


@dataclass(frozen=True, eq=False)
class Peaks:
    """One value for each peak. Uptake is in units where a usual liver is 2.2."""

    organ_odds: np.ndarray
    tumour_odds_in_core: np.ndarray
    height: np.ndarray
    uptake_at_12_mm: np.ndarray
    uptake_at_30_mm: np.ndarray
    from_scan_edge_mm: np.ndarray


def confidence(peaks: Peaks) -> np.ndarray:
    """The network's view at 6 mm, weighed with how hot and how sharp the peak is at the PET's own resolution.

    The weights are a logistic regression on development cases (docs/anatomy-model.md), rounded, and shifted a little
    towards counting, because a missed tumour is worse than a doubtful focus.
    """

    def log_odds(probability: np.ndarray) -> np.ndarray:
        return special.logit(np.clip(probability, 0.002, 0.998))

    def contrast(around: np.ndarray) -> np.ndarray:
        return np.clip(np.log(peaks.height / (np.maximum(around, 0) + 0.3)), -0.3, 1.6)

    evidence = (
        -2.7
        + 0.7 * log_odds(peaks.tumour_odds_in_core)
        + 0.15 * log_odds(peaks.organ_odds[:, Organ.LESION])
        + peaks.organ_odds[:, list(_ORGAN_WEIGHTS)] @ list(_ORGAN_WEIGHTS.values())
        + 1.1 * np.minimum(np.log(peaks.height), 2.3)
        + 2.2 * contrast(peaks.uptake_at_12_mm)
        + 1.2 * contrast(peaks.uptake_at_30_mm)
        - 3.0 * np.exp(-peaks.from_scan_edge_mm / 10)  # the edges of a scan are its noisiest part
    )
    return special.expit(evidence) * np.clip((peaks.height - 1.0) / 0.5, 0, 1)
