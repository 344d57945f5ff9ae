"""Simulated patients, written as DICOM and analysed like any others."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.io.dicom.write import write_series
from tumetry.simulate.body import build_body, simulated_ct
from tumetry.simulate.breast import simulate_dce
from tumetry.simulate.lesions import Tumour
from tumetry.simulate.organ_maps import geometric_organs
from tumetry.simulate.patients import as_activity, scanner_tags, simulate_scan
from tumetry.workflows.progress import Progress, silent
from tumetry.workflows.results import Results
from tumetry.workflows.run import run

_DAYS = ("20240108", "20240304")
# Each lesion's LPS position in the geometric body, then its diameter in mm and SUV at each visit.
_PATIENTS: dict[str, list[tuple]] = {
    "simulated-responder": [
        ((182, 215, 700), (44, 16), (30, 7)),
        ((305, 185, 815), (24, 12), (17, 6)),
        ((395, 180, 700), (20, 10), None),
        ((160, 205, 520), (30, 13), None),
    ],
    "simulated-progressor": [
        ((335, 225, 715), (28, 8), (38, 14)),
        ((170, 190, 130), (24, 7), (31, 11)),
        ((175, 195, 545), None, (25, 11)),
    ],
}


def demo(out: str | Path = "tumetry-demo", progress: Progress = silent) -> Results:
    """Write a PET responder, a PET progressor and a breast MRI as DICOM under `out`, and their results beside them."""
    scans = Path(out) / "simulated-scans"
    for done, (patient_id, day, pet, ct) in enumerate(demo_scans(), 1):
        for name, image in (("PET", as_activity(pet)), ("CT", ct)):
            write_series(image, scans / patient_id / day / name, scanner_tags(patient_id, day, name))
        progress("Simulating", done, len(_PATIENTS) * len(_DAYS))
    for visit, (day, diameter_mm) in enumerate(zip(_DAYS, (34, 19), strict=True)):
        for number, phase in enumerate(
            simulate_dce(diameter_mm, np.random.default_rng(visit), washout=not visit)[0], 1
        ):
            tags = scanner_tags("simulated-breast", day, f"MR phase {number}") | {"SeriesNumber": number}
            write_series(phase, scans / "simulated-breast" / day / f"phase{number}", tags)
    return run(scans, out, progress=progress)


def demo_scans() -> Iterator[tuple[str, str, Image, Image]]:
    """The patient, day, SUV and CT of each visit. The table is in another position each time."""
    rng = np.random.default_rng(10)
    body = build_body(geometric_organs(rng), rng, legs_mm=230)
    for number, (patient_id, sites) in enumerate(_PATIENTS.items()):
        for visit, day in enumerate(_DAYS):
            tumours = [
                Tumour(np.array(site[0], float), state[0], state[1], seed=seed, patchiness=0.08)
                for seed, site in enumerate(sites)
                if (state := site[1:][visit])
            ]
            scan = simulate_scan(body, tumours, physiology=10, seed=2 * number + visit)
            grid = Grid.axial(body.grid.shape, 4.0, body.grid.affine[:3, 3] + visit * np.array([9, -14, 120]))
            yield (
                patient_id,
                day,
                Image(scan.suv.values, grid, "SUV"),
                Image(simulated_ct(body, scan.lesions, rng).values, grid, "HU"),
            )
