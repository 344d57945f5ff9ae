"""Simulated tumours: drawn from shapes, or cut from real scans and pasted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumetry.core.grid import Box, Grid
from tumetry.core.images import Image, LabelMap
from tumetry.imaging.regions import bounding_box, box_around
from tumetry.imaging.resample import resample
from tumetry.simulate.tissues import Tissue as T
from tumetry.simulate.uptake import log_uniform, random_field

# How often disease starts in each tissue, where that tissue is in view.
_SITES = {
    **{T.NODES: 30, T.LUNG: 12, T.LIVER: 9, T.SPINE: 6, T.BONE: 9, T.MUSCLE: 8, T.FAT: 4, T.MEDIASTINUM: 5},
    **{T.VISCERAL_FAT: 4, T.BREAST: 7, T.SPLEEN: 2.5, T.SKIN: 1.5, T.OESOPHAGUS: 1.5, T.TONSIL: 0.7, T.PROSTATE: 1},
    **{T.SALIVARY: 0.5, T.STOMACH: 0.5, T.MOUTH: 0.4, T.LARYNX: 0.3, T.THYROID: 0.3, T.NOSE: 0.2, T.UTERUS: 0.6},
    **{T.ADRENAL: 1.5, T.PANCREAS: 1, T.SIGMOID: 0.5, T.RIGHT_COLON: 0.3, T.JEJUNUM: 0.6},
}
# Where normal uptake is common, only a mass can be told from it.
_BUSY = (T.TONSIL, T.MOUTH, T.SALIVARY, T.STOMACH, T.LARYNX, T.NOSE, T.UTERUS, T.SIGMOID, T.RIGHT_COLON, T.JEJUNUM)
_CONFINING = {**dict.fromkeys((T.SPINE, T.BONE), (T.SPINE, T.BONE)), **{t: (t,) for t in (T.LIVER, T.SPLEEN, T.LUNG)}}
_NEIGHBOURS = (T.MYOCARDIUM, T.HEART_BLOOD, T.KIDNEY, T.BLADDER)
_NEVER_INVADED = (
    *(*_NEIGHBOURS, T.AIR, T.CATHETER, T.HEART_SPOT, T.HEART_BASE, T.RIGHT_HEART, T.CALYX),
    *(T.PELVIS_LEFT, T.PELVIS_RIGHT, T.GREY_MATTER, T.WHITE_MATTER),
)


@dataclass(frozen=True, eq=False)
class Tumour:
    """A lesion to draw. `pattern` is a real tumour from `cut_out`; without one the lesion is a lumpy ellipsoid.

    With `within`, it keeps to those tissues, and so takes the shape of a vertebra or of an organ's edge.
    """

    centre_mm: np.ndarray
    diameter_mm: float
    suv: float
    seed: int = 0
    patchiness: float = 0.0
    necrotic: bool = False
    pattern: Image | None = None
    lumpiness: float = 0.1
    within: tuple[int, ...] = ()


def cut_out(suv: Image, mask: np.ndarray) -> Image:
    """A real tumour's uptake, centred on the origin, with 0 outside its outline."""
    box = bounding_box(mask, 1)
    values = np.where(mask[box], suv.values[box], 0).astype(np.float32)
    affine = suv.grid.crop(box).affine
    affine[:3, 3] = -affine[:3, :3] @ np.array(ndimage.center_of_mass(mask[box]))
    return Image(values, Grid(values.shape, affine), "SUV")


def footprint(tumour: Tumour, grid: Grid) -> tuple[Box, np.ndarray, np.ndarray] | None:
    """The box that a tumour occupies, the share of each voxel that it fills, and its SUV. None if out of view."""
    rng = np.random.default_rng(tumour.seed)
    stretch = np.exp(np.clip(rng.normal(0, rng.choice([0.16, 0.16, 0.4]), 3), -0.55, 0.55))
    radii_mm = tumour.diameter_mm / 2 * stretch / stretch.prod() ** (1 / 3)
    turn = Rotation.random(rng=rng).as_matrix()
    spans_mm = np.linalg.norm(turn * radii_mm[:, None], axis=0) * (1.15 + 3 * tumour.lumpiness)
    reach = (spans_mm + 4 if tumour.pattern is None else 1.3 * tumour.diameter_mm) / grid.spacing_mm
    centre = grid.to_index(tumour.centre_mm)
    box = box_around(centre - reach, centre + reach, grid.shape)
    if any(side.stop <= side.start for side in box):
        return None
    local = grid.crop(box)
    if tumour.pattern is not None:
        pattern = tumour.pattern
        own_mm = (6000 / np.pi * np.count_nonzero(pattern.values) * pattern.grid.voxel_ml) ** (1 / 3)
        affine = np.diag([*(rng.choice([-1, 1], 3) * tumour.diameter_mm / own_mm), 1]) @ pattern.grid.affine
        affine[:3, 3] += tumour.centre_mm
        placed = Grid(pattern.grid.shape, affine)
        fill = resample(Image((pattern.values > 0).astype(np.float32), placed, "1"), local).values
        uptake = resample(Image(pattern.values, placed, "1"), local).values / np.maximum(fill, 1e-3)
        return box, fill, uptake * (tumour.suv / pattern.values.max())

    z, y, x = ((axis - c).astype(np.float32) for axis, c in zip(np.ogrid[box], centre, strict=True))
    steps = (turn * grid.spacing_mm / radii_mm[:, None]).tolist()
    radius = np.sqrt(sum((a * z + b * y + c * x) ** 2 for a, b, c in steps))
    radius = radius * np.exp(tumour.lumpiness * random_field(local, tumour.diameter_mm / rng.uniform(2, 4), rng))
    fill = np.clip((1 - radius) / (grid.spacing_mm / radii_mm).mean() + 0.5, 0, 1)
    uptake = np.exp(tumour.patchiness * (random_field(local, max(12, tumour.diameter_mm / 5), rng) - 0.7))
    if tumour.necrotic:
        uptake = uptake * np.clip((radius - rng.uniform(0.3, 0.65)) * 5, 0.1, 1)
    return box, fill.astype(np.float32), (uptake * tumour.suv).astype(np.float32)


def add_tumours(suv: np.ndarray, body: LabelMap, tumours: Sequence[Tumour]) -> np.ndarray:
    """Draw tumours into `suv`, and return them numbered from 1."""
    labels = np.zeros(body.grid.shape, np.uint16)
    invadable = ~np.isin(np.arange(len(T)), _NEVER_INVADED)
    for number, tumour in enumerate(tumours, 1):
        if drawn := footprint(tumour, body.grid):
            box, fill, uptake = drawn
            fill = fill * (np.isin(body.values[box], tumour.within) if tumour.within else invadable[body.values[box]])
            if tumour.pattern is not None and tumour.seed % 2:  # a cold part may leave its host's uptake as it was
                uptake = np.maximum(uptake, suv[box])
            suv[box] += fill * (uptake - suv[box])
            labels[box][fill >= min(0.5, max(float(fill.max()), 0.15))] = number
    return labels


def random_tumours(
    body: LabelMap, suv: np.ndarray, count: int, rng: np.random.Generator, patterns: Sequence[Image] = ()
) -> list[Tumour]:
    """About `count` lesions in likely places, some clustered and some against an organ, all hotter than their site."""
    sample = rng.integers(body.values.size, size=min(body.values.size, 200_000))
    sampled = body.values.ravel()[sample]
    present = np.bincount(sampled, minlength=len(T)) > 0
    odds = np.array([_SITES.get(tissue, 1.5 * (tissue in _NEIGHBOURS)) for tissue in T]) * present
    odds *= rng.gamma(0.8, size=len(T))  # each disease has its favourite sites
    tumours: list[Tumour] = []
    avidity = log_uniform(rng, 3.5, 20)
    while len(tumours) < count and odds.any():
        site = rng.choice(len(T), p=odds / odds.sum())
        voxel = rng.choice(sample[sampled == site])
        centre = body.grid.positions_mm(voxel)
        bulky = rng.random() < (0.6 if site in _NEIGHBOURS else 0.13) * min(1, 15 / count)
        diameter = log_uniform(rng, 35, 135) if bulky else log_uniform(rng, 8, 36)
        host = float(suv.ravel()[voxel])
        if site in _NEIGHBOURS:
            diameter = max(diameter, 15)
            centre, host = _just_outside(body, centre, rng.uniform(0.2, 0.55) * diameter, rng), 1.5
        elif site in _BUSY:
            diameter = max(diameter, rng.uniform(20, 40))
        least = (1.3 * host + 1.7) * max(1, 14 / diameter)
        within = _CONFINING.get(T(site), ()) if rng.random() < 0.6 else ()
        for _ in range(rng.integers(2, 9) if site == T.NODES and rng.random() < 0.3 else 1):
            real = bool(patterns) and diameter > 16 and rng.random() < (0.5 if bulky else 0.25)
            tumours.append(
                Tumour(
                    centre,
                    diameter,
                    max(avidity * rng.lognormal(-0.15 * real, 0.35), least * (1.25 if real else 1)),
                    seed=int(rng.integers(2**31)),
                    patchiness=rng.uniform(0.03, 0.4 if bulky else 0.2),
                    necrotic=bulky and rng.random() < 0.35,
                    pattern=patterns[int(rng.integers(len(patterns)))] if real else None,
                    lumpiness=log_uniform(rng, 0.04, 0.25 if bulky else 0.16),
                    within=within,
                )
            )
            centre = centre + rng.normal(0, 1, 3) * (0.45, 0.45, 1) * (0.6 * diameter + 8)
            diameter = max(10, min(diameter, 50) * rng.uniform(0.6, 1.2))
    return tumours


def stray_tumours(
    body: LabelMap, suv: np.ndarray, count: int, rng: np.random.Generator, patterns: Sequence[Image]
) -> list[Tumour]:
    """Real masses anywhere in the body, so that an unusual place alone never rules one out."""
    sample = rng.integers(body.values.size, size=20_000)
    sample = sample[~np.isin(body.values.ravel()[sample], _NEVER_INVADED)]
    hosts = suv.ravel()[sample].astype(float)
    odds = np.minimum(hosts, 2)  # busy places are the hard ones
    return [
        Tumour(
            body.grid.positions_mm(sample[n]),
            log_uniform(rng, 20, 80),
            max(log_uniform(rng, 5, 16), 1.5 * hosts[n] + 2.5),
            seed=int(rng.integers(2**31)),
            pattern=patterns[int(rng.integers(len(patterns)))],
        )
        for n in rng.choice(len(sample), count if patterns else 0, p=odds / odds.sum())
    ]


def _just_outside(body: LabelMap, inside_mm: np.ndarray, gap_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A point `gap_mm` past where a random line leaves the organ."""
    direction = rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    line = inside_mm + np.arange(0, 120, 4)[:, None] * direction
    tissues = ndimage.map_coordinates(body.values, body.grid.to_index(line).T, order=0)
    return line[np.isin(tissues, _NEVER_INVADED).argmin()] + gap_mm * direction
