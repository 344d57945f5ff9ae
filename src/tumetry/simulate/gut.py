"""The bowel of a simulated body, which no organ map has."""

import numpy as np
from scipy import ndimage

from tumetry.simulate.canvas import Canvas, wander
from tumetry.simulate.organ_maps import Landmarks, Part
from tumetry.simulate.tissues import Tissue as T

GUT = (T.SMALL_BOWEL, T.JEJUNUM, T.ILEUM, T.RIGHT_COLON, T.LEFT_COLON, T.SIGMOID, T.BOWEL_CONTENT)
_OVER = (T.VISCERAL_FAT,)


def draw_gut(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    bladder = marks.centre(Part.BLADDER)
    top = max(float(np.percentile(marks.points[Part.LIVER][:, 0], 12)), bladder[0] + 150)
    flank = (marks.lung_high[2] - marks.lung_low[2]) / 2 - rng.uniform(25, 45)
    _colon(canvas, marks, rng, top, flank)
    duodenum = [(top + 35, -70, -20), (top + 10, -40, -48), (top - 35, -38, -30), (top - 25, -45, 25)]
    canvas.tube(T.SMALL_BOWEL, wander([marks.spine(*at) for at in duodenum], 4, rng), rng.uniform(7, 12), _OVER)
    pancreas = [(top, -48, -22), (top + 30, -58, 15), (top + 45, -15, 75)]
    canvas.tube(T.PANCREAS, [marks.spine(*at) for at in pancreas], (14, 10, 9), _OVER)
    for tissue, low, high, loops in (
        (T.SMALL_BOWEL, bladder[0] + 110, top + 15, 4),
        (T.ILEUM, bladder[0] + 25, bladder[0] + 130, 4),
        (T.JEJUNUM, bladder[0] + 60, top + 15, rng.integers(2, 12)),
    ):
        for _ in range(loops):
            start = marks.spine(rng.uniform(low, high), rng.uniform(-115, -45), rng.uniform(-0.8, 1) * flank)
            if tissue == T.ILEUM:
                start[1:] = bladder[1:] + rng.uniform((-35, -75), (35, 55))
            heading = ndimage.gaussian_filter1d(rng.normal(size=(12, 3)), rng.uniform(0.8, 1.6), axis=0)
            steps = 16 * heading / np.linalg.norm(heading, axis=1, keepdims=True)
            canvas.tube(tissue, start + np.cumsum(steps, axis=0), rng.uniform(5, 12), _OVER)
    for _ in range(rng.integers(2, 9)):
        centre = marks.spine(rng.uniform(bladder[0] + 70, top + 20), rng.uniform(-125, -60), rng.uniform(-flank, flank))
        canvas.ellipsoid(T.GAS, centre, rng.uniform(10, 34, 3), _OVER)


def _colon(canvas: Canvas, marks: Landmarks, rng: np.random.Generator, top: float, flank: float) -> None:
    bladder = marks.centre(Part.BLADDER)
    caecum = np.add(bladder, (rng.uniform(45, 125), rng.uniform(-35, 0), 15 - flank))
    hepatic = marks.spine(top + rng.uniform(-30, 15), rng.uniform(-75, -30), -flank)
    splenic = marks.spine(top + rng.uniform(15, 85), rng.uniform(-70, -20), flank)
    sag = marks.spine(top - rng.uniform(-10, 110), rng.uniform(-135, -95))
    brim = np.add(bladder, (85, -15, flank - 10))
    loop = bladder + rng.uniform((40, -35, -40), (110, 15, 25))
    rectum = [np.add(bladder, step) for step in ((45, 55, 0), (-10, 60, 0), (-45, 55, 0))]
    for tissue, points, radius_mm in (
        (T.RIGHT_COLON, [caecum, marks.spine(top - 60, -25, -flank), hepatic], rng.uniform(11, 25)),
        (T.LEFT_COLON, [hepatic, marks.spine(top - 25, -100, -45), sag, splenic], rng.uniform(7, 17)),
        (T.LEFT_COLON, [splenic, marks.spine(top - 50, -12, flank + 8), brim], rng.uniform(6, 14)),
        (T.SIGMOID, [brim, loop, *rectum], rng.uniform(6, 14)),
    ):
        path = wander(points, 6, rng)
        radii = radius_mm * rng.uniform(0.75, 1.2, len(path))
        canvas.tube(tissue, path, radii, _OVER)
        if radius_mm > 13 and rng.random() < 0.5:
            canvas.tube(T.BOWEL_CONTENT, path, radii - rng.uniform(6, 9), (tissue,))
