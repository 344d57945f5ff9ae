"""The report of one PET study."""

from concurrent.futures import ThreadPoolExecutor

from tumetry.core.lesions import PetAnalysis
from tumetry.core.settings import METHODS
from tumetry.report.pages import render
from tumetry.report.pictures import fused_slices, projection_of, projections, window_suv

_MOST_PICTURED = 30


def study_report(analysis: PetAnalysis) -> str:
    window, lesions = window_suv(analysis), analysis.lesions
    doubted = [focus for focus in lesions.excluded if (focus.confidence or 0) >= 0.25]
    pictured = [*lesions.counted, *doubted][:_MOST_PICTURED]
    windows = {lesion.lesion_id: max(window, round(0.8 * lesion.suv_max)) for lesion in pictured}
    with ThreadPoolExecutor(2) as pool:
        slices = list(pool.map(lambda f: fused_slices(analysis, f, windows[f.lesion_id]), pictured))
    return render(
        "study",
        study=analysis.study,
        found=analysis.measurements,
        settings=analysis.settings,
        status=analysis.status,
        lesions=lesions,
        methods=METHODS,
        views=projections(analysis),
        window=window,
        prior=analysis.prior and [projection_of(analysis.prior, side).picture(1) for side in (2, 1)],
        slices=[(f, windows[f.lesion_id], views) for f, views in zip(pictured, slices, strict=True)],
    )
