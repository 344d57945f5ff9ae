"""The three ways to learn a score. Each sees only the patients that it is given, and keeps plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tumetry.core.recipes import Recipe

if TYPE_CHECKING:
    from tumetry.outcome.stability import SortedFeatures

FALLBACK_FEATURES = 10


@dataclass(frozen=True, eq=False)
class Features:
    """A (patient, feature) matrix with NaN for unknown. Clinical features are always kept, and never selected among.

    Where features come from a fitted model, `relearn` gives the matrix again with that model fitted on the given rows.
    """

    values: np.ndarray
    clinical: np.ndarray
    relearn: Callable[[np.ndarray], np.ndarray] | None = None

    def learnt_from(self, rows: np.ndarray) -> "Features":
        return Features(self.relearn(rows), self.clinical) if self.relearn else self

    @cached_property
    def sorted(self) -> "SortedFeatures":
        from tumetry.outcome.stability import SortedFeatures

        return SortedFeatures(self.values)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Features `kept` are filled in, centred and scaled, then scored by `kind` with `arrays`.

    Classes are weighted equally, so a score does not depend on how common the outcome was. Without that, leaving one
    patient out would push every score the wrong way.
    """

    kept: np.ndarray
    fill: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    kind: str
    arrays: dict[str, np.ndarray]
    fell_back: bool = False

    def score(self, values: np.ndarray) -> np.ndarray:
        x = values[:, self.kept]
        x = (np.where(np.isnan(x), self.fill, x) - self.centre) / self.scale
        if self.kind == "trees":
            from tumetry.outcome.boosting import vote

            return vote(self.arrays["trees"], x)
        if self.kind == "rbf":
            x = np.exp(-((x[:, None] - self.arrays["support"]) ** 2).mean(axis=2))
        return x @ self.arrays["weights"] + self.arrays["bias"]


def learn(features: Features, rows: np.ndarray, truth: np.ndarray, recipe: Recipe) -> Scorer:
    kept, fell_back, y = np.arange(len(features.clinical)), False, truth[rows]
    if recipe.preset == "stable-svm" and not features.clinical.all():
        stable, strength = features.sorted.stable(rows, truth, recipe.seed)
        if fell_back := not (stable & ~features.clinical).any():
            stable[np.argsort(np.where(features.clinical, np.inf, -strength), kind="stable")[:FALLBACK_FEATURES]] = True
        kept = np.flatnonzero(stable | features.clinical)
    x = features.values[rows] if len(kept) == len(features.clinical) else features.values[np.ix_(rows, kept)]
    fill, centre, scale = _standardise(x)
    if recipe.preset != "habitat-boost":
        kind, arrays = _svm(x, y, recipe) if recipe.preset == "stable-svm" else _logistic(x, y, recipe)
        return Scorer(kept, fill, centre, scale, kind, arrays, fell_back)

    from tumetry.outcome import boosting

    chosen, free = np.flatnonzero(features.clinical), np.flatnonzero(~features.clinical)
    if len(free):
        ranked = free[boosting.mrmr(x[:, free], y)]
        chosen = np.r_[ranked[boosting.forward_selection(x[:, ranked], y, recipe.seed)], chosen]
    trees = boosting.boost(*boosting.oversampled(x[:, chosen], y, recipe.seed))
    return Scorer(chosen, fill[chosen], centre[chosen], scale[chosen], "trees", {"trees": trees})


def _standardise(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In place. Returns what filled the unknowns (the median), the mean and the SD."""
    unknown = np.isnan(x)
    fill = np.zeros(x.shape[1])
    if (partly := unknown.any(axis=0) & ~unknown.all(axis=0)).any():
        fill[partly] = np.nanmedian(x[:, partly], axis=0)
    np.copyto(x, fill, where=unknown)
    centre = x.mean(axis=0)
    x -= centre
    scale = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    scale[scale <= 1e-12 * np.abs(centre)] = 1
    x /= scale
    return np.where(partly, fill, centre), centre, scale


def _logistic(x: np.ndarray, y: np.ndarray, recipe: Recipe) -> tuple[str, dict[str, np.ndarray]]:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(
        C=recipe.c or min(1.0, 10 / x.shape[1]), class_weight="balanced", solver="newton-cholesky"
    )
    if x.shape[1] <= len(x):
        weights = model.fit(x, y).coef_[0]
    else:  # a ridge penalty ignores rotation, so wide data is fitted in the few directions that its patients span
        energy, basis = np.linalg.eigh(x @ x.T)
        lengths = np.sqrt(np.maximum(energy, 1e-9))
        weights = (basis * (energy > 1e-6) / lengths) @ model.fit(basis * lengths, y).coef_[0] @ x
    return "linear", {"weights": weights, "bias": model.intercept_}


def _svm(x: np.ndarray, y: np.ndarray, recipe: Recipe) -> tuple[str, dict[str, np.ndarray]]:
    from sklearn.svm import SVC

    model = SVC(C=recipe.c or 1.0, kernel=recipe.kernel, gamma=1 / x.shape[1], class_weight="balanced").fit(x, y)
    if recipe.kernel == "linear":
        return "linear", {"weights": np.array(model.coef_[0]), "bias": model.intercept_}
    return "rbf", {"support": model.support_vectors_, "weights": model.dual_coef_[0], "bias": model.intercept_}
