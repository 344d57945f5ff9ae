"""How likely a peak of uptake is to be disease."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from tumetry.core.organs import Organ

# How far each reading by the networks moves the log odds, beyond what their belief in tumour already says.
_ORGAN_WEIGHTS = {
    # These stand out by their nature, so there a sharp peak says less.
    **dict.fromkeys((Organ.KIDNEY, Organ.URETER, Organ.BLADDER, Organ.SKIN_CONTAMINATION), -0.5),
    **dict.fromkeys((Organ.HEAD_NECK_GLAND, Organ.BROWN_FAT, Organ.GENITAL), -0.8),
    **dict.fromkeys((Organ.LIVER, Organ.SPLEEN, Organ.LUNG), 1.2),
}


@dataclass(frozen=True, eq=False)
class Peaks:
    """One value for each peak. Uptake is in units where a usual liver is 2.2."""

    organ_odds: np.ndarray
    height: np.ndarray
    uptake_at_12_mm: np.ndarray
    uptake_at_30_mm: np.ndarray
    from_scan_edge_mm: np.ndarray
    sds_above_liver: np.ndarray


def confidence(peaks: Peaks) -> np.ndarray:
    """The networks' view, weighed with how far the peak stands out at the PET's own resolution.

    The weights are a logistic regression on development cases (docs/anatomy-model.md), rounded, and shifted
    towards counting, because a missed tumour is worse than a doubtful focus.
    """

    def contrast(around: np.ndarray) -> np.ndarray:
        return np.clip(np.log(peaks.height / (np.maximum(around, 0) + 0.3)), -0.3, 1.6)

    evidence = (
        -1.3
        + 0.83 * special.logit(np.clip(peaks.organ_odds[:, Organ.LESION], 0.002, 0.998))
        + peaks.organ_odds[:, list(_ORGAN_WEIGHTS)] @ list(_ORGAN_WEIGHTS.values())
        + 0.8 * contrast(peaks.uptake_at_12_mm)
        + 1.55 * contrast(peaks.uptake_at_30_mm)
        - 4.0 * np.exp(-peaks.from_scan_edge_mm / 10)  # the edges of a scan are its noisiest part
    )
    # Among a liver's thousands of specks of noise, the hottest reach about four SDs.
    in_liver = peaks.organ_odds[:, Organ.LIVER] / np.maximum(1 - peaks.organ_odds[:, Organ.LESION], 1e-3)
    evidence -= in_liver * np.interp(peaks.sds_above_liver, [4, 6], [2.5, 0])
    visible = np.clip((peaks.height - 1.0) / 0.5, 0, 1)
    # A doubtful focus is far less often tumour in a patient who has no clear disease anywhere.
    clearest = (special.expit(evidence) * visible).max(initial=0)
    return special.expit(evidence - np.interp(clearest, [0.9, 0.97], [1, 0])) * visible
