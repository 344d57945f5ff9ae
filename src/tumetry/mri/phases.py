"""Which phases of an exam to use, and whether the patient kept still between them."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from tumetry.core.errors import InputError
from tumetry.core.findings import Finding
from tumetry.core.images import Image
from tumetry.imaging.regions import bounding_box

_EARLY_S, _LATE_S = 150, 450
_MOTION_MM = 1.4


def choose_phases(
    count: int, starts_s: Sequence[float] | None, stated: Sequence[int]
) -> tuple[tuple[int, ...], list[Finding]]:
    """The pre, early and late phases, counted from 1. Contrast is taken to arrive as the second phase starts."""
    if count < 3:
        raise InputError(
            f"a phase is missing: the exam has {count}, and needs a pre, an early and a late one.",
            "Export all of its phases.",
        )
    if stated:
        if len(stated) != 3 or not 1 <= stated[0] < stated[1] < stated[2] <= count:
            raise InputError(
                f"the phases {','.join(map(str, stated))} are not three of 1 to {count}, in order.", "Correct --phases."
            )
        return tuple(stated), []
    if count == 3:
        return (1, 2, 3), []
    if starts_s is None or np.diff(starts_s).min() <= 0:
        message = f"The {count} phases have no times, so the first, second and last were used."
        return (1, 2, count), [Finding("phases_assumed", "warning", message, "Choose with --phases.")]
    middles_s = np.array(starts_s[1:]) - starts_s[1] + np.median(np.diff(starts_s[1:])) / 2
    early = int(np.abs(middles_s[:-1] - _EARLY_S).argmin())
    late = early + 1 + int(np.abs(middles_s[early + 1 :] - _LATE_S).argmin())
    return (1, early + 2, late + 2), []


def motion_findings(phases: Sequence[Image], region: np.ndarray) -> list[Finding]:
    """Phase correlation round the tumour. It goes by edges, so enhancement itself does not look like motion."""
    grid = phases[0].grid
    box = bounding_box(region, 20 / grid.spacing_mm)
    shape = region[box].shape
    z, y, x = (np.hanning(n + 2)[1:-1].astype(np.float32) for n in shape)
    pre, *later = (
        fft.rfftn((p.values[box] - p.values[box].mean()) * z[:, None, None] * y[:, None] * x) for p in phases
    )
    shifts_mm = []
    for spectrum in later:
        cross = spectrum * pre.conj()
        lag = np.array(np.unravel_index(fft.irfftn(cross / (np.abs(cross) ** 0.8 + 1e-9), shape).argmax(), shape))
        shifts_mm.append(float(np.linalg.norm(np.minimum(lag, shape - lag) * grid.spacing_mm)))
    if max(shifts_mm) < _MOTION_MM:
        return []
    message = f"The patient moved about {max(shifts_mm):.1f} mm between phases, which makes edges look enhancing."
    return [Finding("motion_between_phases", "warning", message, "Register the phases, and give them as a 4-D file.")]
