import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from phantoms import GRID, command, hot_mask, rows, save
from scipy import ndimage, stats

import tumetry as tm
from tumetry.evaluation.masks import detection, overlap
from tumetry.stats.agreement import agreement, intraclass_correlation
from tumetry.stats.paired import paired_tests

NONE = np.empty(0, int)


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10_000))
def test_metrics_equal_monais(seed):
    metrics, torch = pytest.importorskip("monai.metrics"), pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    a, b = (ndimage.gaussian_filter(rng.normal(size=GRID.shape), 2) > 0.03 for _ in range(2))
    ours = overlap(np.flatnonzero(a), np.flatnonzero(b), GRID)
    pair, spacing = (torch.tensor(a)[None, None], torch.tensor(b)[None, None]), GRID.spacing_mm.tolist()
    theirs = (
        metrics.compute_dice(*pair),
        metrics.compute_iou(*pair),
        metrics.compute_hausdorff_distance(*pair, include_background=True, spacing=spacing),
        metrics.compute_hausdorff_distance(*pair, include_background=True, percentile=95, spacing=spacing),
        metrics.compute_average_surface_distance(*pair, include_background=True, symmetric=True, spacing=spacing),
    )
    assert (ours.dice, ours.iou, ours.hd_mm, ours.hd95_mm, ours.assd_mm) == pytest.approx(
        [t.item() for t in theirs], rel=1e-5
    )


def test_empty_masks_have_defined_answers():
    some = np.flatnonzero(hot_mask())
    assert tuple(vars(overlap(NONE, NONE, GRID)).values()) == (1, 1, None, 0, 0, 0)
    assert tuple(vars(overlap(NONE, some, GRID)).values()) == (0, 0, 0, None, None, None)
    missed, invented = detection(NONE, some, GRID), detection(some, NONE, GRID)
    assert (missed.lesion_precision, missed.lesion_recall, missed.fnv_ml) == (None, 0, pytest.approx(3.6))
    assert (invented.lesion_precision, invented.lesion_recall, invented.fpv_ml) == (0, None, pytest.approx(3.6))


def test_a_corner_joins_lesions_but_not_false_volume():
    predicted = hot_mask()
    predicted[6, 8, 20] = predicted[10, 15, 3] = 1
    found = detection(np.flatnonzero(predicted), np.flatnonzero(hot_mask()), GRID)
    assert (found.lesion_precision, found.fpv_ml, found.fnv_ml) == (1, pytest.approx(2 * GRID.voxel_ml), 0)


def test_the_worked_examples(data, tmp_path):
    icc = intraclass_correlation(np.loadtxt(data / "tables/shrout_fleiss_1979.csv", delimiter=",", skiprows=1))
    assert (icc.one_way, icc.absolute, icc.consistency) == pytest.approx((0.1657, 0.2898, 0.7148), abs=1e-4)
    assert icc.interval == pytest.approx((0.019, 0.761), abs=1e-3)
    table = data / "tables/bland_altman_1986_pefr.csv"
    assert command("evaluate", "agreement", table, "--columns", "Wright1", "mini1", "-o", tmp_path).exit_code == 0
    stored = json.loads((tmp_path / "agreement.json").read_text())
    assert (stored["bias"], stored["sd"]) == pytest.approx((-2.1176, 38.7651), abs=1e-4)


@given(st.integers(0, 10_000))
def test_statistics_equal_scipys(seed):
    a, noise = np.random.default_rng(seed).normal(size=(2, 14))
    b = a + noise
    assert agreement(a, b).pearson_ci == pytest.approx(tuple(stats.pearsonr(a, b).confidence_interval()))
    tests = paired_tests(a, b)
    assert tests.mean_ci == pytest.approx(tuple(stats.ttest_rel(b, a).confidence_interval()))
    # The interval holds the shifts that Wilcoxon's test does not reject.
    assert (
        stats.wilcoxon(noise - tests.shift_ci[0] - 1e-9).pvalue
        > 0.05
        >= stats.wilcoxon(noise - tests.shift_ci[0] + 1e-9).pvalue
    )


def test_perfect_agreement_and_too_few_rows(tmp_path):
    assert agreement(np.arange(5.0), np.arange(5.0)).icc_ci == (1, 1)
    (tmp_path / "t.csv").write_text("a;b\n1,5;2\n;3\n")
    with pytest.raises(tm.InputError, match="only 1 row"):
        tm.evaluate_agreement(tmp_path / "t.csv", ["a", "b"], tmp_path)


def test_folders_two_methods_and_a_missing_case(tmp_path):
    for name, shift in (("truth", 0), ("good", 1), ("poor", 3)):
        (tmp_path / name).mkdir()
        for case in range(7 + (name == "truth")):
            save(tmp_path / name / f"00{case}.nii.gz", np.roll(hot_mask(), -shift, 2))
    result = command(
        "evaluate",
        "masks",
        tmp_path / "good",
        tmp_path / "truth",
        "--versus",
        tmp_path / "poor",
        "-o",
        tmp_path / "out",
    )
    assert result.exit_code == 3
    cases = rows(tmp_path / "out/cases.csv")
    assert [(case["case"], case["dice"], case["hd_mm"]) for case in cases[-2:]] == [
        ("006", "0.8", "5"),
        ("007", "", ""),
    ]
    dice = rows(tmp_path / "out/comparison.csv")[0]
    assert (float(dice["shift"]), float(dice["wilcoxon_p"])) == pytest.approx((0.4, 2 / 2**7))
    assert rows(tmp_path / "out/strata.csv")[0] == {
        "by": "mtv_ml",
        "range": "3 to 10",
        "lesions": "7",
        "recall": "1",
        "mean_dice": "0.8",
    }
    assert (
        tm.evaluate_masks(tmp_path / "poor/000.nii.gz", tmp_path / "truth/001.nii.gz", tmp_path / "two").cases[0][
            "dice"
        ]
        == 0.4
    )
