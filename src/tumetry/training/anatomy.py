"""The simulated patches that the built-in anatomy network learns from."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumetry.core.grid import Grid
from tumetry.core.images import Image, LabelMap
from tumetry.core.organs import ORGAN_NAMES, Organ
from tumetry.nets.model import Channel, ModelSpec
from tumetry.simulate.lesions import add_tumours, random_tumours
from tumetry.simulate.uptake import log_uniform, normal_uptake, random_field, scanned

SPACING_MM = 6.0
PATCH = (80, 48, 64)
SPEC = ModelSpec(
    name="anatomy",
    kind="anatomy",
    channels=(Channel(role="suv", normalisation="log1p"),),
    spacing_mm=(SPACING_MM, SPACING_MM, SPACING_MM),
    patch=PATCH,
    labels=tuple(ORGAN_NAMES.items()),
    source="PET simulated round the autoPET organ maps",
    licence="see card.md",
)
WIDTHS = (32, 64, 96, 128)


def draw_batch(bodies: Sequence[LabelMap], patterns: Sequence[Image], rng: np.random.Generator) -> list[np.ndarray]:
    """Two freshly simulated patches: inputs, labels and loss weights."""
    patches = [_draw_patch(bodies[int(rng.integers(len(bodies)))], patterns, rng) for _ in range(2)]
    suv, labels = np.stack([p[0] for p in patches]), np.stack([p[1] for p in patches])
    return [np.log1p(suv)[:, None], labels, np.stack([_weights(patch, rng) for patch in suv])]


def _draw_patch(body: LabelMap, patterns: Sequence[Image], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    view = _warped_view(body, rng)
    suv, labels = normal_uptake(view, rng)
    count = (0, rng.integers(1, 4), rng.integers(2, 9), rng.integers(8, 30))[rng.choice(4, p=(0.15, 0.35, 0.36, 0.14))]
    labels[add_tumours(suv, view, random_tumours(view, suv, int(count), rng, patterns)) > 0] = Organ.LESION
    for axis, shift in enumerate(rng.uniform(0, 0.3, 3)):  # real structures are not centred on voxels
        lines = np.moveaxis(suv, axis, 0)[:: rng.choice([-1, 1])]
        lines[1:] += np.float32(shift) * (lines[:-1] - lines[1:])

    seen = _field_of_view(rng)
    image = scanned(Image(suv, view.grid, "SUV").crop(seen), rng, rng.uniform(5, 11), log_uniform(rng, 0.04, 0.34))
    inputs, targets = np.zeros_like(suv), np.zeros_like(labels)
    inputs[seen] = (image.values / 2) ** np.float32(rng.uniform(0.9, 1.1)) * np.float32(2 * rng.lognormal(0, 0.22))
    targets[seen] = labels[seen]
    return inputs, targets


def _warped_view(body: LabelMap, rng: np.random.Generator) -> LabelMap:
    """A patch of the body, resized, turned and bent, so that no drawn shape stays regular."""
    grid = Grid.axial(PATCH, SPACING_MM)
    size = rng.uniform(0.55, 0.85) if rng.random() < 0.07 else rng.uniform(0.88, 1.12)  # children too
    steps = Rotation.from_rotvec(rng.normal(0, (0.09, 0.05, 0.06))).as_matrix() / (size * rng.uniform(0.93, 1.07, 3))
    steps = (steps * SPACING_MM / body.grid.spacing_mm[:, None]).astype(np.float32)
    centre = np.array(body.grid.shape) * rng.normal((rng.uniform(0.1, 0.95), 0.55, 0.5), (0, 0.055, 0.085))
    axes = np.ix_(*(np.arange(n, dtype=np.float32) - n / 2 for n in PATCH))
    bend = np.float32(rng.uniform(1, 5) / body.grid.spacing_mm[0])
    index = [
        row[0] * axes[0] + row[1] * axes[1] + row[2] * axes[2] + np.float32(middle) + bend * random_field(grid, 48, rng)
        for row, middle in zip(steps, centre, strict=True)
    ]
    voxels = np.ravel_multi_index(tuple(i.astype(np.intp) for i in index), body.grid.shape, mode="clip")
    within = [(i >= 0) & (i < n) for i, n in zip(index, body.grid.shape, strict=True)]
    return LabelMap(body.values.take(voxels) * (within[0] & within[1] & within[2]), grid, body.names, "automatic")


def _field_of_view(rng: np.random.Generator) -> tuple[slice, ...]:
    """Usually everything; sometimes a few beds, or a crop round one region."""
    kind = rng.random()
    kept = [int(n * rng.uniform(0.35, 1)) if kind < (0.3 if axis == 0 else 0.05) else n for axis, n in enumerate(PATCH)]
    return tuple(slice((n - k) // 2, (n - k) // 2 + k) for n, k in zip(PATCH, kept, strict=True))


def _weights(suv: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Peaks count most, since detection asks about them. Weighting by the input alone keeps scores calibrated."""
    prominent = suv > 1.35 * ndimage.uniform_filter(suv, 5) + 0.45
    peaks = prominent & (suv >= ndimage.maximum_filter(suv, 3))
    sampled = rng.random(suv.shape, np.float32) < np.clip(suv * 0.1, 0.01, 0.35)
    return (sampled + 1.5 * prominent + 14 * peaks).astype(np.float32)
