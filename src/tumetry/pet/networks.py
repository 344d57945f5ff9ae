"""The networks of an analysis, and what a trained or imported one says about a study."""

from dataclasses import dataclass, field, replace

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.core.grid import Grid
from tumetry.core.images import Image, LabelMap
from tumetry.core.lesions import Focus
from tumetry.core.organs import ORGAN_NAMES, organ_named
from tumetry.core.studies import PetStudy
from tumetry.imaging.outlines import place
from tumetry.imaging.regions import connected_pieces
from tumetry.imaging.resample import resample_labels
from tumetry.nets.model import Model, load_model
from tumetry.nets.predict import Inference, predict
from tumetry.nets.prior import with_prior
from tumetry.pet.anatomy import AVID_ORGANS, Anatomy


@dataclass(frozen=True)
class Networks:
    """The anatomy model always runs, because references and regions come from it."""

    anatomy: Model = field(default_factory=load_model)
    organs: Model | None = None
    lesions: Model | None = None
    how: Inference = field(default_factory=Inference)

    def __post_init__(self) -> None:
        if self.lesions and not self.lesions.spec.lesion_labels:
            raise InputError(f"the model {self.lesions.spec.name} marks no lesions.", "Give it as --organ-model.")
        if self.organs and not any(organ_named(name) for _, name in self.organs.spec.labels):
            raise InputError(f"the model {self.organs.spec.name} marks no known organ.", "Give it as --model.")

    def for_disease(self, disease: str) -> "Networks":
        folder = self.lesions and self.lesions.disease_folder(disease)
        return replace(self, lesions=load_model(folder)) if folder else self

    def described(self) -> dict[str, str]:
        """For provenance: each model's name and hash, and how the imported ones were run."""
        used = {"anatomy": self.anatomy, "organs": self.organs, "lesions": self.lesions}
        told = {role: f"{model.spec.name} {model.sha256}" for role, model in used.items() if model}
        ways = [way for way in ("exact", "ensemble", "mirror") if getattr(self.how, way)]
        return told | ({"inference": " ".join(ways) or "default"} if len(told) > 1 else {})

    def findings(self) -> list[Finding]:
        """A network that was trained on mirror images does not mind which way an axis runs."""
        return [
            Finding(
                "model_orientation_unknown",
                "warning",
                f"The model {model.spec.name} saw the scan as it is stored, which may not be how it was trained.",
                "Add the model again with --orientation.",
            )
            for model in (self.organs, self.lesions)
            if model and model.spec.orientation == "stored" and len(model.spec.mirror_axes) < 2
        ]


def predicted_organs(study: PetStudy, model: Model, how: Inference) -> LabelMap:
    found = predict(model, study.images, study.stored_grid, how)
    table = np.array([organ_named(found.names.get(label, "")) for label in range(max(found.names) + 1)], np.uint8)
    return LabelMap(
        table[resample_labels(found.values, found.grid, study.suv.grid)], study.suv.grid, ORGAN_NAMES, "automatic"
    )


def predicted_lesions(study: PetStudy, model: Model, how: Inference) -> tuple[list[np.ndarray], Image | None]:
    """The voxels of each piece that the model marks, and the projection prior if the model has one."""
    images = with_prior(model, study.images)
    found = predict(model, images, study.stored_grid, how)
    marked = np.flatnonzero(found.values)
    marked = marked[np.isin(found.values.take(marked), model.spec.lesion_labels)]
    pieces = [place(piece, found.grid, study.suv.grid)[0] for piece in connected_pieces(marked, found.grid)]
    return [piece for piece in pieces if len(piece)], images.get("prior")


def foci_of(pieces: list[np.ndarray], grid: Grid, anatomy: Anatomy) -> list[Focus]:
    """All are counted. What lies in an organ that is normally hot gets a low confidence."""
    avid = anatomy.probabilities[list(AVID_ORGANS)].sum(axis=0)
    return [
        Focus(piece, piece, confidence=float(np.clip(1 - anatomy.at(avid, grid.positions_mm(piece)).mean(), 0, 1)))
        for piece in pieces
    ]
