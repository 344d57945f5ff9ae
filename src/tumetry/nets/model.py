"""A model folder: `model.json`, ONNX weights and a card. It holds data only, and loading it runs no code."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic

from tumetry.core.errors import InputError

BUILT_IN = Path(__file__).parent / "anatomy"


class ModelSpec(pydantic.BaseModel, frozen=True, extra="forbid"):
    """Spacing and patch are in canonical array order: head, back, left."""

    format_version: Literal[1] = 1
    name: str
    input: Literal["log1p_suv"]
    spacing_mm: tuple[float, float, float]
    patch: tuple[int, int, int]
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    weights: Path
    sha256: str


def load_model(folder: Path = BUILT_IN) -> Model:
    weights = folder / "weights.onnx"
    try:
        spec = ModelSpec.model_validate_json((folder / "model.json").read_bytes())
        return Model(spec, weights, hashlib.sha256(weights.read_bytes()).hexdigest())
    except (OSError, pydantic.ValidationError) as error:
        raise InputError(
            "it is not a model folder that this version can read.",
            "Give a folder that holds the model.json and weights.onnx that tumetry wrote.",
            folder,
        ) from error
