"""Imported models beside nnU-Net's own predictor: python benchmarks/nnunet.py WORK_FOLDER

A standard 128-cubed network is trained briefly on simulated PET, and kept in WORK_FOLDER for the next time.
"""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, which halve torch's time
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import torch
from common import TUMETRY, best_of, dice, timed_command
from nnunet_models import describe, network_of, peer_predictor, write_model
from speed import WHOLE_BODY, centred, patient

import tumetry as tm
from tumetry.imaging.regions import voxels_by_label
from tumetry.imaging.resample import resample, resample_labels
from tumetry.io.nifti import write_nifti
from tumetry.nets.predict import Inference, predict
from tumetry.nets.runtime import compile_network
from tumetry.nets.tiling import blended_planes, tile_starts
from tumetry.simulate.body import build_body
from tumetry.simulate.lesions import random_tumours
from tumetry.simulate.organ_maps import geometric_organs
from tumetry.simulate.patients import simulate_scan
from tumetry.simulate.uptake import normal_uptake
from tumetry.training import loop, losses

SHAPE, SPACING = WHOLE_BODY
CROP = (96, 64, 64)
PLANS = describe((("PET", "CTNormalization"),), SPACING, (128,) * 3, (32, 64, 128, 256, 320, 320))


def trained(work, minutes=5):
    if found := list(work.glob("*/nnUNetTrainer*")):
        return found[0]
    rng, scans = np.random.default_rng(0), []
    for seed in range(10, 22):
        body = build_body(geometric_organs(rng), rng)
        scan = simulate_scan(
            body, random_tumours(body, normal_uptake(body, np.random.default_rng(seed))[0], 45, rng), seed, seed
        )
        grid = body.grid.respaced(SPACING)
        values = (np.clip(resample(scan.suv, grid).values, 0.5, 30) - 5) / 4
        scans.append((values, resample_labels(scan.lesions > 0, body.grid, grid), np.argwhere(values > 0)))

    def draw(rng):
        values, labels, hot = scans[rng.integers(len(scans))]
        corner = np.clip(hot[rng.integers(len(hot))] - rng.integers(8, 56, 3), 0, np.subtract(values.shape, CROP))
        box = (None, *(slice(c, c + n) for c, n in zip(corner, CROP, strict=True)))
        weights = np.where(values[box] > -0.7, 1, 0.1).astype(np.float32)
        return values[box][None].copy(), labels[box].astype(np.uint8), weights, weights / weights.sum()

    network = network_of(*PLANS)
    loop.train(network, draw, losses.anatomy_loss, loop.Schedule(minutes, learning_rate=2e-3), work / "state.pt")
    return write_model(work, *PLANS, weights={name: w.contiguous() for name, w in network.state_dict().items()})


def tiles(shape):
    return np.prod([len(tile_starts(np.ones(max(n, 128), bool), 128, 0.5)) for n in shape])


def peers_patch_s():
    patch, network = torch.zeros(1, 1, 128, 128, 128), network_of(*PLANS)
    with torch.inference_mode():
        return best_of(lambda: network(patch), 2)[0]


def main(work):
    work.mkdir(exist_ok=True)
    folder = trained(work)
    model = (
        tm.open_model(work / "model")
        if (work / "model").exists()
        else tm.add_model(folder, work / "model", orientation="LPS")
    )
    peer, scan = peer_predictor(folder), patient()[0]

    def ours(suv, **how):
        return predict(model, {"suv": suv}, suv.grid, Inference(**how)).values > 0

    own = compile_network(model, exact=False)
    seconds, peer_s = best_of(partial(own, np.zeros((1, 1, 128, 128, 128), "f")))[0], peers_patch_s()
    print(f"one patch: {seconds:.2f} s, torch with huge pages {peer_s:.2f} s ({peer_s / seconds:.1f}x)")
    plain = [sys.executable, "-c", "import nnunet; print(nnunet.peers_patch_s())"]
    peer_s = float(
        subprocess.check_output(plain, cwd=Path(__file__).parent, env=os.environ | {"THP_MEM_ALLOC_ENABLE": "0"})
    )
    print(f"torch as installed {peer_s:.2f} s ({peer_s / seconds:.1f}x)")
    volume = np.zeros((1, 192, 128, 192), "f")
    seconds = best_of(lambda: list(blended_planes(own, volume, (128,) * 3, 0.5)), 2)[0]
    own_tiles_s = seconds / tiles(volume.shape[1:]) * tiles(SHAPE)
    own, tile_s = None, []
    for name, grid in (
        ("no resampling", ((150, 128, 150), SPACING)),
        ("with resampling", ((110, 60, 76), (4.25, 4.07, 4.07))),
    ):
        suv = resample(scan.suv, centred(*grid, scan.suv.grid))
        peer_s, theirs = best_of(lambda suv=suv: peer([suv.values], suv.grid.spacing_mm) > 0, 1)
        exact_s, exact = best_of(lambda suv=suv: ours(suv, exact=True), 1)
        tile_s.append(peer_s / tiles(suv.grid.respaced(SPACING, round).shape))
        print(
            f"--exact, {name}: Dice {dice(exact, theirs):.5f} against nnU-Net, {exact_s:.0f} s against {peer_s:.0f} s"
        )

    grid = centred(SHAPE, SPACING, scan.suv.grid)
    suv, truth = resample(scan.suv, grid), resample_labels(scan.lesions, scan.suv.grid, grid)
    suv.values[...] += 1e-3  # a scanner's air is never exactly zero, so nnU-Net crops nothing
    peer_s = min(tile_s) * tiles(SHAPE)
    print(f"nnU-Net on the whole body, extrapolated to {tiles(SHAPE)} tiles: {peer_s:.0f} s")
    print(f"ours on those same tiles, extrapolated: {own_tiles_s:.0f} s ({peer_s / own_tiles_s:.1f}x)")
    write_nifti(work / "suv.nii.gz", suv.values, grid)
    command = [
        *TUMETRY,
        "run",
        work / "suv.nii.gz",
        "--units",
        "suv",
        "--model",
        model.folder,
        "-o",
        work / f"out-{time.time():.0f}",
    ]
    seconds, gb = timed_command(command)
    print(f"the whole command, with its report: {seconds:.1f} s ({peer_s / seconds:.0f}x), {gb:.2f} GB")
    seconds = best_of(lambda: ours(suv), 1)[0]
    print(f"inference alone: {seconds:.1f} s ({peer_s / seconds:.0f}x)")
    # Less air round the same body, so that --exact takes two minutes and not eight.
    box = np.s_[0:326, 104:296, 72:328]
    lesions = voxels_by_label(truth[box].copy()).values()
    for name, how in (("default", {}), ("--exact", {"exact": True})):
        seconds, mask = best_of(lambda how=how: ours(suv.crop(box), **how), 1)
        found = sum(mask.take(voxels).any() for voxels in lesions)
        print(
            f"{name}: {seconds:.0f} s, Dice {dice(mask, truth[box] > 0):.4f} against "
            f"the truth, {found} of {len(lesions)} lesions"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
