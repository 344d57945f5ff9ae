"""From two analyses of one patient to a response."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tumetry.core.changes import QUANTITIES, Delta, Match, Response, Verdict, combined
from tumetry.core.findings import Finding, worst_first
from tumetry.core.lesions import Lesion, Measurements, PetAnalysis, deauville
from tumetry.imaging.regions import box_around
from tumetry.response import criteria, quality
from tumetry.response.align import Alignment, align
from tumetry.response.comparability import comparability_findings, different_people
from tumetry.response.match import LookAt, match_lesions

_LIKE_BACKGROUND = 1.25
_DISEASED_LIVER_ML = 200
_RULES: dict[str, Callable[[criteria.Evidence], Verdict]] = {
    "percist": criteria.percist,
    "eortc": criteria.eortc,
    "lugano": criteria.lugano,
    "delta_suv_max": criteria.delta_suv_max,
}


def compare_scans(
    earlier: PetAnalysis, later: PetAnalysis, look_at: LookAt, alignment: Alignment | None = None
) -> Response:
    if strangers := different_people(earlier, later):
        return _undecided(earlier, later, dict.fromkeys(QUANTITIES, Delta(None, None)), 0.0, [strangers])
    findings = list(comparability_findings(earlier, later))
    alignment = alignment or align(earlier, later)
    if alignment.failed:
        message = f"The scans could not be aligned (score {alignment.score:.2f}), so lesions were not matched."
        findings.append(
            Finding("alignment_failed", "warning", message, "Check that they show one person and one region.")
        )
        deltas = {q: Delta(*(_total(a, a.lesions.counted, q) for a in (earlier, later))) for q in QUANTITIES}
        return _undecided(earlier, later, deltas, alignment.score, findings)

    obstacles = [finding for finding in findings if finding.severity == "warning"]
    matches = match_lesions(earlier, later, alignment, look_at)
    evidence, deltas = _evidence(earlier, later, matches, alignment)
    verdicts = {name: rule(evidence) for name, rule in _RULES.items()}
    if not (earlier.measurements.sul_per_suv and later.measurements.sul_per_suv):
        verdicts["percist"] = Verdict(None, f"SUL needs {_missing_for_sul(earlier, later)}. Give it in the manifest.")
    findings += [
        Finding(f"no_{name}", "info", f"No {name.upper()} category. {v.rule}")
        for name, v in verdicts.items()
        if not v.category and name != "delta_suv_max"
    ]
    findings += _match_findings(matches, evidence)
    unseen = any(match.fate == "not covered" and match.before for match in matches)
    for name, verdict in verdicts.items():
        if verdict.category and (obstacles or (unseen and verdict.category == "CMR")):
            why = obstacles[0].message if obstacles else "A baseline lesion is outside the later scan."
            verdicts[name] = Verdict(None, f"{why} Otherwise it would be {verdict.category}: {verdict.rule}")

    volume, limit = deltas["mtv_ml"], later.settings.mtv_ratio_limit
    ratio = (volume.after or 0) / volume.before if volume.before else None
    quadrant = quality.same_quadrant(earlier, later, alignment)
    findings += quality.quality_findings(
        quadrant, ratio, limit, earlier.burden.lesion_count == later.burden.lesion_count == 1
    )
    return Response(
        baseline=earlier.study.timepoint,
        followup=later.study.timepoint,
        deltas=deltas,
        matches=matches,
        new_lesions=evidence.new_lesions,
        vanished_lesions=sum(match.fate == "vanished" for match in matches),
        deauville=evidence.deauville,
        alignment_score=alignment.score,
        same_quadrant=quadrant,
        mtv_ratio=ratio,
        review_priority=quality.review_priority([*findings, *earlier.findings, *later.findings], ratio, limit),
        findings=worst_first(findings),
        **verdicts,
    )


def _undecided(
    earlier: PetAnalysis, later: PetAnalysis, deltas: dict[str, Delta], score: float, findings: list[Finding]
) -> Response:
    return Response(
        baseline=earlier.study.timepoint,
        followup=later.study.timepoint,
        deltas=deltas,
        matches=(),
        new_lesions=None,
        vanished_lesions=None,
        deauville=later.measurements.deauville,
        alignment_score=score,
        same_quadrant=None,
        mtv_ratio=None,
        review_priority=quality.review_priority(findings, None, later.settings.mtv_ratio_limit),
        findings=worst_first(findings),
        **dict.fromkeys(_RULES, Verdict(None, findings[-1].message)),
    )


def _total(analysis: PetAnalysis, lesions: tuple[Lesion, ...], quantity: str) -> float | None:
    """A study's own total where it can serve, because that counts a voxel once where a reader's lesions overlap."""
    if quantity in ("mtv_ml", "tlg_g") and set(lesions) == set(analysis.lesions.counted):
        return getattr(analysis.burden, quantity)
    return combined(lesions, quantity)


def _evidence(
    earlier: PetAnalysis, later: PetAnalysis, matches: tuple[Match, ...], alignment: Alignment
) -> tuple[criteria.Evidence, dict[str, Delta]]:
    shared = [match for match in matches if match.fate != "not covered"]
    before = tuple(lesion for match in shared for lesion in match.before)
    after = tuple(lesion for match in shared for lesion in match.after)
    deltas = {q: Delta(_total(earlier, before, q), _total(later, after, q)) for q in QUANTITIES}
    certain = tuple(lesion for match in shared if match.fate != "equivocal" for lesion in match.after)
    uptake = {q: Delta(combined(before, q), combined(certain, q)) for q in ("suv_max", "suv_peak", "sul_peak")}
    old, new = earlier.measurements, later.measurements
    if before and not certain:
        # Nothing remains, so uptake is read where the hottest lesion was.
        site = _uptake_at(later, alignment.forward(max(before, key=lambda lesion: lesion.suv_max).position_mm[None])[0])
        uptake["suv_max"] = replace(uptake["suv_max"], after=float(site.max()))
        uptake["suv_peak"] = replace(uptake["suv_peak"], after=float(site.mean()))
        uptake["sul_peak"] = replace(uptake["sul_peak"], after=new.sul_per_suv and float(site.mean()) * new.sul_per_suv)
        if not after:
            deltas |= {q: uptake[q] for q in ("suv_max", "sul_peak")}

    fresh = sum(match.fate == "new" for match in matches)
    tlg = [m.by_method["percist"] for m in (old, new)]
    blood = new.blood_pool.suv_mean if new.blood_pool else 0.0
    liver = new.liver.suv_mean if new.liver else np.inf
    residual = max(
        [lesion.suv_max for lesion in certain]
        + [m.after[0].suv_max for m in matches if m.fate == "not covered" and m.after],
        default=None,
    )
    return criteria.Evidence(
        suv_max=uptake["suv_max"],
        suv_peak=uptake["suv_peak"],
        sul_peak=uptake["sul_peak"],
        had_disease=bool(before),
        new_lesions=fresh,
        progressing_lesions=sum(criteria.rose_by_percist(match.delta("sul_peak")) for match in shared),
        like_surroundings=all(f.suv_peak <= _LIKE_BACKGROUND * f.background_suv for f in certain),
        like_blood_pool=all(
            f.suv_peak < liver and f.suv_peak <= max(_LIKE_BACKGROUND * f.background_suv, blood) for f in certain
        ),
        measurable_above_sul=_measurable_above_sul(old),
        percist_tlg_g=Delta(tlg[0][1], tlg[1][1]) if tlg[0] and tlg[1] and len(shared) == len(matches) else None,
        grown_diameter_mm=_grown_diameter(shared, later),
        cycles=later.study.acquisition.cycles,
        deauville=5 if fresh else deauville(residual, new.liver, new.blood_pool, later.settings.deauville5_liver_ratio),
        avid_marrow=any(f.organ == "bone" and f.suv_peak > 1.5 * (new.marrow_suv_mean or np.inf) for f in certain),
    ), deltas


def _uptake_at(analysis: PetAnalysis, point_mm: np.ndarray) -> np.ndarray:
    suv = analysis.study.suv
    centre = np.clip(suv.grid.to_index(point_mm), 0, np.subtract(suv.grid.shape, 1))
    reach = 3 / suv.grid.spacing_mm
    return suv.values[box_around(centre - reach, centre + reach, suv.grid.shape)]


def _measurable_above_sul(baseline: Measurements) -> float | None:
    in_liver_ml = sum(f.mtv_ml for f in baseline.lesions if f.status == "counted" and f.organ == "liver")
    liver, blood, lean = baseline.liver, baseline.blood_pool, baseline.sul_per_suv
    if lean and blood and (not liver or in_liver_ml > _DISEASED_LIVER_ML):
        return lean * (2 * blood.suv_mean + 2 * blood.suv_sd)
    return lean * (1.5 * liver.suv_mean + 2 * liver.suv_sd) if lean and liver else None


def _grown_diameter(shared: list[Match], later: PetAnalysis) -> Delta | None:
    """The largest lesion's length, if it really grew. A relative outline also widens as a lesion fades."""
    target = max(shared, key=lambda match: match.delta("mtv_ml").before or 0, default=None)
    if target is None or target.fate != "persisting":
        return None
    length = target.delta("diameter_mm")
    visible = (length.absolute or 0) > 1.5 * later.study.suv.grid.spacing_mm.max()
    fading = (target.delta("suv_peak").percent or 0) < -10 or (target.delta("tlg_g").percent or 0) < 40
    return length if visible and not fading else None


def _missing_for_sul(*analyses: PetAnalysis) -> str:
    missing = [
        c for c in ("weight_kg", "height_cm", "sex") if any(getattr(a.study.acquisition, c) is None for a in analyses)
    ]
    return " and ".join(missing) or "a possible weight and height"


def _match_findings(matches: tuple[Match, ...], evidence: criteria.Evidence) -> Iterator[Finding]:
    def count(fate: str) -> int:
        return sum(match.fate == fate for match in matches)

    if count("not covered"):
        message = f"{count('not covered')} lesion(s) lie outside the other scan. The changes leave them out."
        yield Finding("lesions_not_covered", "warning", message, "Check whether they would alter the response.")
    if count("equivocal"):
        message = f"{count('equivocal')} focus or foci may be new lesions, but are too doubtful to decide the category."
        yield Finding(
            "equivocal_new_lesion", "warning", message, "Look at them. If one is disease, the category is PMD."
        )
    if any(match.fate == "new" and match.after[0].confidence is not None for match in matches):
        yield Finding(
            "new_lesion", "warning", "A new lesion was found automatically, and means progression.", "Confirm it."
        )
    if evidence.progressing_lesions and (evidence.sul_peak.percent or 0) < 0:
        yield Finding(
            "mixed_response", "warning", "The hottest uptake fell, but another lesion rose by 30% and 0.8 SUL."
        )
    if faint := sum(any(f.lesion_id == 0 for f in (*match.before, *match.after)) for match in matches):
        yield Finding(
            "faint_uptake_measured", "info", f"At {faint} known site(s), uptake that detection left out was measured."
        )
    if evidence.had_disease and evidence.sul_peak.before and evidence.measurable_above_sul is None:
        yield Finding(
            "measurability_unchecked", "info", "With no liver or blood pool, PERCIST measurability was not checked."
        )
