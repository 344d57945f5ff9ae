"""Imported models beside nnU-Net's own predictor. Two networks are trained briefly on simulated PET, and kept."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages, which halve torch's time
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import torch
from common import TUMETRY, best_of, dice, fresh, run_parts, timed_command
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
CHANNELS, CROP = (("PET", "CTNormalization"),), (96, 64, 64)
# The standard network is for timing. It learns only from crops, which are cheap, but give it false statistics.
PLANS = describe(CHANNELS, SPACING, (128,) * 3, (32, 64, 128, 256, 320, 320))
# Its scale model has tiles of the same size in millimetres, and can be trained on whole tiles, as nnU-Net would.
SCALED_PLANS = describe(CHANNELS, (4.0, 4.08, 4.08), CROP, (16, 32, 64, 128, 160))


def scanned(seed, lesions, spacing_mm):
    """The SUV and the lesions in a scanner's wide field of view."""
    rng = np.random.default_rng(seed)
    body = build_body(geometric_organs(rng), rng)
    tumours = random_tumours(body, normal_uptake(body, np.random.default_rng(seed))[0], lesions, rng)
    scan = simulate_scan(body, tumours, seed, seed)
    grid = centred(SHAPE, SPACING, body.grid).respaced(spacing_mm)
    suv = resample(scan.suv, grid)
    suv.values[...] += 1e-3  # a scanner's air is never exactly zero, so nnU-Net crops nothing
    return suv, resample_labels(scan.lesions, body.grid, grid)


def trained(work, plans, steps, bodies):
    """nnU-Net's own folder, and the imported model."""
    if not (work / "model").exists():
        scans = []
        for seed in range(10, 10 + bodies):
            suv, lesions = scanned(seed, 45, plans[0]["configurations"]["child"]["spacing"])
            values = (np.clip(suv.values, 0.5, 30) - 5) / 4
            scans.append((values, lesions > 0, np.argwhere(lesions > 0), np.argwhere(values > 0)))

        def draw(rng):
            values, labels, *places = scans[rng.integers(len(scans))]
            corner = rng.integers(np.subtract(values.shape, CROP))
            if rng.random() < 0.8:  # the rest lie anywhere, in the air too
                centre = rng.choice(places[rng.integers(2)])
                corner = np.clip(centre - rng.integers(4, np.subtract(CROP, 4)), 0, np.subtract(values.shape, CROP))
            box = (None, *(slice(c, c + n) for c, n in zip(corner, CROP, strict=True)))
            return values[box][None].copy(), labels[box].astype(np.uint8)

        network, schedule = network_of(*plans), loop.Schedule(0, steps, learning_rate=2e-3)
        network.decoder.seg_layers[-1].bias.data[1] = -4  # tumour is rare
        loop.train(network, draw, losses.dice_cross_entropy, schedule, fresh(work) / "state.pt")
        folder = write_model(work, *plans, weights={name: w.contiguous() for name, w in network.state_dict().items()})
        tm.add_model(folder, work / "model", orientation="LPS")
    return next(work.glob("*/nnUNetTrainer*")), tm.open_model(work / "model")


def marked(model, suv, **how):
    return predict(model, {"suv": suv}, suv.grid, Inference(**how)).values > 0


def tiles(shape):
    return np.prod([len(tile_starts(np.ones(max(n, 128), bool), 128, 0.5)) for n in shape])


def peers_times_s(folder):
    """A bare patch, and a tile through nnU-Net's predictor."""
    patch, network, peer = torch.zeros(1, 1, 128, 128, 128), network_of(*PLANS), peer_predictor(folder)
    with torch.inference_mode():
        patch_s = best_of(lambda: network(patch), 2)[0]
    return patch_s, best_of(lambda: peer([np.ones((150, 128, 150), "f")], SPACING), 1)[0] / tiles((150, 128, 150))


def speed(work):
    folder, model = trained(work / "standard", PLANS, steps=200, bodies=8)
    own = compile_network(model, exact=False)
    patch_s = best_of(partial(own, np.zeros((1, 1, 128, 128, 128), "f")))[0]
    volume = np.zeros((1, 192, 128, 192), "f")
    tile_s = best_of(lambda: list(blended_planes(own, volume, (128,) * 3, 0.5)), 2)[0] / tiles(volume.shape[1:])
    own, scan = None, patient()[0]
    suv = resample(scan.suv, centred(SHAPE, SPACING, scan.suv.grid))
    suv.values[...] += 1e-3
    write_nifti(work / "suv.nii.gz", suv.values, suv.grid)
    command = [*TUMETRY, "run", work / "suv.nii.gz", "--units", "suv", "--model", model.folder]
    command_s, gb = timed_command([*command, "-o", fresh(work / "imported-out")])
    inference_s, mask = best_of(lambda: marked(model, suv), 1)
    lesions = voxels_by_label(resample_labels(scan.lesions, scan.suv.grid, suv.grid)).values()
    print(
        f"it finds {sum(mask.take(v).any() for v in lesions)} of {len(lesions)} lesions; the command takes {gb:.2f} GB"
    )
    for pages, setting in (("as installed", "0"), ("with huge pages", "1")):
        ask = [sys.executable, "-c", f"import nnunet; print(*nnunet.peers_times_s({str(folder)!r}))"]
        told = subprocess.check_output(
            ask, cwd=Path(__file__).parent, env=os.environ | {"THP_MEM_ALLOC_ENABLE": setting}
        )
        peers_patch_s, peers_tile_s = map(float, told.split()[-2:])
        for name, seconds, peer_s in (
            ("one patch", patch_s, peers_patch_s),
            (f"nnU-Net's {tiles(SHAPE)} tiles, extrapolated", tile_s * tiles(SHAPE), peers_tile_s * tiles(SHAPE)),
            ("a whole body", inference_s, peers_tile_s * tiles(SHAPE)),
            ("the whole command", command_s, peers_tile_s * tiles(SHAPE)),
        ):
            print(f"{name}: {seconds:.2f} s, nnU-Net {pages} {peer_s:.2f} s ({peer_s / seconds:.1f}x)")


def exact(work):
    folder, model = trained(work / "standard", PLANS, steps=200, bodies=8)
    peer, scan = peer_predictor(folder), patient()[0]
    for name, grid in (("no", ((150, 128, 150), SPACING)), ("with", ((110, 60, 76), (4.25, 4.07, 4.07)))):
        suv = resample(scan.suv, centred(*grid, scan.suv.grid))
        peer_s, theirs = best_of(partial(peer, [suv.values], suv.grid.spacing_mm), 1)
        exact_s, ours = best_of(partial(marked, model, suv, exact=True), 1)
        print(f"--exact, {name} resampling: Dice {dice(ours, theirs > 0):.5f}, {exact_s:.0f} s against {peer_s:.0f} s")


def accuracy(work, patients=12):
    model, scores = trained(work / "scaled", SCALED_PLANS, steps=1000, bodies=40)[1], []
    for seed in range(600, 600 + patients):
        suv, truth = scanned(seed, 20, (4.0, 4.08, 4.08))
        masks, lesions = [marked(model, suv, exact=exact) for exact in (False, True)], voxels_by_label(truth).values()
        found = [sum(mask.take(voxels).any() for voxels in lesions) for mask in masks]
        scores.append([*(dice(mask, truth > 0) for mask in masks), dice(*masks), *found, len(lesions)])
    scores = np.array(scores)
    print("Dice against the truth: default {:.4f}, --exact {:.4f}; between them {:.3f}".format(*scores.mean(axis=0)))
    print(f"standard error of the difference: {np.std(scores[:, 0] - scores[:, 1], ddof=1) / patients**0.5:.4f}")
    print("found by default {:.0f}, with --exact {:.0f}, of {:.0f} lesions".format(*scores[:, 3:].sum(axis=0)))


if __name__ == "__main__":
    run_parts(speed, exact, accuracy)
