"""How a segmenter is trained. A preset is a named set of choices, and what it leaves open comes from the data."""

from dataclasses import dataclass, fields
from typing import Any

from tumetry.core.errors import InputError

NETWORKS = {
    "compact": "residual 3-D U-Net with a strided first layer",
    "nnunet": "nnU-Net's plain 3-D U-Net",
    "unet3d": "3-D U-Net with residual units",
    "dynunet": "DynUNet",
    "compact2d": "residual 2-D U-Net with a strided first layer",
    "unet2d": "2-D U-Net with residual units",
    "unetpp2d": "2-D UNet++",
    "dilated2d": "dilated residual 2-D U-Net",
}
CHOICES = {
    "network": tuple(NETWORKS),
    "loss": ("dice-ce", "dice-focal", "tversky-bce"),
    "prior": ("none", "single", "tissue"),
    "inputs": ("pet", "pet-ct", "ct"),
    "target": ("lesions", "organs"),
}
TRAIN_PRESETS: dict[str, dict[str, Any]] = {
    "projection-prior": {
        **{"network": "unet3d", "prior_network": "unetpp2d", "prior": "tissue", "inputs": "pet-ct"},
        **{"loss": "dice-focal", "optimiser": "adam", "learning_rate": 1e-4, "final_rate": 1.0, "weight_decay": 1e-5},
        **{"dropout": 0.2, "batch": 1, "patch_side": 160, "fixed_windows": True, "by_disease": True},
    },
    "breast-pet": {
        **{"network": "nnunet", "inputs": "pet", "spacing_mm": 4.0, "loss": "tversky-bce"},
        **{"optimiser": "sgd", "learning_rate": 1e-2, "weight_decay": 3e-5},
    },
    "lymphoma-mtv": {
        **{"network": "dilated2d", "inputs": "ct", "target": "organs"},
        **{"optimiser": "adam", "learning_rate": 3e-4, "final_rate": 0.01, "weight_decay": 1e-4},
    },
}


@dataclass(frozen=True)
class Training:
    """`minutes` is shared among all the networks of a model, and `steps`, which takes its place, is for each."""

    preset: str | None = None
    network: str = "compact"
    loss: str = "dice-ce"
    prior: str = "none"
    prior_network: str = "compact2d"
    inputs: str | None = None
    target: str = "lesions"
    by_disease: bool = False
    last_layer: bool = False
    folds: int | None = None
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    spacing_mm: float | None = None
    patch_side: int | None = None
    batch: int | None = None
    fixed_windows: bool = False
    dropout: float = 0.0
    optimiser: str = "muon"
    learning_rate: float = 4e-3
    final_rate: float = 0.02
    weight_decay: float = 0.02

    def __post_init__(self) -> None:
        for name, allowed in {**CHOICES, "preset": tuple(TRAIN_PRESETS)}.items():
            if (value := getattr(self, name)) is not None and value not in allowed:
                raise InputError(f"there is no {name} called {value}.", f"Choose from: {', '.join(allowed)}.")
        for name in ("folds", "minutes", "steps", "spacing_mm", "patch_side", "batch"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{name} is {value}.", "Give a number above zero.")
        if self.prior != "none" and (self.target == "organs" or self.inputs == "ct"):
            raise InputError("the projection prior is for lesions in PET.", "Leave out --prior.")

    @classmethod
    def of(cls, preset: str | None = None, **choices: Any) -> "Training":
        if unknown := set(choices) - {f.name for f in fields(cls)}:
            raise TypeError(f"unknown option: {', '.join(sorted(unknown))}")
        given = {name: value for name, value in choices.items() if value is not None}
        return cls(preset, **TRAIN_PRESETS.get(preset or "", {}) | given)
