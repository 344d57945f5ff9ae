"""One PET from image to numbers: find the foci once, then measure them by every standard."""

from dataclasses import dataclass, replace

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding, worst_first
from tumetry.core.images import Image, LabelMap
from tumetry.core.lesions import Focus, Lesion, Lesions, Measurements, PetAnalysis, Reference, deauville
from tumetry.core.organs import Organ
from tumetry.core.settings import METHODS, Settings
from tumetry.core.studies import PetStudy
from tumetry.imaging.regions import connected_pieces, diameter_mm
from tumetry.pet import measure, references
from tumetry.pet.anatomy import Anatomy, find_anatomy
from tumetry.pet.body_size import patient_surface_m2, sul_per_suv
from tumetry.pet.breast import keep_primary
from tumetry.pet.checks import DIFFUSE_SPLEEN, study_findings
from tumetry.pet.detect import NORMAL_UPTAKE, detect
from tumetry.pet.networks import Networks, foci_of, predicted_lesions, predicted_organs
from tumetry.pet.outline import Outline, Outliner
from tumetry.pet.tissue import locate
from tumetry.pet.whole_body_threshold import detect_by_whole_body_threshold

SPLEEN_LIVER_RATIO = 1.5


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Foci, and the anatomy that they were judged against. `own_edge` names edges that came with them."""

    foci: tuple[Focus, ...]
    anatomy: Anatomy
    organs: LabelMap
    own_edge: str | None
    findings: tuple[Finding, ...] = ()
    prior: Image | None = None


def segment(study: PetStudy, settings: Settings, networks: Networks) -> Segmentation:
    # A lesion model needs the most memory, so it runs before anything else is held.
    model = networks.lesions if study.mask is None else None
    pieces, prior = predicted_lesions(study, model, networks.how) if model else ([], None)
    given = study.organs or (predicted_organs(study, networks.organs, networks.how) if networks.organs else None)
    anatomy = find_anatomy(study.suv, networks.anatomy, given)
    organs = anatomy.organ_map(study.suv.grid)
    if given:  # the network only fills in the organs that the given mask does not know
        known = np.isin(np.arange(len(Organ)), given.values[::2])
        organs = replace(given, values=np.where((given.values > 0) | known[organs.values], given.values, organs.values))
    if study.mask is not None:
        return Segmentation(tuple(Focus(s.voxels, s.voxels, name=s.name) for s in study.mask), anatomy, organs, "mask")
    liver = references.liver_reference(study.suv, anatomy)
    if model:
        foci, edge = foci_of(pieces, study.suv.grid, anatomy), "model"
    elif settings.detector == "whole-body-threshold":
        foci, edge = detect_by_whole_body_threshold(study.suv, anatomy, liver), "whole-body 41pct"
    else:
        foci, edge = detect(study.suv, anatomy, liver, study.ct, networks.anatomy), None
        foci = _with_spleen(foci, anatomy, organs, liver)
    if settings.primary_in_breast:
        foci = keep_primary(foci, study.suv, anatomy)
    return Segmentation(tuple(foci), anatomy, organs, edge, tuple(networks.findings()), prior)


def _with_spleen(foci: list[Focus], anatomy: Anatomy, organs: LabelMap, liver: Reference | None) -> list[Focus]:
    spleen = references.organ_suv_mean(anatomy, Organ.SPLEEN)
    if not (liver and spleen and spleen > SPLEEN_LIVER_RATIO * liver.suv_mean):
        return foci
    taken = np.concatenate([np.empty(0, int), *(focus.territory for focus in foci if not focus.reason)])
    rest = connected_pieces(np.setdiff1d(np.flatnonzero(organs.values == Organ.SPLEEN), taken), organs.grid)
    return foci + [Focus(piece, name=DIFFUSE_SPLEEN) for piece in sorted(rest, key=len)[-1:]]


def measure_study(study: PetStudy, segmentation: Segmentation, settings: Settings) -> PetAnalysis:
    suv, anatomy = study.suv, segmentation.anatomy
    outliners = [Outliner(suv, focus) for focus in segmentation.foci]
    accepted = [o for o in outliners if not o.focus.reason]
    cores = [o.at(0.41 * o.maximum).voxels if o.focus.edge is None else o.focus.edge for o in accepted]
    liver = references.liver_reference(suv, anatomy, np.concatenate(cores) if cores else None)
    if settings.method == "percist" and not liver:
        raise InputError("the percist method needs the liver, which is not in view.", "Choose another --method.")

    drawn = {outliner: _draw(outliner, settings, liver, given=study.mask is not None) for outliner in outliners}
    # A reader's lesions keep their order. Detected ones are numbered from the largest burden down.
    outliners.sort(
        key=lambda o: (bool(drawn[o][1]), 0 if study.mask else -float(suv.values.take(drawn[o][0].voxels).sum()))
    )
    lesions, outlines = [], {}
    for number, outliner in enumerate(outliners, 1):
        outline, reason = drawn[outliner]
        organ = reason if reason in NORMAL_UPTAKE.values() else None
        organ = organ or locate(outline.voxels, suv.grid, anatomy, segmentation.organs.values, study.ct)
        lesions.append(measure_lesion(study, outliner, outline, settings, number, organ, reason))
        outlines[number] = outline.voxels
    found = Measurements(
        method=settings.method or segmentation.own_edge or settings.detected_edge,
        origin="automatic" if study.mask is None else "imported",
        burden=measure.burden((), 0, 0),
        lesions=tuple(lesions),
        by_method=totals_by_method(accepted, study, settings, liver),
        liver=liver,
        blood_pool=references.blood_pool_reference(suv, anatomy),
        spleen_suv_mean=references.organ_suv_mean(anatomy, Organ.SPLEEN),
        marrow_suv_mean=references.organ_suv_mean(anatomy, Organ.BONE, least_ml=10),
        sul_per_suv=sul_per_suv(study.acquisition, settings.lean_mass),
        body_surface_m2=patient_surface_m2(study.acquisition),
        deauville=None,
        qpet=None,
        findings=(),
    )
    found = with_totals(found, study, settings, outlines, [outliner.focus for outliner in accepted])
    findings = [*study.findings, *segmentation.findings, *study_findings(study, found, outlines, anatomy, settings)]
    foci = {number: outliner.focus for number, outliner in enumerate(outliners, 1)}
    found = replace(found, findings=worst_first(findings))
    return PetAnalysis(study, settings, found, outlines, segmentation.organs, segmentation.prior, foci)


def with_totals(
    found: Measurements, study: PetStudy, settings: Settings, outlines: dict[int, np.ndarray], accepted: list[Focus]
) -> Measurements:
    counted, liver = Lesions(found.lesions).counted, found.liver
    voxels = [outlines[lesion.lesion_id] for lesion in counted]
    burden = measure.burden(counted, *measure.volume_and_glycolysis(study.suv, voxels, study.unknown_voxels))
    if study.acquisition.other_tracer:
        return replace(found, burden=burden)
    # From the accepted foci, so that a method's threshold or size rule cannot hide residual disease.
    hottest = max((float(study.suv.values.take(focus.territory).max()) for focus in accepted), default=None)
    return replace(
        found,
        burden=burden,
        deauville=deauville(hottest, liver, found.blood_pool, settings.deauville5_liver_ratio),
        qpet=burden.suv_peak / liver.suv_mean if liver and burden.suv_peak else None,
    )


def _draw(outliner: Outliner, settings: Settings, liver: Reference | None, given: bool) -> tuple[Outline, str]:
    """The outline, and the reason if the focus is not counted. An excluded focus still gets an outline to show."""
    focus = outliner.focus
    if focus.edge is not None and (focus.reason or not settings.method):
        return Outline(focus.edge), focus.reason
    method = "41pct" if focus.reason else settings.method or settings.detected_edge
    outline = outliner.by(method, liver, settings.contrast_weights)
    if not len(outline.voxels):
        shown = outliner.at(0.41 * outliner.maximum).voxels if focus.edge is None else focus.edge
        return Outline(shown if len(shown) else focus.territory), focus.reason or f"below the threshold of {method}"
    volume_ml = len(outline.voxels) * outliner.suv.grid.voxel_ml
    return outline, focus.reason or ("" if given else size_objection(volume_ml, settings))


def size_objection(volume_ml: float, settings: Settings) -> str:
    return f"under {settings.min_lesion_ml:g} mL" if volume_ml < settings.min_lesion_ml else ""


def measure_lesion(
    study: PetStudy,
    outliner: Outliner,
    outline: Outline,
    settings: Settings,
    lesion_id: int,
    organ: str,
    reason: str = "",
) -> Lesion:
    suv, voxels = study.suv, outline.voxels
    x_mm, y_mm, z_mm = suv.grid.positions_mm(voxels).mean(axis=0).tolist()
    mean = measure.suv_mean(suv, voxels, study.unknown_voxels)
    peak, lean = measure.suv_peak(suv, voxels, study.unknown_voxels), sul_per_suv(study.acquisition, settings.lean_mass)
    return Lesion(
        lesion_id=lesion_id,
        status="excluded" if reason else "counted",
        reason=reason,
        organ=organ,
        x_mm=x_mm,
        y_mm=y_mm,
        z_mm=z_mm,
        suv_max=float(suv.values.take(voxels).max()),
        suv_peak=peak,
        suv_mean=mean,
        mtv_ml=len(voxels) * suv.grid.voxel_ml,
        tlg_g=len(voxels) * suv.grid.voxel_ml * mean,
        sul_peak=lean and peak * lean,
        diameter_mm=diameter_mm(voxels, suv.grid),
        background_suv=outliner.background,
        threshold_suv=outline.threshold_suv,
        limits=outline.limits,
        confidence=outliner.focus.confidence,
        name=outliner.focus.name,
    )


def totals_by_method(
    accepted: list[Outliner], study: PetStudy, settings: Settings, liver: Reference | None
) -> dict[str, tuple[float, float] | None]:
    def totals(method: str) -> tuple[float, float]:
        outlines = [outliner.by(method, liver, settings.contrast_weights).voxels for outliner in accepted]
        least = 0 if study.has_mask else settings.min_lesion_ml / study.suv.grid.voxel_ml
        return measure.volume_and_glycolysis(study.suv, [v for v in outlines if len(v) >= least], study.unknown_voxels)

    return {method: totals(method) if liver or method != "percist" else None for method in METHODS}
