"""Nested cross-validation: no patient has any say in the model, calibration or threshold that scores them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from tumetry.core.recipes import LEAVE_ONE_OUT, Recipe
from tumetry.outcome.folds import stratified_folds
from tumetry.outcome.learners import Features, Scorer, learn
from tumetry.stats.classification import auc, youden_threshold

_INNER_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Classifier:
    """A scorer with its calibration, and the score from which it predicts the outcome."""

    scorer: Scorer
    slope: float
    intercept: float
    threshold: float

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Three rows: the score, the probability and the prediction."""
        scores = self.scorer.score(values)
        return np.array([scores, special.expit(self.slope * scores + self.intercept), scores >= self.threshold])


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Arrays of (repeat, patient) from models that never saw that patient, and the share that kept each feature."""

    scores: np.ndarray
    probabilities: np.ndarray
    predictions: np.ndarray
    selected: np.ndarray
    fell_back: float = 0.0


def train(features: Features, rows: np.ndarray, truth: np.ndarray, recipe: Recipe) -> Classifier:
    """Calibration and threshold come from inner folds, because a model's scores of its own patients are too sure."""
    scores = np.empty(len(rows))
    for held in stratified_folds(truth[rows], _INNER_FOLDS, np.random.default_rng(recipe.seed)):
        scores[held] = learn(features, rows[~held], truth, recipe).score(features.values[rows[held]])
    return Classifier(
        learn(features, rows, truth, recipe), *_platt(scores, truth[rows]), youden_threshold(scores, truth[rows])
    )


def _platt(scores: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Platt's sigmoid, with a slope above zero so that it never reverses the order of the scores."""
    target = np.where(truth, (truth.sum() + 1) / (truth.sum() + 2), 1 / ((~truth).sum() + 2))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        z = line[0] * scores + line[1]
        miss = special.expit(z) - target
        return float((np.logaddexp(0, z) - target * z).sum()), np.array([miss @ scores, miss.sum()])

    slope, intercept = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[(1e-3, None), (None, None)]).x
    return float(slope), float(intercept)


def _splits(truth: np.ndarray, recipe: Recipe, repeats: int) -> Iterator[tuple[int, np.ndarray]]:
    rng = np.random.default_rng(recipe.seed)
    for repeat in range(repeats):
        yield from ((repeat, held) for held in stratified_folds(truth, recipe.folds or len(truth), rng))


def cross_validate(
    features: Features, truth: np.ndarray, recipe: Recipe, on_fold: Callable[[int, int], None]
) -> HeldOut:
    repeats = 1 if recipe.folds == LEAVE_ONE_OUT else recipe.repeats
    splits = list(_splits(truth, recipe, repeats))
    outputs, selected, fell_back = np.empty((3, repeats, len(truth))), np.zeros(len(features.clinical)), 0
    for done, (repeat, held) in enumerate(splits, 1):
        own = features.learnt_from(rows := np.flatnonzero(~held))
        model = train(own, rows, truth, recipe)
        outputs[:, repeat, held] = model.apply(own.values[held])
        selected[model.scorer.kept] += 1
        fell_back += model.scorer.fell_back
        on_fold(done, len(splits))
    return HeldOut(outputs[0], outputs[1], outputs[2] > 0, selected / len(splits), fell_back / len(splits))


def permutation_p(
    features: Features, truth: np.ndarray, recipe: Recipe, count: int, on_round: Callable[[int, int], None]
) -> float:
    """How often shuffled outcomes reach the real AUC, each through one whole repeat with its own selection."""

    def one_repeat(labels: np.ndarray) -> float:
        scores = np.empty(len(labels))
        for _, held in _splits(labels, recipe, 1):
            own = features.learnt_from(rows := np.flatnonzero(~held))
            scores[held] = learn(own, rows, labels, recipe).score(own.values[held])
        return auc(scores, labels).value

    rng, real, reached = np.random.default_rng(recipe.seed + 1), one_repeat(truth), 0
    for done in range(1, count + 1):
        reached += one_repeat(rng.permutation(truth)) >= real
        on_round(done, count)
    return (reached + 1) / (count + 1)
