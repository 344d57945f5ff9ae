import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import pdist

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.lesions import Focus, Reference, deauville
from tumetry.core.settings import METHODS
from tumetry.imaging.basins import find_basins, join_basins
from tumetry.imaging.regions import diameter_mm, longest_distance_mm, smooth
from tumetry.imaging.resample import resample
from tumetry.pet.detect import focus_near
from tumetry.pet.measure import suv_peak
from tumetry.pet.outline import Outliner

GRID = Grid.axial((41, 41, 41), 3.0, (-60, -60, -60))
LIVER = Reference((0, 0, 0), 2.0, 0.25, 3.0)


def radius_mm(grid=GRID, centre=(0, 0, 0)):
    return np.linalg.norm(grid.positions_mm(np.arange(np.prod(grid.shape))) - centre, axis=1).reshape(grid.shape)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 2, 2), (3.27, 4.7, 4.7)])
def test_suv_peak_of_one_hot_voxel_is_its_share_of_a_millilitre(spacing):
    grid, values = Grid.axial((21, 21, 21), spacing), np.zeros((21, 21, 21), np.float32)
    values[10, 10, 10] = 100
    assert suv_peak(Image(values, grid, "SUV"), np.flatnonzero(values)) == pytest.approx(100 * grid.voxel_ml, rel=0.01)


def test_suv_peak_of_a_paraboloid_is_its_analytic_mean():
    grid = Grid.axial((41, 41, 41), 1.0, (-20, -20, -20))
    values = (10 - 0.05 * radius_mm(grid) ** 2).astype(np.float32)
    assert suv_peak(Image(values, grid, "SUV"), np.flatnonzero(values > 8)) == pytest.approx(
        10 - 0.05 * (0.6 * 6.2035**2 + 0.25), abs=0.005
    )


def test_suv_peak_at_the_edge_of_the_scan_averages_what_is_there():
    assert suv_peak(Image(np.full(GRID.shape, 5, np.float32), GRID, "SUV"), np.array([0])) == pytest.approx(5)


def test_the_ibsi_digital_phantom(data):
    folder = data / "pet/digital-phantom"
    burden = tm.analyze(folder / "phantom.nii.gz", units="suv", mask=folder / "mask.nii.gz").burden
    assert (burden.suv_max, burden.suv_mean, burden.mtv_ml) == pytest.approx((6, 2.15, 0.592), abs=0.005)
    assert burden.suv_peak == pytest.approx(3.1, abs=0.25)  # the reference uses whole voxels


@given(st.integers(0, 10_000), st.integers(1, 60))
def test_longest_distances_equal_brute_force(seed, count):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count, 3)) * (1, 30, 5)
    assert longest_distance_mm(points) == pytest.approx(pdist(points).max(initial=0), abs=1e-6)
    voxels = np.flatnonzero(ndimage.gaussian_filter(rng.normal(size=GRID.shape), 3) * (radius_mm() < 25) > 0)
    assert diameter_mm(voxels, GRID) == pytest.approx(pdist(GRID.positions_mm(voxels)).max() + 3)


@pytest.mark.parametrize(
    ("method", "threshold"),
    [("41pct", 8.2), ("50pct", 10), ("suv4", 4), ("suv2.5", 2.5), ("percist", 2.5), ("mv2", 4), ("mv3", 8.2)],
)
def test_each_method_gives_a_gaussians_analytic_volume(method, threshold):
    grid = Grid.axial((81, 81, 81), 1.5, (-60, -60, -60))
    suv = Image((0.5 + 19.5 * np.exp(-0.5 * (radius_mm(grid) / 12) ** 2)).astype(np.float32), grid, "SUV")
    outliner = Outliner(suv, Focus(np.flatnonzero(radius_mm(grid) < 45)))
    outline = outliner.at(outliner.threshold(method, LIVER, None))
    radius = 12 * np.sqrt(2 * np.log(19.5 / (threshold - 0.5)))
    assert len(outline.voxels) * grid.voxel_ml == pytest.approx(4 / 3 * np.pi * radius**3 / 1000, rel=0.03)


def test_the_contrast_threshold_follows_its_formula():
    suv = Image(np.where(radius_mm() < 15, 10, 2).astype(np.float32), GRID, "SUV")
    outliner = Outliner(suv, Focus(np.flatnonzero(radius_mm() < 30)))
    assert outliner.threshold("contrast", None, None) == pytest.approx(6)
    assert outliner.threshold("contrast", None, (0.15, 1)) == pytest.approx(3.5)


@given(st.floats(8, 22), st.floats(0.5, 2.5), st.sampled_from(list(METHODS)), st.integers(0, 100))
def test_a_colder_copy_never_has_a_higher_tlg_nor_a_much_larger_volume(radius, background, method, seed):
    shape = smooth((radius_mm() < radius).astype(np.float32), GRID, 7.0)
    tissue = background * (1 + 0.3 * smooth(np.random.default_rng(seed).standard_normal(GRID.shape), GRID, 6.0))
    volumes, totals = [], []
    for contrast in (10, 5, 2.5, 1.25):
        suv = Image((tissue + shape * contrast * background).astype(np.float32), GRID, "SUV")
        outliner = Outliner(suv, focus_near(suv, np.zeros((1, 3)), radius + 8))
        outline = outliner.at(outliner.threshold(method, LIVER, None))
        volumes.append(len(outline.voxels))
        totals.append(suv.values.take(outline.voxels).sum())
    assert totals == sorted(totals, reverse=True)
    assert max(volumes) <= 2.2 * volumes[0]


@pytest.mark.parametrize("territory_mm", [38, 48])
def test_a_patchy_tumour_is_not_its_own_background(territory_mm):
    suv = Image(np.select([radius_mm() < 8, radius_mm() < 38], [30, 6], 0.8).astype(np.float32), GRID, "SUV")
    outliner = Outliner(suv, Focus(np.flatnonzero(radius_mm() < territory_mm)))
    assert outliner.background == pytest.approx(0.8)
    assert len(outliner.by("suv4", None, None).voxels) == (radius_mm() < 38).sum()


def test_a_limit_that_acted_is_recorded():
    suv = Image(np.where(radius_mm() < 12, 4.5, 2.4).astype(np.float32), GRID, "SUV")
    outline = Outliner(suv, Focus(np.flatnonzero(radius_mm() < 50))).at(0.41 * 4.5)
    assert len(outline.voxels) == (radius_mm() < 12).sum()
    assert outline.limits == "background floor"


def test_basins_part_at_the_valley_and_join_over_a_high_saddle():
    level = sum(h * np.exp(-0.5 * (radius_mm(centre=(x, 0, 0)) / 9) ** 2) for x, h in ((-15, 10), (15, 8))).astype(
        np.float32
    )
    basins = find_basins(level, level > 0.5)
    assert GRID.positions_mm(basins.peaks)[:, 0].tolist() == [-15, 15]
    assert basins.saddles == pytest.approx([level[20, 20, 20]])
    assert join_basins(basins, np.zeros(2, int), 0.41, 1).tolist() == [0, 0]
    assert join_basins(basins, np.zeros(2, int), 0.5, 0.6).tolist() == [0, 1]


@pytest.mark.parametrize("degrees", [0, 20])
def test_resampling_reproduces_a_linear_field(degrees):
    affine, angle = Grid.axial((6, 6, 6), (6, 2, 9), (-14, -9, -11)).affine, np.radians(degrees)
    affine[:2] = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ affine[:2]
    target = Grid((6, 6, 6), affine)

    def field(grid):
        return (grid.positions_mm(np.arange(np.prod(grid.shape))) @ (1, 2, 3)).reshape(grid.shape).astype(np.float32)

    np.testing.assert_allclose(resample(Image(field(GRID), GRID, "1"), target).values, field(target), atol=0.8)


@pytest.mark.parametrize(("suv_max", "score"), [(None, 1), (1.8, 2), (1.81, 3), (3, 3), (3.01, 4), (6, 4), (6.01, 5)])
def test_deauville_boundaries(suv_max, score):
    assert deauville(suv_max, LIVER, Reference((0, 0, 0), 1.4, 0.2, 1.8)) == score
