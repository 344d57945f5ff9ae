"""The report of one patient's visits."""

from collections.abc import Sequence
from dataclasses import dataclass

from tumetry.core.changes import Response
from tumetry.core.lesions import Lesions, Measurements, PetAnalysis
from tumetry.report import charts
from tumetry.report.pages import render
from tumetry.report.pictures import Projection, projections, window_suv


@dataclass(frozen=True, eq=False)
class Visit:
    """The little that the report needs of an analysis, so that a patient's scans need not all be in memory."""

    timepoint: str
    study_date: str | None
    found: Measurements
    status: str
    front: Projection
    window_suv: float
    link: str

    @classmethod
    def of(cls, analysis: PetAnalysis, link: str = "") -> "Visit":
        study = analysis.study
        return cls(
            study.timepoint,
            study.study_date,
            analysis.measurements,
            analysis.status,
            projections(analysis)[0],
            window_suv(analysis),
            link,
        )

    @property
    def lesions(self) -> Lesions:
        return Lesions(self.found.lesions)


def patient_report(
    patient_id: str, visits: Sequence[Visit], responses: Sequence[Response], tracks: dict[str, dict[int, int]]
) -> str:
    from_baseline = [response for response in responses if response.baseline == visits[0].timepoint]
    trends = {}
    for quantity, title in (("suv_max", "SUVmax"), ("mtv_ml", "MTV (mL)"), ("tlg_g", "TLG (g)")):
        later = [response.deltas[quantity].after for response in from_baseline]
        trends[title] = [getattr(visits[0].found.burden, quantity), *later]
    return render(
        "patient",
        patient_id=patient_id,
        visits=visits,
        responses=responses,
        latest=from_baseline[-1],
        tracks=tracks,
        window=visits[0].window_suv,
        frame_mm=[max(visit.front.size_mm[axis] for visit in visits) for axis in (0, 1)],
        trends=charts.trends([visit.timepoint for visit in visits], trends),
    )
