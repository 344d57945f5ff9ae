"""Organ maps, which a simulated body is built around, and the landmarks read from them."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tumetry.core.grid import Grid
from tumetry.core.images import LabelMap
from tumetry.simulate.canvas import Canvas


class Part(IntEnum):
    """The labels of an organ map, numbered as in the public autoPET organ maps."""

    SPLEEN = 1
    KIDNEYS = 2
    LIVER = 3
    BLADDER = 4
    LUNGS = 5
    BRAIN = 6
    HEART = 7
    STOMACH = 8
    PROSTATE = 9
    GLANDS = 10


def is_complete(organs: LabelMap) -> bool:
    """Whether the map has the organs that a body is laid out from."""
    ml = np.bincount(organs.values[organs.values > 0], minlength=len(Part) + 1) * organs.grid.voxel_ml
    least_ml = {Part.KIDNEYS: 80, Part.LIVER: 600, Part.BLADDER: 10, Part.LUNGS: 900, Part.HEART: 250}
    return all(ml[part] >= least for part, least in least_ml.items())


def geometric_organs(rng: np.random.Generator, spacing_mm: float = 4.0) -> LabelMap:
    """An adult's organs as ellipsoids, for when no real organ map is at hand."""
    canvas = Canvas(tuple(round(mm / spacing_mm) for mm in (1080, 400, 520)), spacing_mm)
    heart = np.array([640.0, 180, 285])
    for part, offset, radii in (
        (Part.LUNGS, (20, 32, -95), (128, 82, 62)),
        (Part.LUNGS, (20, 34, 45), (128, 80, 58)),
        (Part.LIVER, (-112, 25, -92), (82, 80, 72)),
        (Part.LIVER, (-88, -15, -30), (40, 42, 70)),
        (Part.STOMACH, (-105, 0, 40), (50, 35, 36)),
        (Part.SPLEEN, (-95, 68, 68), (48, 36, 27)),
        (Part.KIDNEYS, (-178, 62, -95), (52, 27, 27)),
        (Part.KIDNEYS, (-165, 62, 42), (52, 27, 27)),
        (Part.HEART, (0, 0, 0), (52, 52, 66)),
        (Part.BLADDER, (-395, 28, -25), (27, 33, 36)),
        (Part.BRAIN, (345, 0, -25), (60, 82, 66)),
        (Part.GLANDS, (262, -12, -80), (22, 12, 9)),
        (Part.GLANDS, (262, -12, 30), (22, 12, 9)),
    ):
        canvas.ellipsoid(part, heart + offset + rng.normal(0, 2.5, 3), np.array(radii) * rng.uniform(0.94, 1.06, 3))
    names = {int(part): part.name.lower() for part in Part}
    return LabelMap(canvas.labels, Grid.axial(canvas.labels.shape, spacing_mm), names, "automatic")


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Positions as (up, back, left) millimetres, and the line of the spine through them."""

    points: dict[Part, np.ndarray]
    spine_path: np.ndarray
    brain: np.ndarray
    skull_base_mm: float
    lung_low: np.ndarray
    lung_high: np.ndarray

    @classmethod
    def of(cls, parts: np.ndarray, spacing_mm: float) -> "Landmarks":
        index = np.argwhere(parts)
        labels = parts[tuple(index.T)]
        points = {part: index[labels == part] * spacing_mm for part in Part}
        low, high = np.percentile(points[Part.LUNGS], [0.2, 99.8], axis=0)
        middle = (low[2] + high[2]) / 2
        apex = points[Part.LUNGS][points[Part.LUNGS][:, 0] > high[0] - 30].mean(axis=0)
        if len(points[Part.BRAIN]) * spacing_mm**3 > 50_000:
            base = float(np.percentile(points[Part.BRAIN][:, 0], 0.5))
            brain = np.array([base + 62, *points[Part.BRAIN].mean(axis=0)[1:]])
            # A brain cut off by the scan is mostly cerebellum, which lies behind the centre.
            brain[1] -= 22 * np.clip(1 - np.ptp(points[Part.BRAIN][:, 0]) / 100, 0, 1)
        else:
            base = float(high[0] + 130)
            brain = np.array([base + 62, apex[1] - 30, middle])
        bladder, kidneys = points[Part.BLADDER].mean(axis=0), points[Part.KIDNEYS].mean(axis=0)
        waist = np.clip(kidneys[0], bladder[0] + 150, max(high[0] - 190, bladder[0] + 151))
        spine_path = np.array([
            (bladder[0] - 10, bladder[1] + 88, bladder[2]),
            (bladder[0] + 55, bladder[1] + 72, bladder[2]),
            (bladder[0] + 115, (bladder[1] + 2 * kidneys[1]) / 3 - 8, (bladder[2] + middle) / 2),
            (waist, kidneys[1] - 4, middle),
            (high[0] - 130, high[1] - 45, middle),
            (high[0] - 10, apex[1] + 2, middle),
            (max(base - 60, high[0]), (apex[1] + brain[1]) / 2 - 8, (middle + brain[2]) / 2),
            (max(base, high[0] + 10), brain[1] + 2, brain[2]),
        ])  # fmt: skip
        return cls(points, spine_path, brain, base, low, high)

    def centre(self, part: Part) -> np.ndarray:
        return self.points[part].mean(axis=0)

    def spine(self, z: float, back: float = 0, left: float = 0) -> np.ndarray:
        """A point at height `z`, offset from the centre of the vertebral body."""
        heights, backs, lefts = self.spine_path.T
        return np.array([z, np.interp(z, heights, backs) + back, np.interp(z, heights, lefts) + left])
