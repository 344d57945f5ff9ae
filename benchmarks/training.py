"""Trained segmenters. Finished models are kept and used again."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import numpy as np
import pandas as pd
import torch
from common import DATA, TUMETRY, best_of, dice, run_parts, timed_command
from scipy import ndimage

import tumetry as tm
from tumetry.core.grid import Grid
from tumetry.imaging.projection import backproject, project
from tumetry.imaging.regions import bounding_box
from tumetry.io.nifti import read_nifti, write_nifti
from tumetry.nets.prior import ANGLES_DEG
from tumetry.simulate.body import build_body, simulated_ct
from tumetry.simulate.lesions import random_tumours
from tumetry.simulate.organ_maps import geometric_organs
from tumetry.simulate.patients import simulate_scan
from tumetry.simulate.uptake import normal_uptake
from tumetry.training import loop, losses, networks

SARCOMAS = sorted((DATA / "sarcoma").absolute().glob("STS_*"))
UNSEEN = SARCOMAS[2::3]
SEEN = [folder for folder in SARCOMAS if folder not in UNSEEN]
FILES = {"pet": "suv.nii.gz", "ct": "ct.nii.gz", "mask": "mask.nii.gz"}
PLAIN_STEP = """
import timeit, torch
from tumetry.training.networks import build_network
network = build_network("nnunet", 1, 2, (16,) * 3)
x, y = torch.randn(2, 1, 64, 64, 64), torch.randint(2, (2, 64, 64, 64))
optimiser = torch.optim.SGD(network.parameters(), 1e-3)
step = lambda: (torch.nn.functional.cross_entropy(network(x), y).backward(), optimiser.step())
print(min(timeit.repeat(step, number=1, repeat=3)))
"""


def manifest(path, folders, columns=("pet", "ct", "mask")):
    rows = [{"patient_id": f.name, "units": "suv"} | {c: f / FILES[c] for c in columns} for f in folders]
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


def trained(out, folders, **options):
    if not (out / "model.json").exists():
        tm.train(manifest(out.with_suffix(".csv"), folders), out, **options)
    return out


def scored(model, folders, name="unseen"):
    """Through `tumetry run` and `tumetry evaluate`, as a user would."""
    out = model.with_name(f"{model.name}-{name}")
    tm.run(manifest(out.with_suffix(".csv"), folders, ("pet", "ct")), out, model=model)
    return tm.evaluate_masks(out, manifest(out / "truth.csv", folders), out.with_name(f"{out.name}-scores"))


def off_centre(folder, target, rng):
    """On each axis one margin is cut off at the tumour, and the other is doubled by its mirror image."""
    images = {name: read_nifti(folder / name) for name in FILES.values()}
    mask, grid = images[FILES["mask"]]
    lines = []
    for side, size in zip(bounding_box(mask > 0, 1), mask.shape, strict=True):
        before, after = np.arange(side.start), np.arange(side.stop, size)
        own = np.arange(side.start, side.stop)
        lines.append(np.r_[before[::-1], before, own] if rng.random() < 0.5 else np.r_[own, after, after[::-1]])
    target.mkdir(parents=True, exist_ok=True)
    for name, (values, _) in images.items():
        write_nifti(target / name, values[np.ix_(*lines)], Grid(tuple(map(len, lines)), grid.affine))
    return target


def by_position_alone(folders):
    def mask(folder, shape=None):
        values = read_nifti(folder / FILES["mask"])[0] > 0
        return ndimage.zoom(values, np.divide(shape, values.shape), order=0) if shape else values

    truths = [mask(folder) for folder in folders]
    return np.mean([dice(np.mean([mask(f, t.shape) for f in SEEN], axis=0) > 0.4, t) for t in truths])


def quick(work, minutes=15):
    model, rng = (
        trained(work / f"pet-{minutes}", SEEN, folds=1, minutes=minutes, inputs="pet"),
        np.random.default_rng(0),
    )
    shifted = [off_centre(folder, work / "shifted" / folder.name, rng) for folder in UNSEEN]
    for name, folders in (("centred", UNSEEN), ("off-centre", shifted)):
        mean = scored(model, folders, name).summary[0]["mean"]
        print(f"PET, {minutes} min, {name}: Dice {mean:.3f}; position alone {by_position_alone(folders):.3f}")


def folds(work):
    model = trained(work / "folds", SARCOMAS, steps=3000)
    print("five folds, PET/CT:", pd.read_csv(model / "validation/cases.csv").dice.describe().round(3).to_dict())


def peer(work, minutes=5):
    """nnU-Net plans for itself. Its learning rate decays over the steps that fit in the time."""
    root = work / "nnunet"
    os.environ |= {f"nnUNet_{name}": str(root / name) for name in ("raw", "preprocessed", "results")}
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.run.run_training import get_trainer_from_args

    raw = root / "raw/Dataset001_Sarcoma"
    for folder in SEEN:
        for name, path in (("pet", f"imagesTr/{folder.name}_0000"), ("mask", f"labelsTr/{folder.name}")):
            (raw / path).parent.mkdir(parents=True, exist_ok=True)
            (raw / f"{path}.nii.gz").write_bytes((folder / FILES[name]).read_bytes())
    described = {"channel_names": {"0": "PET"}, "labels": {"background": 0, "tumour": 1}, "file_ending": ".nii.gz"}
    (raw / "dataset.json").write_text(json.dumps(described | {"numTraining": len(SEEN)}))
    plan = [Path(sys.executable).with_name("nnUNetv2_plan_and_preprocess"), "-d", "1", "-c", "3d_fullres"]
    subprocess.run([*plan, "-np", "2", "-npfp", "2"], check=True, capture_output=True)
    os.environ |= {"nnUNet_n_proc_DA": "0", "nnUNet_compile": "f"}  # two cores have none to spare for workers
    trainer = get_trainer_from_args("1", "3d_fullres", "all", device=torch.device("cpu"))
    trainer.on_train_start()
    trainer.network.train()
    start, steps = time.monotonic(), 0
    while (done := (time.monotonic() - start) / (60 * minutes)) < 1:
        trainer.optimizer.param_groups[0]["lr"] = trainer.initial_lr * (1 - done) ** 0.9
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.save_checkpoint(str(Path(trainer.output_folder, "checkpoint_final.pth")))
    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ["all"])
    scores = []
    for folder in UNSEEN:
        (suv, grid), truth = read_nifti(folder / FILES["pet"]), read_nifti(folder / FILES["mask"])[0]
        found = predictor.predict_single_npy_array(suv[None].astype("f"), {"spacing": grid.spacing_mm.tolist()})
        scores.append(dice(found > 0, truth > 0))
    print(f"nnU-Net, {minutes} min, {steps} steps: Dice {np.mean(scores):.3f}")
    quick(work, minutes // 4)


def simulated(work, seeds, name="body", **scanner):
    """Whole bodies with CT and true masks."""
    for seed in seeds:
        if not (folder := work / "simulated" / f"{name}{seed}").exists():
            rng = np.random.default_rng(seed)
            body = build_body(geometric_organs(rng), rng)
            tumours = random_tumours(body, normal_uptake(body, np.random.default_rng(seed))[0], 10, rng)
            scan = simulate_scan(body, tumours, seed, seed, **scanner)
            images = (scan.suv.values, simulated_ct(body, scan.lesions, rng).values, (scan.lesions > 0).view("u1"))
            folder.mkdir(parents=True)
            for file, values in zip(FILES.values(), images, strict=True):
                write_nifti(folder / file, values, body.grid)
        yield folder


def arms(work):
    """The 3-D stage has the same steps in each arm, so the prior's own training is extra."""
    bodies = list(simulated(work, range(100, 124)))
    for data, seen, unseen, steps in (("simulated", bodies[:16], bodies[16:], 2500), ("sarcomas", SEEN, UNSEEN, 1000)):
        for prior in ("none", "single", "tissue"):
            result = scored(trained(work / f"{data}-{prior}", seen, folds=1, steps=steps, prior=prior), unseen)
            recall = {f"{s['range']} (n {s['lesions']})": s["recall"] for s in result.strata if "ml" in s["by"].lower()}
            false_ml = np.mean([case["fpv_ml"] for case in result.cases])
            print(f"{data}, prior {prior}: Dice {result.summary[0]['mean']:.3f}, false {false_ml:.1f} mL, {recall}")


def speed(work):
    volume = np.random.default_rng(0).random((326, 400, 400), np.float32)
    ours_s, views = best_of(lambda: project(volume, ANGLES_DEG), 2)
    back_s = best_of(lambda: backproject(views, ANGLES_DEG, 400), 2)[0]
    turn_s, turned = best_of(lambda: ndimage.rotate(volume, ANGLES_DEG[3], (1, 2), reshape=False, order=1), 1)
    ours_s, peer_s = 5 * ours_s + back_s, turn_s * len(ANGLES_DEG) * 6
    error = np.abs(turned.max(axis=1) - views[3]).max()
    print(f"18 views x 5 channels, and back: {ours_s:.1f} s, SciPy (from one turn) {peer_s:.0f} s")
    print(f"{peer_s / ours_s:.0f}x, within {error:.1g}")

    batch = torch.randn(2, 1, 64, 64, 64), torch.randint(2, (2, 64, 64, 64))
    network, times = networks.build_network("nnunet", 1, 2, (16,) * 3), []
    (work / "step.pt").unlink(missing_ok=True)
    schedule = loop.Schedule(1, steps=6, optimiser="sgd")

    def timed(*_):
        times.append(time.perf_counter())

    loop.train(network, lambda rng: batch, losses.dice_cross_entropy, schedule, work / "step.pt", timed)
    size, step_s = sum(p.numel() for p in network.parameters()) / 1e6, np.diff(times).min()
    for huge_pages in "01":
        environment = os.environ | {"THP_MEM_ALLOC_ENABLE": huge_pages}
        plain_s = float(subprocess.check_output([sys.executable, "-c", PLAIN_STEP], env=environment))
        print(f"a step, {size:.1f} M parameters: {step_s:.2f} s; plain torch, huge pages {huge_pages}: {plain_s:.2f} s")


def memory(work):
    for count in (4, 24):
        listed = manifest(work / "memory.csv", simulated(work, range(100, 100 + count)))
        command = [*TUMETRY, "train", listed, "-o", work / f"memory-{time.time():.0f}", "--folds", 1, "--steps", 60]
        print(f"{count} whole bodies: {timed_command(command)[1]:.2f} GB")


if __name__ == "__main__":
    run_parts(speed, memory, quick, peer, folds, arms)
