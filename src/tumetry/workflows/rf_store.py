"""An ultrasound study's files in the results folder."""

from dataclasses import fields
from functools import partial
from pathlib import Path

import numpy as np

from tumetry.core.errors import InputError
from tumetry.core.rf import Calibration, Echoes, PlaneMaps, RfAnalysis, RfPlane, RfStudy
from tumetry.report.ultrasound import rf_report
from tumetry.ultrasound.habitats import Pixels, fit_habitats
from tumetry.ultrasound.spectra import envelope_db
from tumetry.workflows.records import StudyRecord
from tumetry.workflows.store import save_files, write_arrays

RF_FILES = ("report.html", "maps.npz", "echoes.npz")
_SHOWN_HABITATS = 3


def rf_page(analysis: RfAnalysis) -> str:
    """Habitats in a study's own report are fitted to that tumour alone. Those of `fit` are a cohort's."""
    pixels = {number: Pixels.of(plane) for number, plane in analysis.maps.items()}
    try:
        model = fit_habitats(list(pixels.values()), _SHOWN_HABITATS)[0]
        habitats = {number: own.as_picture(model.label(own)) for number, own in pixels.items()}
    except InputError:
        habitats = {}
    return rf_report(analysis, [envelope_db(plane.echoes) for plane in analysis.study.planes], habitats)


def save_rf(folder: Path, analysis: RfAnalysis, record: StudyRecord) -> None:
    """The echoes are kept too, so that a reader can redraw the core."""
    maps = {f"{n}/{name}": value for n, plane in analysis.maps.items() for name, value in vars(plane).items()}
    echoes: dict[str, object] = {}
    for n, plane in enumerate(analysis.study.planes):
        parts = vars(plane.echoes) | (vars(plane.calibration) if plane.calibration else {})
        parts |= {"core": np.packbits(plane.core), "clipped": np.packbits(plane.echoes.clipped), "settings": None}
        echoes |= {f"{n}/{name}": value for name, value in parts.items() if value is not None}
    writers = {"maps.npz": partial(write_arrays, maps), "echoes.npz": partial(write_arrays, echoes)}
    save_files(folder, writers, rf_page(analysis), record)


def _by_plane(path: Path) -> dict[int, dict]:
    planes: dict[int, dict] = {}
    with np.load(path, allow_pickle=False) as arrays:
        for key, value in arrays.items():
            planes.setdefault(int(key.split("/")[0]), {})[key.split("/")[1]] = value if value.ndim else value.item()
    return planes


def load_maps(folder: Path) -> list[PlaneMaps]:
    return [PlaneMaps(**plane) for plane in _by_plane(folder / "maps.npz").values()]


def load_rf_study(folder: Path, record: StudyRecord) -> RfStudy:
    planes = []
    for held in _by_plane(folder / "echoes.npz").values():
        frames = held["frames"]
        core, clipped = (
            np.unpackbits(held[n], count=frames.size).view(bool).reshape(frames.shape) for n in ("core", "clipped")
        )
        echoes = Echoes(frames, clipped, held["sampling_mhz"], held["line_pitch_mm"], held["delay_samples"])
        calibration = Calibration(*(held.get(f.name) for f in fields(Calibration))) if "power" in held else None  # type: ignore[arg-type]
        planes.append(RfPlane(echoes, core[0], calibration))
    return RfStudy(tuple(planes), (), record.inputs, record.patient_id, record.timepoint, record.study_date)
