"""What a reader does to a study, and what it leaves."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tumetry.core.lesions import Links, Point

Action = Literal[
    "count", "exclude", "add", "threshold", "paint", "erase", "split", "liver", "match",
    "undo", "remeasure", "restart", "sign",
]  # fmt: skip
BY_READER = "excluded by the reader"
FOUND_LATER = "found after the review"


@dataclass(frozen=True)
class Edit:
    """Points are LPS. A brush with `axis` stays in one slice across that array axis, and is otherwise a ball.

    A match says that `lesion_id` is the lesions `earlier_ids` of the time point `earlier`, or is new if there are none.
    """

    action: Action
    lesion_id: int | None = None
    points_mm: tuple[Point, ...] = ()
    radius_mm: float = 0.0
    axis: Literal[0, 1, 2] | None = None
    threshold_suv: float | None = None
    earlier: str = ""
    earlier_ids: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Mark:
    """One focus as a reader left it. Voxels are in runs. No method redraws an outline that was made `by_hand`.

    While it is `automatic`, no reader has chosen to count it, so the size rule still holds.
    """

    outline: tuple[int, ...]
    territory: tuple[int, ...] = ()
    reason: str = ""
    threshold_suv: float | None = None
    limits: str = ""
    by_hand: bool = False
    name: str = ""
    automatic: bool = False


@dataclass(frozen=True)
class Draft:
    """Changes on top of the automatic result called `run`. With `alone`, that result's own foci are left out."""

    run: str = ""
    alone: bool = False
    marks: dict[int, Mark] = field(default_factory=dict)
    liver_mm: Point | None = None
    links: Links = field(default_factory=dict)

    @property
    def edited(self) -> bool:
        return bool(self.alone or self.marks or self.liver_mm or self.links)

    def then(self, change: "Draft") -> "Draft":
        """A change that names a run starts afresh."""
        if change.run:
            return change
        links = {scan: self.links.get(scan, {}) | own for scan, own in change.links.items()}
        liver_mm = change.liver_mm or self.liver_mm
        return Draft(self.run, self.alone, self.marks | change.marks, liver_mm, self.links | links)


def to_runs(voxels: np.ndarray) -> tuple[int, ...]:
    """Sorted flat indices as the start and the length of each run, in turn."""
    starts = np.flatnonzero(np.diff(voxels, prepend=-2) != 1)
    return tuple(np.c_[voxels[starts], np.diff(starts, append=len(voxels))].ravel().tolist())


def from_runs(runs: tuple[int, ...]) -> np.ndarray:
    starts, lengths = np.array(runs, int).reshape(-1, 2).T
    return np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
