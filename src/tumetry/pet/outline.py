"""Where a lesion's edge is, by each standard method, with the limits that stop an outline from leaking."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from tumetry.core.images import Image
from tumetry.core.lesions import Focus, Reference
from tumetry.imaging.regions import TOUCHING, flat_voxels, local_mask
from tumetry.pet.measure import suv_peak

_SHELL_MM = (8.0, 16.0)
_AIR_SUV, _TUMOUR_SUV = 0.1, 2.5


@dataclass(frozen=True, eq=False)
class Outline:
    """`limits` names what held the outline back, if anything did."""

    voxels: np.ndarray
    threshold_suv: float | None = None
    limits: str = ""


class Outliner:
    """One focus, ready to be outlined in any number of ways."""

    def __init__(self, suv: Image, focus: Focus) -> None:
        self.suv, self.focus = suv, focus
        self.box, self.territory = local_mask(focus.territory, suv.grid, _SHELL_MM[1])
        self.values = suv.values[self.box]
        self._drawn: dict[float, Outline] = {}
        self.inside = suv.values.take(focus.territory)
        self.maximum = float(self.inside.max())

    @cached_property
    def background(self) -> float:
        """The uptake in a shell 8 to 16 mm outside the lesion's core.

        The core is at half maximum, or lower where that would leave the rest of a patchy tumour in the shell.
        """
        level = 0.5 * self.maximum
        if level > _TUMOUR_SUV:
            rim = _grown(self.territory, np.ones(3)) & ~self.territory
            level = min(level, max(_TUMOUR_SUV, 1.5 * self._typical(self.values[rim])))
        core = self.territory & (self.values >= level)
        near, far = (_grown(core, mm / self.suv.grid.spacing_mm) for mm in _SHELL_MM)
        return self._typical(self.values[far & ~near])

    def _typical(self, shell: np.ndarray) -> float:
        """The 70th percentile, leaving out air and hot foci."""
        shell = shell[shell > min(_AIR_SUV, 0.02 * self.maximum)]
        if not len(shell):
            return 0.0
        return float(np.percentile(shell[shell <= 3 * np.median(shell) + 1], 70))

    @property
    def floor(self) -> float:
        return min(1.5 * self.background, self.background + 0.25 * (self.maximum - self.background), self.maximum)

    @cached_property
    def _votes(self) -> list[float]:
        """Each vote is a threshold, so a majority is one too."""
        hottest = self.focus.territory[self.inside >= 0.7 * self.maximum] if self.maximum > 0 else self.focus.territory
        adapted = self.background + 0.5 * (suv_peak(self.suv, hottest) - self.background)
        return sorted((2.5, 4.0, 0.41 * self.maximum, adapted))

    def threshold(
        self, method: str, liver: Reference | None, contrast_weights: tuple[float, float] | None
    ) -> float | None:
        """None where the method needs a liver that is not in view."""
        match method:
            case "41pct" | "50pct":
                return int(method[:2]) / 100 * self.maximum
            case "suv4" | "suv2.5":
                return float(method[3:])
            case "mv2" | "mv3":
                return self._votes[int(method[2]) - 1]
            case "percist":
                return liver.suv_mean + 2 * liver.suv_sd if liver else None
        core = self.inside[self.inside >= min(0.7 * self.maximum, self.maximum)]
        of_core, of_background = contrast_weights or (0.5, 0.5)
        return min(of_core * float(core.mean()) + of_background * self.background, self.maximum)

    def by(self, method: str, liver: Reference | None, contrast_weights: tuple[float, float] | None) -> Outline:
        threshold_suv = self.threshold(method, liver, contrast_weights) or 0.0
        if threshold_suv not in self._drawn:
            self._drawn[threshold_suv] = self.at(threshold_suv)
        return self._drawn[threshold_suv]

    def at(self, threshold_suv: float, floored: bool = True) -> Outline:
        used = max(threshold_suv, self.floor) if floored else threshold_suv
        hot = self.values >= np.float32(used)
        mask = hot & self.territory
        limits = ["background floor"] * (used > threshold_suv)
        if self.focus.edge is None and mask.any():
            # Specks of noise at the rim of the territory are not part of the lesion.
            pieces, count = ndimage.label(mask, TOUCHING)
            if count > 1:
                kept = np.zeros(count + 1, bool)
                kept[pieces[mask & (self.values >= np.float32(min(1.25 * used, self.maximum)))]] = True
                mask = kept[pieces]
            if np.count_nonzero(_grown(mask, np.ones(3)) & hot & ~self.territory) > 0.05 * np.count_nonzero(mask):
                limits.append("neighbouring uptake")
        return Outline(flat_voxels(mask, self.box, self.suv.grid.shape), used, "; ".join(limits))


def _grown(mask: np.ndarray, reach_voxels: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(mask, 2 * np.maximum(np.rint(reach_voxels), 1).astype(int) + 1, mode="constant")
