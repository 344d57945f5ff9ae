"""PET speed beside its peers, on simulated scans."""

import os
import shutil
import sys
from functools import cache

import numpy as np
import SimpleITK as sitk
from common import DATA, TUMETRY, best_of, in_scratch, run_parts, timed_command
from scipy import ndimage

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.core.images import Image
from tumetry.evaluation.masks import overlap
from tumetry.imaging.regions import voxels_by_label
from tumetry.imaging.resample import resample, resample_labels
from tumetry.io.dicom.index import Skipped, find_series
from tumetry.io.dicom.pixels import read_pixels
from tumetry.io.dicom.stack import stack_series
from tumetry.io.dicom.write import write_series
from tumetry.io.nifti import write_nifti
from tumetry.pet.measure import suv_peak
from tumetry.simulate.body import build_body, simulated_ct
from tumetry.simulate.lesions import Tumour, random_tumours
from tumetry.simulate.organ_maps import geometric_organs
from tumetry.simulate.patients import as_activity, scanner_tags, simulate_scan
from tumetry.simulate.uptake import normal_uptake

WHOLE_BODY = ((326, 400, 400), (3.0, 2.04, 2.04))
# The least that any script must do: read, threshold, save two files and plot one projection.
BARE = """
import sys, pathlib, pydicom, numpy as np, nibabel as nib, matplotlib.pyplot as plt
slices = map(pydicom.dcmread, pathlib.Path(sys.argv[1]).iterdir())
slices = sorted(slices, key=lambda s: float(s.ImagePositionPatient[2]))
suv = np.stack([s.pixel_array * np.float32(s.RescaleSlope * 4.2e-4) for s in slices])
nib.save(nib.Nifti1Image(suv.T, np.eye(4)), sys.argv[2] + "/suv.nii.gz")
nib.save(nib.Nifti1Image((suv.T > 4).astype(np.uint8), np.eye(4)), sys.argv[2] + "/mask.nii.gz")
plt.imshow(suv.max(axis=1)); plt.savefig(sys.argv[2] + "/mip.png")
"""


def centred(shape, spacing_mm, on):
    grid = Grid.axial(shape, spacing_mm)
    return Grid.axial(shape, spacing_mm, on.corners_mm().mean(axis=0) - grid.corners_mm().mean(axis=0))


@cache
def patient(lesions=29, seed=0, legs_mm=260):
    rng = np.random.default_rng(5)
    body = build_body(geometric_organs(rng), rng, legs_mm=legs_mm)
    tumours = random_tumours(body, normal_uptake(body, np.random.default_rng(5))[0], lesions, rng)
    tumours = [
        Tumour(t.centre_mm, min(t.diameter_mm, 45 if lesions < 100 else 18), max(t.suv, 6), t.seed)
        for t in tumours[:lesions]
    ]
    scan = simulate_scan(body, tumours, 5, seed)
    return scan, simulated_ct(body, scan.lesions, rng)


def write_study(folder, pet=WHOLE_BODY, ct=((326, 512, 512), (3.0, 0.98, 0.98)), day="20240101", **options):
    scan, hu = patient(**options)
    write_series(as_activity(resample(scan.suv, centred(*pet, scan.suv.grid))), folder / "pet", scanner_tags("p", day))
    if ct:
        write_series(resample(hu, centred(*ct, hu.grid), -1000), folder / "ct", scanner_tags("p", day, "CT"))
    return folder


def fresh_run(scans, out, *options, repeats=3, **popen):
    runs = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        runs.append(timed_command([*TUMETRY, "run", scans, "-o", out, *options], **popen))
    return min(runs)


def study(work):
    print("--help: {:.2f} s".format(min(timed_command([*TUMETRY, "--help"])[0] for _ in range(5))))
    scans = write_study(work / "whole")
    bare_s = min(timed_command([sys.executable, "-c", BARE, scans / "pet", work])[0] for _ in range(2))
    for name, source in (("PET/CT", scans), ("PET alone", scans / "pet")):
        print("whole body 400 x 400 x 326, {}: {:.1f} s, {:.2f} GB".format(name, *fresh_run(source, work / "out")))
    print(
        f"bare script on the PET alone: {bare_s:.1f} s; tm.analyze of the PET/CT: "
        f"{best_of(lambda: tm.analyze(scans), 2)[0]:.1f} s"
    )
    print(
        "300 lesions: {:.1f} s, {:.2f} GB".format(
            *fresh_run(write_study(work / "many", lesions=300), work / "out", repeats=1)
        )
    )
    first, second = tm.analyze(scans / "pet"), tm.analyze(write_study(work / "later", ct=None, day="20240301", seed=1))
    print(f"comparing two such scans: {best_of(lambda: tm.compare(first, second))[0]:.1f} s")
    for name in ("lung-petct", "whole-body-sarcoma/image") * DATA.is_dir():
        print("real {}: {:.1f} s, {:.2f} GB".format(name, *fresh_run(DATA / name, work / "out")))


def steps(work):
    import torch
    from monai import metrics

    def versus(name, ours, theirs, peer):
        ours_s, theirs_s = best_of(ours)[0], best_of(theirs, 2)[0]
        print(f"{name}: {ours_s:.3f} s, {peer} {theirs_s:.2f} s, {theirs_s / ours_s:.1f}x")

    scan, ct = patient()
    write_series(
        resample(ct, centred((900, 512, 512), (1.0, 0.98, 0.98), ct.grid), -1000),
        work / "ct",
        scanner_tags("p", "20240101", "CT"),
    )
    versus(
        "reading 900 slices",
        lambda: read_pixels(stack_series(*find_series([work / "ct"], Skipped()))),
        lambda: sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(work / "ct"))),
        "SimpleITK",
    )
    grid = centred(*WHOLE_BODY, scan.suv.grid)
    suv, labels = resample(scan.suv, grid), resample_labels(scan.lesions, scan.suv.grid, grid)
    image, lesions = sitk.GetImageFromArray(suv.values), voxels_by_label(labels).values()
    versus(
        "writing SUV",
        lambda: write_nifti(work / "a.nii.gz", suv.values, grid),
        lambda: sitk.WriteImage(image, work / "b.nii.gz"),
        "SimpleITK",
    )
    ball = (np.linalg.norm((np.indices((5, 7, 7)).T - (2, 3, 3)) * grid.spacing_mm, axis=3) <= 6.2).T
    versus(
        f"SUVpeak of {len(lesions)} lesions",
        lambda: [suv_peak(suv, v) for v in lesions],
        lambda: ndimage.convolve(suv.values, ball / ball.sum()),
        "convolution",
    )
    a, b = labels > 0, np.roll(labels > 0, (1, 1), (0, 2))
    pair, options = (
        (torch.from_numpy(a)[None, None], torch.from_numpy(b)[None, None]),
        {"include_background": True, "spacing": grid.spacing_mm.tolist()},
    )
    versus(
        "Dice, HD95 and ASSD",
        lambda: overlap(np.flatnonzero(a), np.flatnonzero(b), grid),
        lambda: (
            metrics.compute_dice(*pair),
            metrics.compute_hausdorff_distance(*pair, percentile=95, **options),
            metrics.compute_average_surface_distance(*pair, symmetric=True, **options),
        ),
        "MONAI",
    )


def inspect(work):
    tiny = Image(np.ones((250, 4, 4), np.float32), Grid.axial((250, 4, 4), 4), "Bq/mL")
    for count in (10_000, 100_000):
        copies(write_series(tiny, work / "one", scanner_tags("p00000", "20240101")), work / "tree", count // 250)
        print(
            "inspect, {:,} files: {:.1f} s, {:.3f} GB".format(
                count, *timed_command([*TUMETRY, "inspect", work / "tree"])
            )
        )


def copies(paths, folder, count):
    """Other patients, made by changing the id and the UIDs in the bytes."""
    tags = scanner_tags("p00000", "20240101")
    for number in range(count):
        if not (target := folder / str(number)).exists():
            target.mkdir(parents=True)
            for path in paths:
                data = path.read_bytes().replace(b"p00000", b"p%05d" % number)
                for uid in (tags["StudyInstanceUID"].encode(), tags["SeriesInstanceUID"].encode()):
                    data = data.replace(uid, uid[:-5] + b"%05d" % number)
                (target / path.name).write_bytes(data)
    return folder


def cohort(work):
    scan = patient(5)[0]
    pet = as_activity(resample(scan.suv, centred((223, 128, 128), (4.25, 4.7, 4.7), scan.suv.grid)))
    paths = write_series(pet, work / "one", scanner_tags("p00000", "20240101"))
    for count in (30, 300):
        scans = copies(paths, work / "cohort", count)
        seconds, gb = fresh_run(scans, work / "out", "--jobs", 2, repeats=1)
        again_s = timed_command([*TUMETRY, "run", scans, "-o", work / "out"])[0]
        print(
            f"{count} studies, two jobs: {seconds:.0f} s, {gb:.2f} GB; unchanged "
            f"rerun {again_s:.1f} s ({again_s / seconds:.1%})"
        )
        if count == 30:
            one_s = fresh_run(
                scans, work / "out", "--jobs", 1, repeats=1, preexec_fn=lambda: os.sched_setaffinity(0, {0})
            )[0]
            print(f"one job on one core: {one_s:.0f} s ({one_s / seconds:.2f}x)")


def total_body(work):
    scans = write_study(
        work / "total", ((700, 440, 440), (2.7, 1.65, 1.65)), ((2000, 512, 512), (0.95, 0.98, 0.98)), legs_mm=900
    )
    print("total body: {:.1f} s, {:.2f} GB".format(*fresh_run(scans, work / "out", repeats=1)))


if __name__ == "__main__":
    run_parts(*map(in_scratch, (study, steps, inspect, total_body, cohort)))
