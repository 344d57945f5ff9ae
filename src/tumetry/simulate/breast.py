"""A simulated sagittal breast DCE-MRI."""

import numpy as np

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.imaging.regions import smooth
from tumetry.simulate.lesions import Tumour, footprint
from tumetry.simulate.uptake import random_field

TUMOUR_CENTRE_MM = np.array([60.0, -52.0, 8.0])


def simulate_dce(
    diameter_mm: float, rng: np.random.Generator, washout: bool = True, patchiness: float = 0.15, pixel_mm: float = 1.0
) -> tuple[list[Image], np.ndarray]:
    """The pre, early and late phases, and the tumour that was drawn."""
    side = round(160 / pixel_mm)
    affine = np.array([[2.5, 0, 0, 10], [0, 0, pixel_mm, -120], [0, -pixel_mm, 0, 80], [0, 0, 0, 1]])
    grid = Grid((40, side, side), affine)
    x, y, z = grid.positions_mm(np.arange(np.prod(grid.shape))).T.reshape(3, *grid.shape)
    radius = np.sqrt(((x - 60) / 48) ** 2 + (y / 105) ** 2 + (z / 66) ** 2)
    breast, chest = (radius < 1) & (y < 0), y >= 0
    gland = breast & (radius < 0.85) & (random_field(grid, 7, rng) > 0.2)
    fill, vigour = np.zeros(grid.shape), np.ones(grid.shape)
    if diameter_mm and (
        drawn := footprint(Tumour(TUMOUR_CENTRE_MM, diameter_mm, 1.0, int(rng.integers(2**31)), patchiness), grid)
    ):
        fill[drawn[0]], vigour[drawn[0]] = drawn[1:]
    tumour = fill >= 0.5
    pre = np.where(tumour | gland, 400, np.where(chest, 300, 130 * breast))
    early = np.where(tumour, 0.9 + 0.7 * vigour, 0.15 * gland + 0.1 * chest)
    late = np.where(tumour, early * (0.8 if washout else 1.25), 2 * early)
    signals = [smooth(pre * (1 + gain), grid, 1.2) + rng.normal(0, 7, grid.shape) for gain in (0, early, late)]
    return [Image(np.abs(signal).astype(np.float32), grid, "signal") for signal in signals], tumour
