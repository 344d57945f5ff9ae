"""The organs of a simulated body: those of its organ map in finer detail, and those that the map lacks."""

import numpy as np
from scipy import ndimage

from tumetry.imaging.regions import bounding_box
from tumetry.simulate.canvas import Canvas, wander
from tumetry.simulate.frame import SIDES, SOFT
from tumetry.simulate.gut import GUT, draw_gut
from tumetry.simulate.organ_maps import Landmarks, Part
from tumetry.simulate.tissues import Tissue as T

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
    draw_gut(canvas, marks, rng)
    _urinary_tract(canvas, marks, rng)
    _perineum(canvas, marks, rng, female)
    _head_and_neck(canvas, marks, rng)
    _nodal_stations(canvas, marks, rng)


def _hollow(canvas: Canvas, organ: np.ndarray, inside: T, wall_mm: float) -> None:
    if organ.any():
        box = bounding_box(organ, 1)
        canvas.paint(inside, ndimage.distance_transform_edt(organ[box]) * canvas.spacing_mm > wall_mm, box=box)


def _heart(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    heart = marks.points[Part.HEART]
    axis = np.array([-0.45, -0.55, 0.7]) + rng.normal(0, 0.15, 3)
    axis /= np.linalg.norm(axis)
    apex = heart[heart @ axis > np.percentile(heart @ axis, 98)].mean(axis=0)
    length, radius, wall = rng.uniform(42, 66), rng.uniform(27, 44), rng.uniform(8, 18)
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
        shell = outer & ~inner & (along > -rng.uniform(0.45, 0.8) * length)
        over = (T.HEART_BLOOD, T.RIGHT_HEART, *((T.LUNG, *SOFT) if tissue == T.MYOCARDIUM else ()))
        canvas.paint(T.HEART_BLOOD, inner, over, box)
        canvas.paint(tissue, shell, over, box)
    canvas.paint(T.HEART_BASE, along < -rng.uniform(0, 0.45) * length, (T.MYOCARDIUM,), box)
    for _ in range(2):  # papillary muscles, then the atrial walls and the fat between them
        root = centre + rng.normal((-5, 12, 10), 6)
        canvas.tube(T.HEART_SPOT, [root, root + 14 * axis], rng.uniform(4, 7), (T.HEART_BLOOD, T.MYOCARDIUM))
        if rng.random() < 0.4:
            wall_mm = heart.mean(axis=0) + rng.normal((8, 14, -25), 10) + rng.normal(0, (10, 6, 6), (3, 3))
            canvas.tube(T.HEART_SPOT, wall_mm, rng.uniform(3, 6), (T.HEART_BLOOD,))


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
    aorta = wander([*rising, *falling[1:], marks.spine(fork, -30, 5)], 1, rng)
    for start in rng.integers(len(aorta) - 1, size=rng.integers(2, 9)):
        outward = rng.normal(0, (0.2, 1, 1))
        wall = aorta[start : start + 2] + radius * outward / np.linalg.norm(outward)
        canvas.tube(T.PLAQUE, wall, rng.uniform(3, 5), (*SOFT, T.VESSEL, T.AORTA))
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
    canvas.tube(T.OESOPHAGUS, wander(gullet, 3, rng), rng.uniform(5, 8), SOFT)
    canvas.tube(T.CARDIA, [gullet[-1], gullet[-1] + rng.normal((-14, -6, 14), 4)], 8, (*SOFT, T.OESOPHAGUS, T.STOMACH))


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
        hilum = centre + rng.normal((-6, -9, -side * 15), 3)
        canvas.ellipsoid(T.CYST, hilum, np.array([26, 11, 13]) * rng.uniform(0.3, 1.1), (T.KIDNEY,))
        if rng.random() < 0.15:
            canvas.ellipsoid(T.CYST, rng.choice(kidney), rng.uniform(8, 26), (*SOFT, T.KIDNEY))
        canvas.ellipsoid(T.ADRENAL, centre + rng.normal((52, -22, -side * 28), 6), (13, 8, 6), SOFT)
        for _ in range(rng.integers(3, 9)):
            tip = centre + rng.uniform(0.4, 0.85) * (rng.choice(kidney) - centre) * (side != lost)
            canvas.tube(T.CALYX, [tip, (tip + hilum) / 2], (rng.uniform(4, 8), 3.5), (*over, T.KIDNEY))
        size = rng.uniform(5, 11) if rng.random() < 0.8 else rng.uniform(11, 21)
        outlet = np.add(hilum, (-rng.uniform(14, 28), -6, -side * rng.uniform(6, 16)))
        canvas.tube(pelvis, [hilum, outlet], (size, 0.6 * size), (*over, T.KIDNEY, T.CALYX))
        path = wander([outlet, *(p + rng.normal(0, 7, 3) for p in route), np.add(bladder, (0, 22, side * 20))], 2, rng)
        canvas.tube(ureter, path, rng.uniform(2.2, 5.2, len(path)) * rng.choice([1, 1, 1, 1, 1.6]), over)
    if rng.random() < 0.3:  # by the time of the PET a bladder is fuller than on the CT, and may have a pouch or horns
        wall = marks.points[Part.BLADDER]
        for _ in range(rng.integers(1, 4)):
            canvas.tube(T.BLADDER, [bladder, bladder + 1.2 * (rng.choice(wall) - bladder)], rng.uniform(7, 20), over)


def _perineum(canvas: Canvas, marks: Landmarks, rng: np.random.Generator, female: bool) -> None:
    floor = marks.centre(Part.BLADDER)
    floor[0] = marks.points[Part.BLADDER][:, 0].min()
    canvas.tube(T.URETHRA, [floor, np.add(floor, (-rng.uniform(12, 40), 6, 0))], (6, 4), (*SOFT, T.PROSTATE))
    tubing = floor + np.cumsum(rng.normal((-70, -25, 0), (10, 25, 25), (5, 3)), axis=0)
    canvas.tube(T.CATHETER, wander(tubing, 5, rng), 3.5, (T.AIR,))
    canvas.tube(T.ANUS, [np.add(floor, (-30, 52, 0)), np.add(floor, (-55, 62, 0))], rng.uniform(7, 12), SOFT)
    if female:
        canvas.ellipsoid(T.UTERUS, floor + rng.normal((50, 38, 0), 8), rng.uniform(12, 28, 3), SOFT)
        for side in SIDES:
            canvas.ellipsoid(T.OVARY, floor + rng.normal((65, 35, side * 42), 8), rng.uniform(7, 12, 3), SOFT)
        canvas.tube(T.PERINEUM, [np.add(floor, (5, 30, 0)), np.add(floor, (-55, 5, 0))], 10, SOFT)
    else:
        # Closed thighs push the scrotum up in front of them.
        angle, size = rng.uniform(0.3, 1.3), rng.uniform(0.8, 1.35)
        scrotum = floor + rng.uniform(70, 120) * np.array([-np.cos(angle), -np.sin(angle), rng.normal(0, 0.1)])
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
    nod, turn, size = rng.normal(0, 0.22), rng.normal(0, 0.07), rng.uniform(0.8, 1.35)
    shift = rng.normal(0, (7, 6, 1))
    over = (*SOFT, T.NECK_MUSCLE, T.BROWN_FAT, T.OESOPHAGUS)

    def face(up: float, front: float, left: float) -> np.ndarray:
        return marks.spine(base, -front, left) + shift + rng.normal((up + nod * front, 0, turn * front), 2)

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
        canvas.ellipsoid(T.TEETH, face(rng.choice([-15, -48]), rng.uniform(62, 98), side * rng.uniform(5, 28)), 6, over)
        canvas.ellipsoid(T.SALIVARY, face(-62, 38, side * 33), np.array([14, 10, 9]) * size, SOFT)
        canvas.ellipsoid(T.THYROID, marks.spine(voice - 30, -27, side * 18), np.array([19, 9, 8]) * size, over)
        if rng.random() < 0.5:
            canvas.ellipsoid(T.LARYNX, marks.spine(voice - 8, -19, side * 7), np.array([13, 6, 7]) * throat, over)
    canvas.ellipsoid(T.TONSIL, face(-52, 32, 0), np.array([9, 6, 13]) * size, over)
    canvas.ellipsoid(T.NOSE, face(5, 25, 0), np.array([9, 8, 13]) * size, over)
    canvas.tube(T.NOSE, [face(12, 50, 0), face(10, 98, 0)], 9 * size, over)
    canvas.ellipsoid(T.MOUTH, face(-14, 44, 0), np.array([6, 13, 12]) * size, over)
    if rng.random() < 0.4:
        canvas.ellipsoid(T.MOUTH, face(-32, rng.uniform(60, 88), 0), np.array([10, 16, 19]) * size, over)


def _nodal_stations(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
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
            [marks.spine(bladder[0] + 290, -55, side * 20), marks.spine(bladder[0] + 180, -70, side * 15)],
        ]
        for chain in chains:
            canvas.tube(T.NODES, chain + rng.normal(0, 5, (len(chain), 3)), 13, SOFT)
