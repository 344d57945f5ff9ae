"""Reading one planned ultrasound study into memory."""

import hashlib
import tomllib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pydantic

from tumetry.core.errors import InputError, blaming
from tumetry.core.findings import Finding
from tumetry.core.rf import Calibration, Echoes, RfPlane, RfStudy
from tumetry.io.images import file_sha256
from tumetry.io.rf import read_core, read_rf
from tumetry.ultrasound.phantom import Phantom, calibrate
from tumetry.ultrasound.spectra import Windows, band_of, mean_spectrum
from tumetry.workflows.plan import Request, StudyPlan

_MOST_REFERENCE_FRAMES = 16
_MOST_CLIPPED = 1e-3


def load_rf(plan: StudyPlan, band_mhz: tuple[float, float] | None) -> RfStudy:
    findings = list(plan.findings)
    planes = [(row, plane) for row in plan.planes for plane in _read_planes(row, findings)]
    read_reference = cache(_read_reference)
    references = [
        read_reference(row.reference_rf, row.sampling_mhz, plane.echoes.line_pitch_mm) if row.reference_rf else None
        for row, plane in planes
    ]
    if any(references):
        for (row, plane), reference in zip(planes, references, strict=True):
            _check_reference(row, plane.echoes, reference)
        if band_mhz is None:  # one band for all planes, or their values could not be averaged
            bands = [
                band_of(*mean_spectrum(r, plane.core)) for (_, plane), r in zip(planes, references, strict=True) if r
            ]
            low, high = np.median(bands, axis=0).tolist()
            band_mhz = low, high
        calibration = cache(_calibration)
        planes = [
            (row, replace(plane, calibration=calibration(reference, row.phantom, band_mhz)))
            for (row, plane), reference in zip(planes, references, strict=True)
        ]
    request = plan.request
    inputs: dict[str, dict[str, str | int]] = {}
    for name in ("rf", "reference_rf", "phantom", "mask"):
        if paths := list(dict.fromkeys(filter(None, (getattr(row, name) for row in plan.planes)))):
            digest = hashlib.sha256("".join(map(file_sha256, paths)).encode()).hexdigest()
            inputs[name] = {"sha256": digest, "files": len(paths)}
    day = request.study_date.isoformat() if request.study_date else None
    return RfStudy(
        tuple(plane for _, plane in planes), tuple(findings), inputs, request.patient_id, request.timepoint, day
    )


def _read_planes(row: Request, findings: list[Finding]) -> list[RfPlane]:
    """One frame, or with a mask of several frames each that has an outline."""
    assert row.rf
    file = read_rf(row.rf)
    count = len(file.frames)
    cores = read_core(row.mask, file.frames.shape) if row.mask else np.zeros((1, *file.frames.shape[1:]), bool)
    if row.frame and not 1 <= row.frame <= count:
        raise InputError(f"it has {count} frame(s), and no frame {row.frame}.", "Count frames from 1.", row.rf)
    outlined = np.flatnonzero(cores.any(axis=(1, 2))).tolist() if len(cores) > 1 else []
    if count > 1 and not (row.frame or outlined):
        findings.append(Finding("first_frame", "info", "The first of several frames was used.", "Choose with frame."))
    planes = []
    for number in [row.frame - 1] if row.frame else outlined or [0]:
        echoes = file.echoes([number], row.sampling_mhz, row.line_pitch_mm)
        with blaming(row.rf):
            Windows.of(echoes)
        planes.append(RfPlane(echoes, np.ascontiguousarray(cores[number if len(cores) > 1 else 0]), None))
    return planes


def _read_reference(path: Path, sampling_mhz: float | None, line_pitch_mm: float) -> Echoes:
    file = read_rf(path)
    numbers = np.unique(np.linspace(0, len(file.frames) - 1, _MOST_REFERENCE_FRAMES).astype(int))
    return file.echoes(numbers.tolist(), None if file.settings else sampling_mhz, line_pitch_mm)


def _check_reference(row: Request, echoes: Echoes, reference: Echoes | None) -> None:
    if not reference or not row.phantom:
        raise InputError("it needs both a reference_rf and a phantom.", "Give them for every plane.", row.rf)
    if other := [
        f"{name} {reference.settings[name]}, not {value}"
        for name, value in echoes.settings.items()
        if reference.settings.get(name, value) != value
    ]:
        cause = f"the reference was taken with other settings: {'; '.join(other)}."
        raise InputError(cause, "Scan the phantom with the patient's settings.", row.reference_rf)


def _calibration(reference: Echoes, description: Path, band_mhz: tuple[float, float]) -> Calibration:
    try:
        phantom = Phantom.model_validate(tomllib.loads(description.read_text(encoding="utf-8-sig", errors="replace")))
    except (OSError, ValueError) as error:
        faults = error.errors() if isinstance(error, pydantic.ValidationError) else []
        why = "; ".join(f"{'.'.join(map(str, f['loc']))} {f['msg']}".strip() for f in faults) or "missing, or not TOML"
        raise InputError(f"the phantom file cannot be used ({why}).", "See docs/ultrasound.md.", description) from error
    with blaming(description):
        calibration, windows = calibrate(reference, phantom, band_mhz), Windows.of(reference)
    # Rows where the phantom itself was clipped calibrate nothing.
    clipped = np.convolve(reference.clipped.mean(axis=(0, 2)), np.ones(windows.samples) / windows.samples, "valid")
    return replace(calibration, power=calibration.power * (clipped[windows.rows] < _MOST_CLIPPED)[:, None])
