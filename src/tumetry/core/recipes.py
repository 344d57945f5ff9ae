"""How an outcome model is fitted and validated."""

from dataclasses import dataclass

from tumetry.core.errors import InputError

FIT_PRESETS = {
    "logistic": "regularised logistic regression",
    "stable-svm": "stability selection and a support vector machine",
    "habitat-boost": "mRMR, forward selection, SMOTE and AdaBoost",
}
LEAVE_ONE_OUT = 0


@dataclass(frozen=True)
class Recipe:
    """`folds` of 0 is leave-one-out. `c` is the inverse of the penalty, and None takes the preset's own.

    `habitats` is the number of regions in ultrasound maps, or 0 for the BIC's elbow.
    """

    preset: str = "logistic"
    folds: int = 5
    repeats: int = 10
    kernel: str = "linear"
    c: float | None = None
    seed: int = 0
    habitats: int = 3

    def __post_init__(self) -> None:
        if self.preset not in FIT_PRESETS or self.kernel not in ("linear", "rbf"):
            raise InputError(
                f"there is no preset {self.preset} with kernel {self.kernel}.",
                f"Choose from: {', '.join(FIT_PRESETS)}.",
            )
        if self.habitats not in (0, 2, 3, 4, 5):
            raise InputError(f"there cannot be {self.habitats} habitats.", "Give 2 to 5, or 0 for the BIC's elbow.")
        if self.folds == 1 or self.folds < 0 or self.repeats < 1:
            raise InputError(
                "validation needs two folds or more, and one repeat or more.", "Give --folds 0 for leave-one-out."
            )

    @property
    def scheme(self) -> str:
        return "leave-one-out" if self.folds == LEAVE_ONE_OUT else f"{self.repeats} x {self.folds} stratified folds"
