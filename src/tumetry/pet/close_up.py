"""A second look at each doubtful peak: a small network sees its shape at 4 mm, amid the organs found at 6 mm."""

from functools import lru_cache

import numpy as np
from scipy import special

from tumetry.core.images import Image
from tumetry.core.organs import Organ
from tumetry.imaging.resample import resample
from tumetry.nets.model import Model
from tumetry.nets.runtime import Network, compile_weights
from tumetry.pet.anatomy import AVID_ORGANS, Anatomy

SPACING_MM, SIDE = 4.0, 12
_CONTEXT = (
    (Organ.LESION,),
    AVID_ORGANS,
    (Organ.URETER, Organ.GENITAL, Organ.SKIN_CONTAMINATION),
    (Organ.BOWEL,),
    (Organ.LIVER, Organ.SPLEEN, Organ.AORTA),
    (Organ.LUNG,),
    (Organ.BONE,),
    (Organ.HEAD_NECK_GLAND, Organ.BROWN_FAT, Organ.MUSCLE),
)
CHANNELS = 8 + len(_CONTEXT)
_LEAST_ODDS = 1e-4
_TRUST = 0.8  # it learned from simulated scans, and is too sure of itself on real ones
_BATCH = 16
_MOST_PEAKS = 2000  # a body with 300 lesions has about 400, but a wrong calibration makes all noise suspect


def worth_a_look(odds: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """`heights` are in units where a usual liver is 2.2. The hotter a peak, the less suspicion it needs."""
    suspicion = odds[:, Organ.LESION] * (heights > 1.2) / np.interp(heights, [2.0, 4.0], [0.02, 0.003])
    return suspicion > np.sort(np.r_[np.ones(_MOST_PEAKS), suspicion])[-_MOST_PEAKS]


def log_odds(odds: np.ndarray) -> np.ndarray:
    """What the network's scores are added to."""
    return np.log(np.maximum(odds, _LEAST_ODDS), dtype=np.float32)


def close_ups(suv: Image, anatomy: Anatomy, points_mm: np.ndarray, scale: float) -> np.ndarray:
    """A 96 mm cube round each point, in cells of 8 mm. The channels are a cell's eight voxels, then `_CONTEXT`."""
    fine = resample(suv, anatomy.grid.respaced(SPACING_MM))
    uptake = np.pad(np.log1p(np.maximum(fine.values, 0) / np.float32(scale)).astype(np.float16), SIDE)
    context = np.stack([sum(anatomy.probabilities[organ] for organ in group) for group in _CONTEXT])
    context[0] = special.logit(np.clip(context[0], 1e-3, 1 - 1e-3)) / 5
    cells = 2 * np.arange(SIDE) - SIDE + 0.5
    centres = np.clip(np.rint(fine.grid.to_index(points_mm)), 0, np.subtract(fine.grid.shape, 1)).astype(int)
    cubes = np.empty((len(centres), CHANNELS, SIDE, SIDE, SIDE), np.float16)
    for cube, centre in zip(cubes, centres, strict=True):
        voxels = uptake[tuple(slice(start, start + 2 * SIDE) for start in centre)]
        cube[:8] = voxels.reshape((SIDE, 2) * 3).transpose(1, 3, 5, 0, 2, 4).reshape(cube[:8].shape)
        index = np.rint(anatomy.grid.to_index(fine.grid.to_patient(centre + cells[:, None]))).astype(int)
        z, y, x = np.clip(index, 0, np.subtract(anatomy.grid.shape, 1)).T
        cube[8:] = context[:, z[:, None, None], y[:, None], x]
    return cubes


def second_look(model: Model, cubes: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Better odds for each peak. An organ that was ruled out stays so."""
    batches = np.split(cubes, range(_BATCH, len(cubes), _BATCH))
    scores = np.concatenate([_network(model)(batch.astype(np.float32)) for batch in batches])
    return special.softmax(np.where(odds > 0, _TRUST * scores + log_odds(odds), -np.inf), axis=1)


@lru_cache(maxsize=1)
def _network(model: Model) -> Network:
    return compile_weights(model.close_up_weights, frugal=True)
