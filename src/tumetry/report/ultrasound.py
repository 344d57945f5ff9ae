"""The report of one ultrasound study."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image as Raster
from scipy import ndimage

from tumetry.core.rf import CORE, MAPS, PlaneMaps, RfAnalysis, RfPlane
from tumetry.report.charts import INK, panels, picture
from tumetry.report.pages import render
from tumetry.report.pictures import data_uri

_WIDTH, _RANGE_DB = 300, 55
_TITLES = dict(zip(MAPS, ("ESD (µm)", "EAC (dB)", "MBF (dB)", "SI (dB)", "SS (dB/MHz)"), strict=True))
_RAMP = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
_HABITATS = np.array([(213, 94, 0), (240, 228, 66), (0, 114, 178)])


def b_mode(envelope_db: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Grey levels from 0 to 255, in a picture of this width and height."""
    grey = 255 * np.clip(1 + envelope_db / _RANGE_DB, 0, 1)
    return np.asarray(Raster.fromarray(grey.astype(np.uint8)).resize(size, Raster.Resampling.BILINEAR))


def rf_report(analysis: RfAnalysis, envelopes_db: Sequence[np.ndarray], habitats: Mapping[int, np.ndarray]) -> str:
    limits = {}
    for number, name in enumerate(MAPS):
        values = np.concatenate(
            [np.empty(0), *(maps.values[number, ::3, ::3].ravel() for maps in analysis.maps.values())]
        )
        if not np.isnan(values).all():
            limits[name] = np.nanpercentile(values, (2, 98)).tolist()
    planes = [
        _pictures(plane, envelopes_db[n], analysis.maps.get(n), habitats.get(n), limits)
        for n, plane in enumerate(analysis.study.planes)
    ]
    ramp = ", ".join(f"rgb{tuple(colour)}" for colour in _RAMP.tolist())
    shown = {"planes": planes, "limits": limits, "titles": _TITLES, "ramp": ramp, "fits": _fits(analysis)}
    return render("ultrasound", study=analysis.study, found=analysis.measurements, status=analysis.status, **shown)


def _pictures(
    plane: RfPlane,
    envelope_db: np.ndarray,
    maps: PlaneMaps | None,
    habitats: np.ndarray | None,
    limits: Mapping[str, list[float]],
) -> dict[str, str]:
    echoes = plane.echoes
    depth_mm, width_mm = len(envelope_db) * echoes.sample_mm, envelope_db.shape[1] * echoes.line_pitch_mm
    size = (_WIDTH, int(np.clip(_WIDTH * depth_mm / width_mm, 2, 4 * _WIDTH)))
    grey = np.repeat(b_mode(envelope_db, size)[..., None], 3, axis=2)
    if maps is None:
        return {"B-mode": data_uri(grey)}
    down_mm = (np.arange(size[1]) + 0.5) * depth_mm / size[1] + echoes.delay_samples * echoes.sample_mm
    centres_mm = (down_mm, (np.arange(size[0]) + 0.5) * width_mm / size[0])
    index = [
        np.clip(np.rint((mm - origin) / step), -1, n).astype(int) + 1
        for mm, origin, step, n in zip(centres_mm, maps.origin_mm, maps.step_mm, maps.region.shape, strict=True)
    ]

    def placed(values: np.ndarray, outside: float) -> np.ndarray:
        return np.pad(values, 1, constant_values=outside)[np.ix_(*index)]

    region, outlined = placed(maps.region, 0), grey.copy()
    for inside, colour in ((region > 0, (0, 225, 255)), (region == CORE, (255, 210, 0))):
        outlined[inside & ~ndimage.minimum_filter(inside, 4)] = colour
    pictures = {"B-mode": outlined}
    for name, (low, high) in limits.items():
        share = np.clip((placed(maps.values[MAPS.index(name)], np.nan) - low) / max(high - low, 1e-9), 0, 1)
        pictures[name], known = grey.copy(), ~np.isnan(share)
        pictures[name][known] = np.transpose([np.interp(share[known], np.linspace(0, 1, 5), c) for c in _RAMP.T])
    if habitats is not None:
        labels, pictures["Habitats"] = np.where(region == CORE, placed(habitats, -1), -1), grey.copy()
        pictures["Habitats"][labels >= 0] = _HABITATS[labels[labels >= 0]]
    return {name: data_uri(pixels) for name, pixels in pictures.items()}


def _fits(analysis: RfAnalysis) -> str:
    labels = {
        "echoes": ("The echoes, with the band", "MHz", "dB"),
        "core": ("The core against the phantom", "MHz", "dB"),
        "attenuation": ("Spectral difference down the core", "cm from the middle", "dB/MHz"),
    }
    with panels(len(analysis.curves), (3.6 * len(analysis.curves), 2.8)) as row:
        for axes, (name, (x, y)) in zip(row, analysis.curves.items(), strict=True):
            if name == "echoes":
                axes.plot(x, 10 * np.log10(np.maximum(y / max(y.max(), 1e-30), 1e-7)), color=INK)
                axes.axvspan(*analysis.measurements.band_mhz, color=INK, alpha=0.12)
            else:
                axes.plot(x, y, "o", color=INK, markersize=3)
                axes.plot(x, np.polyval(np.polyfit(x, y, 1), x), color="#555", linewidth=0.9)
            axes.set(**dict(zip(("title", "xlabel", "ylabel"), labels[name], strict=True)))
        return picture(row[0])
