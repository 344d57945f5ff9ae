"""The organs of a simulated body: those of its organ map in finer detail, and those that the map lacks."""

import numpy as np
from scipy import ndimage

from tumetry.imaging.regions import bounding_box
from tumetry.simulate.canvas import Canvas
from tumetry.simulate.frame import SIDES, SOFT
from tumetry.simulate.organ_maps import Landmarks, Part
from tumetry.simulate.tissues import Tissue as T

GUT = (T.SMALL_BOWEL, T.ILEUM, T.RIGHT_COLON, T.LEFT_COLON)
_WHOLE_ORGANS = {
    Part.SPLEEN: T.SPLEEN,
    Part.KIDNEYS: T.KIDNEY,
    Part.LIVER: T.LIVER,
    Part.BLADDER: T.BLADDER,
    Part.LUNGS: T.LUNG,
    Part.BRAIN: T.GREY_MATTER,
    Part.HEART: T.HEART_BLOOD,
    Part.STOMACH: T.STOMACH,
    Part.PROSTATE: T.PROSTATE,
    Part.GLANDS: T.SALIVARY,
}


def draw_viscera(canvas: Canvas, parts: np.ndarray, marks: Landmarks, rng: np.random.Generator, female: bool) -> None:
    for part, tissue in _WHOLE_ORGANS.items():
        canvas.labels[tuple(np.rint(marks.points[part] / canvas.spacing_mm).astype(int).T)] = tissue
    _hollow(canvas, parts == Part.BRAIN, T.WHITE_MATTER, rng.uniform(16, 30))
    _hollow(canvas, parts == Part.STOMACH, T.GAS, rng.uniform(6, 14))
    _heart(canvas, marks, rng)
    _vessels(canvas, marks, rng)
    _bowel(canvas, marks, rng)
    _urinary_tract(canvas, marks, rng)
    _perineum(canvas, marks, rng, female)
    _head_and_neck(canvas, marks, rng)
    _nodal_stations(canvas, marks)


def _hollow(canvas: Canvas, organ: np.ndarray, inside: T, wall_mm: float) -> None:
    if organ.any():
        box = bounding_box(organ, 1)
        canvas.paint(inside, ndimage.distance_transform_edt(organ[box]) * canvas.spacing_mm > wall_mm, box=box)


def _heart(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    heart = marks.points[Part.HEART]
    axis = np.array([-0.45, -0.55, 0.7]) + rng.normal(0, 0.1, 3)
    axis /= np.linalg.norm(axis)
    apex = heart[heart @ axis > np.percentile(heart @ axis, 98)].mean(axis=0)
    length, radius, wall = rng.uniform(48, 62), rng.uniform(29, 41), rng.uniform(9, 16)
    centre = apex - axis * (length - 8) + (0, 6, 3)
    for tissue, middle, thickness in (
        (T.RIGHT_HEART, centre + np.array([-3, -14, -30]), 6),
        (T.MYOCARDIUM, centre, wall),
    ):
        box, (z, y, x) = canvas.window(middle - length, middle + length)
        z, y, x = z - middle[0], y - middle[1], x - middle[2]
        along = z * axis[0] + y * axis[1] + x * axis[2]
        across = z**2 + y**2 + x**2 - along**2
        outer = (along / length) ** 2 + across / radius**2 <= 1
        inner = (along / (length - thickness)) ** 2 + across / (radius - thickness) ** 2 <= 1
        shell = outer & ~inner & (along > -0.62 * length)
        over = (T.HEART_BLOOD, T.RIGHT_HEART, *((T.LUNG, *SOFT) if tissue == T.MYOCARDIUM else ()))
        canvas.paint(T.HEART_BLOOD, inner, over, box)
        canvas.paint(tissue, shell, over, box)
    canvas.paint(T.HEART_BASE, along < -0.15 * length, (T.MYOCARDIUM,), box)


def _vessels(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    apex, heart, bladder = marks.lung_high[0], marks.centre(Part.HEART), marks.centre(Part.BLADDER)
    fork, radius = bladder[0] + 125, rng.uniform(10.5, 15)
    arch = marks.spine(apex - 58, -35, 14)
    rising = [np.add(heart, (25, 0, -25)), np.array([apex - 80, heart[1] + 8, heart[2] - 30]), arch]
    canvas.tube(T.VESSEL, rising, radius + 2, SOFT)
    falling = [
        arch,
        marks.spine(apex - 80, -10, 27),
        marks.spine(apex - 150, -16, 25),
        marks.spine(apex - 230, -29, 12),
    ]
    canvas.tube(T.AORTA, falling, radius, (*SOFT, T.LUNG, T.BONE))
    canvas.tube(T.VESSEL, [falling[-1], marks.spine(fork, -30, 5)], radius - 3, SOFT)
    canvas.tube(T.VESSEL, [marks.spine(apex - 240, -30, -25), marks.spine(fork, -25, -16)], 10, SOFT)
    for side in SIDES:
        iliac = [marks.spine(fork, -28), np.add(bladder, (55, 20, side * 48)), np.add(bladder, (-30, -5, side * 66))]
        canvas.tube(T.VESSEL, iliac, 7.5, SOFT)
        canvas.tube(
            T.VESSEL, [arch, marks.spine(apex, -22, side * 24), marks.spine(apex + 110, -12, side * 32)], 6, SOFT
        )
        hilum = [
            marks.spine(apex - 100, -48),
            marks.spine(apex - 112, -32, side * 48),
            marks.spine(apex - 145, -15, side * 68),
        ]
        canvas.tube(T.MEDIASTINUM, hilum, (13, 11, 4), (T.LUNG,))
        arm = [
            marks.spine(apex - 45, -52),
            marks.spine(apex - 8, -35, side * 45),
            marks.spine(apex - 25, -22, side * 140),
        ]
        canvas.tube(T.VESSEL, arm, rng.uniform(5, 8), SOFT)
    canvas.ellipsoid(T.THYMUS, (apex - 75, heart[1] - 22, heart[2] - 15), (28, 13, 24), SOFT)
    gullet = [marks.spine(apex + 25, -17), marks.spine(apex - 120, -27), marks.spine(heart[0] - 55, -48, 14)]
    canvas.tube(T.OESOPHAGUS, gullet, rng.uniform(5, 8), SOFT)


def _bowel(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    bladder = marks.centre(Part.BLADDER)
    top = max(float(np.percentile(marks.points[Part.LIVER][:, 0], 12)), bladder[0] + 150)
    flank = (marks.lung_high[2] - marks.lung_low[2]) / 2 - 38
    over = (T.VISCERAL_FAT,)

    def wander(points: list[np.ndarray], jitter_mm: float) -> np.ndarray:
        path = ndimage.zoom(np.array(points), (2.5, 1), order=1, mode="nearest")
        return path + rng.normal(0, jitter_mm, path.shape)

    caecum, hepatic = np.add(bladder, (rng.uniform(55, 110), -15, 15 - flank)), marks.spine(top - 15, -45, -flank)
    splenic = marks.spine(top + 40, -35, flank)
    transverse = [hepatic, marks.spine(top - 25, -100, -45), marks.spine(top - rng.uniform(10, 90), -108), splenic]
    descending = [splenic, marks.spine(top - 50, -12, flank + 8), np.add(bladder, (85, -15, flank - 10))]
    sigmoid = [np.add(bladder, step) for step in ((rng.uniform(40, 80), 0, 0), (45, 55, 0), (-10, 60, 0), (-45, 55, 0))]
    canvas.tube(
        T.RIGHT_COLON, wander([caecum, marks.spine(top - 60, -25, -flank), hepatic], 6), rng.uniform(11, 21), over
    )
    canvas.tube(T.LEFT_COLON, wander([*transverse, *descending[1:], *sigmoid], 7), rng.uniform(7, 14), over)
    for tissue, low, high, loops in (
        (T.SMALL_BOWEL, bladder[0] + 110, top + 15, 5),
        (T.ILEUM, bladder[0] + 25, bladder[0] + 130, 4),
    ):
        for _ in range(loops):
            start = marks.spine(rng.uniform(low, high), rng.uniform(-105, -45), rng.uniform(-0.8, 1) * flank)
            if tissue == T.ILEUM:
                start[1:] = bladder[1:] + rng.uniform((-35, -75), (35, 55))
            heading = ndimage.gaussian_filter1d(rng.normal(size=(9, 3)), 0.8, axis=0)
            steps = 22 * heading / np.linalg.norm(heading, axis=1, keepdims=True)
            canvas.tube(tissue, start + np.cumsum(steps, axis=0), rng.uniform(6, 12), over)
    for _ in range(rng.integers(2, 9)):
        centre = marks.spine(rng.uniform(bladder[0] + 70, top + 20), rng.uniform(-125, -60), rng.uniform(-flank, flank))
        canvas.ellipsoid(T.GAS, centre, rng.uniform(10, 30, 3), over)


def _urinary_tract(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    bladder, both = marks.centre(Part.BLADDER), marks.points[Part.KIDNEYS]
    lost = rng.choice(SIDES) if rng.random() < 0.06 else 0
    over = (*SOFT, *GUT, T.VESSEL, T.GAS, T.LIMB_MUSCLE)
    for side, pelvis, ureter in ((1, T.PELVIS_LEFT, T.URETER_LEFT), (-1, T.PELVIS_RIGHT, T.URETER_RIGHT)):
        kidney = both[side * (both[:, 2] - marks.spine(both[:, 0].mean())[2]) > 0]
        if len(kidney) * canvas.spacing_mm**3 < 30_000:
            continue
        centre = kidney.mean(axis=0)
        route = [marks.spine(centre[0] - 60, -20, side * 40), marks.spine(bladder[0] + 115, -32, side * 36)]
        route += [np.add(bladder, (62, 28, side * 46)), np.add(bladder, (22, 42, side * 44))]
        if side == lost:
            canvas.labels[tuple(np.rint(kidney / canvas.spacing_mm).astype(int).T)] = T.VISCERAL_FAT
            if rng.random() < 0.6:
                continue
            centre, route = np.add(bladder, (85, -10, side * 72)), []  # a transplant in the iliac fossa
            canvas.ellipsoid(T.KIDNEY, centre, (52, 27, 28), (*over, T.BONE))
        hilum = np.add(centre, (-6, -9, -side * 15))
        for _ in range(rng.integers(3, 7)):
            tip = centre + rng.uniform(-1, 1, 3) * (36, 11, 11)
            canvas.tube(T.CALYX, [tip, (tip + hilum) / 2], (rng.uniform(4, 8), 3.5), (*over, T.KIDNEY))
        size = rng.uniform(5, 11) if rng.random() < 0.8 else rng.uniform(11, 21)
        outlet = np.add(hilum, (-rng.uniform(14, 28), -6, -side * rng.uniform(6, 16)))
        canvas.tube(pelvis, [hilum, outlet], (size, 0.6 * size), (*over, T.KIDNEY, T.CALYX))
        path = np.array([outlet, *(p + rng.normal(0, 6, 3) for p in route), np.add(bladder, (0, 22, side * 20))])
        path = ndimage.zoom(path, (2, 1), order=1, mode="nearest")
        canvas.tube(ureter, path, rng.uniform(2.5, 5.5, len(path)) * rng.choice([1, 1, 1, 1.5]), over)


def _perineum(canvas: Canvas, marks: Landmarks, rng: np.random.Generator, female: bool) -> None:
    floor = marks.centre(Part.BLADDER)
    floor[0] = marks.points[Part.BLADDER][:, 0].min()
    canvas.tube(T.URETHRA, [floor, np.add(floor, (-rng.uniform(12, 40), 6, 0))], (6, 4), (*SOFT, T.PROSTATE))
    canvas.tube(T.ANUS, [np.add(floor, (-30, 52, 0)), np.add(floor, (-55, 62, 0))], rng.uniform(7, 12), SOFT)
    if female:
        canvas.ellipsoid(T.UTERUS, floor + rng.normal((50, 38, 0), 8), rng.uniform(12, 28, 3), SOFT)
        canvas.tube(T.PERINEUM, [np.add(floor, (5, 30, 0)), np.add(floor, (-55, 5, 0))], 10, SOFT)
    else:
        # Closed thighs push the scrotum up in front of them.
        angle, size = rng.uniform(0.3, 1.45), rng.uniform(0.8, 1.35)
        scrotum = floor + rng.uniform(85, 125) * np.array([-np.cos(angle), -np.sin(angle), rng.normal(0, 0.06)])
        root = [np.add(floor, (-50, 25, 0)), np.add(floor, (-38, -30, 0)), np.add(scrotum, (20, -15, 0))]
        canvas.tube(T.PERINEUM, root, rng.uniform(10, 17), (T.AIR, T.SKIN, *SOFT))
        canvas.ellipsoid(T.PERINEUM, scrotum, np.array([31, 25, 32]) * size, (T.AIR, T.SKIN, T.FAT))
        for side in SIDES:
            centre = scrotum + rng.normal((0, 0, side * 14), (6, 4, 2))
            canvas.ellipsoid(T.TESTIS, centre, np.array([21, 15, 13]) * size)
    for _ in range(rng.integers(1, 3)):
        spot = floor + rng.normal((-85, -25, 0), (14, 28, 12))
        canvas.ellipsoid(T.SKIN_URINE, spot, rng.uniform(4, 13, 3), (T.AIR, T.SKIN, T.FAT))


def _head_and_neck(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    base, apex = marks.skull_base_mm, marks.lung_high[0]
    nod, size = rng.normal(0, 0.18), rng.uniform(0.8, 1.25)
    over = (*SOFT, T.NECK_MUSCLE, T.BROWN_FAT, T.OESOPHAGUS)

    def face(up: float, front: float, left: float) -> np.ndarray:
        return marks.spine(base, -front, left) + np.array([up + nod * front, 0, 0]) + rng.normal(0, 1.5, 3)

    voice, throat = max(base - rng.uniform(75, 120), apex + 12), rng.uniform(0.8, 1.7)
    for side in SIDES:
        canvas.tube(T.EYE_MUSCLE, [face(42, 52, side * 20), face(42, 76, side * 32)], 6, over)
        canvas.ellipsoid(T.TONSIL, face(-30, 27, side * 16), np.array([14, 8, 7]) * size, over)
        canvas.tube(T.MOUTH, [face(-55, 78, side * 6), face(-55, 55, side * 17)], 6 * size, over)
        canvas.tube(
            T.LARYNX,
            [marks.spine(voice, -23, side * 7), marks.spine(voice + rng.uniform(-4, 14), -42, side * 3)],
            5 * throat,
            over,
        )
        canvas.ellipsoid(T.THYROID, marks.spine(voice - 30, -27, side * 18), np.array([19, 9, 8]) * size, over)
        if rng.random() < 0.5:
            canvas.ellipsoid(T.LARYNX, marks.spine(voice - 8, -19, side * 7), np.array([13, 6, 7]) * throat, over)
    canvas.ellipsoid(T.TONSIL, face(-52, 32, 0), np.array([9, 6, 13]) * size, over)
    canvas.ellipsoid(T.NOSE, face(5, 25, 0), np.array([9, 8, 13]) * size, over)
    canvas.tube(T.NOSE, [face(12, 50, 0), face(10, 98, 0)], 9 * size, over)
    canvas.ellipsoid(T.MOUTH, face(-14, 44, 0), np.array([6, 13, 12]) * size, over)
    if rng.random() < 0.4:
        canvas.ellipsoid(T.MOUTH, face(-32, rng.uniform(60, 88), 0), np.array([10, 16, 19]) * size, over)


def _nodal_stations(canvas: Canvas, marks: Landmarks) -> None:
    apex, base, bladder = marks.lung_high[0], marks.skull_base_mm, marks.centre(Part.BLADDER)
    flank = (marks.lung_high[2] - marks.lung_low[2]) / 2
    for side in SIDES:
        chains = [
            [
                marks.spine(base - 35, -10, side * 42),
                marks.spine(apex + 20, -15, side * 38),
                marks.spine(apex, -22, side * 70),
            ],
            [marks.spine(apex - 30, -25, side * (flank - 15)), marks.spine(apex - 90, -30, side * (flank + 14))],
            [
                marks.spine(apex - 25, -35, side * 14),
                marks.spine(apex - 105, -38, side * 12),
                marks.spine(apex - 112, -32, side * 48),
            ],
            [marks.spine(bladder[0] + 270, -30, side * 16), marks.spine(bladder[0] + 130, -28, side * 16)],
            [
                np.add(bladder, (65, 22, side * 58)),
                np.add(bladder, (5, -5, side * 64)),
                np.add(bladder, (-60, -38, side * 72)),
            ],
        ]
        for chain in chains:
            canvas.tube(T.NODES, chain, 12, SOFT)
