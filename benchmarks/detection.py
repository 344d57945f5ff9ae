"""How well lesions are found and measured."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from common import DATA, moved, noisier, real_study, run_parts, turn, with_suv
from scipy import ndimage

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.organs import Organ
from tumetry.core.settings import METHODS
from tumetry.core.studies import PetStudy
from tumetry.imaging.regions import smooth, voxels_by_label
from tumetry.imaging.resample import resample, resample_labels
from tumetry.io.masks import read_mask
from tumetry.pet.anatomy import AVID_ORGANS
from tumetry.simulate.body import build_body
from tumetry.simulate.lesions import Tumour, footprint, random_tumours
from tumetry.simulate.organ_maps import is_complete
from tumetry.simulate.patients import simulate_scan
from tumetry.simulate.uptake import log_uniform, normal_uptake
from tumetry.stats.agreement import agreement
from tumetry.workflows.anatomy_data import organ_map_files, read_organ_map, real_tumours

UNSURE = 255
# The lung scan has no mask. These model-labelled spheres (LPS mm, radius) hold its two masses, then a focus at the
# base of the neck and one beside the aorta, which could be disease and are scored neither way.
LUNG_SPHERES = {
    UNSURE: [((-10, -38, 15), 32), ((24, 6, -104), 28)],
    1: [((-43, -12, -132), 24)],
    2: [((-37, -21, -95), 15)],
}


def truth_of(name):
    grid = real_study(name).suv.grid
    truth = np.zeros(grid.shape, np.uint8)
    if name == "sarcoma":
        truth.put(read_mask(DATA / "whole-body-sarcoma/mask", grid, None, ["GTV_Mass"])[0][0].voxels, 1)
    else:
        points = grid.positions_mm(np.arange(truth.size))
        for label, spheres in LUNG_SPHERES.items():
            for centre, radius in spheres:
                truth.ravel()[np.linalg.norm(points - centre, axis=1) < radius] = label
    return truth


def score(analysis, truth):
    """The true lesions that a counted outline touches, and the volume and number of those that touch none."""
    found, false = set(), []
    for lesion in analysis.lesions.counted:
        touched = set(np.unique(truth.take(analysis.outlines[lesion.lesion_id]))) - {0}
        found |= touched
        false += [] if touched else [lesion.mtv_ml]
    return found - {UNSURE}, sum(false), len(false)


def disturbed(name):
    study, truth, rng = real_study(name), truth_of(name), np.random.default_rng(0)
    values, grid = study.suv.values, study.suv.grid
    yield "as scanned", study, truth
    for level in (0.1, 0.2):
        yield f"noise +{level}", with_suv(study, noisier(values, grid, rng, level)), truth
    for fwhm_mm in (6, 10):
        yield f"blur {fwhm_mm} mm", with_suv(study, smooth(values, grid, fwhm_mm)), truth
    for spacing in ((3, 2.04, 2.04), (5, 5.5, 5.5)):
        other = grid.respaced(spacing)
        yield (
            f"voxels {spacing[1]} mm",
            with_suv(study, resample(study.suv, other).values, other),
            resample_labels(truth, grid, other),
        )
    move = turn(grid, (6, 4, 8))
    tilted = moved(study.suv, move)
    yield (
        "tilt 11 degrees",
        replace(with_suv(study, tilted.values, tilted.grid), ct=None),
        resample_labels(truth, Grid(grid.shape, move @ grid.affine), tilted.grid),
    )
    for start, stop in ((30, 110), (0, 100)) if name == "lung" else ((0, 178), (0, 120)):
        box = (slice(start, stop), slice(0, grid.shape[1]), slice(0, grid.shape[2]))
        yield f"slices {start} to {stop}", with_suv(study, values[box], grid.crop(box)), truth[box]
    for factor in (0.7, 1.4):
        yield f"SUV x {factor}", with_suv(study, values * factor), truth


def robustness(work):
    volumes, found_count, total = [], 0, 0
    for name in ("lung", "sarcoma"):
        for change, study, truth in disturbed(name):
            found, false_ml, false_count = score(tm.analyze(study), truth)
            expected = len(set(np.unique(truth)) - {0, UNSURE})
            print(f"{name:8} {change:18} found {len(found)} of {expected}, false {false_ml:5.1f} mL in {false_count}")
            volumes.append(false_ml)
            found_count, total = found_count + len(found), total + expected
    print(
        f"found {found_count} of {total}; false volume mean {np.mean(volumes):.2f}, median "
        f"{np.median(volumes):.2f}, most {max(volumes):.1f} mL"
    )


def pasted_scans(rounds, seed):
    rng, tumours = np.random.default_rng(seed), real_tumours(DATA, held_out=True)
    for name, places in (
        ("lung", (Organ.HEART, Organ.KIDNEY)),
        ("sarcoma", (Organ.HEART, Organ.KIDNEY, Organ.BLADDER)),
    ):
        study = real_study(name)
        grid, plain = study.suv.grid, tm.analyze(study)
        avid = np.isin(plain.organs.values, AVID_ORGANS)
        body = ndimage.binary_erosion(
            ndimage.binary_fill_holes(smooth(study.suv.values, grid, 15) > 0.25), iterations=4
        )
        taken_mm = ndimage.distance_transform_edt(
            (truth_of(name) == 0) & (plain.label_map().values == 0), grid.spacing_mm
        )
        points = grid.positions_mm(np.arange(body.size))
        apart_mm = {
            organ: ndimage.distance_transform_edt(plain.organs.values != organ, grid.spacing_mm) for organ in places
        }
        avid_mm = ndimage.distance_transform_edt(~avid, grid.spacing_mm)
        for number in range(rounds):
            values, truth, about = study.suv.values.copy(), np.zeros(grid.shape, np.uint8), {}
            for label, place in enumerate((places[number % len(places)], None, None, None), 1):
                pattern, diameter_mm = tumours[rng.integers(len(tumours))], log_uniform(rng, 18, 80)
                free = body & (taken_mm > diameter_mm + 10) & (avid_mm > diameter_mm / 2 - 3)
                candidates = points[
                    (free if place is None else free & (np.abs(apart_mm[place] - diameter_mm / 2) < 3)).ravel()
                ]
                for centre, size, _ in about.values():
                    candidates = candidates[np.linalg.norm(candidates - centre, axis=1) > size + diameter_mm]
                if not len(candidates):
                    continue
                centre = rng.choice(candidates)
                box, fill, uptake = footprint(
                    Tumour(centre, diameter_mm, float(pattern.values.max()), number, pattern=pattern), grid
                )
                tumour = fill * uptake * ~avid[box]
                tumour *= pattern.values.max() / tumour.max()  # resizing blurs, so restore the tumour's own SUVmax
                truth[box][tumour >= 0.41 * tumour.max()] = label
                values[box] = np.maximum(values[box], tumour)
                about[label] = centre, diameter_mm, (place.label if place else "anywhere", float(tumour.max()))
            yield replace(with_suv(study, values), ct=None), truth, about


def pasted(work, rounds=30, seed=1):
    tally = defaultdict(list)
    for study, truth, about in pasted_scans(rounds, seed):
        found = score(tm.analyze(study), truth)[0]
        for label, (_, diameter_mm, (place, suv_max)) in about.items():
            for group in (
                "all",
                place,
                "SUVmax under 4" if suv_max < 4 else "SUVmax 4 or more",
                "under 30 mm" if diameter_mm < 30 else "30 mm or more",
            ):
                tally[group].append(label in found)
    for group, hits in sorted(tally.items()):
        print(f"pasted, {group:18} found {sum(hits)} of {len(hits)} ({np.mean(hits):.1%})")


def simulated_scans(patients, healthy, seed):
    """Held-out anatomies, with solid lesions only: a necrotic core has no metabolic volume to recover."""
    rng = np.random.default_rng(seed)
    maps = (organs for organs in map(read_organ_map, organ_map_files(DATA, held_out=True) * 2) if is_complete(organs))
    for number in range(patients + healthy):
        body = build_body(next(maps), rng, prone=rng.random() < 0.07)
        normal = normal_uptake(body, np.random.default_rng(seed * 1000 + number))[0]
        tumours = random_tumours(body, normal, rng.integers(1, 13) if number < patients else 0, rng)
        tumours = [replace(tumour, necrotic=False) for tumour in tumours]
        yield simulate_scan(
            body, tumours, seed * 1000 + number, number, rng.uniform(5, 9), log_uniform(rng, 0.06, 0.25)
        )


def simulated(work, patients=100, healthy=30, seed=3):
    drawn, measured, recall, false, clean = [], defaultdict(list), defaultdict(list), [], []
    for number, scan in enumerate(simulated_scans(patients, healthy, seed)):
        study = PetStudy(scan.suv, scan.suv.grid)
        # One simulated spleen in eight is hot. The spleen rule rightly counts it, but the simulator drew no lesion.
        segmentation = tm.segment(study)
        analysis = tm.measure(study, replace(segmentation, foci=[f for f in segmentation.foci if not f.name]))
        if number >= patients:
            clean.append(analysis.burden.mtv_ml)
            continue
        found, false_ml, _ = score(analysis, scan.lesions)
        false.append(false_ml)
        for label, voxels in voxels_by_label(scan.lesions).items():
            small, faint = len(voxels) * scan.suv.grid.voxel_ml < 1, scan.suv.values.take(voxels).max() < 4
            for group in (
                "all",
                "under 1 mL" if small else "1 mL or more",
                "SUVmax under 4" if faint else "SUVmax 4 or more",
            ):
                recall[group].append(label in found)
        drawn.append(np.count_nonzero(scan.lesions) * scan.suv.grid.voxel_ml)
        for method in METHODS:
            measured[method].append((analysis.measurements.by_method[method] or [np.nan])[0])
    for group, hits in sorted(recall.items()):
        print(f"simulated, {group:18} found {sum(hits)} of {len(hits)} ({np.mean(hits):.1%})")
    print(f"false volume mean {np.mean(false):.2f}, median {np.median(false):.2f} mL")
    for method, volumes in measured.items():
        known = np.isfinite(volumes)
        result = agreement(np.array(volumes)[known], np.array(drawn)[known])
        print(
            f"{method:9} n {result.n} ICC {result.icc:.4f} ({result.icc_ci[0]:.4f} to "
            f"{result.icc_ci[1]:.4f}), bias {result.bias_pct:+.1f}%"
        )
    print(f"lesion-free: MTV 0 in {clean.count(0)} of {len(clean)}, mean {np.mean(clean):.2f} mL")


if __name__ == "__main__":
    run_parts(robustness, pasted, simulated)
