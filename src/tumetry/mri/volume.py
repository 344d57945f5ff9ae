"""The functional tumour volume of the I-SPY trials, and its shape and kinetics."""

import numpy as np
from scipy import ndimage

from tumetry.core.dce import Enhancement
from tumetry.core.grid import Grid
from tumetry.imaging.regions import TOUCHING, bounding_box, diameter_mm, smooth

ENHANCEMENT_PCT = 70.0
_BACKGROUND_SHARE, _LEAST_NEIGHBOURS = 0.6, 4


@np.errstate(divide="ignore", invalid="ignore")
def enhancement_maps(pre: np.ndarray, early: np.ndarray, late: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Percent enhancement and the signal enhancement ratio. Each is 0 where it would divide by zero."""
    rise = early - pre
    return np.where(pre != 0, 100 * rise / pre, 0), np.where(late != pre, rise / (late - pre), 0)


def functional_tumour(phases: list[np.ndarray], region: np.ndarray, threshold_pct: float) -> np.ndarray:
    """Neighbours are counted before cropping to the region, as the trial's core lab does."""
    box = bounding_box(region, 1)
    pre, early, late = (phase[box] for phase in phases)
    percent, ratio = enhancement_maps(pre, early, late)
    kept = (pre >= _BACKGROUND_SHARE * np.percentile(pre[region[box]], 95)) & (percent >= threshold_pct) & (ratio > 0)
    neighbours = ndimage.correlate(kept.view(np.uint8), TOUCHING.view(np.uint8), mode="constant") - kept
    tumour = np.zeros(region.shape, bool)
    tumour[box] = kept & (neighbours >= _LEAST_NEIGHBOURS) & region[box]
    return tumour


def describe(phases: list[np.ndarray], functional: np.ndarray, outline: np.ndarray, grid: Grid) -> Enhancement:
    """Kinetics come from the functional volume, and shape from `outline`, which is a reader's mask if there is one."""
    shape = {"longest_diameter_mm": 0.0}
    if outline.any():
        shape = {
            "longest_diameter_mm": diameter_mm(np.flatnonzero(outline), grid),
            "sphericity": sphericity(outline, grid),
        }
    if not functional.any():
        return Enhancement(ftv_ml=0.0, **shape)
    percent, ratio = enhancement_maps(*(phase[functional] for phase in phases))
    return Enhancement(
        ftv_ml=len(ratio) * grid.voxel_ml,
        peak_enhancement_pct=float(np.percentile(percent, 99)),
        washout_fraction=float((ratio > 1.1).mean()),
        plateau_fraction=float(((ratio >= 0.9) & (ratio <= 1.1)).mean()),
        persistent_fraction=float((ratio < 0.9).mean()),
        **shape,
    )


def sphericity(mask: np.ndarray, grid: Grid) -> float:
    """A sphere's area at this volume, over the mask's. Area is the summed gradient, since voxel faces overstate it."""
    soft = ndimage.gaussian_filter(np.pad(mask[bounding_box(mask)], 3).astype(np.float32), 0.6)
    voxel_mm3 = 1000 * grid.voxel_ml
    area_mm2 = np.sqrt(np.square(np.gradient(soft, *grid.spacing_mm)).sum(axis=0)).sum() * voxel_mm3
    return min(float((36 * np.pi * (mask.sum() * voxel_mm3) ** 2) ** (1 / 3) / area_mm2), 1.0)


def propose_box(pre: np.ndarray, early: np.ndarray, grid: Grid) -> np.ndarray:
    """A box round the strongest thick enhancement in the front of the body. Vessels are thin; the heart is behind."""
    tissue = pre > 0.5 * np.percentile(pre[::2, ::2, ::2], 90)
    rise = smooth(np.where(tissue, early - pre, 0), grid, 4.0)
    thick = ndimage.minimum_filter(rise, np.maximum(np.rint(5 / grid.spacing_mm), 1).astype(int))
    depth = bounding_box(ndimage.minimum_filter(tissue, 3))[1]
    front = depth.start + max(1, round(0.6 * (depth.stop - depth.start)))
    peak = np.unravel_index(thick[:, :front].argmax(), thick[:, :front].shape)
    pieces = ndimage.label(rise >= min(0.4 * rise[peak], rise[peak]))[0]
    region = np.zeros(grid.shape, bool)
    region[bounding_box(pieces == pieces[peak], 6 / grid.spacing_mm)] = True
    return region
