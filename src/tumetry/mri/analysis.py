"""One DCE-MRI from images to numbers."""

import numpy as np
from PIL import Image as Raster

from tumetry.core.dce import DceAnalysis, DceMeasurements, DceStudy, Enhancement
from tumetry.core.errors import InputError
from tumetry.core.findings import Finding, worst_first
from tumetry.core.images import Image
from tumetry.imaging.regions import largest_piece, longest_distance_mm
from tumetry.mri import volume
from tumetry.mri.phases import motion_findings
from tumetry.nets.backbone import SIDE, Backbone, deep_features


def analyse_dce(study: DceStudy, threshold_pct: float | None, backbone: Backbone | None) -> DceAnalysis:
    grid, findings, source = study.early.grid, list(study.findings), study.region_source
    phases, region = [phase.values for phase in study.phases], study.region
    if len(phases) == 1:
        if region is None and min(grid.shape) > 1:
            raise InputError(
                "a single image has no enhancement to find the tumour by.", "Give all phases, or a mask or voi."
            )
        tumour = region = np.ones(grid.shape, bool) if region is None else region
        enhancement, voxels, threshold_pct = Enhancement(), None, None
        findings.append(Finding("single_image", "info", "A single image gives deep features only."))
    else:
        if region is None:
            region, source = volume.propose_box(phases[0], phases[1], grid), "proposed"
            findings.append(
                Finding(
                    "box_proposed",
                    "warning",
                    "The box round the tumour was placed automatically.",
                    "Check it, or give voi or mask.",
                )
            )
        threshold_pct = threshold_pct or study.trial_enhancement_pct or volume.ENHANCEMENT_PCT
        functional = volume.functional_tumour(phases, region, threshold_pct) if region.any() else region
        tumour = region if source == "mask" else functional
        enhancement, voxels = volume.describe(phases, functional, tumour, grid), int(functional.sum())
        findings += motion_findings(study.phases, region)
        if phases[1].mean() < 1.002 * phases[0].mean():
            message = (
                "The early phase is no brighter than the first: the phases may be out of order, or have no contrast."
            )
            findings.append(Finding("no_enhancement", "warning", message, "Choose with --phases."))

    # After a complete response, the place where the tumour was still has features.
    crop = (
        tumour_crop(study.early, tumour if tumour.any() else region, study.slice_axis, whole=source == "mask")
        if region.any()
        else None
    )
    deep = deep_features(backbone, crop) if backbone and crop is not None else np.empty(0, np.float32)
    if not backbone:
        findings.append(
            Finding(
                "no_backbone",
                "info" if len(phases) > 1 else "warning",
                "There are no deep features.",
                "Add a backbone, and give --backbone.",
            )
        )
    measurements = DceMeasurements(
        enhancement=enhancement,
        ftv_voxels=voxels,
        threshold_pct=threshold_pct,
        region_source=source or "whole picture",
        phase_numbers=study.phase_numbers,
        curve=tuple(float(phase[tumour].mean()) for phase in phases) if tumour.any() and len(phases) > 1 else (),
        backbone=backbone.spec.name if backbone else "",
        deep_shape=deep.shape if deep.size else (),
        findings=worst_first(findings),
    )
    return DceAnalysis(
        study, measurements, region, tumour, np.zeros((SIDE, SIDE), np.float32) if crop is None else crop, deep
    )


def largest_slice(mask: np.ndarray, axis: int) -> int:
    return int(np.moveaxis(mask, axis, 0).sum(axis=(1, 2)).argmax())


def tumour_crop(image: Image, mask: np.ndarray, axis: int, whole: bool) -> np.ndarray:
    """On the slice with most tumour, a square as wide as its longest diameter, at 227 x 227 and scaled to 0..1.

    A thresholded mask is speckled, so unless `whole`, only its largest piece sets the square.
    """
    index, spacing_mm = largest_slice(mask, axis), np.delete(image.grid.spacing_mm, axis)
    plane, inside = image.values.take(index, axis), mask.take(index, axis)
    points = np.argwhere(inside if whole else largest_piece(inside))
    low, high = points.min(axis=0), points.max(axis=0) + 1
    is_box = len(points) == np.prod(high - low)  # then its side, not its diagonal, is the tumour's diameter
    width_mm = (
        ((high - low) * spacing_mm).max() if is_box else longest_distance_mm(points * spacing_mm) + spacing_mm.max()
    )
    start, stop = ((low + high + sign * width_mm / spacing_mm) / 2 for sign in (-1, 1))
    pad = int(max(0, *-start, *(stop - plane.shape))) + 1
    box = (start[1] + pad, start[0] + pad, stop[1] + pad, stop[0] + pad)
    crop = np.asarray(
        Raster.fromarray(np.pad(plane.astype(np.float32), pad)).resize((SIDE, SIDE), Raster.Resampling.BILINEAR, box)
    )
    crop = crop if axis == 0 else crop[::-1]  # the head at the top
    return (crop - crop.min()) / max(float(np.ptp(crop)), 1e-9)
