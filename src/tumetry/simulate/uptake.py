"""From tissues to tracer, and from tracer to what a scanner would show."""

from statistics import NormalDist

import numpy as np
from scipy import ndimage

from tumetry.core.grid import Grid
from tumetry.core.images import Image, LabelMap
from tumetry.imaging.regions import smooth
from tumetry.imaging.resample import resample
from tumetry.simulate.tissues import SEEN_WHEN_ACTIVE, UPTAKE
from tumetry.simulate.tissues import Tissue as T

_PLAIN = (T.LUNG, T.LIVER, T.SPLEEN, T.FAT, T.AORTA, T.HEART_BLOOD, T.GAS, T.BREAST, T.SKIN, T.CYST)
_COLON = [T.ILEUM, T.RIGHT_COLON, T.LEFT_COLON, T.SIGMOID]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_field(grid: Grid, scale_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise with a standard deviation near 1, that varies over `scale_mm`."""
    coarse = grid.respaced(np.maximum(scale_mm, grid.spacing_mm))
    noise = rng.standard_normal(coarse.shape, np.float32)
    return resample(Image(noise, coarse, "1"), grid).values * np.float32(1.8)


def normal_uptake(body: LabelMap, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The true SUV of a body without disease, and its `Organ` labels."""
    usual, active, cut, mottle = (np.zeros(len(T), np.float32) for _ in range(4))
    for tissue, uptake in UPTAKE.items():
        usual[tissue] = active[tissue] = log_uniform(rng, *uptake.usual)
        mottle[tissue] = uptake.mottle * rng.uniform(0.5, 1.3)
        if rng.random() < uptake.chance:
            active[tissue] = log_uniform(rng, *uptake.active)
        cut[tissue] = NormalDist().inv_cdf(float(np.clip(1 - rng.uniform(*uptake.share), 1e-6, 1)))
    blood = [T.VESSEL, T.AORTA, T.HEART_BLOOD]
    usual[blood] = active[blood] = usual[T.LIVER] * rng.uniform(0.6, 0.85)
    if active[T.MYOCARDIUM] > active[T.HEART_BASE]:
        active[T.HEART_BASE], cut[T.HEART_BASE] = active[T.MYOCARDIUM], cut[T.MYOCARDIUM]
    if rng.random() < 0.08:  # metformin lights up the whole bowel
        active[_COLON], cut[_COLON] = log_uniform(rng, 4, 14) * rng.uniform(0.7, 1.3, 4), rng.uniform(-2.5, -0.5)
    active[T.BONE] = usual[T.BONE] = active[T.SPINE] * rng.uniform(0.45, 0.85)

    tissues = body.values.astype(np.intp)
    patches = random_field(body.grid, rng.uniform(28, 65), rng)
    gate = np.clip((patches - cut[tissues]) * np.float32(rng.uniform(1.2, 3)) + 0.5, 0, 1)
    raised = gate * (active - usual)[tissues]
    texture = 0.75 * random_field(body.grid, 13, rng) + 0.6 * random_field(body.grid, 45, rng)
    suv = (usual[tissues] + raised) * np.exp(texture * mottle[tissues])
    suv += (
        _clutter(body.grid, rng)
        * np.where(np.isin(np.arange(len(T)), _PLAIN), np.float32(0.15), np.float32(1))[tissues]
        * (usual > 0.05)[tissues]
    )

    organs = np.array([UPTAKE[tissue].organ for tissue in T], np.uint8)[tissues]
    organs[np.isin(np.arange(len(T)), SEEN_WHEN_ACTIVE)[tissues] & (raised < 0.8)] = 0
    return suv, organs


def _clutter(grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Faint blobs and strands. Real bodies are full of them, and they are not disease."""
    first, second = random_field(grid, 42, rng), random_field(grid, 42, rng)
    strands = np.exp(-(first**2 + second**2) * np.float32(rng.uniform(15, 45)))
    blobs = np.clip(random_field(grid, rng.uniform(12, 24), rng) - 1.6, 0, 1.2)
    return strands * np.float32(log_uniform(rng, 0.15, 1.3)) + blobs * np.float32(log_uniform(rng, 0.1, 1.4))


def scanned(suv: Image, rng: np.random.Generator, fwhm_mm: float, noise: float) -> Image:
    """Blur, then counting noise that is correlated between neighbours. `noise` is its SD at SUV 1."""
    blurred = smooth(suv.values, suv.grid, fwhm_mm)
    grain = rng.standard_normal(blurred.shape, np.float32)
    grain = ndimage.gaussian_filter(grain, rng.uniform(1.5, 3.5, 3) / suv.grid.spacing_mm, truncate=2.0)
    ends = np.minimum(np.arange(len(grain)), np.arange(len(grain))[::-1]) * suv.grid.spacing_mm[0]
    level = noise * (1 + rng.uniform(0, 2.2) * np.exp(-ends / 9))  # end planes see fewer counts
    # Iterative reconstruction keeps values positive, which skews the noise towards hot specks.
    spread = np.minimum(level.astype(np.float32)[:, None, None] / np.sqrt(np.maximum(blurred, 0.25)), 0.9)
    return Image(blurred * np.exp(grain / grain.std() * spread - spread**2 / 2), suv.grid, "SUV")
