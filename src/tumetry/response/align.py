"""Aligning two scans of one patient. It serves matching only: nothing is measured on a moved image."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import fft, ndimage

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.core.lesions import PetAnalysis
from tumetry.core.organs import Organ
from tumetry.imaging.regions import bounding_box, smooth
from tumetry.imaging.resample import resample, resample_labels

LEAST_SCORE = 0.6
# An organ's uptake changes from visit to visit and its place does not, so each is pulled towards a fixed brightness.
_ORGAN_LEVELS = {
    **dict.fromkeys((Organ.BRAIN, Organ.LIVER, Organ.KIDNEY, Organ.BLADDER), 2.1),
    **dict.fromkeys((Organ.HEART, Organ.SPLEEN, Organ.AORTA, Organ.BONE), 1.6),
    **dict.fromkeys((Organ.BOWEL, Organ.URETER, Organ.MUSCLE, Organ.BROWN_FAT), 1.2),
    Organ.LUNG: 0.6,
}
_FINE_MM, _COARSE_MM = 8.0, 16.0
_LEAST_OVERLAP = 0.3
_THREADS = 2  # fixed, because the order of a sum changes its last digits


@dataclass(frozen=True, eq=False)
class Alignment:
    """A smooth displacement on `grid` (in LPS mm) followed by a rigid move. `score` is a correlation of anatomy."""

    rigid: np.ndarray
    displacement_mm: np.ndarray
    grid: Grid
    score: float

    @property
    def failed(self) -> bool:
        return self.score < LEAST_SCORE

    def forward(self, points_mm: np.ndarray) -> np.ndarray:
        """From the earlier scan to the later."""
        return (points_mm + self._shift(points_mm)) @ self.rigid[:3, :3].T + self.rigid[:3, 3]

    def backward(self, points_mm: np.ndarray) -> np.ndarray:
        target = guess = (points_mm - self.rigid[:3, 3]) @ self.rigid[:3, :3]
        for _ in range(12):
            guess = 0.3 * guess + 0.7 * (target - self._shift(guess))
        return guess

    def _shift(self, points_mm: np.ndarray) -> np.ndarray:
        index = self.grid.to_index(points_mm).T
        return np.stack([ndimage.map_coordinates(d, index, order=1, mode="nearest") for d in self.displacement_mm], 1)


@dataclass(frozen=True, eq=False)
class _View:
    """Compressed uptake on an upright grid round the body, and where the scan has data."""

    image: Image
    seen: np.ndarray

    def on(self, grid: Grid) -> "_View":
        return _View(resample(self.image, grid), resample_labels(self.seen, self.image.grid, grid))


def align(earlier: PetAnalysis, later: PetAnalysis) -> Alignment:
    fixed, moving = _view(earlier), _view(later)
    grid, rigid = fixed.image.grid, np.eye(4)
    still = np.zeros((3, *grid.shape), np.float32)
    rigid[:3, 3] = _best_shift(*(view.on(view.image.grid.respaced(_COARSE_MM)) for view in (fixed, moving)))
    if min(*grid.shape, *moving.image.grid.shape) < 8 or not _score(fixed, _moved(moving, grid, rigid)):
        return Alignment(rigid, still, grid, _score(fixed, _moved(moving, grid, rigid)))
    rigid = max(rigid, _refine(fixed, moving, rigid), key=lambda move: _score(fixed, _moved(moving, grid, move)))
    moved = _moved(moving, grid, rigid)
    displacement = _demons(fixed, moved)
    index = np.indices(grid.shape, np.float32) + displacement[::-1] / _FINE_MM
    bent = _View(
        Image(ndimage.map_coordinates(moved.image.values, index, order=1, mode="nearest"), grid, "1"), moved.seen
    )
    before, after = _score(fixed, moved), _score(fixed, bent)
    # Bending can make anything look alike, so the score gives it only half the credit.
    return Alignment(rigid, displacement if after > before + 0.002 else still, grid, (before + max(before, after)) / 2)


def _view(analysis: PetAnalysis) -> _View:
    """Uptake is scaled by the body's own and capped near the liver's, so that tumours and urine do not steer."""
    suv = analysis.study.suv
    corners = suv.grid.corners_mm()
    shape = tuple((np.ptp(corners, axis=0)[::-1] // _FINE_MM).astype(int) + 1)
    coarse = resample(suv, Grid.axial(shape, _FINE_MM, corners.min(axis=0)))
    values = np.maximum(coarse.values, 0)
    body = values > 0.5 * np.minimum(values, np.percentile(values, 99)).mean()
    typical = float(np.median(values[body])) if body.any() else 1.0
    box = bounding_box(ndimage.minimum_filter(values, 2) > 0.3 * typical, margin=3)
    grid, values = coarse.grid.crop(box), np.sqrt(np.minimum(values[box] / typical, 4.5))
    organs = resample_labels(analysis.organs.values, suv.grid, grid)
    for organ, level in _ORGAN_LEVELS.items():
        values[organs == organ] += 0.75 * (level - values[organs == organ])
    values = smooth(values, grid, 10.0)
    seen = suv.grid.contains(grid.positions_mm(np.arange(values.size))).reshape(grid.shape)
    return _View(Image(values, grid, "1"), seen)


def _moved(view: _View, grid: Grid, rigid: np.ndarray) -> _View:
    moved = view.on(Grid(grid.shape, rigid @ grid.affine))
    return _View(Image(moved.image.values, grid, "1"), moved.seen)


def _best_shift(fixed: _View, moving: _View) -> np.ndarray:
    """Normalised correlation over the overlap at every shift at once, so no starting guess is needed."""
    shape = [fft.next_fast_len(a + b, real=True) for a, b in zip(fixed.seen.shape, moving.seen.shape, strict=True)]
    f, m = ([fft.rfftn(v.seen * v.image.values.astype(float) ** n, shape) for n in range(3)] for v in (fixed, moving))
    count, sum_f, sum_m, sum_ff, sum_mm, sum_fm = (
        fft.irfftn(f[i].conj() * m[j], shape) for i, j in ((0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 1))
    )
    count = np.maximum(count, 1)
    spread = np.sqrt(np.maximum(sum_ff - sum_f**2 / count, 1e-3) * np.maximum(sum_mm - sum_m**2 / count, 1e-3))
    overlap = np.minimum(sum_f / max(sum_f.max(), 1e-6), sum_m / max(sum_m.max(), 1e-6))
    fit = (sum_fm - sum_f * sum_m / count) / spread * np.clip(overlap, 0, 1) ** 0.12 * (overlap > _LEAST_OVERLAP)
    lag = np.array(np.unravel_index(fit.argmax(), shape))
    lag = np.where(lag >= moving.seen.shape, lag - shape, lag)
    return moving.image.grid.to_patient(lag) - fixed.image.grid.to_patient((0, 0, 0))


def _to_itk(values: np.ndarray, grid: Grid) -> sitk.Image:
    image = sitk.GetImageFromArray(values)
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    return image


def _refine(fixed: _View, moving: _View, start: np.ndarray) -> np.ndarray:
    grid = fixed.image.grid
    transform = sitk.Euler3DTransform(grid.corners_mm().mean(axis=0).tolist(), 0, 0, 0, start[:3, 3].tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(_THREADS)
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(_to_itk(fixed.seen.astype(np.uint8), grid))
    method.SetMetricMovingMask(_to_itk(moving.seen.astype(np.uint8), moving.image.grid))
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, 15_000 / fixed.seen.size), seed=1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(6.0, 0.15, 60, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScales([200.0**2] * 3 + [1.0] * 3)  # a radian moves the body about 200 mm
    method.SetInitialTransform(transform)
    try:
        method.Execute(_to_itk(fixed.image.values, grid), _to_itk(moving.image.values, moving.image.grid))
    except RuntimeError:  # the scans slid apart
        return start
    rigid = np.eye(4)
    rigid[:3] = np.c_[np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0.0, 0.0, 0.0))]
    return rigid


def _demons(fixed: _View, moved: _View) -> np.ndarray:
    both, grid = ndimage.minimum_filter(fixed.seen & moved.seen, 3), fixed.image.grid
    if not both.any():
        return np.zeros((3, *grid.shape), np.float32)
    gain = fixed.image.values[both].mean() / moved.image.values[both].mean()
    # Where either scan has no data, make them agree, so that nothing pulls there.
    other = Image(np.where(both, moved.image.values * gain, fixed.image.values), grid, "1")
    field = sitk.Image([1, 1, 1], sitk.sitkVectorFloat64, 3)
    for spacing_mm, rounds, stiffness in ((_COARSE_MM, 50, 1.2), (_FINE_MM, 15, 1.6)):
        level = grid.respaced(spacing_mm)
        target, source = (_to_itk(resample(image, level).values, level) for image in (fixed.image, other))
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfWorkUnits(_THREADS)
        demons.SetNumberOfIterations(rounds)
        demons.SetStandardDeviations(stiffness)
        demons.SetIntensityDifferenceThreshold(0.02)
        field = demons.Execute(target, source, sitk.Resample(field, target, useNearestNeighborExtrapolator=True))
    return np.moveaxis(sitk.GetArrayFromImage(field), 3, 0).astype(np.float32)


def _score(fixed: _View, moved: _View) -> float:
    """Correlation inside both bodies. Arms in another position and the outline itself count for nothing."""
    a, b = fixed.image.values, moved.image.values
    shared = fixed.seen & moved.seen & (a > 0.55) & (b > 0.55)
    smaller = min(np.count_nonzero(a > 0.55), np.count_nonzero(b > 0.55))
    if np.count_nonzero(shared) < max(50, 0.2 * smaller) or min(a[shared].std(), b[shared].std()) < 1e-6:
        return 0.0
    return float(np.corrcoef(a[shared], b[shared])[0, 1])
