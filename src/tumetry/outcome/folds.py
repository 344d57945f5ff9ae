"""Splitting patients into folds."""

import numpy as np


def stratified_folds(truth: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A mask of the patients held out in each fold. Each class is dealt out evenly, like cards."""
    shuffled = rng.permutation(len(truth))
    fold_of = np.empty(len(truth), int)
    fold_of[shuffled[np.argsort(truth[shuffled], kind="stable")]] = np.arange(len(truth)) % count
    return [fold_of == fold for fold in range(min(count, len(truth)))]
