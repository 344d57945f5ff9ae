"""Paired tests with their intervals."""

from dataclasses import dataclass

import numpy as np

from tumetry.stats.agreement import Interval, mean_interval


@dataclass(frozen=True)
class Paired:
    """The second measurement minus the first. `shift` is the Hodges-Lehmann estimate that goes with Wilcoxon's test."""

    n: int
    mean: float
    mean_ci: Interval
    t_p: float | None
    shift: float
    shift_ci: Interval | None
    wilcoxon_p: float | None


def paired_tests(first: np.ndarray, second: np.ndarray) -> Paired | None:
    """None for fewer than three pairs. Under six, no 95% interval of the shift exists."""
    differences, n = second - first, len(first)
    if n < 3:
        return None
    from scipy import stats

    averages = np.sort(np.concatenate([differences[i] + differences[i:] for i in range(n)])) / 2
    rank = _lower_rank(n)
    return Paired(
        n=n,
        mean=float(differences.mean()),
        mean_ci=mean_interval(differences),
        t_p=float(stats.ttest_rel(second, first).pvalue) if np.ptp(differences) > 1e-9 else None,
        shift=float(np.median(averages)),
        shift_ci=(float(averages[rank - 1]), float(averages[-rank])) if rank else None,
        wilcoxon_p=float(stats.wilcoxon(differences).pvalue) if differences.any() else None,
    )


def _lower_rank(n: int) -> int:
    """How many values of the signed-rank statistic lie in its lower 2.5% tail."""
    if n > 50:
        return int(n * (n + 1) / 4 - 1.959964 * np.sqrt(n * (n + 1) * (2 * n + 1) / 24))
    chances = np.ones(1)
    for rank in range(1, n + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return int((chances.cumsum() <= 0.025).sum())
