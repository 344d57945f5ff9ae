"""Habitats: regions of like scatterers, by a hidden Markov random field that is fitted with EM."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # its parts load on first use, and every run imports this file

from tumetry.core.errors import InputError
from tumetry.core.rf import CORE, PAPER_MAPS, PlaneMaps, statistic_names
from tumetry.ultrasound.features import mean_of_known, region_statistics

MOST_REGIONS = 6
_PIXEL_MM = 0.5  # windows are 2 mm wide, so finer pixels would add only time
_MOST_FITTED_PIXELS = 300_000
_ROUNDS, _SWEEPS = 15, 10
_SMOOTHNESS = 1.0  # the reward, in log likelihood, for each of four neighbours that agrees
_RIDGE = 0.02  # the maps are nearly collinear
_MBF = PAPER_MAPS.index("mbf_db")


@dataclass(frozen=True, eq=False)
class Pixels:
    """The valid core pixels of several planes. `neighbours` are (4, pixel) indices, with -1 for none."""

    values: np.ndarray
    places: np.ndarray
    neighbours: np.ndarray
    plane_of: np.ndarray
    lattice: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())  # of a single plane: its maps' shape, and the step

    @classmethod
    def of(cls, plane: PlaneMaps) -> "Pixels":
        steps = np.maximum(np.rint(_PIXEL_MM / np.array(plane.step_mm)), 1).astype(int)
        values = plane.values[: len(PAPER_MAPS), :: steps[0], :: steps[1]]
        measured = ~np.isnan(values).all(axis=(1, 2))
        inside = (
            (plane.region[:: steps[0], :: steps[1]] == CORE) & ~np.isnan(values[measured]).any(axis=0) & measured.any()
        )
        numbers = np.pad(np.where(inside, inside.cumsum().reshape(inside.shape) - 1, -1), 1, constant_values=-1)
        y, x = np.nonzero(inside)
        neighbours = np.array([numbers[y + 1 + dy, x + 1 + dx] for dy, dx in ((-1, 0), (1, 0), (0, -1), (0, 1))])
        return cls(
            values[:, inside],
            np.array([y, x], np.int16),
            neighbours.astype(np.int32),
            np.zeros(len(y), np.int32),
            (plane.region.shape, tuple(steps)),
        )

    def as_picture(self, labels: np.ndarray) -> np.ndarray:
        """One plane's labels in the shape of its maps, with -1 for none."""
        shape, steps = self.lattice
        coarse = np.full([n // step + 2 for n, step in zip(shape, steps, strict=True)], -1)
        coarse[*self.places] = labels
        return coarse[np.ix_(*((np.arange(n) + step // 2) // step for n, step in zip(shape, steps, strict=True)))]

    @classmethod
    def joined(cls, planes: Sequence["Pixels"]) -> "Pixels":
        sizes = [len(plane.plane_of) for plane in planes]
        starts = np.cumsum([0, *sizes], dtype=np.int32)
        return cls(
            np.hstack([plane.values for plane in planes]),
            np.hstack([plane.places for plane in planes]),
            np.hstack([np.where(p.neighbours < 0, -1, p.neighbours + n) for p, n in zip(planes, starts, strict=False)]),
            np.repeat(np.arange(len(planes), dtype=np.int32), sizes),
        )


@dataclass(frozen=True)
class HabitatModel:
    """Gaussians over the standardised `maps`, ordered from the highest MBF down."""

    maps: list[int]
    centre: list[float]
    scale: list[float]
    means: list[list[float]]
    covariances: list[list[list[float]]]

    def label(self, pixels: Pixels) -> np.ndarray:
        x = (pixels.values[self.maps] - np.array([self.centre], "f").T) / np.array([self.scale], "f").T
        if np.isnan(x).any():
            raise InputError("a study lacks ESD and EAC, which the habitats need.", "Give its phantom's backscatter.")
        fit = _log_likelihood(x, np.array(self.means), np.array(self.covariances))
        return _most_probable(fit, fit.argmax(axis=0), pixels)[0]


def fit_habitats(planes: Sequence[Pixels], count: int) -> tuple[HabitatModel, float]:
    """The model and its BIC. Of a large cohort, evenly spread planes are enough to fit it."""
    total = sum(len(plane.plane_of) for plane in planes)
    if total < 20 * count:
        raise InputError("the cores hold too few valid windows for habitats.", "Leave out the habitat features.")
    pixels = Pixels.joined(planes[:: total // _MOST_FITTED_PIXELS + 1])
    maps = np.flatnonzero(~np.isnan(np.hstack([plane.values[:, :1] for plane in planes])).any(axis=1))
    values = pixels.values[maps]
    centre, scale = values.mean(axis=1, keepdims=True), np.maximum(values.std(axis=1, keepdims=True), 1e-6)
    x = (values - centre) / scale
    labels = _k_means(x, count)
    shares = (labels == np.arange(count)[:, None]).astype(np.float32)
    for _ in range(_ROUNDS):
        sizes = shares.sum(axis=1, dtype=float) + 1e-3
        means = shares @ x.T / sizes[:, None]
        covariances = np.array([(x * share) @ x.T for share in shares]) / sizes[:, None, None]
        covariances += _RIDGE * np.eye(len(x)) - means[:, :, None] * means[:, None]
        fit, earlier = _log_likelihood(x, means, covariances), labels
        labels, belief = _most_probable(fit, labels, pixels)
        shares = np.exp(belief - belief.max(axis=0))
        shares /= shares.sum(axis=0)
        if np.mean(labels != earlier) < 5e-4:
            break
    parameters = count * (len(x) + len(x) * (len(x) + 1) / 2)
    bic = parameters * np.log(len(labels)) - 2 * np.take_along_axis(fit, labels[None], 0).sum(dtype=float)
    order = np.argsort(-means[:, maps.tolist().index(_MBF)])
    arrays: tuple[np.ndarray, ...] = (maps, centre[:, 0], scale[:, 0], means[order], covariances[order])
    return HabitatModel(*(array.tolist() for array in arrays)), float(bic)


def fit_at_elbow(planes: Sequence[Pixels]) -> tuple[HabitatModel, list[float]]:
    """The model whose BIC lies furthest below the line from one region to six, and every BIC."""
    models, bics = zip(*(fit_habitats(planes, count) for count in range(1, MOST_REGIONS + 1)), strict=True)
    return models[1 + int((np.linspace(bics[0], bics[-1], len(bics)) - bics)[1:-1].argmax())], list(bics)


def _k_means(x: np.ndarray, count: int) -> np.ndarray:
    sample = x.T[:: x.shape[1] // 5000 + 1].astype(float)
    tries = [scipy.cluster.vq.kmeans2(sample, count, minit="++", rng=np.random.default_rng(seed)) for seed in range(4)]
    centres = min(tries, key=lambda found: np.square(sample - found[0][found[1]]).sum())[0]
    return (centres @ x - np.square(centres).sum(axis=1, keepdims=True) / 2).argmax(axis=0)


def _log_likelihood(x: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    whiteners = np.linalg.inv(np.linalg.cholesky(covariances)).astype(np.float32)
    squares = [
        np.square(w @ (x - mean[:, None])).sum(axis=0) for w, mean in zip(whiteners, means.astype("f"), strict=True)
    ]
    return -0.5 * (np.array(squares) + np.linalg.slogdet(covariances)[1].astype("f")[:, None])


def _most_probable(fit: np.ndarray, labels: np.ndarray, pixels: Pixels) -> tuple[np.ndarray, np.ndarray]:
    """Iterated conditional modes, on the black and the white squares in turn. Also each label's last score."""
    labels, belief = np.r_[labels, -1].astype(np.int8), fit.copy()
    classes, colour = np.arange(len(fit), dtype=np.int8)[:, None, None], pixels.places.sum(axis=0) % 2
    stale = np.ones(len(labels), bool)
    for turn in range(2 * _SWEEPS):
        if not len(these := np.flatnonzero(stale[:-1] & (colour == turn % 2))) and turn:
            break
        around = pixels.neighbours[:, these]
        scores = fit[:, these] + np.float32(_SMOOTHNESS) * (labels[around] == classes).sum(axis=1, dtype=np.int8)
        belief[:, these], best = scores, scores.argmax(axis=0)
        stale[these], stale[around[:, best != labels[these]]] = False, True
        labels[these] = best
    return labels[:-1].astype(int), belief


def habitat_names(count: int) -> list[str]:
    regions = [f"habitat{n}" for n in range(1, count + 1)]
    pairs = itertools.combinations(range(1, count + 1), 2)
    return [
        *(name for region in regions for name in statistic_names(region)),
        *(f"habitat{a}_minus_{b}_{name}" for a, b in pairs for name in PAPER_MAPS),
        *(f"{region}_area_share" for region in regions),
    ]


def habitat_features(model: HabitatModel, tumours: Sequence[Sequence[Pixels]]) -> np.ndarray:
    """(tumour, feature) in the order of `habitat_names`. What a tumour lacks is NaN, except that its area is 0."""
    count, pixels = len(model.means), Pixels.joined(planes := [plane for tumour in tumours for plane in tumour])
    groups = pixels.plane_of * count + model.label(pixels)
    statistics = region_statistics(pixels.values, groups, len(planes) * count).reshape(len(planes), count, -1)
    means, areas = statistics[..., : len(PAPER_MAPS)], np.bincount(groups, None, len(planes) * count).reshape(-1, count)
    shares = areas / np.where(areas.any(axis=1), areas.sum(axis=1), np.nan)[:, None]
    differences = [means[:, a] - means[:, b] for a, b in itertools.combinations(range(count), 2)]
    by_plane = np.hstack([statistics.reshape(len(planes), -1), *differences, shares])
    return np.array([mean_of_known(rows) for rows in np.split(by_plane, np.cumsum([len(t) for t in tumours])[:-1])])


def in_group_proportion(model: HabitatModel, features: np.ndarray) -> list[float | None]:
    """For each habitat, how often a tumour's region is nearest to the same region of another tumour."""
    count = len(model.means)
    means = features[:, : 2 * len(PAPER_MAPS) * count].reshape(len(features), count, -1)[..., model.maps] / model.scale
    tumour, region = np.nonzero(~np.isnan(means).any(axis=2))
    if len(set(tumour)) < 2:
        return [None] * count
    nearest = scipy.spatial.KDTree(means[tumour, region]).query(means[tumour, region], min(count + 1, len(tumour)))[1]
    other = nearest[np.arange(len(tumour)), (tumour[nearest] != tumour[:, None]).argmax(axis=1)]
    return [float(np.mean(region[other][region == n] == n)) if (region == n).any() else None for n in range(count)]
