"""A model folder: `model.json`, ONNX weights and a card. It holds data only, and loading it runs no code."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pydantic

from tumetry.core.errors import InputError
from tumetry.core.organs import Organ, organ_named

BUILT_IN = Path(__file__).parent / "anatomy"


class Channel(pydantic.BaseModel, frozen=True, extra="forbid"):
    """One input. `fixed` clips to `low` and `high`, then subtracts `mean` and divides by `sd`."""

    role: Literal["suv", "ct", "prior"]
    normalisation: Literal["log1p", "fixed", "zscore", "zscore-nonzero", "unit-range", "rgb", "none"]
    mean: float = 0.0
    sd: float = 1.0
    low: float = 0.0
    high: float = 0.0


class PriorSpec(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The 2-D stage of a projection prior. A disease's model has two networks: the general one and its own."""

    by_tissue: bool
    patch: tuple[pydantic.PositiveInt, pydantic.PositiveInt, pydantic.PositiveInt]
    networks: Literal[1, 2] = 1


class ModelSpec(pydantic.BaseModel, frozen=True, extra="forbid"):
    """Spacing, patch and mirror axes are in the network's own axis order. A 2-D network has a patch one slice deep.

    That order is the reverse of a NIfTI file's in `orientation`, permuted by `transpose`.
    """

    format_version: Literal[1] = 1
    name: str
    kind: Literal["anatomy", "nnunet", "trained"]
    channels: tuple[Channel, ...]
    orientation: str = "LPS"  # or "stored", to take each scan as its file has it
    transpose: tuple[int, int, int] = (0, 1, 2)
    spacing_mm: tuple[pydantic.PositiveFloat | None, pydantic.PositiveFloat, pydantic.PositiveFloat]
    patch: tuple[pydantic.PositiveInt, pydantic.PositiveInt, pydantic.PositiveInt]
    least_patch: tuple[int, int, int] | None = None  # with it, any multiple of 16 from here up to `patch` will do
    close_up: bool = False  # whether an anatomy model has a second network, which looks at each peak
    labels: tuple[tuple[int, str], ...]
    lesion_labels: tuple[int, ...] = ()
    region_order: tuple[int, ...] = ()
    folds: pydantic.PositiveInt = 1
    separate_head: bool = False
    mirror_axes: tuple[int, ...] = ()
    resampling_orders: tuple[int, int, int, int] = (3, 0, 1, 0)  # inputs, then scores: in plane and across thick slices
    separate_thick_axis: bool | None = None
    prior: PriorSpec | None = None
    diseases: tuple[str, ...] = ()  # each has a model of its own, in disease-<its place here, from 1>
    source: str = ""
    source_sha256: str = ""
    licence: str = ""

    @property
    def needs_ct(self) -> bool:
        return any(channel.role == "ct" for channel in self.channels) or bool(self.prior and self.prior.by_tissue)

    def labels_of(self, organ: Organ | None) -> list[int]:
        """Those that mean an organ, or with None a lesion."""
        return [n for n, name in self.labels if (organ_named(name) == organ if organ else n in self.lesion_labels)]

    @property
    def about(self) -> str:
        scans = " and ".join(channel.role.upper() for channel in self.channels if channel.role != "prior")
        return f"{'lesions' if self.lesion_labels else 'organs'} in {scans}"


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    folder: Path
    sha256: str = ""

    def save_spec(self) -> None:
        (self.folder / "model.json").write_text(self.spec.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def prior_weights(self, fold: int = 0) -> list[Path]:
        count = self.spec.prior.networks if self.spec.prior else 0
        return [self.folder / f"prior-{fold}{kind}.onnx" for kind in ("", "-disease")[:count]]

    def disease_folder(self, disease: str) -> Path | None:
        known = [name.casefold() for name in self.spec.diseases]
        return self.folder / f"disease-{known.index(disease.casefold()) + 1}" if disease.casefold() in known else None

    def weights(self, fold: int = 0) -> Path:
        return self.folder / f"fold-{fold}.onnx"

    @property
    def close_up_weights(self) -> Path:
        return self.folder / "close-up.onnx"

    def head(self, fold: int = 0) -> Path:
        """With `separate_head`, the network stops at its features, and this matrix turns them into class scores."""
        return self.folder / f"head-{fold}.npy"


def read_spec(folder: Path) -> ModelSpec:
    try:
        return ModelSpec.model_validate_json((folder / "model.json").read_bytes())
    except (OSError, pydantic.ValidationError) as error:
        raise InputError(
            "it is not a model folder that this release can read.",
            "For an nnU-Net folder, run `tumetry models add` first. For a newer model, upgrade tumetry.",
            folder,
        ) from error


def load_model(folder: Path = BUILT_IN) -> Model:
    model, digest = Model(read_spec(folder), folder), hashlib.sha256()
    for fold in range(model.spec.folds):
        extras = [model.head(fold)] * model.spec.separate_head + model.prior_weights(fold)
        extras += [model.close_up_weights] * model.spec.close_up
        for path in (folder / "model.json", model.weights(fold), *extras):
            if not path.is_file():
                raise InputError("a file of the model is missing.", "Add or copy the model again.", path)
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return Model(model.spec, folder, digest.hexdigest())
