"""Survival in two groups."""

import warnings
from dataclasses import dataclass

import numpy as np

from tumetry.stats.agreement import Interval


@dataclass(frozen=True)
class Curve:
    """A Kaplan-Meier curve: the share still free of the event from each time on."""

    times: list[float]
    surviving: list[float]
    censored: list[float]
    at_risk: list[int]


@dataclass(frozen=True)
class Survival:
    """The hazard ratio is the positive group's over the other's. It is None where a group has no event."""

    n: int
    events: int
    log_rank: float
    p: float
    hazard_ratio: float | None
    hazard_ratio_ci: Interval | None
    ticks: list[float]
    positive: Curve
    negative: Curve


def compare_survival(time: np.ndarray, event: np.ndarray, positive: np.ndarray) -> Survival | None:
    """None where there is nothing to compare: one group, or no event while both are at risk."""
    from statsmodels.duration.hazard_regression import PHReg
    from statsmodels.duration.survfunc import SurvfuncRight, survdiff

    if (
        positive.all()
        or not positive.any()
        or not (event & (time <= min(time[positive].max(), time[~positive].max()))).any()
    ):
        return None
    ticks = [float(f"{time.max() / 5.5:.1g}") * n for n in range(8)]
    ticks = [tick for tick in ticks if tick <= time.max()]

    def curve(group: np.ndarray) -> Curve:
        fitted = SurvfuncRight(time[group], event[group].astype(int))
        surviving = [1.0, *fitted.surv_prob.tolist()]
        at_risk = [int((time[group] >= tick).sum()) for tick in ticks]
        return Curve(
            [0.0, *fitted.surv_times.tolist(), float(time[group].max())],
            [*surviving, surviving[-1]],
            time[group & ~event].tolist(),
            at_risk,
        )

    ratio = interval = None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        statistic, p = survdiff(time, event.astype(int), positive.astype(int))
        if event[positive].any() and event[~positive].any():
            cox = PHReg(time, positive.astype(float)[:, None], event.astype(int), ties="efron").fit()
            if abs(cox.params[0]) < 10:  # beyond that, the fit has not converged
                low, high = np.exp(cox.conf_int()[0]).tolist()
                ratio, interval = float(np.exp(cox.params[0])), (low, high)
        return Survival(
            len(time),
            int(event.sum()),
            float(statistic),
            float(p),
            ratio,
            interval,
            ticks,
            curve(positive),
            curve(~positive),
        )
