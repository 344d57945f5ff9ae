import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.organs import Organ
from tumetry.nets.model import load_model
from tumetry.pet import close_up
from tumetry.pet.anatomy import Anatomy

FINE = Grid.axial((30, 36, 42), 4.0, (-70, 20, 300))
COARSE = FINE.respaced(6.0)


def anatomy():
    """Lung from 40 mm above the middle."""
    lung = COARSE.positions_mm(np.arange(np.prod(COARSE.shape)))[:, 2].reshape(COARSE.shape) > 400
    probabilities = np.zeros((len(Organ), *COARSE.shape), np.float32)
    probabilities[Organ.LUNG], probabilities[Organ.OTHER] = lung, ~lung
    return Anatomy(Image(np.ones(COARSE.shape), COARSE, "SUV"), probabilities)


def unfolded(cube):
    voxels = np.empty((24, 24, 24))
    for channel, (z, y, x) in enumerate(np.ndindex(2, 2, 2)):
        voxels[z::2, y::2, x::2] = cube[channel]
    return voxels


@given(st.tuples(*[st.integers(-12, 11)] * 3))
def test_a_cube_shows_uptake_and_organs_where_they_lie(offset):
    values, centre = np.zeros(FINE.shape, np.float32), np.array([15, 18, 20])
    values[tuple(centre + offset)] = 14
    (cube,) = close_up.close_ups(Image(values, FINE, "SUV"), anatomy(), FINE.to_patient([centre]), scale=2.0)
    assert np.argwhere(unfolded(cube) > 0.01).tolist() == [np.add(offset, 12).tolist()]
    assert unfolded(cube).max() == pytest.approx(np.log(8), abs=0.01)
    assert cube[9:].sum(axis=0)[:, 6, 6].tolist() == [0] * 11 + [1]


def test_a_peak_in_the_corner_of_a_scan_has_air_beyond_it():
    ones = Image(np.ones(FINE.shape, np.float32), FINE, "SUV")
    (cube,) = close_up.close_ups(ones, anatomy(), FINE.to_patient([(0, 0, 0)]), scale=1.0)
    assert unfolded(cube)[12:, 12:, 12:].all() and np.count_nonzero(unfolded(cube)) == 12**3


def test_the_second_look_keeps_an_organ_ruled_out_and_judges_each_peak_alone():
    rng = np.random.default_rng(0)
    cubes, odds = rng.random((21, close_up.CHANNELS, 12, 12, 12)), rng.dirichlet(np.ones(len(Organ)), 21)
    odds[:, Organ.BLADDER] = 0
    model = load_model()
    better = close_up.second_look(model, cubes, odds)
    assert not better[:, Organ.BLADDER].any() and better.sum(axis=1) == pytest.approx(1)
    np.testing.assert_allclose(close_up.second_look(model, cubes[-1:], odds[-1:]), better[-1:], atol=1e-4)


def test_training_mirrors_a_cube_whole():
    pytest.importorskip("torch")
    from tumetry.training.close_up import draw_batch

    ramp = np.tensordot([1, 2, 4], np.indices(FINE.shape), 1) / 100
    cubes = close_up.close_ups(Image(np.expm1(ramp), FINE, "SUV"), anatomy(), FINE.to_patient([(15, 18, 20)]), 1.0)
    slopes = set()
    for seed in range(12):
        batch = draw_batch([(cubes, np.zeros(1, int), np.ones(1), np.zeros((1, 19)))], np.random.default_rng(seed))
        steps = [np.diff(100 * unfolded(batch[0][0].numpy()), axis=axis).round() for axis in range(3)]
        assert not any(map(np.ptp, steps))
        slopes.add(tuple(step.flat[0] for step in steps))
    assert len(slopes) > 5
