"""Training the built-in anatomy model from scratch."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from tumetry.core.errors import needs_extra
from tumetry.core.organs import Organ
from tumetry.nets.model import BUILT_IN, Model
from tumetry.simulate.body import build_body
from tumetry.simulate.organ_maps import geometric_organs, is_complete
from tumetry.workflows.anatomy_data import organ_map_files, read_organ_map, real_tumours
from tumetry.workflows.progress import Progress, silent


def train_anatomy(
    data: str | Path, out: str | Path, minutes: float = 60, seed: int = 0, progress: Progress = silent
) -> Path:
    """Simulate bodies round the organ maps in `data`, train on them, and write a model folder.

    Run it again with the same `out` to resume from the last checkpoint.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages halve torch's time on a CPU
    with needs_extra("train", "training"):
        import torch

        from tumetry.training import anatomy, export, loop, losses, networks

    data, out, rng = Path(data), Path(out), np.random.default_rng(seed)
    files = organ_map_files(data, held_out=False)
    bodies = []
    for done, file in enumerate(files, 1):
        # A few geometric bodies, so that the demo's patients are not strangers to the network.
        for organs in (read_organ_map(file), *([geometric_organs(rng)] if done % 40 == 1 else [])):
            if is_complete(organs):
                legs_mm = 900 if rng.random() < 0.12 else rng.uniform(120, 320)
                bodies.append(build_body(organs, rng, legs_mm=legs_mm, prone=rng.random() < 0.07))
        progress("Building bodies", done, len(files))

    torch.manual_seed(seed)
    network = networks.CompactUNet(3, 1, len(Organ), anatomy.WIDTHS)
    out.mkdir(parents=True, exist_ok=True)
    history = loop.train(
        network,
        partial(anatomy.draw_batch, bodies, real_tumours(data, held_out=False)),
        losses.weighted_dice_cross_entropy,
        loop.Schedule(minutes, seed=seed),
        out / "checkpoint.pt",
        lambda step, done, loss: progress("Training (s)", done * minutes * 60, minutes * 60),
    )
    Model(anatomy.SPEC, out).weights().write_bytes(export.export_network(network, 1, anatomy.PATCH))
    Model(anatomy.SPEC, out).save_spec()
    shutil.copyfile(BUILT_IN / "card.md", out / "card.md")
    np.savetxt(out / "losses.csv", history, "%.4f", header="loss", comments="")
    (out / "checkpoint.pt").unlink()
    return out
