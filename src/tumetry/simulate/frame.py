"""The outline, limbs, skeleton and muscles of a simulated body."""

import numpy as np
from scipy import ndimage

from tumetry.simulate.canvas import Canvas
from tumetry.simulate.organ_maps import Landmarks, Part
from tumetry.simulate.tissues import Tissue as T

SOFT = (T.FAT, T.MUSCLE, T.VISCERAL_FAT, T.MEDIASTINUM, T.NODES)
SIDES = (-1, 1)


def draw_frame(canvas: Canvas, marks: Landmarks, rng: np.random.Generator, female: bool, prone: bool) -> None:
    fat_mm = float(np.clip(rng.lognormal(2.7, 0.5), 5, 45))
    _trunk(canvas, marks, fat_mm, rng)
    _head(canvas, marks, rng)
    _limbs(canvas, marks, fat_mm, rng, arms_up=prone or rng.random() < 0.6)
    if female:
        _breasts(canvas, marks, fat_mm, rng, prone)
    body = canvas.labels > 0
    skin = body & ~ndimage.minimum_filter(body, (1, 3, 3))
    canvas.paint(T.SKIN, skin, (T.FAT, T.MUSCLE))
    _skeleton(canvas, marks, rng)
    _trunk_muscles(canvas, marks, rng)


def _trunk(canvas: Canvas, marks: Landmarks, fat_mm: float, rng: np.random.Generator) -> None:
    low, high, bladder = marks.lung_low, marks.lung_high, marks.centre(Part.BLADDER)
    half_width, apex = (high[2] - low[2]) / 2, high[0]
    belly_front = min(low[1], np.percentile(marks.points[Part.LIVER][:, 1], 1)) - 12
    waist = marks.spine(bladder[0] + 150)
    neck = marks.spine(apex + 55)
    hips = half_width * rng.uniform(1.05, 1.25)
    # Height, front, back and half width of the muscle wall.
    levels = np.array([
        (bladder[0] - 95, bladder[1] - 15, bladder[1] + 85, hips * 0.8),
        (bladder[0] - 40, bladder[1] - 55, bladder[1] + 120, hips),
        (bladder[0] + 50, bladder[1] - 65, bladder[1] + 115, hips),
        (waist[0], belly_front + rng.uniform(-35, 30), waist[1] + 72, half_width * rng.uniform(0.9, 1.1)),
        (max(apex - 230, waist[0] + 1), belly_front, high[1] + 20, half_width + 20),
        (apex - 110, low[1] - 14, high[1] + 26, half_width + 22),
        (apex - 25, low[1] + 35, high[1] + 18, half_width + 45),
        (apex + 15, neck[1] - 45, high[1] - 5, half_width + 10),
        (apex + 50, neck[1] - 55, neck[1] + 58, 56),
        (max(marks.skull_base_mm + 10, apex + 60), marks.brain[1] - 55, marks.brain[1] + 62, 54),
    ])  # fmt: skip
    levels[:, 1:] += rng.normal(0, 4, levels[:, 1:].shape)
    z, y, x = (np.arange(n, dtype=np.float32) * canvas.spacing_mm for n in canvas.labels.shape)
    front, back, width = (
        ndimage.gaussian_filter1d(np.interp(z, levels[:, 0], levels[:, column]), 12 / canvas.spacing_mm)
        for column in (1, 2, 3)
    )
    fat = np.interp(z, [bladder[0] + 150, apex - 100, apex + 50], [fat_mm, 0.7 * fat_mm, 0.3 * fat_mm])
    squareness = rng.uniform(2.2, 3.0)
    middle = np.interp(z, marks.spine_path[:, 0], marks.spine_path[:, 2])

    def section(grow_mm: np.ndarray | float, bottom: float, top: float, back_mm: float = 0) -> np.ndarray:
        depth = np.maximum((back - back_mm - front) / 2 + grow_mm, 1)
        across = np.abs((x - middle[:, None]) / np.maximum(width + grow_mm, 1)[:, None]) ** squareness
        through = np.abs((y - ((front + back - back_mm) / 2)[:, None]) / depth[:, None]) ** squareness
        through[(z < bottom) | (z > top)] = 2
        return across[:, None, :] <= 1 - through[:, :, None]

    canvas.paint(T.FAT, section(fat, levels[0, 0], levels[-1, 0]))
    canvas.paint(T.MUSCLE, section(0, levels[0, 0], levels[-1, 0]))
    canvas.paint(T.VISCERAL_FAT, section(-rng.uniform(8, 18), bladder[0] + 40, apex - 170, back_mm=25))
    canvas.ellipsoid(T.VISCERAL_FAT, np.add(bladder, (25, 20, 0)), (65, 62, 62))
    chest = [marks.spine(apex - 170, -55), marks.spine(apex - 70, -50), marks.spine(apex, -28)]
    canvas.tube(T.MEDIASTINUM, chest, (48, 40, 20))


def _head(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    canvas.ellipsoid(T.FAT, marks.brain, (82, 100, 82))
    canvas.ellipsoid(T.MUSCLE, marks.brain + rng.normal((-78, -42, 0), (8, 8, 3)), (66, 62, 60))


def _limbs(canvas: Canvas, marks: Landmarks, fat_mm: float, rng: np.random.Generator, arms_up: bool) -> None:
    bladder, half_width = marks.centre(Part.BLADDER), (marks.lung_high[2] - marks.lung_low[2]) / 2
    build, knees_raised, injected = rng.uniform(0.75, 1.25), rng.uniform(0, 140), rng.choice(SIDES)
    marrow = rng.uniform(0.3, 0.9)
    for side in SIDES:
        hip = np.add(bladder, (-25, 25, side * 88))
        knee = np.add(hip, (-410, -knees_raised, side * rng.uniform(-35, 45)))
        ankle = np.add(knee, (-390, knees_raised, side * rng.uniform(-20, 15)))
        leg = [hip, 0.7 * hip + 0.3 * knee, knee, 0.7 * knee + 0.3 * ankle, ankle, np.add(ankle, (-70, -130, 0))]
        shoulder = marks.spine(marks.lung_high[0] - 22, 0, side * (half_width + 35))
        if arms_up != (rng.random() < 0.03):
            shoulder[0] += rng.uniform(0, 45)
            elbow = np.add(shoulder, (rng.uniform(170, 270), rng.uniform(-160, 0), side * rng.uniform(-45, 80)))
            hand = np.add(marks.brain, (rng.uniform(140, 230), rng.uniform(-30, 40), side * 30))
        else:
            elbow = np.add(shoulder, (-290, rng.uniform(-30, 40), side * (rng.uniform(15, 45) + fat_mm)))
            hand = np.add(elbow, (-rng.uniform(170, 310), rng.uniform(-170, 0), -side * rng.uniform(0, 160)))
        for path, radii in ((leg, (72, 72, 44, 50, 28, 24)), ([shoulder, elbow, hand], (48, 35, 24))):
            muscle = np.array(radii) * build
            canvas.tube(T.FAT, path, muscle + fat_mm * muscle / 100, (T.AIR,))
            canvas.tube(T.MUSCLE, path, muscle, (T.AIR, T.FAT))
            canvas.tube(T.BONE, [path[0], path[0] + marrow * (path[1] - path[0])], (18, 8), (T.MUSCLE,))
            canvas.tube(T.VESSEL, np.add(path[:-1], (-10, -18, -side * 22)), 5, (T.MUSCLE,))
            for _ in range(rng.integers(0, 3)):
                joint = rng.integers(len(path) - 1)
                shift = rng.normal(0, 0.4, 3) * radii[joint]
                ends = [path[joint] + shift + t * (path[joint + 1] - path[joint]) for t in (0, 0.45, 0.9)]
                canvas.tube(T.LIMB_MUSCLE, ends, (5, rng.uniform(8, 22), 5), (T.MUSCLE,))
        canvas.tube(T.BONE, [hip, leg[1]], (18, 9), (T.MUSCLE,))
        for joint_mm in (shoulder, np.add(hip, (-15, 15, side * 55)), np.add(hip, (0, -22, 0)), knee):
            ends = joint_mm + rng.normal(0, 13, (3, 3))
            canvas.tube(T.JOINT, ends, rng.uniform(4, 9), (T.MUSCLE, T.FAT))
        if side == injected:
            along = rng.uniform(0, 0.2) if rng.random() < 0.7 else rng.uniform(0.2, 1)
            site = elbow + along * (hand - elbow) + np.array([0, -24 * build, 0])
            trail = site + rng.choice([0.03, 0.1, 0.5]) * (shoulder - site)
            canvas.tube(T.INJECTION, [site, trail], (rng.uniform(4, 11), 3))


def _breasts(canvas: Canvas, marks: Landmarks, fat_mm: float, rng: np.random.Generator, prone: bool) -> None:
    size = rng.uniform(42, 72)
    depth = size * (rng.uniform(1.2, 1.8) if prone else rng.uniform(0.6, 0.95))
    for side in SIDES:
        centre = marks.spine(marks.lung_high[0] - 150, 0, side * (85 if prone else 98))
        centre[1] = marks.lung_low[1] - 0.5 * fat_mm - (15 if prone else 0)
        canvas.ellipsoid(T.FAT, centre, (size, depth, size), (T.AIR,))
        canvas.ellipsoid(T.BREAST, centre, np.array([size, depth, size]) * rng.uniform(0.6, 0.9), (T.FAT,))
        canvas.ellipsoid(T.NIPPLE, centre - (0, depth - 4, 0), (8, 5, 8), (T.FAT, T.BREAST))


def _skeleton(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    bladder, low, high = marks.centre(Part.BLADDER), marks.lung_low, marks.lung_high
    z, height = bladder[0] + rng.uniform(20, 40), rng.uniform(16, 26)
    while z < marks.skull_base_mm:
        size = np.interp(z, [bladder[0] + 120, high[0], marks.skull_base_mm], [1, 0.62, 0.5])
        canvas.ellipsoid(T.SPINE, marks.spine(z), np.array([height, 18, 23]) * size, SOFT)
        canvas.ellipsoid(T.BONE, marks.spine(z, 44 * size), np.array([8, 14, 22]) * size, SOFT)
        z += 35 * size
    cord = [marks.spine(z, 19) for z in (high[0] - 60, high[0], marks.skull_base_mm - 50, marks.skull_base_mm)]
    canvas.tube(T.CORD, cord, (3, 4, 5, 6), (*SOFT, T.BONE))
    canvas.tube(T.CORD, [marks.spine(high[0] - z, 25) for z in (230, 265, 300)], (3, 5, 3), (*SOFT, T.BONE))
    middle = marks.spine(high[0] - 100)[2]
    sternum = [(high[0] - z, low[1] + back, middle) for z, back in ((35, 38), (95, 6), (175, -6))]
    canvas.tube(T.SPINE if rng.random() < 0.5 else T.BONE, sternum, np.array([11, 8, 7]) * rng.uniform(0.8, 1.3), SOFT)
    angles = np.linspace(0.25, 2.6, 6)
    for side in SIDES:
        for rib in np.arange(high[0] - 50, high[0] - 270, -32):
            reach = np.interp(high[0] - rib, [0, 130], [0.65, 1])
            back = (high[1] + low[1]) / 2 + np.cos(angles) * ((high[1] - low[1]) / 2 + 10) * reach
            left = middle + side * np.sin(angles) ** 0.8 * ((high[2] - low[2]) / 2 + 8) * reach
            canvas.tube(T.BONE, np.c_[rib - angles * 18, back, left], 4.5, (T.MUSCLE,))
            if rng.random() < 0.5:
                canvas.tube(T.BREATHING_MUSCLE, np.c_[rib - angles * 18 - 15, back, left], 4, (T.MUSCLE,))
        crus = [marks.spine(high[0] - z, back, side * left) for z, back, left in ((225, -28, 12), (310, -18, 16))]
        canvas.tube(T.BREATHING_MUSCLE, crus, rng.uniform(4, 7), SOFT)
        shoulder = marks.spine(high[0] - 5, 0, side * ((high[2] - low[2]) / 2 + 15))
        canvas.tube(T.BONE, [np.add(sternum[0], (8, 0, side * 20)), shoulder], 5, SOFT)
        canvas.tube(T.BONE, np.array([shoulder, (high[0] - 140, high[1] + 8, shoulder[2] - side * 45)]), (9, 5), SOFT)
        ring = [(70, 68, 25), (95, 65, 55), (105, 15, 112), (60, -15, 110), (0, 20, 80), (-25, -35, 15)]
        canvas.tube(T.BONE, bladder + np.array(ring) * (1, 1, side), (15, 15, 10, 10, 16, 9), SOFT)
        canvas.tube(T.BONE, bladder + np.array([(80, 45, 80), (0, 30, 78), (-65, 55, 58)]) * (1, 1, side), 11, SOFT)


def _trunk_muscles(canvas: Canvas, marks: Landmarks, rng: np.random.Generator) -> None:
    apex, base, pelvis = marks.lung_high[0], marks.skull_base_mm, marks.centre(Part.BLADDER)[0]
    neck = [
        [(base - 15, 5, 52), (apex + 45, -28, 40), (apex - 5, -52, 16)],  # sternocleidomastoid
        [(base - 55, 0, 22), (apex + 40, -2, 30), (apex + 5, -10, 45)],  # scalene
        [(base - 20, -14, 12), (base - 60, -14, 12), (apex + 15, -14, 12)],  # longus colli
        [(base, -50, 48), (base - 25, -52, 48), (base - 50, -48, 45)],  # masseter
        [(base - 10, 42, 22), (base - 35, 38, 18), (base - 70, 38, 14)],  # suboccipital
    ]
    trunk = [
        [(apex - 60, -85, 40), (apex - 45, -70, 100), (apex - 20, -25, 155)],  # pectoral
        [(apex - 140, 55, 110), (apex - 85, 40, 135), (apex - 30, 15, 160)],  # teres
        [(apex - 15, 45, 70), (apex - 40, 45, 115), (apex - 35, 20, 160)],  # rotator cuff
        [(pelvis + 300, 48, 28), (pelvis + 200, 50, 30), (pelvis + 110, 55, 25)],  # erector spinae
        [(pelvis + 220, 0, 32), (pelvis + 120, 0, 48), (pelvis + 30, -65, 75)],  # psoas
        [(pelvis + 60, 10, 80), (pelvis + 20, 0, 115), (pelvis - 30, -20, 130)],  # gluteal
    ]
    for tissue, muscles, belly_mm in ((T.NECK_MUSCLE, neck, 8), (T.LIMB_MUSCLE, trunk, 14)):
        for path in muscles:
            for side in ((), (), SIDES, SIDES, (-1,), (1,))[rng.integers(6)]:
                points = [marks.spine(z, back, side * left) + rng.normal(0, belly_mm / 2, 3) for z, back, left in path]
                canvas.tube(tissue, points, np.array([0.6, 1, 0.6]) * belly_mm * rng.uniform(0.7, 1.3), SOFT)
    size = rng.uniform(0.7, 1.4)
    deposits = [
        (apex + rng.normal(12, 14), rng.normal(-5, 10), rng.uniform(35, 100), 8) for _ in range(rng.integers(4, 16))
    ]
    deposits += [(rng.uniform(apex + 30, base - 15), rng.normal(15, 8), rng.uniform(28, 42), 6) for _ in range(3)]
    deposits += [(apex - 24 * level, 24, 27, 5) for level in range(rng.integers(0, 9))]
    deposits += [(apex - rng.uniform(15, 60), rng.normal(5, 10), rng.uniform(100, 135), 7) for _ in range(2)]
    for z, back, left, radius in deposits:
        for side in SIDES:
            centre = marks.spine(z, back, side * left) + rng.normal(0, 2.5, 3)
            canvas.ellipsoid(T.BROWN_FAT, centre, radius * size * rng.uniform(0.7, 1.3, 3), SOFT)
