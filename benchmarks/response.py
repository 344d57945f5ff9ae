"""Matching and response categories."""

from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
from common import DATA, bent, moved, noisier, real_study, run_parts, turn, with_suv
from scipy import ndimage
from scipy.interpolate import RBFInterpolator

import tumetry as tm
from tumetry.core.images import Image, Segment
from tumetry.core.studies import PetStudy
from tumetry.imaging.regions import smooth, voxels_by_label
from tumetry.simulate.body import build_body
from tumetry.simulate.lesions import Tumour, footprint, random_tumours
from tumetry.simulate.organ_maps import Part, is_complete
from tumetry.simulate.patients import simulate_scan
from tumetry.simulate.uptake import normal_uptake
from tumetry.workflows.anatomy_data import organ_map_files, read_organ_map

NEW_SITES = {"lung": (85, 10, -110), "sarcoma": (-65, 20, -265)}  # in the other lung, and in a lung
CHANGES = {
    "unchanged": (1.0, False, "SMD"),
    "uptake x 0.55": (0.55, False, "PMR"),
    "uptake x 1.6": (1.6, False, "PMD"),
    "removed": (0.0, False, "CMR"),
    "x 0.55 and a new lesion": (0.55, True, "PMD"),
}


def real(work, repeats=3):
    """Each real scan against a copy that is edited, bent by about 5 mm, given more noise, turned and shifted."""
    right = Counter()
    for name in NEW_SITES:
        study = replace(real_study(name), ct=None)
        study = replace(study, acquisition=replace(study.acquisition, cycles=2))
        first, grid = tm.analyze(study), study.suv.grid
        near = np.clip(40 * smooth((first.label_map().values > 0).astype(np.float32), grid, 20.0), 0, 1)
        labels = first.label_map().values
        nearest = labels[
            tuple(ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True))
        ]
        background = np.array([0] + [lesion.background_suv for lesion in first.lesions])[nearest]
        for change, (factor, add, expected) in CHANGES.items():
            for seed in range(repeats):
                rng, values = np.random.default_rng(seed), study.suv.values
                values = values + near * (factor - 1) * np.maximum(values - background, 0)
                if add:
                    box, fill, uptake = footprint(Tumour(np.array(NEW_SITES[name], float), 20, 9), grid)
                    values[box] = np.maximum(values[box], smooth(fill * uptake, grid, 7.0))
                values = noisier(bent(values, grid, seed), grid, rng, 0.1)
                later = moved(
                    Image(values, grid, "SUV"), turn(grid, rng.normal(0, 2.5, 3), rng.normal(0, (20, 20, 200)))
                )
                result = tm.compare(first, tm.analyze(with_suv(study, later.values, later.grid)))
                fates = Counter(match.fate for match in result.matches)
                gone = {f.lesion_id for match in result.matches if match.fate == "vanished" for f in match.before}
                matched = fates["new"] == add and len(gone) == (factor == 0) * first.burden.lesion_count
                categories = result.percist, result.eortc, result.lugano
                right.update(
                    pairs=1,
                    matches=matched,
                    **{rule: c == expected for rule, c in zip(("percist", "eortc", "lugano"), categories, strict=True)},
                )
                print(
                    f"{name:8} {change:24} wanted {expected}: {categories} {dict(fates)} "
                    f"score {result.response.alignment_score:.2f}"
                )
    print(dict(right))


def landmarks(organs):
    """Places that are the same at every visit: the centre of each organ's parts, and points across the large ones."""
    points = {part: organs.grid.positions_mm(voxels) for part, voxels in voxels_by_label(organs.values).items()}
    marks = []
    for part in (Part.LIVER, Part.HEART, Part.BLADDER, Part.LUNGS, Part.KIDNEYS):
        middle = np.ptp(points[part][:, 0]) / 2 + points[part][:, 0].min()
        paired = part in (Part.LUNGS, Part.KIDNEYS)
        for cloud in (
            (points[part][points[part][:, 0] < middle], points[part][points[part][:, 0] >= middle])
            if paired
            else (points[part],)
        ):
            steps = (
                np.r_[np.eye(3), -np.eye(3)] * 1.3 * cloud.std(axis=0)
                if part in (Part.LUNGS, Part.LIVER)
                else np.zeros((1, 3))
            )
            marks += list(cloud.mean(axis=0) + steps)
    return np.array(marks)


def repeat_visits(work):
    """Lesions are carried between two real visits by the organs, which the product never sees. They are given as masks,
    so that this scores matching and not detection. Each visit has its own uptake and noise."""
    files = sorted(organ_map_files(DATA, held_out=True) + organ_map_files(DATA, held_out=False))
    people = [list(visits)[:2] for _, visits in groupby(files, lambda file: file.name.split("_")[0])]
    tally = Counter()
    for number, visits in enumerate(visits for visits in people if len(visits) == 2):
        maps = [read_organ_map(file) for file in visits]
        if not all(map(is_complete, maps)):
            continue
        rng = np.random.default_rng(number)
        bodies, (old, new) = (
            [build_body(organs, np.random.default_rng(number)) for organs in maps],
            map(landmarks, maps),
        )
        carry = RBFInterpolator(old, new - old, kernel="gaussian", epsilon=1 / 120, smoothing=0.05, degree=0)
        drawn = random_tumours(bodies[0], normal_uptake(bodies[0], rng)[0], 14, rng)
        # The organs say nothing about where the limbs and the head have gone.
        drawn = [
            replace(t, diameter_mm=min(t.diameter_mm, 60))
            for t in drawn
            if np.linalg.norm(old - t.centre_mm, axis=1).min() < 130
        ]
        fate = rng.choice(["both", "first", "second"], len(drawn), p=(0.7, 0.18, 0.12))
        later = [
            replace(
                t,
                centre_mm=t.centre_mm + carry(t.centre_mm[None])[0],
                diameter_mm=t.diameter_mm * rng.uniform(0.6, 1.3),
            )
            for t in drawn
        ]
        analyses = []
        for visit, (body, tumours, absent) in enumerate(zip(bodies, (drawn, later), ("second", "first"), strict=True)):
            present = np.flatnonzero(fate != absent)
            scan = simulate_scan(body, [tumours[n] for n in present], 2 * number + visit, visit)
            mask = tuple(
                Segment(str(present[label - 1]), voxels) for label, voxels in voxels_by_label(scan.lesions).items()
            )
            analyses.append(tm.analyze(PetStudy(scan.suv, scan.suv.grid, mask=mask)))
        change = tm.compare(*analyses)
        names = [{lesion.name for lesion in analysis.lesions} for analysis in analyses]
        tally.update(pairs=1, lesions=len(names[0] | names[1]), unaligned=change.response.new_lesions is None)
        for match in change.matches:
            before, after = ({lesion.name for lesion in side} for side in (match.before, match.after))
            # Right means with its own other self, or with nothing where it has none.
            tally["right"] += len(before & after) + (
                0 if before and after else len((before | after) - (names[0] & names[1]))
            )
    print(
        f"{tally['right']} of {tally['lesions']} lesions matched rightly "
        f"({tally['right'] / tally['lesions']:.1%}) in {tally['pairs']} pairs; {tally['unaligned']} failed to align"
    )


if __name__ == "__main__":
    run_parts(real, repeat_visits)
