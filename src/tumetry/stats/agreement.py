"""How well two or more measurements of the same things agree."""

from dataclasses import dataclass

import numpy as np
from scipy import special

Interval = tuple[float, float]


@dataclass(frozen=True)
class Icc:
    """Shrout and Fleiss's single-measurement forms. `interval` is the 95% interval of ICC(2,1)."""

    one_way: float
    absolute: float
    consistency: float
    interval: Interval


@dataclass(frozen=True)
class Agreement:
    """Differences are the first measurement minus the second. What cannot be computed is NaN."""

    n: int
    pearson_r: float
    pearson_ci: Interval
    icc: float
    icc_ci: Interval
    bias: float
    bias_ci: Interval
    bias_pct: float
    sd: float
    limits_of_agreement: Interval
    rmse: float


@np.errstate(all="ignore")
def intraclass_correlation(ratings: np.ndarray) -> Icc:
    """`ratings` has a row for each subject and a column for each rater."""
    n, k = ratings.shape
    subjects, raters = k * ratings.mean(axis=1).var(ddof=1), n * ratings.mean(axis=0).var(ddof=1)
    within = ratings.var(axis=1, ddof=1).mean()
    error = np.maximum((within * n * (k - 1) - raters * (k - 1)) / ((n - 1) * (k - 1)), 0)
    absolute = (subjects - error) / (subjects + (k - 1) * error + k * (raters - error) / n)
    # Satterthwaite's degrees of freedom, as in McGraw and Wong (1996).
    a, b = k * absolute, n * (1 - absolute) + k * absolute * (n - 1)
    freedom = (a * raters + b * error) ** 2 / ((a * raters) ** 2 / (k - 1) + (b * error) ** 2 / ((n - 1) * (k - 1)))
    low, high = special.fdtri(n - 1, freedom, 0.975), special.fdtri(freedom, n - 1, 0.975)
    rest = k * raters + (k * n - k - n) * error
    interval = (
        n * (subjects - low * error) / (low * rest + n * subjects),
        n * (high * subjects - error) / (rest + n * high * subjects),
    )
    return Icc(
        one_way=float((subjects - within) / (subjects + (k - 1) * within)),
        absolute=float(absolute),
        consistency=float((subjects - error) / (subjects + (k - 1) * error)),
        interval=(1.0, 1.0) if absolute == 1 else (float(interval[0]), float(interval[1])),
    )


def mean_interval(values: np.ndarray) -> Interval:
    half = special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean() - half), float(values.mean() + half)


@np.errstate(all="ignore")
def agreement(first: np.ndarray, second: np.ndarray) -> Agreement:
    differences, icc = first - second, intraclass_correlation(np.c_[first, second])
    bias, sd, r = float(differences.mean()), float(differences.std(ddof=1)), np.corrcoef(first, second)[0, 1]
    low, high = np.tanh(np.arctanh(r) + np.array([-1, 1]) * special.ndtri(0.975) / np.sqrt(len(first) - 3.0))
    return Agreement(
        n=len(first),
        pearson_r=float(r),
        pearson_ci=(float(low), float(high)),
        icc=icc.absolute,
        icc_ci=icc.interval,
        bias=bias,
        bias_ci=mean_interval(differences),
        bias_pct=float(100 * bias / second.mean()),
        sd=sd,
        limits_of_agreement=(bias - 1.96 * sd, bias + 1.96 * sd),
        rmse=float(np.sqrt((differences**2).mean())),
    )
