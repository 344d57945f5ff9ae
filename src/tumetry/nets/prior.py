"""The projection prior: lesions found in 18 projections, traced back into the volume."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tumetry.core.images import Image
from tumetry.imaging.resample import resample
from tumetry.nets.model import Model, ModelSpec
from tumetry.nets.prepare import body_box, check_inputs
from tumetry.nets.runtime import compile_weights
from tumetry.nets.tiling import blended_planes

ANGLES_DEG = tuple(range(-90, 90, 10))
TISSUES_HU = {"bone": (200, np.inf), "lean": (-29, 150), "adipose": (-190, -29), "air": (-np.inf, -190)}
_TOP_SUV = 15
_LEAST_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Turntable:
    """The body at a model's spacing, in a square so wide that nothing leaves it when turned."""

    suv: Image
    ct: np.ndarray | None

    @classmethod
    def of(cls, images: Mapping[str, Image], spec: ModelSpec) -> "Turntable":
        check_inputs(spec, images)
        suv, (deep_mm, *flat_mm) = images["suv"], spec.spacing_mm
        body = suv.crop((slice(0, len(suv.values)), *body_box(suv.values, "suv", suv.grid.spacing_mm)[1:]))
        inner = body.grid.respaced((deep_mm or suv.grid.spacing_mm[0], min(flat_mm), min(flat_mm)))
        side = int(np.linalg.norm(inner.shape[1:])) + 2
        grid = inner.crop(
            (slice(0, inner.shape[0]), *(slice((n - side) // 2, (n + side) // 2) for n in inner.shape[1:]))
        )
        ct = resample(images["ct"], grid, -1000).values if spec.prior and spec.prior.by_tissue else None
        return cls(Image(np.maximum(resample(body, grid).values, 0), grid, "SUV"), ct)

    def views(self) -> np.ndarray:
        """(channel, view, head, across): all the uptake, then with a CT the uptake in each tissue."""
        from tumetry.imaging.projection import project

        tissues = [] if self.ct is None else [(self.ct >= low) & (self.ct < high) for low, high in TISSUES_HU.values()]
        views = [project(self.suv.values * inside, ANGLES_DEG) for inside in (True, *tissues)]
        return np.minimum(np.array(views) / _TOP_SUV, 1)

    def outlines(self, mask: Image) -> np.ndarray:
        from tumetry.imaging.projection import project

        return project(resample(mask, self.suv.grid).values, ANGLES_DEG)

    def prior(self, marked: np.ndarray) -> Image:
        from tumetry.imaging.projection import backproject

        values = backproject(marked, ANGLES_DEG, self.suv.grid.shape[1]) * np.clip(self.suv.values, 1, 5)
        values /= max(float(values.max()), 1e-9)
        values[values <= _LEAST_SHARE] = 0
        return Image(values, self.suv.grid, "1")


def with_prior(model: Model, images: Mapping[str, Image], fold: int = 0) -> dict[str, Image]:
    """The images, and the prior if the model takes one. A general and a disease-specific network combine by union."""
    if not (prior := model.spec.prior):
        return dict(images)
    table = Turntable.of(images, model.spec)
    views = table.views()
    marked = np.zeros(views.shape[1:], bool)
    for path in model.prior_weights(fold):
        for plane, scores in zip(marked, blended_planes(compile_weights(path), views, prior.patch, 0.25), strict=True):
            plane |= scores[1] > scores[0]
    return {**images, "prior": table.prior(marked)}
