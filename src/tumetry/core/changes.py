"""What changed between two PET scans of one patient."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tumetry.core.findings import Finding
from tumetry.core.lesions import Lesion, PetAnalysis

Fate = Literal["persisting", "split", "merged", "new", "equivocal", "vanished", "not covered"]
QUANTITIES = ("suv_max", "sul_peak", "mtv_ml", "tlg_g")


@dataclass(frozen=True)
class Delta:
    before: float | None
    after: float | None

    @property
    def absolute(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before

    @property
    def percent(self) -> float | None:
        return 100 * self.absolute / self.before if self.before and self.absolute is not None else None


def combined(lesions: tuple[Lesion, ...], quantity: str) -> float | None:
    """Volumes add up, and uptake is the hottest lesion's."""
    values = [value for lesion in lesions if (value := getattr(lesion, quantity)) is not None]
    return float(sum(values)) if quantity in ("mtv_ml", "tlg_g") else max(values, default=None)


@dataclass(frozen=True)
class Match:
    """The lesions at one site in two scans. One with id 0 is faint uptake that was measured but never detected."""

    fate: Fate
    before: tuple[Lesion, ...]
    after: tuple[Lesion, ...]

    def delta(self, quantity: str) -> Delta:
        before, after = combined(self.before, quantity), combined(self.after, quantity)
        if self.fate == "not covered":
            return Delta(before if self.before else None, after if self.after else None)
        return Delta(before, after)


@dataclass(frozen=True)
class Verdict:
    """A response category, or None, with the rule that fired and its numbers."""

    category: str | None
    rule: str


@dataclass(frozen=True)
class Response:
    """`deltas` are per patient, over what both scans cover. Counts are None where alignment failed."""

    baseline: str
    followup: str
    deltas: dict[str, Delta]
    matches: tuple[Match, ...]
    new_lesions: int | None
    vanished_lesions: int | None
    percist: Verdict
    eortc: Verdict
    lugano: Verdict
    delta_suv_max: Verdict
    deauville: int | None
    alignment_score: float
    same_quadrant: bool | None
    mtv_ratio: float | None
    review_priority: float
    findings: tuple[Finding, ...]

    def track_of(self, match: Match, tracks: dict[str, dict[int, int]]) -> int:
        """The id that a match's site has across the patient's visits."""
        sides = ((self.baseline, match.before), (self.followup, match.after))
        return min(
            tracks[visit][lesion.lesion_id] for visit, lesions in sides for lesion in lesions if lesion.lesion_id
        )


@dataclass(frozen=True, eq=False)
class Change:
    """Two analyses and the response between them."""

    baseline: PetAnalysis = field(repr=False)
    followup: PetAnalysis = field(repr=False)
    response: Response

    @property
    def percist(self) -> str | None:
        return self.response.percist.category

    @property
    def eortc(self) -> str | None:
        return self.response.eortc.category

    @property
    def lugano(self) -> str | None:
        return self.response.lugano.category

    @property
    def matches(self) -> tuple[Match, ...]:
        return self.response.matches

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.response.findings
