from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from phantoms import codes, patient, rows, save
from scipy.spatial.transform import Rotation

import tumetry as tm
from tumetry.core.acquisition import Acquisition
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.studies import PetStudy
from tumetry.imaging.regions import smooth
from tumetry.imaging.resample import resample
from tumetry.response.align import align

A, B, C = (182, 215, 700), (170, 190, 130), (335, 225, 715)
USUAL = Acquisition(weight_kg=70, height_cm=175, sex="M", uptake_min=60, scanner="one", reconstruction="OSEM")
SHIFT = np.array([15, -20, 300])


@cache
def visit(*lesions, seed=0, slices=None):
    suv = patient(*lesions, seed=seed).suv
    suv = Image(suv.values, Grid.axial(suv.grid.shape, 4, suv.grid.affine[:3, 3] + seed * SHIFT), "SUV")
    if slices:
        suv = suv.crop((slice(*slices), slice(0, suv.grid.shape[1]), slice(0, suv.grid.shape[2])))
    return tm.analyze(PetStudy(suv, suv.grid, USUAL, timepoint=f"visit {seed}"))


def baseline():
    return visit((A, 36, 14), (B, 28, 9))


def fates(change):
    return Counter(match.fate for match in change.matches)


def acquired(analysis, **changes):
    return replace(analysis, study=replace(analysis.study, acquisition=replace(analysis.study.acquisition, **changes)))


@pytest.mark.parametrize(
    ("lesions", "category", "expected"),
    [
        (((A, 36, 14), (B, 28, 9)), "SMD", {"persisting": 2}),
        (((A, 30, 7),), "PMR", {"persisting": 1, "vanished": 1}),
        ((), "CMR", {"vanished": 2}),
        (((A, 40, 21), (B, 28, 9)), "PMD", {"persisting": 2}),
        (((A, 30, 7), (B, 20, 6), (C, 20, 9)), "PMD", {"persisting": 2, "new": 1}),
    ],
)
def test_categories_and_fates(lesions, category, expected):
    change = tm.compare(baseline(), visit(*lesions, seed=1))
    assert (change.percist, change.eortc, change.lugano) == (category,) * 3
    assert fates(change) == expected


def test_split_and_merged():
    whole, parts = visit((B, 70, 10)), visit(((170, 190, 108), 18, 10), ((170, 190, 152), 18, 10), seed=1)
    assert fates(tm.compare(whole, parts)) == {"split": 1}
    assert fates(tm.compare(parts, whole)) == {"merged": 1}


def test_a_faint_remnant_is_measured():
    later = visit((A, 16, 1.7), seed=1)
    change = tm.compare(baseline(), later)
    assert not later.lesions.counted
    assert fates(change) == {"persisting": 1, "vanished": 1}
    assert 1.2 < change.matches[0].after[0].suv_max < 2.4
    assert change.lugano == "CMR"


def test_a_lesion_outside_the_other_scan_is_neither_new_nor_vanished():
    chest = visit(seed=1, slices=(100, 200))
    change = tm.compare(baseline(), chest)
    assert fates(change) == {"vanished": 1, "not covered": 1}
    assert change.percist is None and "lesions_not_covered" in codes(change)
    assert fates(tm.compare(chest, baseline())) == {"new": 1, "not covered": 1}


@pytest.mark.parametrize(
    ("changes", "code", "category"),
    [
        ({"uptake_min": 75}, None, "PMR"),
        ({"uptake_min": 75.1}, "uptake_times_differ", None),
        ({"uptake_min": None}, "uptake_time_unchecked", "PMR"),
        ({"scanner": "two"}, "scanners_differ", None),
        ({"reconstruction": "PSF"}, "reconstructions_differ", None),
        ({"tracer": "FLT"}, "response_needs_fdg", None),
        ({"sex": "F"}, "different_people", None),
    ],
)
def test_comparability(changes, code, category):
    change = tm.compare(baseline(), acquired(visit((A, 30, 7), seed=1), **changes))
    assert change.percist == change.eortc == category
    assert code is None or code in codes(change)


@pytest.mark.parametrize(
    ("before", "after", "comparable"), [(1, 1.2, True), (1, 1.21, False), (2, 2.3, True), (2, 2.31, False)]
)
def test_the_livers_must_agree_within_20_percent_and_0_3_sul(before, after, comparable):
    from tumetry.response.comparability import comparability_findings

    scans = (
        replace(
            baseline(),
            measurements=replace(m := baseline().measurements, sul_per_suv=1, liver=replace(m.liver, suv_mean=mean)),
        )
        for mean in (before, after)
    )
    assert [f.code for f in comparability_findings(*scans)] == ["livers_differ"] * (not comparable)


def test_without_a_height_percist_is_empty_and_says_what_to_supply():
    later = visit((A, 30, 7), seed=1)
    change = tm.compare(baseline(), tm.analyze(acquired(later, height_cm=None).study))
    assert (change.percist, change.eortc) == (None, "PMR")
    assert any("height_cm" in finding.message for finding in change.findings)


def test_scans_of_different_regions_give_no_category():
    change = tm.compare(visit((A, 36, 14), slices=(140, 200)), visit((B, 28, 9), seed=1, slices=(0, 45)))
    assert "alignment_failed" in codes(change)
    assert (change.percist, change.eortc, change.lugano, change.response.new_lesions) == (None,) * 4


def test_a_tumour_that_changed_quadrant_is_flagged():
    assert "quadrant_changed" in codes(tm.compare(visit((A, 30, 9)), visit((C, 30, 9), seed=1)))


def turned(suv, degrees=(3, -2, 5)):
    move = np.eye(4)
    move[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    middle = suv.grid.corners_mm().mean(axis=0)
    move[:3, 3] = middle - move[:3, :3] @ middle + SHIFT
    grid = Grid.axial(suv.grid.shape, suv.grid.spacing_mm, suv.grid.affine[:3, 3] + SHIFT)
    return resample(Image(suv.values, Grid(suv.grid.shape, move @ suv.grid.affine), "SUV"), grid), move


def test_alignment_recovers_a_known_move():
    later, move = turned(baseline().study.suv)
    alignment, points = align(baseline(), tm.analyze(PetStudy(later, later.grid))), np.array([A, B, C], float)
    np.testing.assert_allclose(alignment.forward(points), points @ move[:3, :3].T + move[:3, 3], atol=3)
    np.testing.assert_allclose(alignment.backward(alignment.forward(points)), points, atol=0.5)


def test_ids_hold_over_three_visits_and_an_added_visit_renames_nothing(tmp_path):
    lines = ["patient_id,timepoint,pet,units,weight_kg,height_cm,sex"]
    courses = [((A, 36, 14), (B, 28, 9)), ((B, 28, 9), (C, 40, 12)), ((A, 16, 9), (B, 50, 12), (C, 25, 8))]
    for number, lesions in enumerate(courses):
        suv = patient(*lesions, seed=number).suv
        save(tmp_path / f"{number}.nii.gz", suv.values, suv.grid)
        lines.append(f"p,{'zyx'[number]},{number}.nii.gz,suv,70,175,M")
        (tmp_path / "m.csv").write_text("\n".join(lines))
        results = tm.run(tmp_path / "m.csv", tmp_path / "out")
        assert (results.summary.analysed, results.summary.reused) == (1, number)
    counted = results.lesions().query("status == 'counted'")
    for track, site in enumerate((A, B, C), 1):
        assert set(
            counted[np.linalg.norm(counted[["x_mm", "y_mm", "z_mm"]] - np.array(site), axis=1) < 12].track_id
        ) == {track}
    pairs = [(row["baseline"], row["followup"], row["reference"]) for row in rows(tmp_path / "out/response.csv")]
    assert pairs == [("z", "y", "baseline"), ("z", "x", "baseline"), ("y", "x", "previous")]


@pytest.mark.parametrize("name", ["lung", "sarcoma"])
@pytest.mark.parametrize(("kept", "categories"), [(1, {"SMD"}), (0.5, {"PMR"}), (0.25, {"PMR", "CMR"})])
def test_a_real_scan_against_a_moved_copy_with_fading_lesions(request, name, kept, categories):
    first = request.getfixturevalue(name)
    suv = first.study.suv
    near = np.clip(4 * smooth((first.label_map().values > 0).astype(np.float32), suv.grid, 18.0), 0, 1)
    later, _ = turned(replace(suv, values=suv.values - near * (1 - kept) * np.maximum(suv.values - 1, 0)))
    change = tm.compare(first, tm.analyze(replace(first.study, suv=later, ct=None)))
    assert change.percist in categories and change.eortc in categories
    assert change.response.new_lesions == 0
