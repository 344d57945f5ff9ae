"""Each feature through the command and through Python, on a small input and on one ten times as large.

All are simulated. Python's times leave out the imports, and the commands' include them.
"""

import shutil
from functools import partial

import numpy as np
import pandas as pd
from common import TUMETRY, best_of, fresh, run_parts, timed_command
from outcome import table
from speed import write_study
from ultrasound import MIXED, RNG, exam, phantom_frames

import tumetry as tm
from tumetry.io.dicom.write import write_series
from tumetry.simulate.breast import simulate_dce
from tumetry.simulate.echoes import simulate_tumour
from tumetry.simulate.patients import scanner_tags

SMALL_PET, LARGE_PET = ((223, 128, 128), (4.25, 4.7, 4.7)), ((475, 280, 280), (2.0, 2.15, 2.15))


def both(name, out, arguments, call):
    """`call` takes the folder to write."""
    seconds, gb = timed_command([*TUMETRY, *arguments, "-o", out])
    python_s = []
    while len(python_s) < 2 and sum(python_s) < 4:
        shutil.rmtree(out) if out.is_dir() else out.unlink()
        python_s.append(best_of(partial(call, out), 1)[0])
    print(f"{name:44} command {seconds:5.1f} s {gb:5.2f} GB, Python {min(python_s):5.1f} s")


def both_runs(name, scans, work, **options):
    flags = [text for option, value in options.items() for text in (f"--{option}", value)]
    both(name, fresh(work / "run") / "out", ["run", scans, *flags], partial(tm.run, scans, **options))


def kept_study(work, name, visits=1, **options):
    if not (folder := work / f"scans-{name}").exists():
        for visit in range(visits):
            write_study(folder / str(visit), ct=None, day=f"20240{visit + 1}01", seed=7 + visit, **options)
    return folder


def pet(work):
    for voxels, grid in (("4 M", SMALL_PET), ("37 M", LARGE_PET)):
        scans = kept_study(work, voxels, pet=grid, lesions=12)
        both_runs(f"run, {voxels} voxels", scans, work)
        both_runs(f"run --preset lymphoma-mtv, {voxels} voxels", scans, work, preset="lymphoma-mtv")


def response(work):
    for lesions in (30, 300):
        both_runs(
            f"run, two visits, {lesions} lesions", kept_study(work, lesions, 2, pet=SMALL_PET, lesions=lesions), work
        )


def results(work):
    for lesions in (30, 300):
        scans, root = kept_study(work, lesions, 2, pet=SMALL_PET, lesions=lesions), fresh(work / "results")
        first, second = (tm.run(scans, root / method, method=method).folder for method in ("41pct", "suv4"))
        for kind in ("seg", "sr", "rtstruct", "xlsx"):
            arguments, call = ["export", first, "--format", kind], partial(tm.export, first, kind)
            both(f"export {kind}, 2 x {lesions} lesions", root / kind, arguments, call)
        arguments, call = ["evaluate", "masks", first, second], partial(tm.evaluate_masks, first, second)
        both(f"evaluate masks, 2 x {lesions} lesions", root / "scores", arguments, call)
    for rows in (1000, 10_000):
        pd.DataFrame(RNG.lognormal(4, 1, (rows, 1)) * RNG.normal(1, 0.1, (rows, 2))).add_prefix("mtv").to_csv(
            path := root / "volumes.csv", index=False
        )
        arguments = ["evaluate", "agreement", path, "--columns", "mtv0", "mtv1"]
        call = partial(tm.evaluate_agreement, path, ("mtv0", "mtv1"))
        both(f"evaluate agreement, {rows:,} rows", root / f"agreement{rows}", arguments, call)


def mri(work):
    for voxels, pixel_mm in (("1 M", 1.0), ("10 M", 0.316)):
        scans = fresh(work / "dce")
        for number, phase in enumerate(simulate_dce(30, np.random.default_rng(7), pixel_mm=pixel_mm)[0], 1):
            tags = scanner_tags("p", "20240101", f"MR phase {number}") | {"SeriesNumber": number}
            write_series(phase, scans / str(number), tags)
        both_runs(f"run, MRI of 3 x {voxels} voxels", scans, work)


def ultrasound(work):
    shape = (2080, 300)
    reference, planes = phantom_frames(shape, 2), [simulate_tumour(RNG, MIXED, (1, 1, 1), shape) for _ in range(2)]
    for count in (2, 20):
        both_runs(f"run, {count} ultrasound planes", exam(fresh(work / "rf"), planes * (count // 2), reference), work)


def outcome(work):
    for patients, features in ((108, 50), (1080, 50), (108, 500)):
        values, truth = table(1, features, planted=5, patients=patients)
        frame = pd.DataFrame(values).add_prefix("f").assign(patient_id=range(patients), pcr=truth.astype(int))
        frame.to_csv(path := fresh(work / "fit") / "table.csv", index=False)
        size, model = f"{patients:,} patients x {features}", path.with_name("model")
        both(
            f"fit, {size}",
            model,
            ["fit", path, "--target", "pcr"],
            lambda out, path=path: tm.fit(path, "pcr").save(out),
        )
        both(f"predict, {size}", path.with_name("p.csv"), ["predict", model, path], partial(tm.predict, model, path))


if __name__ == "__main__":
    run_parts(pet, response, results, mri, ultrasound, outcome)
