"""What the benchmarks share: the public data, ways to disturb a real scan, and timing."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path

import numpy as np
import psutil
from scipy import ndimage
from scipy.spatial.transform import Rotation

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.imaging.regions import smooth
from tumetry.imaging.resample import resample
from tumetry.simulate.uptake import random_field

DATA = Path(os.environ.get("TUMETRY_DATA", Path(__file__).parents[2] / "shared" / "data")) / "pet"
TUMETRY = [sys.executable, "-m", "tumetry"]


def run_parts(*parts):
    """python benchmarks/SCRIPT.py WORK_FOLDER [PART...]"""
    by_name = {part.__name__: part for part in parts}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(by_name):
        sys.exit(f"Give a work folder, then any of: {' '.join(by_name)}")
    (work := Path(sys.argv[1]).absolute()).mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or by_name:
        by_name[name](work)


def fresh(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def in_scratch(part):
    """For a part that keeps nothing."""

    @wraps(part)
    def run(work):
        with tempfile.TemporaryDirectory(dir=work) as folder:
            part(Path(folder))

    return run


@cache
def real_study(name):
    return tm.read_study(DATA / {"lung": "lung-petct", "sarcoma": "whole-body-sarcoma/image"}[name])


def with_suv(study, values, grid=None):
    grid = grid or study.suv.grid
    return replace(study, suv=Image(values.astype(np.float32), grid, "SUV"), stored_grid=grid)


def noisier(values, grid, rng, level=0.2):
    """More correlated noise, with an SD of `level` at SUV 1."""
    grain = smooth(rng.standard_normal(values.shape, np.float32), grid, 6.0)
    return np.maximum(values + level * grain / grain.std() * np.sqrt(np.maximum(values, 0)), 0)


def turn(grid, degrees, shift_mm=(0, 0, 0)):
    """A rigid move about the middle of a grid."""
    move, middle = np.eye(4), grid.corners_mm().mean(axis=0)
    move[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    move[:3, 3] = middle - move[:3, :3] @ middle + shift_mm
    return move


def moved(image, move):
    """The same lattice, following the table, with the patient turned inside it."""
    middle = image.grid.corners_mm().mean(axis=0)
    affine = image.grid.affine.copy()
    affine[:3, 3] += move[:3, :3] @ middle + move[:3, 3] - middle
    return resample(
        Image(image.values, Grid(image.grid.shape, move @ image.grid.affine), "1"), Grid(image.grid.shape, affine)
    )


def bent(values, grid, seed, amplitude_mm=6.0):
    rng = np.random.default_rng(seed)
    shifts = [amplitude_mm / mm * smooth(random_field(grid, 160, rng), grid, 80.0) for mm in grid.spacing_mm]
    return ndimage.map_coordinates(values, np.indices(grid.shape, np.float32) + shifts, order=1, mode="nearest")


def best_of(function, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def timed_command(command, **options):
    """Seconds, and the peak memory in GB of the command and its workers together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    while process.poll() is None:
        try:
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
        except psutil.Error:
            continue
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{command} ended with {process.returncode}")
    return time.perf_counter() - start, peak / 1e9


def dice(a, b):
    return 2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b))
