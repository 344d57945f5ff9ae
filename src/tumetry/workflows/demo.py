"""Simulated patients, written as scanners write them and analysed like any others."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.io.atomic import write_text
from tumetry.io.dicom.write import write_series
from tumetry.io.rf import write_sonix
from tumetry.simulate import echoes
from tumetry.simulate.body import build_body, simulated_ct
from tumetry.simulate.breast import simulate_dce
from tumetry.simulate.echoes import Medium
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
    """Write two PET patients, a breast MRI and an ultrasound under `out`, and their results beside them."""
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
    return run([scans, _write_ultrasound(Path(out) / "simulated-echoes")], out, progress=progress)


def _write_ultrasound(folder: Path) -> Path:
    rng, habitats = np.random.default_rng(0), [Medium(110, 40, 0.8), Medium(140, 30, 0.8), Medium(90, 33, 0.8)]
    rf, layout = echoes.simulate_tumour(rng, habitats, (1, 1, 1))
    reference = np.array([echoes.simulate_rf(0 * layout, [echoes.PHANTOM], rng) for _ in range(2)])
    for name, frames in (("tumour.rf", rf[None]), ("phantom.rf", reference)):
        write_sonix(folder / name, frames, echoes.SAMPLING_MHZ, transmit_mhz=6.5)
    np.save(folder / "core.npy", layout > 0)
    write_text(folder / "phantom.toml", echoes.phantom_description())
    row = f"simulated-ultrasound,tumour.rf,core.npy,phantom.rf,phantom.toml,{echoes.LINE_PITCH_MM}"
    write_text(folder / "manifest.csv", f"patient_id,rf,mask,reference_rf,phantom,line_pitch_mm\n{row}\n")
    return folder / "manifest.csv"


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
            scan = simulate_scan(body, tumours, physiology=82, seed=2 * number + visit)
            grid = Grid.axial(body.grid.shape, 4.0, body.grid.affine[:3, 3] + visit * np.array([9, -14, 120]))
            yield (
                patient_id,
                day,
                Image(scan.suv.values, grid, "SUV"),
                Image(simulated_ct(body, scan.lesions, rng).values, grid, "HU"),
            )
