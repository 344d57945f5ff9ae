"""Small images with known answers, and ways to write them as users' files."""

import csv
from functools import cache

import numpy as np
import pydicom
from click.testing import CliRunner

from tumetry.cli import main
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.io.dicom.write import write_series
from tumetry.io.nifti import write_nifti
from tumetry.simulate.body import build_body
from tumetry.simulate.lesions import Tumour
from tumetry.simulate.organ_maps import geometric_organs
from tumetry.simulate.patients import as_activity, scanner_tags, simulate_scan

GRID = Grid.axial((12, 20, 24), (3.0, 4.0, 5.0), (-60, -40, 100))
HOT = (slice(3, 6), slice(4, 8), slice(15, 20))  # low, at the front, on the patient's left
HOT_ML = 60 * GRID.voxel_ml


def phantom(hot=8.0):
    values = 1 + 0.1 * np.random.default_rng(0).random(GRID.shape, np.float32)
    values[HOT] = hot
    return Image(values, GRID, "SUV")


def hot_mask():
    mask = np.zeros(GRID.shape, np.uint8)
    mask[HOT] = 1
    return mask


def write_pet(folder, suv=None, patient="p1", day="20240108", series="PET", **tags):
    return write_series(as_activity(suv or phantom()), folder, scanner_tags(patient, day, series) | tags)


def write_ct(folder, grid=None, patient="p1", day="20240108", **tags):
    grid = grid or GRID.respaced((1.5, 2, 2.5))
    return write_series(Image(np.full(grid.shape, 40.0), grid, "HU"), folder, scanner_tags(patient, day, "CT") | tags)


def save(path, values, grid=GRID):
    write_nifti(path, np.ascontiguousarray(values), grid)
    return path


def edit(paths, change):
    for path in paths:
        dataset = pydicom.dcmread(path)
        change(dataset)
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)


def restored(values, grid, order, flips):
    """The same image with its axes stored another way, worked out apart from the product's own reorientation."""
    to_old = np.eye(4)[:, [*order, 3]]
    values = values.transpose(order)
    for axis in np.flatnonzero(flips):
        values = np.flip(values, axis)
        to_old[order[axis], [axis, 3]] = -1, values.shape[axis] - 1
    return values, Grid(values.shape, grid.affine @ to_old)


@cache
def body(prone=False):
    rng = np.random.default_rng(3)
    return build_body(geometric_organs(rng), rng, legs_mm=200, prone=prone)


def patient(*lesions, seed=0, prone=False):
    """A whole body with lesions given as (LPS position, diameter in mm, SUV)."""
    tumours = [Tumour(np.array(at, float), mm, suv, seed=sum(at)) for at, mm, suv in lesions]
    return simulate_scan(body(prone), tumours, physiology=34, seed=seed)


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def codes(result):
    return {finding.code for finding in result.findings}
