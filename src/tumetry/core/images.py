"""Values on a grid."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tumetry.core.grid import Box, Grid

Origin = Literal["automatic", "imported", "reviewed"]


@dataclass(frozen=True, eq=False)
class Image:
    values: np.ndarray
    grid: Grid
    unit: str

    def __post_init__(self) -> None:
        if self.values.shape != self.grid.shape:
            raise ValueError(f"values {self.values.shape} do not fit grid {self.grid.shape}")

    def crop(self, box: Box) -> "Image":
        return Image(self.values[box], self.grid.crop(box), self.unit)


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Integers on a grid, with 0 for nothing."""

    values: np.ndarray
    grid: Grid
    names: Mapping[int, str]
    origin: Origin

    def __post_init__(self) -> None:
        if self.values.shape != self.grid.shape:
            raise ValueError(f"labels {self.values.shape} do not fit grid {self.grid.shape}")


@dataclass(frozen=True, eq=False)
class Segment:
    """One outlined region, as sorted flat indices into a grid. Unlike labels, segments may overlap."""

    name: str
    voxels: np.ndarray
