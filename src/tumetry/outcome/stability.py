"""Stability selection, from "Early prediction of neoadjuvant chemotherapy response by exploiting a transfer learning
approach on breast DCE-MRIs".

Each patient is left out in turn. For each, there are 20 rounds of 10 random 90% subsets. A feature is stable if in
every round its Mann-Whitney p is under 0.001 in some subset.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numba
import numpy as np

ROUNDS, SUBSETS, SHARE = 20, 10, 0.9
_CRITICAL_Z = 3.2905267314919255  # two-sided p of 0.001
_FEATURES_A_TASK = 2048
_LANES = 16  # the subsets of a round are tested side by side, in one vector register


class SortedFeatures:
    """Each feature is sorted once, and that order then serves every subset of every fold."""

    def __init__(self, values: np.ndarray) -> None:
        by_feature = np.ascontiguousarray(values.T)
        self._order = by_feature.argsort(axis=1).astype(np.int32)
        ranked = np.take_along_axis(by_feature, self._order, axis=1)
        self._ends_tie = np.c_[ranked[:, 1:] != ranked[:, :-1], np.ones(len(ranked), bool)]
        self._order[np.isnan(ranked)] = len(values)  # a patient who is in no subset

    def stable(self, rows: np.ndarray, truth: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Which features are stable among the patients `rows`, and each feature's mean |z| in the first round."""
        place = np.full(len(truth) + 1, len(rows))
        place[rows] = np.arange(len(rows))
        positive = np.r_[truth[rows], False].astype(np.float32)
        members = subsets(len(rows), seed)

        def test(start: int) -> tuple[np.ndarray, np.ndarray]:
            part = slice(start, start + _FEATURES_A_TASK)
            return _test_rounds(self._order[part], self._ends_tie[part], place, positive, members)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            stable, strength = zip(*pool.map(test, range(0, len(self._order) or 1, _FEATURES_A_TASK)), strict=True)
        return np.concatenate(stable), np.concatenate(strength)


@lru_cache(maxsize=8)
def subsets(count: int, seed: int) -> np.ndarray:
    """1 where a patient is in a subset, as (round, patient, subset). The last patient and spare subsets are 0."""
    rng, members = np.random.default_rng(seed), np.zeros((ROUNDS, count, count + 1, _LANES), np.uint8)
    kept = np.arange(count - 1) < round(SHARE * (count - 1))
    for left_out in range(count):
        drawn = rng.permuted(np.broadcast_to(kept[:, None], (ROUNDS, count - 1, SUBSETS)), axis=1)
        members[:, left_out, :left_out, :SUBSETS], members[:, left_out, left_out + 1 : count, :SUBSETS] = np.split(
            drawn, [left_out], axis=1
        )
    return members.reshape(-1, count + 1, _LANES)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _test_rounds(
    order: np.ndarray, ends_tie: np.ndarray, place: np.ndarray, positive: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    stable, strength = np.ones(len(order), np.bool_), np.zeros(len(order))
    lanes = members.shape[2]
    sums, half = np.zeros((6, lanes), np.float32), np.float32(0.5)
    count, yes, rank_sum, ties, tied, tied_yes = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    for feature in range(len(order)):
        for turn in range(len(members)):
            sums[:] = 0
            for step in range(order.shape[1]):
                patient = np.uint64(place[np.uint64(order[feature, step])])  # unsigned, so numba checks no sign
                is_yes = positive[patient]
                for lane in range(lanes):
                    tied[lane] += np.float32(members[turn, patient, lane])
                    tied_yes[lane] += np.float32(members[turn, patient, lane]) * is_yes
                if not ends_tie[feature, step]:
                    continue
                for lane in range(lanes):
                    size, size_yes = tied[lane], tied_yes[lane]
                    rank_sum[lane] += size_yes * (count[lane] + half * size + half)
                    ties[lane] += size * size * size - size
                    count[lane] += size
                    yes[lane] += size_yes
                    tied[lane], tied_yes[lane] = 0, 0
            best = 0.0
            for lane in range(SUBSETS):
                n, a = float(count[lane]), float(yes[lane])
                variance = a * (n - a) / 12 * (n + 1 - ties[lane] / max(n * (n - 1), 1.0))
                z = (abs(rank_sum[lane] - a * (n + 1) / 2) - 0.5) / np.sqrt(variance) if variance > 1e-6 else 0.0
                best = max(best, z)
                strength[feature] += z / SUBSETS if turn == 0 else 0.0
            if best <= _CRITICAL_Z:  # most features stop here, in their first round
                stable[feature] = False
                break
    return stable, strength
