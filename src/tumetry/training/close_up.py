"""The network that takes a second look at peaks, and the simulated peaks that it learns from."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.organs import Organ
from tumetry.nets.model import Model
from tumetry.pet import close_up
from tumetry.pet.anatomy import find_anatomy
from tumetry.pet.detect import survey, uptake_scale
from tumetry.pet.references import liver_reference
from tumetry.training.anatomy import Body, warped_views
from tumetry.training.loop import DEVICE
from tumetry.training.networks import convolution
from tumetry.training.scanners import Dice, scan

Examples = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""For each peak: its cube, its true organ, its weight, and the anatomy network's log odds."""

_SCANS = ((216, 72, 104), (216, 72, 104), (120, 72, 104))
_WIDTHS = (32, 64, 96)
_BATCH = 96


class CloseUpNet(nn.Module):
    """Gives what to add to the anatomy network's log odds, so it starts out agreeing with that network."""

    def __init__(self) -> None:
        super().__init__()
        steps = pairwise((close_up.CHANNELS + 8, *_WIDTHS))
        self.down = nn.ModuleList(convolution(3, a, b, 2 if level else 1) for level, (a, b) in enumerate(steps))
        self.encode = nn.ModuleList(convolution(3, width, width) for width in _WIDTHS)
        self.gather, self.head = nn.Linear(27 * _WIDTHS[-1], 96), nn.Linear(96, len(Organ))
        nn.init.zeros_(self.head.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        uptake = x[:, :8].exp() - 1
        peak = uptake[:, :, 5:7, 5:7, 5:7].amax(dim=(1, 2, 3, 4), keepdim=True)
        x = torch.cat([x, (2 * uptake / (peak + 0.1)).clamp(max=3)], 1)  # shape, apart from brightness
        for down, encode in zip(self.down, self.encode, strict=True):
            x = down(x)
            x = x + encode(x)
        return self.head(functional.relu(self.gather(x.flatten(1) / 4)))


def draw_batch(scans: Sequence[Examples], rng: np.random.Generator) -> list[torch.Tensor]:
    """Peaks of many scans, mirrored and turned about the body's axis."""
    sizes = np.array([len(labels) for _, labels, _, _ in scans])
    chosen = [(scans[n], rng.integers(sizes[n])) for n in rng.choice(len(scans), _BATCH, p=sizes / sizes.sum())]
    cubes, *targets = (torch.from_numpy(np.stack([scan[part][n] for scan, n in chosen])) for part in range(4))
    cubes, within_cell = cubes.float(), torch.arange(8).reshape(2, 2, 2)
    flipped = np.flatnonzero(rng.random(3) < 0.5).tolist()
    cubes, within_cell = cubes.flip([axis + 2 for axis in flipped]), within_cell.flip(flipped)
    if rng.random() < 0.5:
        cubes, within_cell = cubes.transpose(3, 4), within_cell.transpose(1, 2)
    return [cubes[:, [*within_cell.flatten().tolist(), *range(8, close_up.CHANNELS)]], *targets]


def examples(body: Body, model: Model, seed: int) -> Examples:
    """The peaks that detection would ask about, in one random scan of a body."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    dice = Dice((1, *_SCANS[rng.integers(len(_SCANS))]), close_up.SPACING_MM)
    tracer, *truth, ends_mm = warped_views([(body[0].to(DEVICE), body[1].to(DEVICE))], dice, rng)
    scanned, seen = scan(tracer, ends_mm, dice)
    covered = seen[0].any(dim=(1, 2))
    values, tumour, organs = (image[0, covered].cpu().numpy() for image in (scanned, *truth))
    suv = Image(values, Grid.axial(values.shape, close_up.SPACING_MM), "SUV")
    anatomy = find_anatomy(suv, model)
    scale = uptake_scale(liver_reference(suv, anatomy))
    land = survey(suv, anatomy, scale)
    odds, heights = anatomy.at_peaks(land.peaks_mm), land.basins.heights / scale
    at = tuple(np.rint(suv.grid.to_index(land.peaks_mm)).astype(int).T)
    # A lesion is found by any one of its peaks, so the many lesser peaks of a bulky one count for little.
    lesion, energy = ndimage.label(tumour > 0.1)[0][at], heights**4
    weights = np.where(lesion > 0, np.maximum(energy / np.bincount(lesion, energy)[lesion], 0.15), 1)
    # Easy peaks teach little. Those that are kept stand for the rest.
    chance = np.minimum(np.where(lesion > 0, 2.5 * weights, 0.2 + 8 * odds[:, Organ.LESION]), 1)
    kept = close_up.worth_a_look(odds, heights) & (rng.random(len(odds)) < chance)
    labels = np.where(lesion > 0, Organ.LESION, organs[at])
    cubes = close_up.close_ups(suv, anatomy, land.peaks_mm[kept], scale)
    return cubes, labels[kept], (weights / chance)[kept].astype(np.float32), close_up.log_odds(odds[kept])
