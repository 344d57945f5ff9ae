"""A picture network that is cut short, and gives its feature maps."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np
import pydantic

from tumetry.core.errors import InputError
from tumetry.nets.runtime import Network, compile_weights

SIDE = 227


class BackboneSpec(pydantic.BaseModel, frozen=True, extra="forbid"):
    """A grey picture from 0 to 1 goes into each of three channels, less `mean` and over `sd`."""

    format_version: Literal[1] = 1
    name: str
    kind: Literal["backbone"]
    layer: str
    mean: tuple[float, float, float]
    sd: tuple[float, float, float]
    source: str
    source_sha256: str
    licence: str

    @property
    def about(self) -> str:
        return f"deep features in MRI, from {self.layer}"


@dataclass(frozen=True)
class Backbone:
    spec: BackboneSpec
    folder: Path
    sha256: str


def load_backbone(folder: Path) -> Backbone:
    try:
        spec = BackboneSpec.model_validate_json((folder / "model.json").read_bytes())
        return Backbone(spec, folder, hashlib.sha256((folder / "weights.onnx").read_bytes()).hexdigest())
    except (OSError, pydantic.ValidationError) as error:
        raise InputError("it is not a backbone.", "Add one with `tumetry models add alexnet`.", folder) from error


@lru_cache(maxsize=1)
def _network(backbone: Backbone) -> Network:
    return compile_weights(backbone.folder / "weights.onnx", frugal=True)


def deep_features(backbone: Backbone, picture: np.ndarray) -> np.ndarray:
    """Feature maps as (channel, row, column)."""
    mean, sd = (np.array(values, np.float32)[:, None, None] for values in (backbone.spec.mean, backbone.spec.sd))
    return _network(backbone)(((picture - mean) / sd).astype(np.float32)[None])[0]
