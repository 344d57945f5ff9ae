"""A study as the page draws it: volumes, outlines and numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tumetry.core.dce import DceAnalysis
from tumetry.core.edits import Draft, to_runs
from tumetry.core.grid import Box, Grid
from tumetry.core.images import Image
from tumetry.core.lesions import PetAnalysis
from tumetry.imaging.regions import bounding_box
from tumetry.report.pictures import window_suv
from tumetry.ultrasound.spectra import envelope_db
from tumetry.workflows.editors import Editor, PetEditor

_MOST_A_SIDE = 2048  # of a 3-D texture, on any WebGL 2
_B_MODE_DB = 60


@dataclass(frozen=True, eq=False)
class Scene:
    """`main` is shown inside `box`, whose steps thin out a side that is too long. `under` is anatomy to fuse with."""

    main: Image
    under: Image | None
    box: Box
    window: tuple[float, float]
    under_window: tuple[float, float] = (-160, 240)

    @classmethod
    def of(cls, editor: Editor, plane: int) -> "Scene":
        if isinstance(editor, PetEditor):
            suv = editor.suv
            solid = suv.values[::2, ::2, ::2].max(axis=0) > 0.5
            sides = bounding_box(np.kron(solid, np.ones((2, 2), bool))[None], 12 / suv.grid.spacing_mm)[1:]
            box = _thinned(suv.grid, (slice(0, len(suv.values)), *sides))
            return cls(suv, editor.automatic.study.ct, box, (0, window_suv(editor.automatic)))
        grid = editor.grids[plane]
        box = _thinned(grid, tuple(slice(0, n) for n in grid.shape))
        if editor.dce:
            early, phases = editor.dce.early, editor.dce.phases
            rise = Image(early.values - phases[0].values, grid, "rise") if len(phases) > 1 else early
            top, under_top = (float(np.percentile(image.values[::2, ::2, ::2], 99.9)) for image in (rise, early))
            if (region := editor.dce.region) is not None and region.any():
                top = max(top, float(np.percentile(rise.values[region], 99.8)))
            return cls(rise, early if len(phases) > 1 else None, box, (0, max(top, 1e-3)), (0, under_top))
        assert editor.rf
        level = envelope_db(editor.rf.planes[plane - 1].echoes)[None] + _B_MODE_DB
        return cls(Image(level, grid, "dB"), None, box, (_B_MODE_DB / 3, _B_MODE_DB))

    def volume(self, layer: str) -> bytes:
        """32-bit floats for the main volume, and 16-bit ones for anatomy, which is never read out."""
        if layer == "under" and self.under:
            values = self.under.values[_thinned(self.under.grid)]
            return np.multiply(values, self._under_scale, dtype=np.float32).astype("<f2").tobytes()
        return self.main.values[self.box].astype("<f4", copy=False).tobytes()

    @property
    def _under_scale(self) -> float:
        return min(1.0, 1000 / max(self.under_window[1], 1))

    def describe(self) -> dict[str, Any]:
        """The page's axes are the arrays' in reverse: towards the left, the back and the head."""
        affine = self.main.grid.crop(self.box).affine * [*(side.step for side in self.box), 1]
        grid = Grid(self.main.values[self.box].shape, affine)
        told = {"shape": grid.shape[::-1], "spacing": grid.spacing_mm[::-1].tolist(), "unit": self.main.unit}
        told |= {"affine": affine[:3, [2, 1, 0, 3]].tolist(), "window": self.window, "under": None}
        if self.under:
            ends = self.under.grid.to_patient(np.outer((0, 1), self.under.grid.shape) - 0.5)
            told["under"] = {
                "shape": self.under.values[_thinned(self.under.grid)].shape[::-1],
                "ends": ((grid.to_index(ends) + 0.5) * grid.spacing_mm)[:, ::-1].tolist(),
                "window": [value * self._under_scale for value in self.under_window],
                "unit": self.under.unit,
            }
        return told

    def runs(self, voxels: np.ndarray) -> tuple[int, ...]:
        """Those of the voxels that are shown, as runs in the shown volume."""
        starts, steps = (np.array([[getattr(side, part)] for side in self.box]) for part in ("start", "step"))
        index, between = np.divmod(np.array(np.unravel_index(voxels, self.main.grid.shape)) - starts, steps)
        shape = self.main.values[self.box].shape
        shown = ((index >= 0) & (index < np.array(shape)[:, None]) & (between == 0)).all(axis=0)
        return to_runs(np.asarray(np.ravel_multi_index(tuple(index[:, shown]), shape)))


def _thinned(grid: Grid, box: Box | None = None) -> Box:
    ends = [side.indices(n)[:2] for side, n in zip(box or (slice(None),) * 3, grid.shape, strict=True)]
    return tuple(slice(start, stop, (stop - start - 1) // _MOST_A_SIDE + 1) for start, stop in ends)


def contents(editor: Editor, draft: Draft, scene: Scene, plane: int) -> dict[str, Any]:
    """The numbers and outlines as they now stand. Outlines are drawn in order, so later ones lie on top."""
    analysis = editor.analysis(draft, every_method=False)
    told: dict[str, Any] = {"findings": analysis.findings, "foci": [], "liver": None, "planes": 1}
    if isinstance(analysis, PetAnalysis):
        found, burden = analysis.measurements, analysis.burden
        told["totals"] = {"MTV (mL)": burden.mtv_ml, "TLG (g)": burden.tlg_g, "Lesions": burden.lesion_count}
        told["totals"] |= {"SUVmax": burden.suv_max, "Liver SUV": found.liver and found.liver.suv_mean}
        told["totals"]["Deauville"] = found.deauville
        outlines = [
            (lesion.lesion_id, lesion.status == "counted", analysis.outlines[lesion.lesion_id])
            for lesion in sorted(analysis.lesions, key=lambda lesion: (lesion.status == "counted", -lesion.mtv_ml))
        ]
        told |= {"foci": tuple(analysis.lesions), "liver": found.liver and found.liver.centre_mm}
    elif isinstance(analysis, DceAnalysis):
        shape = analysis.measurements.enhancement
        outlines = [(2, False, np.flatnonzero(analysis.region)), (1, True, np.flatnonzero(analysis.tumour))]
        told["totals"] = {"FTV (mL)": shape.ftv_ml, "Length (mm)": shape.longest_diameter_mm}
        told["totals"]["Peak rise (%)"] = shape.peak_enhancement_pct
    else:
        features, planes = analysis.measurements.features, analysis.study.planes
        outlines = [(plane, True, np.flatnonzero(planes[plane - 1].core))]
        titles = {"ESD (µm)": "esd_um", "EAC (dB)": "eac_db", "MBF (dB)": "mbf_db"}
        told |= {"totals": {t: features[f"core_mean_{name}"] for t, name in titles.items()}, "planes": len(planes)}
    return told | {"outlines": [{"id": n, "counted": counted, "runs": scene.runs(v)} for n, counted, v in outlines]}
