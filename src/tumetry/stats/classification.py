"""How well scores separate two classes. Scores are (repeat, patient), one row for each round of cross-validation."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from tumetry.stats.agreement import Interval

_Z = 1.959964


@dataclass(frozen=True)
class Auc:
    value: float
    se: float
    interval: Interval


@dataclass(frozen=True)
class Gain:
    difference: float
    interval: Interval
    p: float | None


def _placements(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """DeLong's components: the share of the other class that each patient is rightly ordered against."""
    scores = np.atleast_2d(scores)
    ranks = stats.rankdata(scores, axis=1)
    positives = (ranks[:, truth] - stats.rankdata(scores[:, truth], axis=1)) / (~truth).sum()
    negatives = 1 - (ranks[:, ~truth] - stats.rankdata(scores[:, ~truth], axis=1)) / truth.sum()
    return positives, negatives


def _se(*placements: np.ndarray) -> float:
    return float(np.sqrt(sum(part.var(axis=1, ddof=1).mean() / part.shape[1] for part in placements)))


def auc(scores: np.ndarray, truth: np.ndarray) -> Auc:
    """The mean over repeats, with DeLong's 95% interval. Repeats add no patients, so they do not narrow it."""
    positives, negatives = _placements(scores, truth)
    value, se = float(positives.mean()), _se(positives, negatives)
    return Auc(value, se, (max(value - _Z * se, 0.0), min(value + _Z * se, 1.0)))


def auc_gain(scores: np.ndarray, other: np.ndarray, truth: np.ndarray) -> Gain:
    """DeLong's paired test."""
    positives, negatives = (a - b for a, b in zip(_placements(scores, truth), _placements(other, truth), strict=True))
    gain, se = float(positives.mean()), _se(positives, negatives)
    return Gain(gain, (gain - _Z * se, gain + _Z * se), float(2 * special.ndtr(-abs(gain) / se)) if se else None)


def roc_curve(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """False and true positive rates of `score >= cut`, for each cut from the highest down."""
    cuts = np.r_[np.inf, np.unique(scores)[::-1]]
    false, true = (1 - np.searchsorted(np.sort(scores[side]), cuts) / side.sum() for side in (~truth, truth))
    return false, true, cuts


def youden_threshold(scores: np.ndarray, truth: np.ndarray) -> float:
    """The cut with the highest sensitivity plus specificity, halfway to the next score below it."""
    false, true, cuts = roc_curve(scores, truth)
    best = 1 + int((true - false)[1:].argmax())
    return float(cuts[best : best + 2].mean())


def association(values: np.ndarray, truth: np.ndarray, categorical: bool) -> tuple[str, float | None]:
    """The test of one variable against the outcome, and its p value."""
    levels = np.unique(values)
    test = "chi-square" if categorical or len(levels) == 2 else "Mann-Whitney"
    if len(levels) < 2 or truth.all() or not truth.any():
        return test, None
    if test == "Mann-Whitney":
        return test, float(stats.mannwhitneyu(values[truth], values[~truth]).pvalue)
    counts = [[np.sum(values[side] == level) for level in levels] for side in (truth, ~truth)]
    return test, float(stats.chi2_contingency(counts, correction=False).pvalue)
