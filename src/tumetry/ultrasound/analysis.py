"""One ultrasound study from echoes to numbers."""

from collections.abc import Iterator

import numpy as np

from tumetry.core.findings import Finding, worst_first
from tumetry.core.rf import CORE, MARGIN, PAPER_MAPS, RF_FEATURES, PlaneMaps, RfAnalysis, RfMeasurements, RfStudy
from tumetry.ultrasound import maps
from tumetry.ultrasound.features import mean_of_known, region_statistics
from tumetry.ultrasound.spectra import band_of, mean_spectrum


def analyse_rf(study: RfStudy) -> RfAnalysis:
    first, findings = study.planes[0], list(study.findings)
    curves = {"echoes": mean_spectrum(first.echoes, first.core)}
    low, high = first.calibration.frequency_mhz[[0, -1]].tolist() if first.calibration else band_of(*curves["echoes"])
    planes = {n: maps.normalise(p, p.calibration) for n, p in enumerate(study.planes) if p.calibration}
    if not planes:
        message = "Without a reference there are no maps: only a picture, and the band of the echoes."
        findings.append(Finding("no_reference", "warning", message, "Give reference_rf and phantom."))
    if empty := [str(n + 1) for n, plane in planes.items() if not plane]:
        message = f"No tumour is outlined in plane {', '.join(empty)}, so it has no maps."
        findings.append(Finding("no_core", "warning", message, "Give a mask, or draw one in tumetry review."))
    usable = {n: plane for n, plane in planes.items() if plane}
    if not usable:
        nothing = RfMeasurements(
            dict.fromkeys(RF_FEATURES), len(study.planes), (low, high), findings=worst_first(findings)
        )
        return RfAnalysis(study, nothing, {}, curves)

    attenuation = maps.tumour_attenuation(list(usable.values()))
    made, residuals_db = {}, []
    for number, plane in usable.items():
        spectra_db = maps.compensated_db(plane, attenuation.db_cm_mhz if attenuation else maps.OVERLYING_DB_CM_MHZ)
        made[number], f = maps.fit_maps(plane, spectra_db), plane.calibration.frequency_mhz
        if (inside := (plane.valid & (plane.region == CORE))[::4, ::4]).any():
            sample = spectra_db[::4, :, ::4].transpose(0, 2, 1)[inside]
            residuals_db.append(np.sqrt(np.polyfit(f, sample.T, 1, full=True)[1].mean() / len(f)))
            curves.setdefault("core", (f, sample.mean(axis=0)))
    values = [
        *mean_of_known(np.array([_plane_features(plane) for plane in made.values()])).tolist(),
        attenuation.db_cm_mhz if attenuation else None,
    ]
    core = np.concatenate([plane.values[:, plane.region == CORE] for plane in made.values()], axis=1)
    sized, valid = (float((~np.isnan(core[n])).mean()) for n in (0, 2))
    has_backscatter = all(plane.calibration.backscatter_per_cm_sr is not None for plane in usable.values())
    findings += _findings(attenuation, valid, sized if has_backscatter else None)
    features = dict(zip(RF_FEATURES, values, strict=True)) | {"core_mean_ss_db_mhz": float(mean_of_known(core[4]))}
    measurements = RfMeasurements(
        features={name: None if value is None or np.isnan(value) else value for name, value in features.items()},
        plane_count=len(study.planes),
        band_mhz=(low, high),
        attenuation_se=attenuation.standard_error if attenuation else None,
        attenuation_r2=attenuation.r2 if attenuation else None,
        line_fit_rms_db=float(np.mean(residuals_db)) if residuals_db else None,
        valid_share=valid,
        valid_size_share=sized if has_backscatter else None,
        findings=worst_first(findings),
    )
    return RfAnalysis(study, measurements, made, curves | ({"attenuation": attenuation.profile} if attenuation else {}))


def _plane_features(plane: PlaneMaps) -> np.ndarray:
    region = plane.region.ravel()
    statistics = region_statistics(plane.values[: len(PAPER_MAPS)].reshape(-1, len(region)), region, MARGIN + 1)
    return np.r_[statistics[CORE], statistics[MARGIN], np.sum(region == MARGIN) / np.sum(region == CORE)]


def _findings(attenuation: maps.Attenuation | None, valid: float, sized: float | None) -> Iterator[Finding]:
    if not attenuation:
        message = "The core is too thin to measure its attenuation, so it was compensated like the tissue above it."
        yield Finding("attenuation_unknown", "warning", message)
    elif not 0 <= attenuation.db_cm_mhz <= 3 or attenuation.standard_error > 0.15:
        message = f"The attenuation is {attenuation.db_cm_mhz:.2f} ± {attenuation.standard_error:.2f} dB/cm/MHz."
        yield Finding("attenuation_doubtful", "warning", message, "Check the gain settings, and that the core is even.")
    if valid < 1:
        message = f"{1 - valid:.1%} of the core's windows are clipped or hold only noise, and were left out."
        yield Finding("invalid_windows", "warning" if valid < 0.9 else "info", message)
    if sized is None:
        message = "The phantom's backscatter is unknown, so there is no ESD or EAC."
        yield Finding("no_backscatter", "warning", message, "Add its table or its beads to the phantom file.")
    elif sized < 0.97 * valid:
        message = f"{1 - sized / valid:.0%} of the windows give no real size. The rest overstate ESD, and EAC is rough."
        yield Finding("size_unresolved", "warning", message, "Scatterers this small need a higher frequency.")
