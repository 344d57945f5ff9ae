"""What a reader should look at before trusting a study's numbers."""

from collections.abc import Iterable, Iterator

import numpy as np

from tumetry.core.acquisition import Acquisition
from tumetry.core.edits import FOUND_LATER
from tumetry.core.findings import Finding
from tumetry.core.lesions import Lesion, Lesions, Measurements
from tumetry.core.organs import Organ
from tumetry.core.settings import Settings
from tumetry.core.studies import PetStudy
from tumetry.pet.anatomy import Anatomy
from tumetry.pet.breast import OTHER_FOCUS
from tumetry.pet.detect import DOUBTFUL

DIFFUSE_SPLEEN = "diffuse spleen"
EDITABLE = (
    *("no_liver_reference", "liver_suv_out_of_range", "no_blood_pool_reference", "diffuse_marrow", "invalid_voxels"),
    *("lesion_at_edge", "doubtful_lesion", "doubtful_exclusion", "outline_limited", "diffuse_spleen"),
    "found_after_review",
)
_EXPECTED_ML = {Organ.BRAIN: 20, Organ.HEART: 60, Organ.LIVER: 150, Organ.KIDNEY: 20, Organ.BLADDER: 3}


def acquisition_findings(acquisition: Acquisition) -> list[Finding]:
    checks = [
        ("unusual_weight", "weight_kg", "The weight", 25, 200, "kg"),
        ("unusual_dose", "dose_mbq", "The dose", 35, 900, "MBq"),
    ]
    if not acquisition.other_tracer:
        checks += [
            ("unusual_uptake_time", "uptake_min", "The uptake time", 45, 90, "min"),
            ("unusual_glucose", "glucose_mmol_l", "Blood glucose", 3, 11, "mmol/L"),
        ]
    return [
        Finding(
            code,
            "warning",
            f"{what} is {value:.4g} {unit}, outside the usual {low} to {high}.",
            f"Check it. If it is wrong, give {column} in the manifest.",
        )
        for code, column, what, low, high, unit in checks
        if (value := getattr(acquisition, column)) is not None and not low <= round(value) <= high
    ]


def study_findings(
    study: PetStudy, found: Measurements, outlines: dict[int, np.ndarray], anatomy: Anatomy, settings: Settings
) -> Iterator[Finding]:
    yield from acquisition_findings(study.acquisition)
    yield from _reference_findings(study, found, anatomy)
    yield from editable_findings(study, found, outlines)
    if study.mask is None:
        yield from _detection_findings(study, Lesions(found.lesions), anatomy, settings)
    elif emptied := Lesions(found.lesions).excluded:
        message = (
            f"{_named(emptied, 'Lesion')} of the mask never reach the threshold of {found.method}, and add no volume."
        )
        yield Finding("mask_below_threshold", "warning", message, "Leave out --method to measure the mask as drawn.")


def editable_findings(study: PetStudy, found: Measurements, outlines: dict[int, np.ndarray]) -> Iterator[Finding]:
    """Those that a reader's edits can bring or take away."""
    foci = Lesions(found.lesions)
    yield from _liver_findings(study, found)
    yield from _voxel_findings(study, foci.counted, outlines)
    yield from _doubts(foci)


def _named(lesions: Iterable[Lesion], word: str) -> str:
    ids = [str(lesion.lesion_id) for lesion in lesions]
    return f"{word if len(ids) == 1 else {'Focus': 'Foci'}.get(word, word + 's')} {', '.join(ids)}"


def _reference_findings(study: PetStudy, found: Measurements, anatomy: Anatomy) -> Iterator[Finding]:
    if unseen := [organ.label for organ, least_ml in _EXPECTED_ML.items() if anatomy.volume_ml(organ) < least_ml]:
        yield Finding("organs_not_seen", "info", f"Not seen in this scan: {', '.join(unseen)}.")
    # A wrong unit leaves the network nothing that it knows, so the liver cannot give it away.
    # Scatter in the air pulls the first median down, and a large tumour pushes the second up.
    suv = anatomy.suv.values
    low, high = (float(np.median(suv[suv > share * suv.mean()])) if suv.any() else 0.0 for share in (0.1, 0.5))
    typical = low if low > 4 else min(high, 4)
    if not 0.1 <= typical <= 4:
        message = f"The typical SUV in the body is {typical:.3g}, where about 0.3 to 1.5 is usual."
        yield Finding("implausible_suv", "warning", message, "Check the units, weight, dose and times.")


def _liver_findings(study: PetStudy, found: Measurements) -> Iterator[Finding]:
    if not found.liver:
        message = "No liver sphere could be placed, so there is no Deauville score, qPET or PERCIST threshold."
        yield Finding("no_liver_reference", "info", message)
        return
    if study.acquisition.other_tracer:
        return
    mean = found.liver.suv_mean
    if not 1.3 <= mean <= 3.0:
        yield Finding(
            "liver_suv_out_of_range",
            "info" if 1.15 <= mean <= 3.4 else "warning",
            f"Liver SUVmean is {mean:.3g}, outside the usual 1.3 to 3.0.",
            "The weight, dose, time or units may be wrong. Check them, and the liver sphere.",
        )
    if not found.blood_pool:
        yield Finding("no_blood_pool_reference", "info", "The aorta was not found, so Deauville 2 is given as 3.")
    if found.marrow_suv_mean and found.marrow_suv_mean > 1.5 * mean:
        message = "The marrow is diffusely hotter than the liver. Only focal marrow uptake is counted."
        yield Finding("diffuse_marrow", "warning", message, "Decide whether it is reactive or disease.")


def _voxel_findings(study: PetStudy, counted: Lesions, outlines: dict[int, np.ndarray]) -> Iterator[Finding]:
    shape = np.array(study.suv.grid.shape)
    unknown = np.zeros(shape if len(study.unknown_voxels) else 0, bool)
    unknown.put(study.unknown_voxels, True)
    spoilt, cut = [], []
    for lesion in counted:
        index = np.array(np.unravel_index(outlines[lesion.lesion_id], study.suv.grid.shape))
        low, high = index.min(axis=1), index.max(axis=1)
        around = tuple(slice(max(a - 1, 0), b + 2) for a, b in zip(low, high, strict=True))
        if study.suv.values[tuple(index)].min() < 0 or (unknown.size and unknown[around].any()):
            spoilt.append(lesion)
        if (low == 0).any() or (high == shape - 1).any():
            cut.append(lesion)
    if spoilt:
        message = (
            f"{_named(spoilt, 'Lesion')}: NaN or negative voxels. NaN is left out of means, and negatives are kept."
        )
        yield Finding("invalid_voxels", "warning", message, "Check the reconstruction or the conversion.")
    if cut:
        message = f"{_named(cut, 'Lesion')}: cut by the edge of the scan, so the volume may be too low."
        yield Finding("lesion_at_edge", "info" if study.has_mask else "warning", message)


def _detection_findings(study: PetStudy, foci: Lesions, anatomy: Anatomy, settings: Settings) -> Iterator[Finding]:
    if study.acquisition.other_tracer:
        message = f"Automatic detection was built for FDG, and this tracer is {study.acquisition.tracer or 'another'}."
        yield Finding("tracer_not_fdg", "warning", message, "Check every focus, or give a mask.")
    if settings.detector != "foci" and not (Organ.KIDNEY in anatomy.voxels and Organ.BLADDER in anatomy.voxels):
        yield Finding("no_ureter_zone", "info", "The kidneys or bladder are not in view, so there is no ureter zone.")
    if settings.primary_in_breast:
        if others := [focus for focus in foci if focus.reason == OTHER_FOCUS]:
            message = f"{_named(others, 'Focus')}: suspicious, but not the primary breast tumour."
            yield Finding("other_foci", "warning", message, "They may be nodes, metastases or a second tumour.")
        if not foci.counted:
            yield Finding("no_breast_tumour", "info", "No tumour was found in the breast.")


def _doubts(foci: Lesions) -> Iterator[Finding]:
    if unsure := [f for f in foci.counted if f.confidence is not None and f.confidence < DOUBTFUL[1]]:
        message = f"{_named(unsure, 'Lesion')}: counted, but may be normal uptake."
        yield Finding("doubtful_lesion", "warning", message, "Look before using the totals.")
    if unsure := [f for f in foci.excluded if f.confidence is not None and DOUBTFUL[0] <= f.confidence < 0.5]:
        message = f"{_named(unsure, 'Focus')}: set aside, but may be disease."
        yield Finding("doubtful_exclusion", "warning", message, "Look before using the totals.")
    if unread := [focus for focus in foci if focus.reason == FOUND_LATER]:
        message = f"{_named(unread, 'Focus')}: found by a later run than the one reviewed, and not counted."
        yield Finding(
            "found_after_review", "warning", message, "In tumetry review, count any that is disease, and sign."
        )
    if limited := [lesion for lesion in foci.counted if lesion.limits]:
        message = f"{_named(limited, 'Lesion')}: the outline was held back by the background or a neighbour."
        yield Finding("outline_limited", "info", message)
    if any(lesion.name == DIFFUSE_SPLEEN for lesion in foci.counted):
        message = "The spleen is over 150% of the liver, and is counted as diffusely involved."
        yield Finding("diffuse_spleen", "warning", message, "Growth factors and infection can look the same.")
