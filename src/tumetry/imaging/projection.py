"""Maximum-intensity projections about the long axis, and their unfiltered backprojection.

Both equal `scipy.ndimage.rotate` with linear interpolation. They are fast because no rotated volume is ever made, and
because the long axis, along which nothing moves, is innermost.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from scipy import special

_TILE = 16  # columns that are close in the volume are visited together, while they are still in the cache


def project(volume: np.ndarray, angles_deg: Sequence[float]) -> np.ndarray:
    """(view, head, across) maxima of a volume that has no negative values, turned by each angle."""
    columns = np.empty((*volume.shape[1:], len(volume)), np.float32)
    views = np.zeros((len(angles_deg), volume.shape[2], len(volume)), np.float32)
    used, turns, jobs = np.empty(volume.shape[1:], bool), _turns(angles_deg), []
    # A square that is turned once shows two views, along its rows and along its columns.
    left = dict(enumerate(angles_deg))
    while left:
        angle = left.pop(first := min(left))
        second = next((n for n in left if left[n] == angle + 90 and volume.shape[1] == volume.shape[2]), None)
        jobs.append((*turns[first], views[first], views[first][:0] if second is None else views[second]))
        left.pop(-1 if second is None else second, None)

    def gather(row: int) -> None:
        plane = volume[:, row].copy()  # small enough to be transposed inside the cache
        columns[row], used[row] = plane.T, plane.any(axis=0)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(gather, range(len(columns))))
        list(pool.map(lambda job: _project(columns, used, *job), jobs))
    return np.ascontiguousarray(views.transpose(0, 2, 1))


def backproject(views: np.ndarray, angles_deg: Sequence[float], depth: int) -> np.ndarray:
    """The sum of each view, smeared through `depth` voxels and turned back."""
    lines = np.ascontiguousarray(views.transpose(0, 2, 1), np.float32)
    volume = np.empty((views.shape[1], depth, views.shape[2]), np.float32)
    turns, used = _turns(np.negative(angles_deg).tolist()), np.asarray(lines.any(axis=2))

    def fill(row: int) -> None:
        volume[:, row] = _backproject_row(lines, used, turns, row, depth).T.copy()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, range(depth)))
    return volume


def _turns(angles_deg: Sequence[float]) -> np.ndarray:
    return np.c_[special.cosdg(angles_deg), special.sindg(angles_deg)]


@numba.njit(cache=True, nogil=True)
def _source(row: int, column: int, rows: int, columns: int, cos: float, sin: float) -> tuple[float, float]:
    """Where a pixel of a turned plane comes from, or -1 from outside. The sums are in SciPy's order, for its edges."""
    middle_y, middle_x = (rows - 1) / 2, (columns - 1) / 2
    y = middle_y - (cos * middle_y + sin * middle_x) + cos * row + sin * column
    x = middle_x - (cos * middle_x - sin * middle_y) - sin * row + cos * column
    return (y, x) if 0 <= y <= rows - 1 and 0 <= x <= columns - 1 else (-1.0, -1.0)


@numba.njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _project(columns: np.ndarray, used: np.ndarray, cos: float, sin: float, view: np.ndarray, side: np.ndarray) -> None:
    rows, width, length = columns.shape
    spare = np.zeros(length, np.float32)
    for start in range(0, width, _TILE):
        for row in range(rows):
            for column in range(start, min(start + _TILE, width)):
                y, x = _source(row, column, rows, width, cos, sin)
                y0, x0 = int(y), int(x)
                y1, x1 = min(y0 + 1, rows - 1), min(x0 + 1, width - 1)
                if y < 0 or not (used[y0, x0] or used[y0, x1] or used[y1, x0] or used[y1, x1]):
                    continue
                dy, dx = y - y0, x - x0
                wa, wb = np.float32((1 - dy) * (1 - dx)), np.float32((1 - dy) * dx)
                wc, wd = np.float32(dy * (1 - dx)), np.float32(dy * dx)
                a, b, c, d, line = columns[y0, x0], columns[y0, x1], columns[y1, x0], columns[y1, x1], view[column]
                other = side[row] if len(side) else spare
                for z in range(length):
                    value = wa * a[z] + wb * b[z] + wc * c[z] + wd * d[z]
                    line[z], other[z] = max(line[z], value), max(other[z], value)


@numba.njit(cache=True, nogil=True)
def _backproject_row(lines: np.ndarray, used: np.ndarray, turns: np.ndarray, row: int, rows: int) -> np.ndarray:
    views, width, length = lines.shape
    sums = np.zeros((width, length), np.float32)
    for column in range(width):
        for view in range(views):
            x = _source(row, column, rows, width, turns[view, 0], turns[view, 1])[1]
            x0, x1 = int(x), min(int(x) + 1, width - 1)
            if x >= 0 and (used[view, x0] or used[view, x1]):
                a, b, share, line = lines[view, x0], lines[view, x1], np.float32(x - x0), sums[column]
                for z in range(length):
                    line[z] += a[z] + share * (b[z] - a[z])
    return sums
