"""Dividing patients among folds."""

from collections.abc import Mapping

import numpy as np


def deal_folds(patients: Mapping[str, tuple[tuple[str, ...], float]], count: int, seed: int) -> dict[str, int]:
    """Each patient has a group, such as disease and sex, and a tumour volume. Every fold gets its share of both."""
    rng, dealt = np.random.default_rng(seed), 0
    folds: dict[str, int] = {}
    for group in sorted({group for group, _ in patients.values()}):
        by_volume = sorted((volume, patient) for patient, (own, volume) in patients.items() if own == group)
        for start in range(0, len(by_volume), count):
            for n in rng.permutation(len(hand := by_volume[start : start + count])):
                folds[hand[n][1]], dealt = dealt % count, dealt + 1
    return folds
