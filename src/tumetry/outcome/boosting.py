"""The classifier of the ultrasound habitat paper: mRMR, forward selection, SMOTE and AdaBoost."""

import numba
import numpy as np

from tumetry.outcome.folds import stratified_folds

RANKED_FEATURES, TREES = 21, 50


def mrmr(values: np.ndarray, truth: np.ndarray, count: int = RANKED_FEATURES) -> list[int]:
    """Of standardised features, those most relevant (F statistic) for their redundancy (mean |r| with those chosen)."""
    r = values.T @ ((truth - truth.mean()) / truth.std()) / len(truth)
    relevance, redundancy = r**2 / np.maximum(1 - r**2, 1e-12), np.zeros(values.shape[1])
    chosen: list[int] = []
    while len(chosen) < min(count, values.shape[1]):
        merit = relevance / np.maximum(redundancy / max(len(chosen), 1), 1e-3)
        merit[chosen] = -1
        chosen.append(int(merit.argmax()))
        redundancy += np.abs(values.T @ values[:, chosen[-1]]) / len(truth)
    return chosen


def oversampled(values: np.ndarray, truth: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    from imblearn.over_sampling import SMOTE

    fewest = int(min(truth.sum(), (~truth).sum()))
    return (
        SMOTE(k_neighbors=min(5, fewest - 1), random_state=seed).fit_resample(values, truth)
        if fewest > 1
        else (values, truth)
    )


def forward_selection(values: np.ndarray, truth: np.ndarray, seed: int) -> list[int]:
    """Add features while five-fold accuracy rises. Only each fold's training part is oversampled."""
    parts = [
        (*oversampled(values[~held], truth[~held], seed), values[held], truth[held])
        for held in stratified_folds(truth, 5, np.random.default_rng(seed))
    ]

    def correct(features: list[int]) -> int:
        return sum(
            int(((vote(boost(x[:, features], y), unseen[:, features]) > 0) == answer).sum())
            for x, y, unseen, answer in parts
        )

    chosen: list[int] = []
    best = -1
    while len(chosen) < values.shape[1]:
        tried = {feature: correct([*chosen, feature]) for feature in range(values.shape[1]) if feature not in chosen}
        if max(tried.values()) <= best:
            break
        chosen.append(max(tried, key=tried.__getitem__))
        best = tried[chosen[-1]]
    return chosen


def boost(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """AdaBoost with one-split trees, as rows of (feature, cut, vote at or below the cut, vote above it).

    Forward selection inside nested folds fits this some 100,000 times, which would take scikit-learn's over an hour.
    """
    by_feature = np.ascontiguousarray(values.T)
    return _boost(by_feature, by_feature.argsort(axis=1), truth.astype(bool))


def vote(trees: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(values[:, trees[:, 0].astype(int)] <= trees[:, 1], trees[:, 2], trees[:, 3]).sum(axis=1)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _boost(values: np.ndarray, order: np.ndarray, truth: np.ndarray) -> np.ndarray:
    trees, weights = np.zeros((TREES, 4)), np.full(len(truth), 1 / len(truth))
    for tree in trees:
        all_yes, purest = (weights * truth).sum(), np.inf
        for feature in range(len(values)):
            below = below_yes = 0.0
            for step in range(len(truth) - 1):
                here, following = order[feature, step], order[feature, step + 1]
                below += weights[here]
                below_yes += weights[here] * truth[here]
                if values[feature, here] < values[feature, following] and 0 < below < 1:
                    above, above_yes = 1 - below, all_yes - below_yes
                    gini = below_yes * (below - below_yes) / below + above_yes * (above - above_yes) / above
                    if gini < purest:
                        purest, tree[0], tree[1] = (
                            gini,
                            feature,
                            (values[feature, here] + values[feature, following]) / 2,
                        )
                        tree[2], tree[3] = 1 if 2 * below_yes > below else -1, 1 if 2 * above_yes > above else -1
        wrong = (np.where(values[int(tree[0])] <= tree[1], tree[2], tree[3]) > 0) != truth
        error = (weights * wrong).sum()
        say = max(np.log((1 - error + 1e-10) / (error + 1e-10)), 0.0)
        tree[2:] *= say / TREES
        if error < 1e-10 or say == 0:
            break
        weights *= np.where(wrong, np.exp(say), 1.0)
        weights /= weights.sum()
    return trees
